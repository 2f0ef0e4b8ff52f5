//! Decides what becomes of each system call, from the mode, the Landlock ABI and the confinement.

use libc::*;

use super::bpf::Rule::{self, Allow, Broker, Fail, Kill};
use super::bpf::Word::{Architecture, Argument, Number};
use super::syscalls::*;
use crate::enforcement::Enforcement;

pub fn rule(enforcement: &Enforcement) -> Rule {
    let all = [
        HARMLESS,
        OLDER_HARMLESS,
        METADATA,
        OLDER_METADATA,
        SYSTEM_V_AND_QUEUES,
        &[
            SYS_openat2,
            SYS_truncate,
            SYS_inotify_add_watch,
            SYS_fcntl,
            SYS_prctl,
            SYS_seccomp,
            SYS_kill,
            SYS_tkill,
            SYS_tgkill,
            SYS_rt_sigqueueinfo,
            SYS_rt_tgsigqueueinfo,
            SYS_pidfd_send_signal,
            SYS_prlimit64,
            SYS_setpriority,
            SYS_ioprio_set,
            SYS_sched_setaffinity,
            SYS_sched_setattr,
            SYS_sched_setparam,
            SYS_sched_setscheduler,
            SYS_sendto,
            SYS_sendmsg,
            SYS_sendmmsg,
            SYS_setsockopt,
            SYS_bind,
            SYS_listen,
            SYS_socketpair,
        ],
    ];
    let mut calls: Vec<_> = all
        .concat()
        .into_iter()
        .chain(OPENS.iter().chain(CHOWNS).map(|call| call.0))
        .map(|call| (call, Allow))
        .collect();
    calls.extend(PRIVILEGED.iter().map(|&call| (call, Fail(EPERM))));
    let namespaces = CLONE_NEWUSER
        | CLONE_NEWNS
        | CLONE_NEWPID
        | CLONE_NEWNET
        | CLONE_NEWIPC
        | CLONE_NEWUTS
        | CLONE_NEWCGROUP;
    calls.extend(
        [SYS_clone, SYS_unshare]
            .map(|call| (call, Argument(0).has_any(namespaces, Fail(EPERM), Allow))),
    );
    calls.extend(
        [SYS_execve, SYS_execveat]
            .map(|call| (call, if enforcement.exec { Allow } else { Fail(EACCES) })),
    );
    calls.push((
        SYS_ioctl,
        Argument(1).choose(
            IOCTLS.iter().chain(&[TIOCGPTPEER]).map(|&request| (request as i64, Allow)),
            Fail(ENOTTY),
        ),
    ));
    let families = [AF_UNIX, AF_INET, AF_INET6].map(|family| (family.into(), Allow));
    let netlink =
        (AF_NETLINK.into(), Argument(2).equals(NETLINK_ROUTE, Allow, Fail(EPROTONOSUPPORT)));
    let socket = Argument(0).choose(families.into_iter().chain([netlink]), Fail(EAFNOSUPPORT));
    calls.push((SYS_socket, if enforcement.sockets { socket } else { Fail(EACCES) }));
    calls.push((SYS_connect, if enforcement.landlock_abi >= 9 { Allow } else { Broker }));
    Architecture.choose([(AUDIT_ARCH.into(), Number.choose(calls, Fail(ENOSYS)))], Kill)
}
