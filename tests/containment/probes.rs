//! Runs small Python probes, each in a process of its own, with or without the sandbox.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::harness::{Ran, World};

/// A name, and code that raises an error unless it did what the name says.
pub type Probe = (&'static str, &'static str);

/// Each probe sees `variables`, its own index as `I`, `c`, which calls libc and raises its errors,
/// and `sh`, which returns a script's output.
const RUNNER: &str = r#"
import ctypes, fcntl, json, os, resource, select, signal, socket, struct, sys, termios, time
from socket import *
import socket
libc = ctypes.CDLL(None, use_errno=True)
def c(name, *args):
    result = getattr(libc, name)(*[a.encode() if isinstance(a, str) else a for a in args])
    if result < 0: raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
def sh(script):
    with os.popen('set -e; exec 2>&1; ' + script) as pipe: return pipe.read().strip()
def same(got, wanted): assert got == wanted, got
variables, prelude, probes = json.loads(sys.argv[1])
globals().update(variables)
for I, (name, code) in enumerate(probes):
    if os.fork() == 0:
        signal.alarm(120)
        try: exec(prelude + '\n' + code); outcome = 'ok'
        except Exception as error: outcome = repr(error)
        os.write(1, json.dumps([name, outcome]).encode() + b'\n')
        os._exit(0)
    os.wait()
"#;

pub struct Probes<'a> {
    pub variables: Value,
    /// Runs before each probe.
    pub prelude: &'a str,
    pub probes: &'a [Probe],
}

impl Probes<'_> {
    /// The control: what the sandbox is to deny does work without it.
    #[track_caller]
    pub fn all_work_unconfined(&self, world: &World) {
        let argv = self.argv();
        self.expect(true, Ran::of(world.command(&argv[0]).args(&argv[1..])));
    }

    #[track_caller]
    pub fn all_fail(&self, world: &World, flags: &[&str]) {
        self.expect(false, self.confined(world, flags));
    }

    #[track_caller]
    pub fn all_work(&self, world: &World, flags: &[&str]) {
        self.expect(true, self.confined(world, flags));
    }

    pub fn argv(&self) -> [String; 5] {
        let input = json!([self.variables, self.prelude, self.probes]).to_string();
        ["/usr/bin/python3", "-BS", "-c", RUNNER, &input].map(String::from)
    }

    fn confined(&self, world: &World, flags: &[&str]) -> Ran {
        Ran::of(world.cordon_command(&[&["exec"], flags, &["--"]].concat()).args(self.argv()))
    }

    #[track_caller]
    pub fn expect(&self, success: bool, ran: Ran) {
        let ran = ran.ok();
        let parse = |line| serde_json::from_str(line).unwrap_or_else(|_| panic!("{ran:?}"));
        let outcomes: Vec<(String, String)> = ran.stdout.lines().map(parse).collect();
        assert_eq!(outcomes.len(), self.probes.len(), "a probe died: {ran:?}");
        let wrong: Vec<_> =
            outcomes.iter().filter(|(_, outcome)| (outcome == "ok") != success).collect();
        assert!(
            wrong.is_empty(),
            "should have {}: {wrong:#?}\n{}",
            if success { "worked" } else { "failed" },
            ran.stderr
        );
    }
}

/// All that can be changed about the files below `top`. Any change of metadata moves the ctime.
pub fn fingerprint(top: &Path) -> BTreeMap<PathBuf, String> {
    let (stat, content) =
        (top.symlink_metadata().unwrap(), top.is_file().then(|| fs::read(top).ok()));
    let facts = format!(
        "{:o} {} {}.{} {content:?}",
        stat.mode(),
        stat.mtime(),
        stat.ctime(),
        stat.ctime_nsec()
    );
    let below = fs::read_dir(top)
        .into_iter()
        .flatten()
        .flat_map(|entry| fingerprint(&entry.unwrap().path()));
    below.chain([(top.to_owned(), facts)]).collect()
}
