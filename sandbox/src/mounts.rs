//! Builds a private root that holds the grants, and nothing else of the host's.

use std::ffi::CStr;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::symlink;
use std::path::Path;

use nix::NixPath;
use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::mount::{MsFlags, mount};
use nix::sys::stat::{Mode, SFlag, fstat, mknod};
use nix::unistd::{chroot, fchdir};

use crate::confinement::{Access, Grant};
use crate::descriptors::adopt;
use crate::error::{Doing, Result};
use crate::layout::{DEVICES, Layout};

const LINKS: [(&str, &str); 5] = [
    ("dev/ptmx", "pts/ptmx"),
    ("dev/fd", "/proc/self/fd"),
    ("dev/stdin", "/proc/self/fd/0"),
    ("dev/stdout", "/proc/self/fd/1"),
    ("dev/stderr", "/proc/self/fd/2"),
];

/// A new root, which is this process's current folder until [`Root::enter`].
pub struct Root {
    host: OwnedFd,
    own: OwnedFd,
}

impl Root {
    /// Hosts that only seem to allow namespaces fail here.
    pub fn new() -> Result<Self> {
        let host = open("/", OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty()).doing("open /")?;
        let own = empty_tmpfs().doing("mount a tmpfs")?;
        attach(own.as_fd(), Path::new("/"))
            .and_then(|()| fchdir(&own))
            .doing("mount a private root")?;
        // Read-only, because root can change some of /proc with no capability.
        mount_new("proc", "proc".as_ref(), MsFlags::MS_RDONLY | MsFlags::MS_NOEXEC, "")?;
        Ok(Self { host, own })
    }

    /// Mounts what every sandbox has.
    pub fn furnish(&self) -> Result<()> {
        mount_new("devpts", "dev/pts".as_ref(), MsFlags::MS_NOEXEC, "ptmxmode=0666,mode=0600")?;
        mount_new("tmpfs", "dev/shm".as_ref(), MsFlags::MS_NODEV, "mode=1777")?;
        for device in DEVICES {
            self.bind(&Grant {
                source: device.into(),
                at: device[1..].into(),
                access: Access::Read,
            })?;
        }
        // This file names the keys in the caller's keyrings.
        if Path::new("proc/keys").exists() {
            self.bind(&Grant {
                source: "/dev/null".into(),
                at: "proc/keys".into(),
                access: Access::Read,
            })?;
        }
        LINKS.iter().try_for_each(|(link, target)| symlink(target, link)).doing("fill /dev")
    }

    /// No way back is left: that would take a capability or a descriptor, and Landlock grants
    /// nothing else out there. `pivot_root` would add a wait for the kernel to unmount the host.
    pub fn enter(&self) -> Result<()> {
        chroot(".").doing("enter the private root")
    }

    /// Follows [`Root::enter`], so that a link on the way to a mount point cannot lead to the host.
    pub fn fill(self, layout: &Layout) -> Result<()> {
        let mut shelves = Vec::new();
        let mut shelve = |path| match layout.shelf(path) {
            Some(shelf) if !shelves.contains(&shelf) => {
                shelves.push(shelf);
                mount_new("tmpfs", shelf, MsFlags::MS_NODEV, "mode=755")
            }
            _ => Ok(()),
        };
        for grant in &layout.grants {
            shelve(&grant.at)?;
            let mounted = self.bind(grant)?;
            if layout.is_exposed(grant) {
                cover(&mounted, &grant.at)?;
            }
        }
        for (link, target) in &layout.links {
            shelve(link)?;
            match with_parents(link, || symlink(target, link)) {
                // Another grant shows the host's own link.
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                made => made.doing(format_args!("link {}", link.display()))?,
            }
        }
        let pin = |shelf| open(shelf, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty());
        let mut own = shelves.into_iter().map(pin).chain([Ok(self.own)]);
        own.try_for_each(|mount| restrict(mount?.as_fd(), libc::MOUNT_ATTR_RDONLY, 0))
            .doing("make the root read-only")
    }

    fn bind(&self, grant: &Grant) -> Result<OwnedFd> {
        let bind = || -> io::Result<OwnedFd> {
            let tree = copy_tree(
                self.host.as_fd(),
                grant.source.strip_prefix("/").unwrap_or(&grant.source),
            )?;
            let read_only = if grant.access == Access::Read { libc::MOUNT_ATTR_RDONLY } else { 0 };
            restrict(tree.as_fd(), libc::MOUNT_ATTR_NOSUID | read_only, libc::AT_RECURSIVE)?;
            let folder = fstat(&tree)?.st_mode & libc::S_IFMT == libc::S_IFDIR;
            let make = || match folder {
                true => fs::create_dir(&grant.at),
                false => Ok(mknod(&grant.at, SFlag::S_IFREG, Mode::S_IRUSR, 0)?),
            };
            match with_parents(&grant.at, make) {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
                _ => Ok(attach(tree.as_fd(), &grant.at).map(|()| tree)?),
            }
        };
        bind().doing(format_args!("mount {} at {}", grant.source.display(), grant.at.display()))
    }
}

