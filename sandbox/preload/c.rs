//! The parts of the C library that are used. The libc crate is out of reach of `build.rs`.

use core::ffi::{c_char, c_int, c_uint, c_ulong, c_void};

use crate::batch_format::BATCH;

pub const AT_FDCWD: c_int = -100;
pub const AT_SYMLINK_NOFOLLOW: c_int = 0x100;
pub const AT_EMPTY_PATH: c_int = 0x1000;
pub const O_PATH: c_int = 0o10_000_000;
pub const O_NOFOLLOW: c_int = if cfg!(target_arch = "aarch64") { 0o100_000 } else { 0o400_000 };
pub const F_DUPFD_CLOEXEC: c_int = 1030;
pub const F_SETPIPE_SZ: c_int = 1031;
pub const F_GETPIPE_SZ: c_int = 1032;
pub const MSG_NOSIGNAL: c_int = 0x4000;
pub const SOL_SOCKET: c_int = 1;
pub const SCM_RIGHTS: c_int = 1;
pub const S_IFMT: c_uint = 0o170_000;
pub const S_IFDIR: c_uint = 0o40_000;
const STATX_BASIC_STATS: c_uint = 0x7ff;
pub const RTLD_NEXT: isize = -1;

/// Two `timespec`s.
pub type Times = [i64; 4];

/// A `msghdr`.
#[repr(C)]
pub struct Message {
    pub no_address: [usize; 2],
    pub parts: *const [Part; 2],
    pub part_count: usize,
    pub control: *const Rights,
    pub control_length: usize,
    pub flags: c_int,
}

/// An `iovec`.
#[repr(C)]
pub struct Part(pub *const u8, pub usize);

/// A `cmsghdr` with its descriptors.
#[repr(C)]
pub struct Rights(pub usize, pub c_int, pub c_int, pub [c_int; BATCH]);

/// A `statx`.
#[repr(C)]
pub struct Status {
    before: [u8; 28],
    pub mode: u16,
    pub inode: u64,
    after: [u8; 216],
}

impl Status {
    /// All zeroes, on a failure.
    ///
    /// # Safety
    /// `path` must be a string.
    pub unsafe fn at(folder: c_int, path: *const c_char, flags: c_int) -> Self {
        let mut status = Self { before: [0; _], mode: 0, inode: 0, after: [0; _] };
        // SAFETY: the caller vouches for the path, and the structure outlives the call.
        unsafe { statx(folder, path, flags, STATX_BASIC_STATS, &mut status) };
        status
    }

    pub fn of(file: c_int) -> Self {
        // SAFETY: the path is a string.
        unsafe { Self::at(file, c"".as_ptr(), AT_EMPTY_PATH) }
    }
}

unsafe extern "C" {
    pub safe fn _exit(code: c_int) -> !;
    pub fn atoi(digits: *const c_char) -> c_int;
    pub fn close(file: c_int) -> c_int;
    pub fn dlsym(library: isize, name: *const c_char) -> *mut c_void;
    pub fn dprintf(file: c_int, format: *const c_char, ...) -> c_int;
    pub fn fcntl(file: c_int, command: c_int, ...) -> c_int;
    pub fn fflush(stream: *mut c_void) -> c_int;
    pub fn getenv(name: *const c_char) -> *const c_char;
    pub fn ioctl(file: c_int, request: c_ulong, ...) -> c_int;
    pub fn openat(folder: c_int, path: *const c_char, flags: c_int, ...) -> c_int;
    pub fn pipe2(ends: *mut c_int, flags: c_int) -> c_int;
    pub fn read(file: c_int, into: *mut u8, length: usize) -> isize;
    pub fn readlink(path: *const c_char, into: *mut u8, length: usize) -> isize;
    pub fn sendmsg(socket: c_int, message: *const Message, flags: c_int) -> isize;
    pub fn snprintf(into: *mut c_char, length: usize, format: *const c_char, ...) -> c_int;
    fn statx(
        folder: c_int,
        path: *const c_char,
        flags: c_int,
        wanted: c_uint,
        into: *mut Status,
    ) -> c_int;
    pub fn strrchr(text: *const c_char, byte: c_int) -> *const c_char;
    pub fn unsetenv(name: *const c_char) -> c_int;
}

/// Declares the C library's own versions of functions that `tar.rs` replaces.
macro_rules! originals {
    ($($name:ident($($argument:ident: $kind:ty),*);)*) => {$(
        pub unsafe fn $name($($argument: $kind),*) -> c_int {
            type Original = unsafe extern "C" fn($($kind),*) -> c_int;
            // SAFETY: glibc has this function, with this type, and the caller vouches for the arguments.
            unsafe {
                let found = dlsym(RTLD_NEXT, concat!(stringify!($name), "\0").as_ptr().cast());
                core::mem::transmute::<*mut c_void, Original>(found)($($argument),*)
            }
        }
    )*};
}

originals! {
    fchmodat(folder: c_int, path: *const c_char, mode: c_uint, flags: c_int);
    fclose(stream: *mut c_void);
    fork();
    fstatat(folder: c_int, path: *const c_char, into: *mut c_void, flags: c_int);
    fstatat64(folder: c_int, path: *const c_char, into: *mut c_void, flags: c_int);
    futimens(file: c_int, times: Option<&Times>);
    lsetxattr(path: *const c_char, name: *const c_char, value: *const c_void, length: usize, flags: c_int);
    setxattr(path: *const c_char, name: *const c_char, value: *const c_void, length: usize, flags: c_int);
    utimensat(folder: c_int, path: *const c_char, times: Option<&Times>, flags: c_int);
}
