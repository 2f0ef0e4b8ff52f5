//! The library that `tar` runs with in brokered mode. It hands times and folders' modes to the
//! broker in batches, and lets tar go on meanwhile. It is not trusted: the broker checks each file.
//!
//! Every change is made before tar looks at a file, starts a program, closes its output or exits.
//! `build.rs` compiles this on its own, so that it needs nothing but the C library.
#![cfg_attr(preload, no_std)]
#![allow(unsafe_code)]

#[path = "../src/broker/batch_format.rs"]
mod batch_format;
mod c;
mod queue;

use core::ffi::{c_char, c_int, c_uint, c_void};
use core::ptr;

use batch_format::{Change, SAME_MODE};
use c::*;

/// Room for a decompressor to go on while the broker has one of the cores.
const PIPE_SIZE: c_int = 512 << 10;

/// Replaces each function with one that is done if `$queued` holds. Otherwise it waits for the
/// changes so far, and calls the original.
macro_rules! replace {
    ($($name:ident($($argument:ident: $kind:ty),*) $(=> $queued:expr)?;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $kind),*) -> c_int {
            // SAFETY: these are the caller's own arguments.
            unsafe {
                $(if $queued {
                    return 0;
                })?
                queue::settle();
                c::$name($($argument),*)
            }
        }
    )*};
}

replace! {
    futimens(file: c_int, times: Option<&Times>)
        => retiming(times).is_some_and(|change| queue::push(file, change));
    utimensat(folder: c_int, path: *const c_char, times: Option<&Times>, flags: c_int)
        => push_path(folder, path, flags, |_| retiming(times));
    fchmodat(folder: c_int, path: *const c_char, mode: c_uint, flags: c_int)
        => push_path(folder, path, flags, |file| sharing(file, mode));
    fstatat(folder: c_int, path: *const c_char, into: *mut c_void, flags: c_int);
    fstatat64(folder: c_int, path: *const c_char, into: *mut c_void, flags: c_int);
    // An ACL holds the mode too.
    setxattr(path: *const c_char, name: *const c_char, value: *const c_void, length: usize, flags: c_int);
    lsetxattr(path: *const c_char, name: *const c_char, value: *const c_void, length: usize, flags: c_int);
    fclose(stream: *mut c_void);
    fork();
}

fn retiming(times: Option<&Times>) -> Option<Change> {
    times.map(|&[a, b, c, d]| [a, b, c, d, SAME_MODE])
}

/// A folder's mode can wait if it changes only what others may do, which tar does not depend on.
fn sharing(file: c_int, mode: c_uint) -> Option<Change> {
    let mut status = Status { before: [0; _], mode: 0, after: [0; _] };
    // SAFETY: the string and the structure outlive the call. A failure leaves the mode 0.
    unsafe { statx(file, c"".as_ptr(), AT_EMPTY_PATH, STATX_TYPE_AND_MODE, &mut status) };
    let differs = c_uint::from(status.mode) ^ (S_IFDIR | mode);
    (differs & !0o77 == 0).then_some([0, 0, 0, 0, mode.into()])
}

/// # Safety
/// `path` must be a string.
unsafe fn push_path(
    folder: c_int,
    path: *const c_char,
    flags: c_int,
    change: impl FnOnce(c_int) -> Option<Change>,
) -> bool {
    let follow = if flags & AT_SYMLINK_NOFOLLOW == 0 { 0 } else { O_NOFOLLOW };
    // SAFETY: the caller vouches for the path, and `file` is closed once.
    unsafe {
        let file = openat(folder, path, O_PATH | follow);
        let queued = change(file).is_some_and(|change| queue::push(file, change));
        close(file);
        queued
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
