//! The seccomp filter: an allowlist of system calls, ioctls and socket kinds.

mod bpf;
mod policy;
mod syscalls;

use std::os::fd::OwnedFd;

use nix::errno::Errno;

use crate::descriptors::adopt;
use crate::enforcement::Enforcement;

pub struct Filter(Vec<libc::sock_filter>);

impl Filter {
    pub fn of(enforcement: &Enforcement) -> Self {
        Self(bpf::compile(&policy::rule(enforcement)))
    }

    /// Binds this thread and all that it starts. Returns the broker's end, if any call needs it.
    pub fn install(&self) -> nix::Result<Option<OwnedFd>> {
        let program =
            libc::sock_fprog { len: self.0.len() as u16, filter: self.0.as_ptr().cast_mut() };
        // SAFETY: the program and its instructions outlive the call, which only reads them.
        let install = |flags: u64| unsafe {
            libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program)
        };
        if !self.0.iter().any(bpf::notifies) {
            return Errno::result(install(0)).map(|_| None);
        }
        // Once the broker has a call, only a fatal signal ends the wait, so no call is made twice.
        let flags =
            libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
        // SAFETY: with these flags the call makes a descriptor.
        unsafe { adopt(install(flags)) }.map(Some)
    }
}
