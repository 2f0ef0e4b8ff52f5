//! The broker's arguments: it reads in them what the kernel would. Nothing is opened or connected.

use std::ffi::OsStr;
use std::net::IpAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use cordon_sandbox::arguments::{own_descriptor, socket_path, tcp_address};
use nix::libc::{AF_INET, AF_INET6};

pub fn check(input: &[u8]) {
    for family in [AF_INET, AF_INET6] {
        let Some(address) = tcp_address(family, input) else { continue };
        assert_eq!(input[2..4], address.port().to_be_bytes());
        match address.ip() {
            IpAddr::V4(host) => assert_eq!((family, &input[4..8]), (AF_INET, &host.octets()[..])),
            IpAddr::V6(host) => assert_eq!((family, &input[8..24]), (AF_INET6, &host.octets()[..])),
        }
    }
    if let Some(path) = socket_path(input) {
        let path = path.as_os_str().as_bytes();
        assert!(!path.contains(&0));
        assert!(matches!(input[2..].strip_prefix(path), Some([] | [0, ..])));
    }
    let path = Path::new(OsStr::from_bytes(input));
    if let Some((number, rest)) = own_descriptor(path) {
        assert!(number >= 0 && rest.is_relative());
        // The kernel knows each descriptor by one spelling.
        let named = path.ends_with(Path::new(&number.to_string()).join(rest));
        assert!(named || number <= 2 && path.parent() == Some(Path::new("/dev")));
    }
}
