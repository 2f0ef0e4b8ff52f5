//! The parts of the system that every command may read.

use cordon_sandbox::{Access, Grant};

const PROGRAMS: &[&str] = &["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store"];

/// What runtimes read to size their thread pools and heaps.
const HARDWARE: &[&str] = &["/sys/devices/system/cpu", "/sys/kernel/mm/transparent_hugepage"];

/// `/etc` is granted entry by entry. Root needs no capability to read a root-only file, and even
/// world-readable files there, such as `environment` and `pip.conf`, can hold tokens.
const SETTINGS: &[&str] = &[
    // Finding programs and libraries.
    "/etc/alternatives",
    "/etc/ld.so.cache",
    // Names of users, hosts and services.
    "/etc/group",
    "/etc/hosts",
    "/etc/nsswitch.conf",
    "/etc/passwd",
    "/etc/protocols",
    "/etc/services",
    // Certificate authorities, without the private keys beside them.
    "/etc/ca-certificates/extracted",
    "/etc/crypto-policies",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",
    "/etc/ssl/cert.pem",
    "/etc/ssl/certs",
    "/etc/ssl/openssl.cnf",
    // Facts about the system.
    "/etc/fonts",
    "/etc/localtime",
    "/etc/mime.types",
    "/etc/os-release",
];

pub const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub fn grants() -> impl Iterator<Item = Grant> {
    [PROGRAMS, HARDWARE, SETTINGS].into_iter().flatten().map(|path| Grant::new(path, Access::Read))
}
