//! The `lifetime` promise: however a run ends, nothing that it started is left.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::process::{Child, ChildStdout, Stdio};

use cordon_sandbox::tree::children;
use nix::fcntl::{Flock, FlockArg};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::harness::hosts::{self, Host};
use crate::harness::{World, eventually};

/// For a minute at most, one process at a time: each starts the next, and exits.
const HOPPER: &str = "import fcntl, os, sys, time
lock = open(sys.argv[1]); fcntl.flock(lock, fcntl.LOCK_SH); print(flush=True); end = time.time() + 60
while time.time() < end and os.fork() == 0: os.setsid()
os._exit(0)";

/// Leaves a daemon that is in a session of its own, ignores SIGTERM and holds a lock on `$1`.
const DAEMON: &str =
    r#"exec 5<"$1"; flock -s 5; (trap '' TERM HUP; setsid sleep 300 >/dev/null 2>&1 &); exec 5<&-"#;

/// A command that has started its daemon.
struct Running {
    world: World,
    cordon: Child,
    output: BufReader<ChildStdout>,
}

impl Running {
    /// `script` must print a line once it is ready.
    fn start(host: Host, flags: &[&str], script: &str) -> Self {
        let world = host.world();
        let lock = world.root.join("lock");
        world.write(&lock, "");
        let (lock, script) = (lock.to_str().unwrap(), format!("{DAEMON}; {script}"));
        let args = [
            &["exec", "--workspace", "inherit", "--allow-read", lock],
            flags,
            &["--", "sh", "-c", &script, "sh", lock],
        ];
        let mut command = world.cordon_command(&args.concat());
        let mut cordon = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut output = BufReader::new(cordon.stdout.take().unwrap());
        assert_ne!(output.read_line(&mut String::new()).unwrap(), 0);
        let running = Self { world, cordon, output };
        assert!(running.daemon_lives());
        running
    }

    fn daemon_lives(&self) -> bool {
        Flock::lock(
            fs::File::open(self.world.root.join("lock")).unwrap(),
            FlockArg::LockExclusiveNonblock,
        )
        .is_err()
    }

    /// The supervisor at depth 0, then the keeper, the warden and the tool server.
    fn process(&self, depth: usize) -> Pid {
        (0..depth)
            .fold(Pid::from_raw(self.cordon.id().cast_signed()), |parent, _| children(parent)[0])
    }

    /// Closes the input, and returns the exit code and the rest of the output.
    fn finish(&mut self) -> (Option<i32>, String) {
        let (code, mut rest) = (self.cordon.wait().unwrap().code(), String::new());
        self.output.read_to_string(&mut rest).unwrap();
        (code, rest)
    }
}

#[test]
fn a_daemon_does_not_outlive_a_normal_end() {
    hosts::each(Host::all(), |host| {
        let mut running = Running::start(host, &["--grace", "50ms"], "echo ready; cat");
        assert_eq!(running.finish().0, Some(0));
        assert!(!running.daemon_lives());
    });
}

#[test]
fn a_stop_sends_sigterm_to_the_whole_tree_and_a_second_skips_the_grace() {
    hosts::each(Host::all(), |host| {
        let script = r#"setsid sh -c 'trap "echo heard; exit" TERM; echo ready; while :; do sleep 1; done' & trap '' TERM; sleep 300"#;
        let mut running = Running::start(host, &["--grace", "10m"], script);
        kill(running.process(0), Signal::SIGINT).unwrap();
        let mut line = String::new();
        running.output.read_line(&mut line).unwrap();
        assert_eq!((&*line, running.daemon_lives()), ("heard\n", true));
        kill(running.process(0), Signal::SIGINT).unwrap();
        assert_eq!(running.finish().0, Some(130));
        assert!(!running.daemon_lives());
    });
}

#[test]
fn nothing_survives_the_death_of_any_one_of_cordons_processes() {
    hosts::each(Host::all(), |host| {
        for depth in 0..4 {
            let mut running = Running::start(host, &["--grace", "50ms"], "echo ready; sleep 300");
            kill(running.process(depth), Signal::SIGKILL).unwrap();
            assert_ne!(running.finish().0, Some(0));
            if depth == 0 {
                eventually("the daemon dies", || !running.daemon_lives());
            }
            assert!(!running.daemon_lives(), "after the process at depth {depth} was killed");
        }
    });
}

#[test]
fn a_process_that_keeps_changing_its_id_is_caught() {
    hosts::each(Host::main(), |host| {
        let mut running = Running::start(
            host,
            &["--grace", "0s"],
            &format!("python3 -BSc '{HOPPER}' \"$1\"; cat"),
        );
        assert_eq!(running.finish().0, Some(0));
        assert!(!running.daemon_lives());
    });
}

#[test]
fn the_warden_cannot_be_killed_stopped_or_starved() {
    hosts::each(Host::all(), |host| {
        let script = "warden=$(cut -d' ' -f4 /proc/$PPID/stat); echo ready; exec 2>/dev/null; \
                      kill -STOP $warden; kill -KILL $warden; \
                      prlimit --pid $warden --nofile=0 && echo limited; renice -n 19 -p $warden && echo reniced; \
                      cat /proc/$warden/environ && echo inspected; echo $((warden > 0)); cat";
        let mut running = Running::start(host, &["--grace", "50ms"], script);
        assert_eq!(running.finish(), (Some(0), "1\n".into()));
        assert!(!running.daemon_lives());
    });
}
