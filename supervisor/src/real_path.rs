//! Resolves links in a few system calls. Every launch does this a hundred times.

use std::fs;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Component, Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, open, openat2};
use nix::sys::stat::Mode;

pub fn open_without_links(path: &Path) -> nix::Result<OwnedFd> {
    let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC);
    openat2(AT_FDCWD, path, how.resolve(ResolveFlag::RESOLVE_NO_SYMLINKS))
}

/// `canonicalize` for an absolute path. The library makes one call for each component.
pub fn real(path: &Path) -> Option<PathBuf> {
    match open_without_links(path) {
        Ok(_) if !path.components().any(|part| part == Component::ParentDir) => {
            Some(path.components().collect())
        }
        Err(Errno::ENOENT) => None,
        _ => {
            let file = open(path, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty()).ok()?;
            fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()
        }
    }
}
