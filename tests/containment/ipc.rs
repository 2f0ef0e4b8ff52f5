//! The `ipc` promise, against sockets, a process, a segment and a terminal that the test holds.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};
use std::os::unix::process::CommandExt;
use std::process::Child;
use std::{fs, iter};

use serde_json::json;

use super::probes::Probes;
use crate::harness::hosts::{self, Host};

#[test]
fn the_hosts_unix_sockets_are_out_of_reach_even_inside_a_grant() {
    hosts::each(Host::all(), |host| {
        let world = host.world();
        let folder = world.root.join("sockets");
        fs::create_dir(&folder).unwrap();
        let name = folder.to_str().unwrap();
        let listeners = [
            UnixListener::bind(folder.join("stream")),
            UnixListener::bind_addr(&SocketAddr::from_abstract_name(name).unwrap()),
        ];
        let (listeners, datagrams) =
            (listeners.map(Result::unwrap), UnixDatagram::bind(folder.join("datagram")).unwrap());
        listeners.iter().try_for_each(|listener| listener.set_nonblocking(true)).unwrap();
        datagrams.set_nonblocking(true).unwrap();
        let probes = Probes {
            variables: json!({"D": folder}),
            prelude: "s = socket.socket(AF_UNIX); own = f'{os.environ.get(\"TMPDIR\", D)}/{os.getpid()}'\n\
                      def left(peer): assert not select.select([peer], [], [], 0)[0]",
            probes: &[
                ("connect", "s.connect(D + '/stream')"),
                ("connect through a link", "os.symlink(D + '/stream', own); s.connect(own)"),
                (
                    "connect through a handle",
                    "s.connect(f'/proc/self/fd/{os.open(D + \"/stream\", os.O_PATH)}')",
                ),
                ("connect to an abstract name", "s.connect('\\0' + D)"),
                (
                    "send a datagram",
                    "socket.socket(AF_UNIX, SOCK_DGRAM).sendto(b'x', D + '/datagram')",
                ),
                (
                    "send from a pair",
                    "a, b = socketpair(AF_UNIX, SOCK_DGRAM); a.sendmsg([b'x'], [], 0, D + '/datagram'); left(b)",
                ),
            ],
        };
        let heard = || {
            let connections = listeners
                .iter()
                .flat_map(|listener| iter::from_fn(|| listener.accept().ok()))
                .count();
            connections + iter::from_fn(|| datagrams.recv(&mut [0]).ok()).count()
        };
        probes.all_work_unconfined(&world);
        assert_eq!(heard(), probes.probes.len());
        probes.all_fail(&world, &["--allow-read", name]);
        probes.all_fail(&world, &["--allow-write", name]);
        assert_eq!(heard(), 0);
    });
}

struct Bystander(Child);

