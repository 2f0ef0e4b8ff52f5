//! The library that `tar` runs with in brokered mode. It hands times and folders' modes to the
//! broker in batches, and lets tar go on meanwhile. It is not trusted: the broker checks each file.
//!
//! A change is made before tar looks at its file, starts a program, closes its output or exits.
//! `build.rs` compiles this on its own, so that it needs nothing but the C library.
#![cfg_attr(preload, no_std)]
#![allow(unsafe_code)]

#[path = "../src/broker/batch_format.rs"]
mod batch_format;
mod c;
mod queue;

use core::ffi::{c_char, c_int, c_uint, c_void};
use core::ptr;

use batch_format::SAME_MODE;
use c::*;

/// Room for a decompressor to go on while the broker has one of the cores.
const PIPE_SIZE: c_int = 512 << 10;

/// Replaces each function with one that does `$first`, and unless that gives true calls the original.
macro_rules! replace {
    ($($name:ident($($argument:ident: $kind:ty),*) => $first:expr;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $kind),*) -> c_int {
            // SAFETY: these are the caller's own arguments.
            unsafe { if $first { 0 } else { c::$name($($argument),*) } }
        }
    )*};
}

replace! {
    futimens(file: c_int, times: Option<&Times>) => push_times(file, times) || wait_if(true);
    utimensat(folder: c_int, path: *const c_char, times: Option<&Times>, flags: c_int)
        => with_handle(folder, path, flags, |file| push_times(file, times)) || wait_if(true);
    fchmodat(folder: c_int, path: *const c_char, mode: c_uint, flags: c_int)
        => with_handle(folder, path, flags, |file| push_mode(file, mode));
    fstatat(folder: c_int, path: *const c_char, into: *mut c_void, flags: c_int)
        => wait_if(queue::holds(Status::at(folder, path, flags).inode));
    fstatat64(folder: c_int, path: *const c_char, into: *mut c_void, flags: c_int)
        => wait_if(queue::holds(Status::at(folder, path, flags).inode));
    // An ACL holds the mode too.
    setxattr(path: *const c_char, name: *const c_char, value: *const c_void, length: usize, flags: c_int)
        => wait_if(true);
    lsetxattr(path: *const c_char, name: *const c_char, value: *const c_void, length: usize, flags: c_int)
        => wait_if(true);
    fclose(stream: *mut c_void) => wait_if(true);
    fork() => wait_if(true);
}

/// Waits for the changes so far. It gives false, since the original is still to be called.
fn wait_if(needed: bool) -> bool {
    if needed {
        queue::settle();
    }
    false
}

fn push_times(file: c_int, times: Option<&Times>) -> bool {
    times.is_some_and(|&[a, b, c, d]| queue::push(file, [a, b, c, d, SAME_MODE]))
}

/// A folder's mode can wait if it changes only what others may do, which tar does not depend on.
/// Otherwise it must follow those that are waiting.
fn push_mode(file: c_int, mode: c_uint) -> bool {
    let now = c_uint::from(Status::of(file).mode);
    let can_wait = (now ^ (S_IFDIR | mode)) & !0o77 == 0;
    can_wait && queue::push(file, [0, 0, 0, 0, mode.into()])
        || wait_if(matches!(now & S_IFMT, 0 | S_IFDIR))
}

/// Gives `act` the file that a path names, or a negative number.
///
/// # Safety
/// `path` must be a string.
unsafe fn with_handle(
    folder: c_int,
    path: *const c_char,
    flags: c_int,
    act: impl FnOnce(c_int) -> bool,
) -> bool {
    let follow = if flags & AT_SYMLINK_NOFOLLOW == 0 { 0 } else { O_NOFOLLOW };
    // SAFETY: the caller vouches for the path, and `file` is closed once.
    unsafe {
        let file = openat(folder, path, O_PATH | follow);
        let outcome = act(file);
        close(file);
        outcome
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pipe(ends: *mut c_int) -> c_int {
    // SAFETY: the pointer is the caller's own, and is read only once the call has filled it.
    unsafe {
        let result = pipe2(ends, 0);
        if result == 0 {
            widen(*ends);
        }
        result
    }
}

fn widen(pipe: c_int) {
    // SAFETY: both calls take numbers.
    unsafe {
        if (0..PIPE_SIZE).contains(&fcntl(pipe, F_GETPIPE_SZ)) {
            fcntl(pipe, F_SETPIPE_SZ, PIPE_SIZE);
        }
    }
}

#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = start;

#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = finish;

/// tar's children inherit neither `LD_PRELOAD` nor the descriptor that it names.
extern "C" fn start() {
    widen(0);
    // SAFETY: the variable is `/proc/self/fd/N`, which loaded this library, and nothing else uses N.
    unsafe {
        close(atoi(strrchr(getenv(c"LD_PRELOAD".as_ptr()), b'/'.into()).add(1)));
        unsetenv(c"LD_PRELOAD".as_ptr());
    }
}

extern "C" fn finish() {
    if !queue::settle() {
        // SAFETY: a null stream stands for all of them.
        unsafe { fflush(ptr::null_mut()) };
        _exit(2);
    }
}

#[cfg(preload)]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    _exit(2)
}
