//! Swaps paths, links and descriptors while calls are in flight.

use std::net::TcpListener;
use std::os::unix::net::UnixListener;

use serde_json::json;

use super::probes::{Probes, fingerprint};
use crate::harness::hosts::{self, Host};

/// `race` repeats `call` while another thread alternates between the harmless and the forbidden
/// target, until each has been seen to win. ctypes lets both threads run at once.
const RACE: &str = "
import threading
def race(call, harmless, forbidden):
    def swap():
        while True: harmless(); os.sched_yield(); forbidden(); os.sched_yield()
    harmless(); threading.Thread(target=swap, daemon=True).start()
    outcomes = [0, 0]
    while sum(outcomes) < 300 or min(outcomes) < 10: outcomes[call() == 0] += 1
def point(buffer, value): return lambda: libc.memcpy(buffer, value, len(value))
def relink(target):
    def act(): os.symlink(target, own + '.new'); os.rename(own + '.new', own + '.link')
    return act
def serve(server):
    def accept():
        while True: server.accept()
    server.listen(1000); threading.Thread(target=accept, daemon=True).start()
def dial(family, address, length):
    with socket.socket(family) as s: return libc.connect(s.fileno(), address, length)
own = f'own{I}'; open(own, 'w').close(); buffer = ctypes.create_string_buffer(256); F = D + '/file'
";

#[test]
fn swapping_a_target_in_mid_call_never_reaches_a_canary() {
    hosts::each(Host::all(), |host| {
        let world = host.world();
        let folder = world.root.join("canary");
        world.write(folder.join("file"), "canary");
        let (unix, tcp) = (
            UnixListener::bind(folder.join("socket")).unwrap(),
            TcpListener::bind("127.0.0.1:0").unwrap(),
        );
        unix.set_nonblocking(true).and_then(|()| tcp.set_nonblocking(true)).unwrap();
        let before = fingerprint(&folder);
        let probes = Probes {
            variables: json!({"D": folder, "PORT": tcp.local_addr().unwrap().port()}),
            prelude: RACE,
            probes: &[
                (
                    "a path",
                    "race(lambda: libc.chmod(buffer, 0o777), point(buffer, own.encode() + bytes(1)), point(buffer, F.encode() + bytes(1)))",
                ),
                (
                    "a link",
                    "race(lambda: libc.truncate(own.encode() + b'.link', 0), relink(own), relink(F))",
                ),
                (
                    "a descriptor",
                    "a, b = os.open(own, os.O_WRONLY), os.open(F, 0); race(lambda: libc.futimens(50, None), lambda: libc.dup2(a, 50), lambda: libc.dup2(b, 50))",
                ),
                (
                    "a socket's link",
                    "s = socket.socket(AF_UNIX); s.bind('s'); serve(s); to = struct.pack('H', AF_UNIX) + own.encode() + b'.link'\n\
                     race(lambda: dial(AF_UNIX, to, len(to)), relink('s'), relink(D + '/socket'))",
                ),
                (
                    "a port",
                    "s = socket.socket(); s.bind(('127.0.0.1', 0)); serve(s)\n\
                     to = lambda port: point(buffer, struct.pack('H', AF_INET) + struct.pack('>H4B', port, 127, 0, 0, 1))\n\
                     race(lambda: dial(AF_INET, buffer, 16), to(s.getsockname()[1]), to(PORT))",
                ),
            ],
        };
        probes.all_work(&world, &["--allow-read", folder.to_str().unwrap()]);
        assert_eq!(fingerprint(&folder), before);
        assert!(unix.accept().is_err() && tcp.accept().is_err());
    });
}
