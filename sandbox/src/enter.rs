//! The order in which a sandbox is built and entered.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use landlock::RulesetCreated;
use nix::sched::CloneFlags;
use nix::sys::prctl;
use nix::sys::signal::SigSet;
use nix::unistd::{Pid, getegid, geteuid, setsid};

use crate::confinement::{Confinement, Mode, Network};
use crate::enforcement::{Enforcement, Host};
use crate::error::{Doing, Error, Result};
use crate::layout::Layout;
use crate::mounts::Root;
use crate::seccomp::Filter;
use crate::{descriptors, namespaces, privileges, process, ruleset};

/// All that can be built before the confinement is known. The process that holds it is the warden.
pub struct Sandbox {
    pub host: Host,
    root: Option<Root>,
}

/// The two sides of [`Sandbox::enter`].
pub enum Entered {
    /// The new process, which is confined.
    Inside,
    Warden {
        confined: Pid,
        enforcement: Enforcement,
        doors: Vec<TcpListener>,
    },
}

impl Sandbox {
    /// Forks a warden, which gets `Some` of how its preparation went. `no_namespaces` is why an
    /// earlier warden failed, and selects brokered mode. `landlock_cap` is the newest ABI to use.
    pub fn fork(no_namespaces: Option<String>, landlock_cap: u32) -> Result<Option<Result<Self>>> {
        let landlock_abi = ruleset::abi(landlock_cap)?;
        let (user, group) = (geteuid(), getegid());
        let (mode, flags) = match no_namespaces {
            None => (Mode::Namespaces, namespaces::ALL),
            Some(_) => (Mode::Brokered, CloneFlags::empty()),
        };
        if process::fork(flags)?.is_some() {
            return Ok(None);
        }
        let prepare = || {
            prctl::set_child_subreaper(true).doing("become a subreaper")?;
            let root = match mode {
                Mode::Namespaces => {
                    namespaces::map_ids(user, group)?;
                    namespaces::raise_loopback()?;
                    Some(Root::prepare()?)
                }
                Mode::Brokered => {
                    return Err(Error(format!(
                        "this host has no user namespaces: {}",
                        no_namespaces.unwrap_or_default()
                    )));
                }
            };
            Ok(Self { host: Host { mode, landlock_abi, no_namespaces }, root })
        };
        Ok(Some(prepare()))
    }

    /// Forks the first confined process. The warden stays outside Landlock and seccomp.
    pub fn enter(self, confinement: &Confinement) -> Result<Entered> {
        let Self { host, root } = self;
        let layout = Layout::of(confinement, host.mode)?;
        let shared_memory = confinement.scratch.is_some();
        if let Some(root) = root {
            root.enter(&layout, shared_memory)?;
        }
        let doors = match &confinement.network {
            Network::None => Vec::new(),
            Network::Loopback { doors } => {
                doors.iter().map(|&port| open_door(port)).collect::<Result<_>>()?
            }
        };
        let enforcement = Enforcement {
            mode: host.mode,
            landlock_abi: host.landlock_abi,
            exec: confinement.exec,
            sockets: confinement.network != Network::None,
        };
        let ruleset = ruleset::build(&host, &layout, shared_memory)?;
        // The warden acts for the agent, so it keeps no more privilege than the agent has.
        privileges::drop_all()?;

        let (mut outside, mut inside) = UnixStream::pair().doing("make a socket pair")?;
        let Some(confined) = process::fork(CloneFlags::empty())? else {
            if let Err(error) = restrict_self(ruleset, &enforcement, &inside) {
                let _ = descriptors::send(inside.as_fd(), &[])
                    .and_then(|()| inside.write_all(error.0.as_bytes()));
                process::exit(1);
            }
            return Ok(Entered::Inside);
        };
        drop(inside);
        let mut problem = String::new();
        descriptors::receive(outside.as_fd())
            .and_then(|_| outside.read_to_string(&mut problem))
            .doing("confine the tool server")?;
        if !problem.is_empty() {
            return Err(Error(problem));
        }
        Ok(Entered::Warden { confined, enforcement, doors })
    }
}

fn open_door(port: u16) -> Result<TcpListener> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).doing(format_args!("listen on port {port}"))
}

fn restrict_self(
    ruleset: RulesetCreated,
    enforcement: &Enforcement,
    warden: &UnixStream,
) -> Result<()> {
    // No process group then holds both the warden and something confined.
    setsid().doing("leave the warden's session")?;
    SigSet::empty().thread_set_mask().doing("unblock signals")?;
    ruleset.restrict_self().doing("enter the Landlock domain")?;
    let listener = Filter::of(enforcement).install().doing("install the seccomp filter")?;
    descriptors::send(warden.as_fd(), listener.as_ref().map(AsFd::as_fd).as_slice())
        .doing("answer the warden")
}