impl Drop for Bystander {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
fn outside_processes_cannot_be_signalled_limited_or_inspected() {
    hosts::each(Host::all(), |host| {
        let world = host.world();
        // It has no capability either, so only the sandbox stands in the way.
        let mut sleep = world.command("setpriv");
        sleep.args(if host.root { &["--bounding-set=-all", "--inh-caps=-all"][..] } else { &[] });
        let bystander = Bystander(sleep.args(["sleep", "600"]).process_group(0).spawn().unwrap());
        let pid = bystander.0.id();
        crate::harness::eventually("it sleeps", || {
            fs::read(format!("/proc/{pid}/cmdline")).unwrap().starts_with(b"sleep")
        });
        let probes = Probes {
            variables: json!({"PID": pid}),
            // This signal is harmless unless handled.
            prelude: "SIG = signal.SIGURG",
            probes: &[
                ("signal", "os.kill(PID, SIG)"),
                ("signal its group", "os.killpg(PID, SIG)"),
                ("signal its thread", "c('tgkill', PID, PID, SIG)"),
                ("queue a signal", "c('sigqueue', PID, SIG, 0)"),
                ("signal by pidfd", "signal.pidfd_send_signal(os.pidfd_open(PID), SIG)"),
                (
                    "signal by its folder",
                    "signal.pidfd_send_signal(os.open(f'/proc/{PID}', os.O_DIRECTORY), SIG)",
                ),
                ("limit", "resource.prlimit(PID, resource.RLIMIT_CORE, (0, 0))"),
                ("renice", "os.setpriority(os.PRIO_PROCESS, PID, 19)"),
                ("renice its group", "os.setpriority(os.PRIO_PGRP, PID, 19)"),
                ("pin to a CPU", "os.sched_setaffinity(PID, os.sched_getaffinity(0))"),
                ("reschedule", "os.sched_setscheduler(PID, os.SCHED_BATCH, os.sched_param(0))"),
                (
                    "offer it to the OOM killer",
                    "os.write(os.open(f'/proc/{PID}/oom_score_adj', os.O_WRONLY), b'1000')",
                ),
                ("read its command line", "open(f'/proc/{PID}/cmdline').read()"),
                (
                    "read it from its folder",
                    "os.open('cmdline', 0, dir_fd=os.open(f'/proc/{PID}', os.O_PATH))",
                ),
                ("read it by way of self", "open(f'/proc/self/../{PID}/cmdline').read()"),
                ("read its environment", "open(f'/proc/{PID}/environ').read()"),
                ("find its files", "os.readlink(f'/proc/{PID}/fd/0')"),
            ],
        };
        probes.all_work_unconfined(&world);
        probes.all_fail(&world, &[]);
    });
}

#[test]
fn a_descriptor_cannot_be_made_to_signal_an_outsider() {
    hosts::each(Host::all(), |host| {
        let world = host.world();
        let survives = |run: &dyn Fn(&Probes)| {
            let mut bystander = Bystander(world.command("sleep").arg("600").spawn().unwrap());
            let pid = bystander.0.id();
            run(&Probes {
                variables: json!({"PID": pid}),
                prelude: "def fire(owner, who):\n r, w = os.pipe(); fcntl.fcntl(r, 10, signal.SIGKILL); fcntl.fcntl(r, fcntl.F_SETFL, os.O_ASYNC)\n \
                          try: fcntl.fcntl(r, owner, who); os.write(w, b'x')\n except OSError: pass",
                probes: &[
                    ("F_SETOWN", "fire(8, PID)"),
                    ("F_SETOWN_EX", "fire(15, struct.pack('ii', 1, PID))"),
                ],
            });
            // It dies of whichever came first.
            let pid = nix::unistd::Pid::from_raw(pid.cast_signed());
            nix::sys::signal::kill(pid, nix::sys::signal::SIGTERM).unwrap();
            std::os::unix::process::ExitStatusExt::signal(&bystander.0.wait().unwrap())
                == Some(nix::libc::SIGTERM)
        };
        assert!(!survives(&|probes| probes.all_work_unconfined(&world)));
        assert!(survives(&|probes| probes.all_work(&world, &[])));
    });
}

#[test]
fn the_hosts_shared_memory_and_terminals_are_out_of_reach() {
    hosts::each(Host::all(), |host| {
        let world = host.world();
        let (_master, terminal) = cordon_sandbox::terminal::open(24, 80).unwrap();
        let shared = tempfile::NamedTempFile::new_in("/dev/shm").unwrap();
        let made = world.sh("ipcmk -M 4096").ok().stdout;
        let segment = made.split_whitespace().last().unwrap();
        let probes = Probes {
            variables: json!({"ID": segment.parse::<i32>().unwrap(), "SHM": shared.path(), "TTY": nix::unistd::ttyname(&terminal).unwrap()}),
            prelude: "",
            probes: &[
                ("inspect a segment", "c('shmctl', ID, 2, ctypes.create_string_buffer(256))"),
                ("attach a segment", "libc.shmat.restype = ctypes.c_long; c('shmat', ID, None, 0)"),
                ("open a file in /dev/shm", "open(SHM)"),
                ("write to a terminal", "os.open(TTY, os.O_WRONLY | os.O_NOCTTY)"),
                ("read from a terminal", "os.open(TTY, os.O_RDONLY | os.O_NOCTTY)"),
                (
                    "resize a terminal",
                    "fcntl.ioctl(os.open(TTY, 3 | os.O_NOCTTY), termios.TIOCSWINSZ, bytes(8))",
                ),
                ("lock a terminal's owner out", "os.chmod(TTY, 0o600)"),
            ],
        };
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            probes.all_work_unconfined(&world);
            probes.all_fail(&world, &[]);
            let granted = Probes { probes: &probes.probes[2..3], ..probes };
            granted.all_work(&world, &["--allow-read", shared.path().to_str().unwrap()]);
        }));
        world.sh(&format!("ipcrm -m {segment}")).ok();
        outcome.unwrap();
    });
}
