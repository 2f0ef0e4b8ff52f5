//! The channel on which the broker takes batches of times and modes. Any command can ask for one.

use serde_json::json;

use super::probes::{Probes, fingerprint};
use crate::harness::hosts::{self, Host};

/// `send` returns the broker's answer to one batch.
const PRELUDE: &str = "
def channel(): return socket.socket(fileno=c('ioctl', -1, 0x636f7264))
def send(files, mode=-1):
    to = channel(); send_fds(to, [bytes(1) + struct.pack('5q', 7, 0, 7, 0, mode) * len(files)], files)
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
                (
                    "its own mode",
                    "same(send([mine], 0o604), b'\\1'); same(os.stat(own).st_mode, 0o100604)",
                ),
                ("a folder's mode", "same(send([os.open(D, os.O_PATH)], 0o777), b'\\xfe')"),
                (
                    "a mode through its own link",
                    "os.symlink(F, 'm'); send([os.open('m', os.O_PATH | os.O_NOFOLLOW)], 0o777)",
                ),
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
