//! The `network` promise, against listeners that the test holds on the host's loopback.

use std::io::ErrorKind;
use std::net::{TcpListener, UdpSocket};

use serde_json::json;

use super::probes::Probes;
use crate::harness::hosts::{self, Host};

#[test]
fn the_hosts_listeners_are_out_of_reach() {
    hosts::each(Host::all(), |host| {
        let world = host.world();
        let (tcp, udp) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
        tcp.set_nonblocking(true).and_then(|()| udp.set_nonblocking(true)).unwrap();
        let variables = json!({"TCP": tcp.local_addr().unwrap().port(), "UDP": udp.local_addr().unwrap().port()});
        let connections = Probes {
            variables: variables.clone(),
            prelude: "to = ('127.0.0.1', TCP); s = socket.socket()",
            probes: &[
                ("connect", "s.connect(to)"),
                ("connect without blocking", "s.settimeout(60); s.connect(to)"),
                ("connect to the unspecified address", "s.connect(('0.0.0.0', TCP))"),
                ("connect over IPv6", "socket.socket(AF_INET6).connect(('::ffff:127.0.0.1', TCP))"),
                ("Fast Open", "s.sendto(b'x', MSG_FASTOPEN, to)"),
                ("Fast Open by sendmsg", "s.sendmsg([b'x'], [], MSG_FASTOPEN, to)"),
            ],
        };
        // A datagram gives its sender no verdict, so only the listener can tell.
        let datagram = Probes {
            variables,
            prelude: "",
            probes: &[(
                "send",
                "try: socket.socket(AF_INET, SOCK_DGRAM).sendto(b'x', ('127.0.0.1', UDP))\nexcept OSError: pass",
            )],
        };
        let heard = || {
            (
                std::iter::from_fn(|| tcp.accept().ok()).count(),
                udp.recv(&mut [0]).map_err(|error| error.kind()),
            )
        };
        connections.all_work_unconfined(&world);
        datagram.all_work_unconfined(&world);
        assert_eq!(heard(), (connections.probes.len(), Ok(1)));
        connections.all_fail(&world, &[]);
        datagram.all_work(&world, &[]);
        assert_eq!(heard(), (0, Err(ErrorKind::WouldBlock)));
    });
}

#[test]
fn a_listener_neither_faces_outward_nor_takes_a_share_of_the_hosts_port() {
    use std::os::fd::AsRawFd;

    use nix::sys::socket::*;

    hosts::each(Host::all(), |host| {
        let world = host.world();
        let shared =
            socket(AddressFamily::Inet, SockType::Stream, SockFlag::SOCK_CLOEXEC, None).unwrap();
        setsockopt(&shared, sockopt::ReusePort, &true).unwrap();
        bind(shared.as_raw_fd(), &SockaddrIn::new(127, 0, 0, 1, 0)).unwrap();
        listen(&shared, Backlog::MAXCONN).unwrap();
        let port = getsockname::<SockaddrIn>(shared.as_raw_fd()).unwrap().port();
        let network = std::fs::read_link("/proc/self/ns/net").unwrap();
        let probes = Probes {
            variables: json!({"PORT": port, "NETWORK": network}),
            prelude: "s = socket.socket()\nsame(os.readlink('/proc/self/ns/net'), NETWORK)\n\
                      def outward(): same(s.getsockopt(SOL_SOCKET, SO_BINDTODEVICE, 16), b'')",
            probes: &[
                ("listen on every address", "s.bind(('0.0.0.0', 0)); s.listen(); outward()"),
                ("listen without binding", "s.listen(); outward()"),
                (
                    "undo the hold",
                    "s.listen(); s.setsockopt(SOL_SOCKET, SO_BINDTODEVICE, b''); outward()",
                ),
                (
                    "share a port",
                    "s.setsockopt(SOL_SOCKET, SO_REUSEPORT, 1); s.bind(('127.0.0.1', PORT)); s.listen()",
                ),
            ],
        };
        probes.all_work_unconfined(&world);
        probes.all_fail(&world, &[]);
    });
}
