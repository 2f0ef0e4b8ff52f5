//! The library that `tar` runs with in brokered mode. It hands files' times to the broker in
//! batches, and lets tar go on while they are set. It is not trusted: the broker checks each file.
//!
//! Every time is in place before tar looks at a file, starts a program, closes its output or exits.
//! `build.rs` compiles this on its own, so that it needs nothing but the C library.
#![cfg_attr(preload, no_std)]
#![allow(unsafe_code)]

#[path = "../src/broker/batch_format.rs"]
mod batch_format;

use core::cell::UnsafeCell;
use core::ffi::{CStr, c_char, c_int, c_ulong, c_void};
use core::{mem, ptr};

use batch_format::{ALL_SET, BATCH, OPEN_CHANNEL, Times};

const AT_SYMLINK_NOFOLLOW: c_int = 0x100;
const AT_EMPTY_PATH: c_int = 0x1000;
const O_PATH: c_int = 0o10_000_000;
const O_NOFOLLOW: c_int = if cfg!(target_arch = "aarch64") { 0o100_000 } else { 0o400_000 };
const F_DUPFD_CLOEXEC: c_int = 1030;
const F_SETPIPE_SZ: c_int = 1031;
const F_GETPIPE_SZ: c_int = 1032;
const MSG_NOSIGNAL: c_int = 0x4000;
const SOL_SOCKET: c_int = 1;
const SCM_RIGHTS: c_int = 1;
const RTLD_NEXT: isize = -1;
/// The descriptors held here start at this number, so that tar never runs out because of them.
const OUT_OF_THE_WAY: c_int = 128;
/// A smaller batch is quicker one file at a time.
const WORTH_SENDING: usize = 4;
/// Room for a decompressor to go on while tar waits for the broker, as it does for a folder's mode.
const PIPE_SIZE: c_int = 512 << 10;

unsafe extern "C" {
    safe fn _exit(code: c_int) -> !;
    fn atoi(digits: *const c_char) -> c_int;
    fn close(file: c_int) -> c_int;
    fn dlsym(library: isize, name: *const c_char) -> *mut c_void;
    fn dprintf(file: c_int, format: *const c_char, ...) -> c_int;
    fn fcntl(file: c_int, command: c_int, ...) -> c_int;
    fn fflush(stream: *mut c_void) -> c_int;
    fn getenv(name: *const c_char) -> *const c_char;
    fn ioctl(file: c_int, request: c_ulong, ...) -> c_int;
    fn openat(folder: c_int, path: *const c_char, flags: c_int, ...) -> c_int;
    fn pipe2(ends: *mut c_int, flags: c_int) -> c_int;
    fn read(file: c_int, into: *mut u8, length: usize) -> isize;
    fn readlink(path: *const c_char, into: *mut u8, length: usize) -> isize;
    fn sendmsg(socket: c_int, message: *const Message, flags: c_int) -> isize;
    fn snprintf(into: *mut c_char, length: usize, format: *const c_char, ...) -> c_int;
    fn strrchr(text: *const c_char, byte: c_int) -> *const c_char;
    fn unsetenv(name: *const c_char) -> c_int;
}

/// A `msghdr`.
#[repr(C)]
struct Message {
    no_address: [usize; 2],
    parts: *const [Part; 2],
    part_count: usize,
    control: *const Rights,
    control_length: usize,
    flags: c_int,
}

/// An `iovec`.
#[repr(C)]
struct Part(*const u8, usize);

/// A `cmsghdr` with its descriptors.
#[repr(C)]
struct Rights(usize, c_int, c_int, [c_int; BATCH]);

struct Batch {
    files: [c_int; BATCH],
    times: [Times; BATCH],
    length: usize,
}

struct Queue {
    filling: Batch,
    /// Kept until the broker answers, so that a failure can be tried again and reported.
    sent: Batch,
    /// Negative, if there is none to be had.
    channel: Option<c_int>,
    failed: bool,
}

const EMPTY: Batch = Batch { files: [0; BATCH], times: [[0; 4]; BATCH], length: 0 };

impl Batch {
    fn files(&self) -> &[c_int] {
        &self.files[..self.length]
    }

    fn send(&self, channel: c_int) -> bool {
        let length = mem::offset_of!(Rights, 3) + size_of_val(self.files());
        let times = &self.times[..self.length];
        let message = Message {
            no_address: [0; 2],
            parts: &[Part(&0, 1), Part(times.as_ptr().cast(), size_of_val(times))],
            part_count: 2,
            control: &Rights(length, SOL_SOCKET, SCM_RIGHTS, self.files),
            control_length: length,
            flags: 0,
        };
        // SAFETY: all that the message points to outlives the call, and has the length given.
        unsafe { sendmsg(channel, &message, MSG_NOSIGNAL) > 0 }
    }

    /// Closes the files. Unless the broker has set their times, they are set here. False on a failure.
    fn finish(&mut self, is_set: bool) -> bool {
        let mut all_set = true;
        for (&file, times) in self.files().iter().zip(&self.times) {
            // SAFETY: both pointers are live, and the descriptor is this batch's own.
            unsafe {
                if !is_set && set_now(file, c"".as_ptr(), times, AT_EMPTY_PATH) != 0 {
                    complain(file);
                    all_set = false;
                }
                close(file);
            }
        }
        self.length = 0;
        all_set
    }
}

impl Queue {
    /// False, if there is no such file or no room for a copy of it.
    fn push(&mut self, file: c_int, times: Times) -> bool {
        // SAFETY: the call takes numbers.
        let copy = unsafe { fcntl(file, F_DUPFD_CLOEXEC, OUT_OF_THE_WAY) };
        if copy >= 0 {
            let batch = &mut self.filling;
            (batch.files[batch.length], batch.times[batch.length]) = (copy, times);
            batch.length += 1;
            if batch.length == BATCH {
                self.flush();
            }
        }
        copy >= 0
    }

