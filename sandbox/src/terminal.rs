//! The calls on ptys and children that have no safe wrapper.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use nix::errno::Errno;

/// A new pty: its master, and the end for a command. That end is opened through the master, so it
/// needs no access to the host's other terminals.
pub fn open(rows: u16, columns: u16) -> io::Result<(File, OwnedFd)> {
    let master =
        File::options().read(true).write(true).custom_flags(libc::O_NOCTTY).open("/dev/ptmx")?;
    // SAFETY: the call takes a descriptor that is open, and no memory.
    Errno::result(unsafe { libc::unlockpt(master.as_raw_fd()) })?;
    resize(master.as_fd(), rows, columns)?;
    let flags = libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC;
    // SAFETY: this request takes its flags by value.
    let peer = Errno::result(unsafe { libc::ioctl(master.as_raw_fd(), libc::TIOCGPTPEER, flags) })?;
    // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
    Ok((master, unsafe { OwnedFd::from_raw_fd(peer) }))
}

/// Starts `command` in a session of its own, with its standard input as its terminal.
pub fn lead_session(command: &mut Command) {
    let lead = || {
        nix::unistd::setsid()?;
        // SAFETY: this request takes its argument by value.
        Errno::result(unsafe { libc::ioctl(libc::STDIN_FILENO, libc::TIOCSCTTY, 0) })?;
        Ok(())
    };
    // SAFETY: the closure makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(lead) };
}

pub fn resize(terminal: BorrowedFd, rows: u16, columns: u16) -> io::Result<()> {
    let size = libc::winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: this request reads one `winsize`, which outlives the call.
    Errno::result(unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCSWINSZ, &size) })?;
    Ok(())
}

/// Rows and columns.
pub fn size(terminal: BorrowedFd) -> io::Result<(u16, u16)> {
    let mut size = libc::winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: this request writes one `winsize`, which outlives the call.
    Errno::result(unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCGWINSZ, &mut size) })?;
    Ok((size.ws_row, size.ws_col))
}

/// A descriptor that becomes readable when `child` exits, and leaves it to be reaped.
pub fn exit_of(child: &Child) -> io::Result<OwnedFd> {
    Ok(crate::process::pidfd(nix::unistd::Pid::from_raw(child.id().cast_signed()), 0)?)
}

/// Whether the caller asked that a hang-up be ignored, as `nohup` does.
pub fn ignores_hangup() -> bool {
    // SAFETY: all zeros is a valid `sigaction`.
    let mut current: libc::sigaction = unsafe { std::mem::zeroed() };
    // SAFETY: with no new action, the call only writes the current one, to memory that outlives it.
    unsafe { libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut current) };
    current.sa_sigaction == libc::SIG_IGN
}
