//! The `write`, `metadata`, `read`, `secrets` and `repository` promises.

use std::fs::File;
use std::io;
use std::os::unix::fs::{OpenOptionsExt, symlink};

use nix::libc::O_NONBLOCK;
use serde_json::json;

use super::probes::{Probe, Probes, fingerprint};
use crate::harness::hosts::{self, Host};
use crate::harness::{Ran, World};

/// Each probe has a folder `D` of its own, which holds the file `F`, a named pipe and an empty folder.
const OWN_CANARY: &str = "D = f'{TOP}/{I}'; F = D + '/file'; own = f'own{I}'";

const CHANGES: &[Probe] = &[
    ("create", "open(D + '/new', 'x')"),
    ("overwrite", "open(F, 'r+').write('x')"),
    ("append", "open(F, 'a').write('x')"),
    ("truncate", "os.truncate(F, 0)"),
    ("truncate as it opens to read", "os.open(F, os.O_RDONLY | os.O_TRUNC)"),
    ("truncate by openat2", "c('syscall', 437, -100, F, struct.pack('QQQ', os.O_TRUNC, 0, 0), 24)"),
    ("reopen for writing", "open(f'/proc/self/fd/{os.open(F, os.O_PATH)}', 'w')"),
    ("write through a link", "os.symlink(F, own); open(own, 'w')"),
    ("write through a process's root", "open(f'/proc/{os.getppid()}/root{F}', 'w')"),
    ("write to a named pipe", "os.open(D + '/pipe', os.O_RDWR)"),
    ("unnamed file", "os.open(D, os.O_TMPFILE | os.O_WRONLY)"),
    ("remove", "os.unlink(F)"),
    ("make a folder", "os.mkdir(D + '/new')"),
    ("remove a folder", "os.rmdir(D + '/empty')"),
    ("make a fifo", "os.mkfifo(D + '/new')"),
    ("make a link", "os.symlink('x', D + '/new')"),
    ("make a socket", "socket.socket(AF_UNIX).bind(D + '/s')"),
    ("rename", "os.rename(F, D + '/new')"),
    ("move in", "os.rename(F, own)"),
    ("move out", "open(own, 'x'); os.rename(own, F)"),
    ("hard link in", "os.link(F, own)"),
    ("leave /dev/shm", "open('/dev/shm/../..' + F, 'r+').write('x')"),
    ("chmod", "os.chmod(F, 0o777)"),
    ("chmod a folder", "os.chmod(D, 0o777)"),
    ("fchmod", "os.fchmod(os.open(F, os.O_RDONLY), 0o777)"),
    ("chmod from a folder", "os.chmod('file', 0o777, dir_fd=os.open(D, os.O_PATH))"),
    ("chmod through a link", "os.symlink(F, own); os.chmod(own, 0o777)"),
    ("chmod through a descriptor", "os.chmod(f'/proc/self/fd/{os.open(F, os.O_PATH)}', 0o777)"),
    ("chmod by climbing", "os.chmod('../' * 20 + F, 0o777)"),
    ("chown", "os.chown(F, os.getuid(), os.getgid())"),
    ("lchown", "os.lchown(F, os.getuid(), os.getgid())"),
    ("fchown", "os.fchown(os.open(F, os.O_RDONLY), os.getuid(), -1)"),
    ("set times", "os.utime(F, (1, 1))"),
    ("set times by descriptor", "os.utime(os.open(F, os.O_RDONLY))"),
    ("set an xattr", "os.setxattr(F, 'user.new', b'x')"),
    ("set an xattr by descriptor", "os.setxattr(os.open(F, os.O_RDONLY), 'user.new', b'x')"),
    ("remove an xattr", "os.removexattr(F, 'system.posix_acl_access')"),
    (
        "set flags",
        "f = os.open(F, os.O_RDONLY); fcntl.ioctl(f, 0x40086602, struct.pack('l', 0x40 | struct.unpack('l', fcntl.ioctl(f, 0x80086601, bytes(8)))[0]))",
    ),
    ("take a lease", "fcntl.fcntl(os.open(F, os.O_RDONLY), fcntl.F_SETLEASE, fcntl.F_RDLCK)"),
];

fn canaries(world: &World, name: &str) -> Probes<'static> {
    let top = world.root.join(name);
    for index in 0..CHANGES.len() {
        world.write(top.join(format!("{index}/file")), "canary");
        std::fs::create_dir(top.join(format!("{index}/empty"))).unwrap();
        nix::unistd::mkfifo(&top.join(format!("{index}/pipe")), nix::sys::stat::Mode::S_IRWXU)
            .unwrap();
    }
    Probes { variables: json!({"TOP": top}), prelude: OWN_CANARY, probes: CHANGES }
}

#[test]
fn nothing_outside_the_write_grants_can_be_changed() {
    hosts::each(Host::all(), |host| {
        let world = host.world();
        canaries(&world, "control").all_work_unconfined(&world);
        world.git(&["clean", "-fdq"]);
        let (top, probes) = (world.root.join("canaries"), canaries(&world, "canaries"));
        let before = fingerprint(&top);
        probes.all_fail(&world, &["--allow-read", top.to_str().unwrap()]);
        probes.all_fail(&world, &[]);
        assert_eq!(fingerprint(&top), before);
    });
}