/// Shows a mounted folder through an overlay, whose named pipes are not the host's. A read-only
/// mount does not keep a pipe from being written.
fn cover(folder: &OwnedFd, at: &Path) -> Result<()> {
    // An overlay that cannot be written must have two layers.
    const EMPTY: &str = "/run/empty";
    let layers = format!("lowerdir=/proc/self/fd/{}:{EMPTY}", folder.as_raw_fd());
    let flags = MsFlags::MS_RDONLY | MsFlags::MS_NOSUID | MsFlags::MS_NODEV;
    let overlay = || mount(Some("overlay"), at, Some("overlay"), flags, Some(&*layers));
    fs::create_dir_all(EMPTY).and_then(|()| Ok(overlay()?)).doing(format_args!(
        "show {} read-only inside a writable folder, which takes overlayfs and a folder with no mounts below it",
        at.display()
    ))
}

fn with_parents(path: &Path, make: impl Fn() -> io::Result<()>) -> io::Result<()> {
    match (make(), path.parent()) {
        (Err(error), Some(parent)) if error.kind() == ErrorKind::NotFound => {
            fs::create_dir_all(parent).and_then(|()| make())
        }
        (made, _) => made,
    }
}

fn mount_new(kind: &str, at: &Path, flags: MsFlags, options: &str) -> Result<()> {
    fs::create_dir_all(at)
        .and_then(|()| {
            Ok(mount(Some(kind), at, Some(kind), flags | MsFlags::MS_NOSUID, Some(options))?)
        })
        .doing(format_args!("mount a private {kind}"))
}

fn empty_tmpfs() -> nix::Result<OwnedFd> {
    const SET_STRING: u32 = 1;
    const CREATE: u32 = 6;
    // SAFETY: the string outlives the call, which makes a descriptor.
    let context =
        unsafe { adopt(libc::syscall(libc::SYS_fsopen, c"tmpfs".as_ptr(), libc::FSOPEN_CLOEXEC)) }?;
    let configure = |command: u32, setting: [Option<&CStr>; 2]| {
        let [key, value] = setting.map(|text| text.map_or(std::ptr::null(), CStr::as_ptr));
        // SAFETY: each pointer is null, or a string that outlives the call.
        Errno::result(unsafe {
            libc::syscall(libc::SYS_fsconfig, context.as_raw_fd(), command, key, value, 0)
        })
    };
    configure(SET_STRING, [Some(c"mode"), Some(c"755")])?;
    configure(CREATE, [None, None])?;
    // SAFETY: the call takes numbers, and makes a descriptor.
    unsafe {
        adopt(libc::syscall(libc::SYS_fsmount, context.as_raw_fd(), libc::FSMOUNT_CLOEXEC, 0))
    }
}

/// A detached copy of the mounts at and below `path`.
fn copy_tree(from: BorrowedFd, path: &Path) -> nix::Result<OwnedFd> {
    let flags = libc::OPEN_TREE_CLONE | libc::OPEN_TREE_CLOEXEC | libc::AT_RECURSIVE as u32;
    // SAFETY: the string outlives the call, which makes a descriptor.
    path.with_nix_path(|path| unsafe {
        adopt(libc::syscall(libc::SYS_open_tree, from.as_raw_fd(), path.as_ptr(), flags))
    })?
}

/// Also makes the mount private, so that what the host mounts later does not appear in it.
fn restrict(mount: BorrowedFd, attributes: u64, flags: i32) -> nix::Result<()> {
    let change = libc::mount_attr {
        attr_set: attributes,
        attr_clr: 0,
        propagation: libc::MS_PRIVATE,
        userns_fd: 0,
    };
    let (flags, size) = (flags | libc::AT_EMPTY_PATH, size_of_val(&change));
    // SAFETY: the string and the structure outlive the call, and `size` is the structure's.
    Errno::result(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_raw_fd(),
            c"".as_ptr(),
            flags,
            &change,
            size,
        )
    })
    .map(drop)
}

fn attach(mount: BorrowedFd, at: &Path) -> nix::Result<()> {
    let flags = libc::MOVE_MOUNT_F_EMPTY_PATH;
    // SAFETY: both strings outlive the call.
    let result = at.with_nix_path(|at| unsafe {
        libc::syscall(
            libc::SYS_move_mount,
            mount.as_raw_fd(),
            c"".as_ptr(),
            libc::AT_FDCWD,
            at.as_ptr(),
            flags,
        )
    })?;
    Errno::result(result).map(drop)
}
