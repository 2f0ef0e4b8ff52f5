//! The trusted half of a worker. It is two processes, and each ends the tree if the other is killed:
//! the keeper, which the supervisor starts, and its child the warden, which builds the sandbox.

mod keeper;
mod watch;

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;

use cordon_ipc::warden::Spent;
use cordon_ipc::{PROTOCOL, frame};
use cordon_sandbox::{Doing, Error, Host, Result, descriptors, process, tree};

/// What the supervisor hands to a worker.
struct Handed {
    channel: UnixStream,
    tools: UnixStream,
}

/// The warden channel is standard input. The one argument is the newest Landlock ABI to use.
pub fn main() -> ExitCode {
    let landlock_cap = std::env::args().nth(1).and_then(|cap| cap.parse().ok());
    let detached = process::detach();
    let (Some(landlock_cap), Ok(mut handed)) = (landlock_cap, Handed::receive()) else {
        eprintln!("cordon-worker is started by cordon; see `cordon --help`");
        return ExitCode::from(2);
    };
    let _ = frame::write(&mut handed.channel, &PROTOCOL);
    match detached {
        Ok(()) => keeper::keep(handed, landlock_cap),
        Err(error) => handed.refuse(error),
    }
}

impl Handed {
    fn receive() -> Result<Self> {
        let receive = || -> io::Result<Self> {
            let channel = io::stdin().as_fd().try_clone_to_owned()?;
            // Standard error is /dev/null. Nothing confined may find the channel on descriptor 0.
            nix::unistd::dup2_stdin(io::stderr())?;
            let tools =
                descriptors::receive(channel.as_fd())?.pop().ok_or(io::ErrorKind::InvalidData)?;
            Ok(Self { channel: channel.into(), tools: tools.into() })
        };
        receive().doing("hear from the supervisor")
    }

    fn refuse(mut self, error: Error) -> ExitCode {
        let _ = frame::write(&mut self.channel, &Err::<Host, _>(error));
        ExitCode::FAILURE
    }
}

fn spent() -> Spent {
    let (cpu, peak_memory) = tree::usage();
    Spent { cpu, peak_memory }
}
