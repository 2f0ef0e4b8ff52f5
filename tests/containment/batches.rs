//! The channel on which the broker takes batches of times. Any command can ask for one.

use serde_json::json;

use super::probes::{Probes, fingerprint};
use crate::harness::hosts::{self, Host};

/// `send` returns the broker's answer to one batch.
const PRELUDE: &str = "
def channel(): return socket.socket(fileno=c('ioctl', -1, 0x636f7264))
def send(files):
    to = channel(); send_fds(to, [bytes(1) + struct.pack('4q', 7, 0, 7, 0) * len(files)], files)
    try: return to.recv(1)
    except ConnectionResetError: return b''
own = f'own{I}'; mine = os.open(own, os.O_CREAT | os.O_WRONLY); F = D + '/file'
";

#[test]
fn a_batch_changes_only_what_a_call_could() {
    let hosts = Host::all().into_iter().filter(|host| !host.has_namespaces()).collect();
    hosts::each(hosts, |host| {
        let world = host.world();
        let folder = world.root.join("canary");
        world.write(folder.join("file"), "canary");
        let before = fingerprint(&folder);
        let probes = Probes {
            variables: json!({"D": folder}),
            prelude: PRELUDE,
            probes: &[
                ("its own file", "same(send([mine]), b'\\1'); same(os.stat(own).st_mtime, 7)"),
                ("a file that it reads", "same(send([mine, os.open(F, 0)]), b'\\xfe')"),
                ("a handle", "same(send([os.open(F, os.O_PATH)]), b'\\xfe')"),
                ("a folder", "same(send([os.open(D, os.O_DIRECTORY)]), b'\\xfe')"),
                (
                    "its own link to the file",
                    "os.symlink(F, 'l'); same(send([os.open('l', os.O_PATH | os.O_NOFOLLOW)]), b'\\1')",
                ),
                ("too many files", "same(send([mine] * 200), b'')"),
                (
                    "too many channels",
                    "held = []\ntry:\n while len(held) < 99: held.append(channel())\n\
                     except BlockingIOError: os.utime(own)\nassert 0 < len(held) <= 16",
                ),
            ],
        };
        probes.all_work(&world, &["--allow-read", folder.to_str().unwrap()]);
        assert_eq!(fingerprint(&folder), before);
    });
}
