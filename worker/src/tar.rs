//! Stands in for `tar` in brokered mode, and becomes the system's own with a library preloaded.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use cordon_sandbox::{SYSTEM_TAR, TAR_LIBRARY};
use nix::sys::memfd::{MFdFlags, memfd_create};

/// The library is written for GNU tar, and for the functions that it calls from glibc 2.34 on.
const MARKS: [&[u8]; 2] = [b"GNU tar\0", b"\0GLIBC_2.34\0"];

/// Returns only if tar cannot be started.
pub fn exec(name: &OsStr, arguments: &[OsString]) -> io::Error {
    let (mut tar, library) = (Command::new(SYSTEM_TAR), library());
    if let Some(library) = &library {
        tar.env("LD_PRELOAD", format!("/proc/self/fd/{}", library.as_raw_fd()));
    }
    tar.arg0(name).args(arguments).exec()
}

/// None beside another preloaded library, such as fakeroot's, which may need to see each call.
fn library() -> Option<File> {
    if env::var_os("LD_PRELOAD").is_some() {
        return None;
    }
    let program = fs::read(SYSTEM_TAR).ok()?;
    MARKS.iter().try_for_each(|mark| memchr::memmem::find(&program, mark).map(drop))?;
    let mut library = File::from(memfd_create("cordon-tar", MFdFlags::empty()).ok()?);
    library.write_all(TAR_LIBRARY).ok().map(|()| library)
}