    fn flush(&mut self) {
        self.await_answer();
        // SAFETY: this request takes no memory.
        let open = || unsafe { ioctl(-1, OPEN_CHANNEL.into()) };
        if self.filling.length >= WORTH_SENDING
            && self.filling.send(*self.channel.get_or_insert_with(open))
        {
            mem::swap(&mut self.filling, &mut self.sent);
        } else {
            self.failed |= !self.filling.finish(false);
        }
    }

    fn await_answer(&mut self) {
        if let (Some(channel), 1..) = (self.channel, self.sent.length) {
            let mut answer = !ALL_SET;
            // SAFETY: the call writes at most that one byte.
            if unsafe { read(channel, &mut answer, 1) } != 1 {
                // A late answer would be taken for the next batch's.
                self.channel = Some(-1);
            }
            self.failed |= !self.sent.finish(answer == ALL_SET);
        }
    }

    fn settle(&mut self) {
        self.flush();
        self.await_answer();
    }
}

fn with_queue<T>(act: impl FnOnce(&mut Queue) -> T) -> T {
    struct Only(UnsafeCell<Queue>);
    // SAFETY: GNU tar has one thread.
    unsafe impl Sync for Only {}
    static QUEUE: Only =
        Only(UnsafeCell::new(Queue { filling: EMPTY, sent: EMPTY, channel: None, failed: false }));
    // SAFETY: there is one thread, and the queue calls none of the functions that are replaced here.
    act(unsafe { &mut *QUEUE.0.get() })
}

/// Prints tar's own message for the last error.
fn complain(file: c_int) {
    let (mut link, mut name) = ([0; 32], [0_u8; 4096]);
    // SAFETY: each call writes within the length given, which leaves `name` its last zero.
    unsafe {
        snprintf(link.as_mut_ptr(), link.len(), c"/proc/self/fd/%d".as_ptr(), file);
        readlink(link.as_ptr(), name.as_mut_ptr(), name.len() - 1);
        name.iter_mut().filter(|byte| !matches!(byte, 0 | b' '..=b'~')).for_each(|it| *it = b'?');
        dprintf(2, c"tar: %s: Cannot utime: %m\n".as_ptr(), name.as_ptr());
    }
}

/// Defines a function that calls the C library's `$real`, after `$first`.
macro_rules! forward {
    ($(#[$mark:meta])* $name:ident = $real:ident($($argument:ident: $kind:ty),*) $first:block) => {
        $(#[$mark])*
        unsafe extern "C" fn $name($($argument: $kind),*) -> c_int {
            $first;
            const REAL: &CStr = match CStr::from_bytes_with_nul(concat!(stringify!($real), "\0").as_bytes()) {
                Ok(name) => name,
                Err(_) => unreachable!(),
            };
            // SAFETY: glibc has this function, with this type, and the caller vouches for the arguments.
            unsafe {
                let real: unsafe extern "C" fn($($kind),*) -> c_int = mem::transmute(dlsym(RTLD_NEXT, REAL.as_ptr()));
                real($($argument),*)
            }
        }
    };
}

/// Replaces each of these with a function that first waits for every time to be set.
macro_rules! settle_before {
    ($($name:ident $arguments:tt;)*) => {
        $(forward!(#[unsafe(no_mangle)] $name = $name $arguments { with_queue(Queue::settle) });)*
    };
}

forward!(set_now = utimensat(folder: c_int, path: *const c_char, times: *const Times, flags: c_int) {});
forward!(set_open_now = futimens(file: c_int, times: *const Times) {});
settle_before! {
    fstatat(folder: c_int, path: *const c_char, into: *mut c_void, flags: c_int);
    fstatat64(folder: c_int, path: *const c_char, into: *mut c_void, flags: c_int);
    fclose(stream: *mut c_void);
    fork();
}

#[unsafe(no_mangle)]
unsafe extern "C" fn futimens(file: c_int, times: Option<&Times>) -> c_int {
    if times.is_some_and(|&times| with_queue(|queue| queue.push(file, times))) {
        return 0;
    }
    with_queue(Queue::settle);
    // SAFETY: these are the caller's own arguments.
    unsafe { set_open_now(file, times.map_or(ptr::null(), ptr::from_ref)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn utimensat(
    folder: c_int,
    path: *const c_char,
    times: Option<&Times>,
    flags: c_int,
) -> c_int {
    let follow = if flags & AT_SYMLINK_NOFOLLOW == 0 { 0 } else { O_NOFOLLOW };
    // SAFETY: the pointers are the caller's own, and `file` is closed once.
    unsafe {
        let file = openat(folder, path, O_PATH | follow);
        let queued = times.is_some_and(|&times| with_queue(|queue| queue.push(file, times)));
        close(file);
        if queued {
            return 0;
        }
        with_queue(Queue::settle);
        set_now(folder, path, times.map_or(ptr::null(), ptr::from_ref), flags)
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
static AT_EXIT: extern "C" fn() = settle_and_report;

extern "C" fn start() {
    widen(0);
    // This is `/proc/self/fd/N`. tar's children inherit neither the variable nor the descriptor.
    // SAFETY: the variable is set, since it is what loaded this library, and nothing else uses N.
    unsafe {
        close(atoi(strrchr(getenv(c"LD_PRELOAD".as_ptr()), b'/'.into()).add(1)));
        unsetenv(c"LD_PRELOAD".as_ptr());
    }
}

extern "C" fn settle_and_report() {
    with_queue(Queue::settle);
    if with_queue(|queue| queue.failed) {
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