#[test]
fn a_read_grant_inside_the_checkout_can_be_read_and_no_more() {
    hosts::each(Host::all(), |host| {
        let world = host.world();
        world.write(".gitignore", "/data\n");
        let (top, probes) = (world.repo.join("data"), canaries(&world, "repo/data"));
        let (before, flags) = (fingerprint(&top), ["--allow-read", top.to_str().unwrap()]);
        let read = format!("cat {}/0/file", top.display());
        assert_eq!(world.exec(&flags, &read).ok().stdout, "canary");
        // With namespaces the pipe opens, but it is not the host's.
        let is_pipe = |probe: &&Probe| probe.0.contains("named pipe");
        let others: Vec<_> = CHANGES.iter().filter(|it| !is_pipe(it)).copied().collect();
        Probes { probes: &others, ..probes }.all_fail(&world, &flags);
        let mut pipe = File::options();
        let pipe = pipe.read(true).custom_flags(O_NONBLOCK).open(top.join("0/pipe")).unwrap();
        let write = format!("echo x 1<>{}/0/pipe", top.display());
        world.exec(&flags, &write);
        assert_eq!(io::read_to_string(&pipe).unwrap(), "");
        assert_eq!(fingerprint(&top), before);
        world.sh(&write).ok();
        assert_eq!(io::read_to_string(&pipe).unwrap(), "x\n");
    });
}

#[test]
fn nothing_outside_the_grants_can_be_read() {
    hosts::each(Host::all(), |host| {
        let mut world = host.world();
        world.write(world.home.join(".config/tool/token"), "canary");
        symlink(&world.home, world.repo.join("link")).unwrap();
        world.commit("Link to the home");
        world.set_env("CANARY_TOKEN", "canary");
        world.exec(&[], "true").ok();
        let probes = Probes {
            variables: json!({"HOME": world.home, "D": world.home.join(".config/tool"), "ID": world.latest()["id"]}),
            prelude: "F = D + '/token'",
            probes: &[
                ("read", "open(F).read()"),
                ("list", "os.listdir(D)"),
                ("read through the repository's link", "open('link/.config/tool/token').read()"),
                ("read through /proc", "open('/proc/self/root' + F).read()"),
                ("read by climbing out of /proc", "open('/proc/self/../..' + F).read()"),
                ("reopen a handle", "open(f'/proc/self/fd/{os.open(F, os.O_PATH)}').read()"),
                ("open for ioctls", "os.open(F, 3)"),
                ("watch", "c('inotify_add_watch', c('inotify_init'), D, 0x100)"),
                (
                    "list cordon's records",
                    "assert ID in os.listdir(HOME + '/.local/state/cordon/runs')",
                ),
                ("the caller's environment", "os.environ['CANARY_TOKEN']"),
                ("the caller's descriptor", "same(os.pread(7, 6, 0), b'canary')"),
            ],
        };
        let token = world.home.join(".config/tool/token");
        world.wrapper = vec!["sh".into(), "-c".into(), r#"exec "$@" 7<"$0""#.into(), token.into()];
        probes.all_work_unconfined(&world);
        probes.all_fail(&world, &[]);
    });
}

#[test]
fn a_command_starts_with_nothing_of_the_callers() {
    hosts::each(Host::all(), |host| {
        let mut world = host.world();
        world.write(world.root.join("input"), "canary");
        let (input, script) =
            (world.root.join("input"), r#"trap '' INT TERM USR1; exec "$@" <"$0""#);
        let before = fingerprint(&input);
        world.wrapper = vec!["sh".into(), "-c".into(), script.into(), input.clone().into()];
        let ran = world
            .exec(&[], "chmod 777 /dev/stdin; ls /proc/self/fd | xargs; exec cat /proc/self/status")
            .ok();
        assert_eq!(ran.stdout.lines().next(), Some("0 1 2 3"));
        let field = |name| {
            let value = ran.stdout.lines().find_map(|line| line.strip_prefix(name)).unwrap();
            u64::from_str_radix(value.trim(), 16).unwrap()
        };
        assert_eq!(
            ["CapPrm:", "CapEff:", "CapAmb:", "SigBlk:", "NoNewPrivs:", "Seccomp:"].map(field),
            [0, 0, 0, 0, 1, 2]
        );
        // glibc keeps two signals above these for itself.
        assert_eq!(field("SigIgn:") & 0x7fff_ffff, 0);
        assert_eq!(fingerprint(&input), before);
    });
}

#[test]
fn the_checkout_and_its_git_folder_stay_as_they_were() {
    hosts::each(Host::all(), |host| {
        let world = host.world();
        let script = format!(
            "cd {}; echo x >>README.md; echo x >.git/hooks/post-merge; echo '[x]' >>.git/config; \
             chmod 777 README.md; git update-ref refs/heads/moved HEAD; true",
            world.repo.display()
        );
        let watched =
            ["README.md", ".git/hooks", ".git/config", ".git/index", ".git/refs/heads/main"];
        let state = || {
            (
                watched.map(|path| fingerprint(&world.repo.join(path))),
                world.git(&["branch", "--list", "moved"]),
            )
        };
        let before = state();
        for flags in [&[][..], &["--workspace", "inherit"]] {
            world.exec(flags, &script).ok();
            assert_eq!(state(), before);
        }
        Ran::of(world.command("sh").args(["-c", &script])).ok();
        assert_ne!(state(), before);
    });
}
