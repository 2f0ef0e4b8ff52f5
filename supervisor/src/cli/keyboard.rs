//! Reads the user's input without a thread, and switches their terminal in and out of raw mode.

use std::fs::File;
use std::io::{ErrorKind, IsTerminal, Read, stderr, stdin, stdout};
use std::os::fd::AsFd;

use cordon_ipc::tools::Size;
use cordon_sandbox::terminal;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::termios::{FlushArg, SetArg, Termios, cfmakeraw, tcflush, tcgetattr, tcsetattr};
use nix::unistd::{getpgrp, tcgetpgrp};
use tokio::net::unix::pipe::Receiver;

/// Its descriptor may be shared with the caller's shell, so it is left blocking.
pub struct Keyboard {
    file: File,
    /// Says when there may be input. A file or a device, which never makes a reader wait, has none.
    watch: Option<Receiver>,
}

impl Keyboard {
    /// `None` for a job in the background, which a read would suspend.
    pub fn stdin() -> Option<Self> {
        Self::of(stdin().as_fd().try_clone_to_owned().ok()?.into())
    }

    /// Where a person can be asked, even when stdin is a pipe.
    pub fn terminal() -> Option<Self> {
        match (stderr().is_terminal(), stdin().is_terminal()) {
            (true, true) => Self::stdin(),
            (true, false) => Self::of(File::open("/dev/tty").ok()?),
            (false, _) => None,
        }
    }

    fn of(file: File) -> Option<Self> {
        let watch = Receiver::from_file_unchecked(file.try_clone().ok()?).ok();
        is_foreground(&file).then_some(Self { file, watch })
    }

    /// `None` at the end of the input. Safe to drop and call again.
    pub async fn read(&self) -> Option<Vec<u8>> {
        let has_input = || match poll(
            &mut [PollFd::new(self.file.as_fd(), PollFlags::POLLIN)],
            PollTimeout::ZERO,
        ) {
            Ok(1) => Ok(()),
            _ => Err(ErrorKind::WouldBlock.into()),
        };
        while let Some(watch) = &self.watch {
            watch.readable().await.ok()?;
            if watch.try_io(has_input).is_ok() {
                break;
            }
        }
        let mut bytes = vec![0; 64 << 10];
        let length = (&self.file).read(&mut bytes).ok().filter(|length| *length > 0)?;
        bytes.truncate(length);
        Some(bytes)
    }

    /// Forgets what was typed ahead, so that it cannot answer a question.
    pub fn discard(&self) {
        let _ = tcflush(&self.file, FlushArg::TCIFLUSH);
    }
}

/// While this lives, every key reaches the command, Ctrl-C included.
pub struct RawMode(Termios);

impl RawMode {
    pub fn enter() -> Option<Self> {
        let usual = tcgetattr(stdin()).ok()?;
        let mut raw = usual.clone();
        cfmakeraw(&mut raw);
        tcsetattr(stdin(), SetArg::TCSANOW, &raw).ok().map(|()| Self(usual))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = tcsetattr(stdin(), SetArg::TCSANOW, &self.0);
    }
}

/// The terminal's size, if the user is at one for both input and output.
pub fn screen() -> Option<Size> {
    let (rows, columns) = terminal::size(stdout().as_fd()).ok()?;
    (stdin().is_terminal() && is_foreground(stdin())).then_some(Size { rows, columns })
}

fn is_foreground(input: impl AsFd) -> bool {
    !tcgetpgrp(input).is_ok_and(|group| group.as_raw() > 0 && group != getpgrp())
}
