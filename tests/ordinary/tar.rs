//! Without namespaces, tar sets times and folders' modes in batches. Nothing but its speed may show that.

use nix::libc;
use serde_json::json;

use crate::containment::probes::{Probe, Probes};
use crate::harness::hosts::{self, Host};

/// `pack` makes an archive of `(name, time)` pairs, and `check` compares them with what was unpacked.
/// `MANY` fills several batches and part of another.
const PRELUDE: &str = "
import tarfile
os.mkdir(f'job{I}'); os.chdir(f'job{I}')
def pack(entries, name='a.tar', mode='w'):
    with tarfile.open(name, mode) as archive:
        for path, mtime, *mode in entries:
            entry = tarfile.TarInfo(path); entry.mtime = mtime
            if path.endswith('/'): entry.type, entry.mode = tarfile.DIRTYPE, (*mode, 0o750)[0]
            if path.endswith('link'): entry.type, entry.linkname = tarfile.SYMTYPE, 'f0'
            archive.addfile(entry)
def check(entries): same([(path, os.lstat(path).st_mtime) for path, _ in entries], entries)
names = [f'd{d}/{name}' for d in range(3) for name in ['', 'link', *(f'f{f}' for f in range(24))]]
MANY = [(name, 1000.5 + index) for index, name in enumerate(names)]
pack(MANY)
";

#[test]
fn tar_gives_the_same_result_as_it_does_unconfined() {
    const JOBS: &[Probe] = &[
        ("files, folders and links", "same(sh('tar xf a.tar'), ''); check(MANY)"),
        ("from a pipe", "pack(MANY, 'z', 'w:gz'); sh('cat z | tar xz'); check(MANY)"),
        ("into another folder", "sh('mkdir o; tar xpf a.tar -C o'); os.chdir('o'); check(MANY)"),
        ("over itself", "sh('tar xmf a.tar; tar xf a.tar --overwrite'); check(MANY)"),
        ("one file", "sh('tar xf a.tar d1/f1'); check([MANY[29]])"),
        ("with few descriptors", "sh('ulimit -n 10; tar xf a.tar'); check(MANY)"),
        ("with room for part of a batch", "sh('ulimit -n 140; tar xf a.tar'); check(MANY)"),
        (
            "the last of two entries wins",
            "pack([('f', 9), *MANY, ('f', 5)]); sh('tar xf a.tar --overwrite'); check([('f', 5)])",
        ),
        (
            "tar sees the time that it set",
            "pack([('f', 5), ('f', 9)]); sh('tar xf a.tar --keep-newer-files'); check([('f', 9)])",
        ),
        ("folders' modes", "sh('tar xpf a.tar'); same(sh('stat -c %a d? | xargs'), '750 750 750')"),
        (
            "a folder that comes again",
            "pack([('a/', 1, 0o755), ('b/', 1, 0o555), ('c/', 1, 0o2770), *MANY, ('a/', 1, 0o700), ('b/', 1, 0o755), ('b/f', 1), ('c/', 1, 0o2700)])\n\
             sh('tar xpf a.tar'); same(sh('stat -c %a a b c | xargs'), '700 755 2700')",
        ),
        (
            "an ACL that narrows the mode",
            "entry = tarfile.TarInfo('a'); entry.type, entry.mode = tarfile.DIRTYPE, 0o777\n\
             entry.pax_headers = {'SCHILY.acl.access': 'user::rwx,group::r-x,other::---'}\n\
             with tarfile.open('a.tar', 'w') as archive: archive.addfile(entry)\n\
             sh('tar xpf a.tar --acls'); same(sh('stat -c %a a'), '750')",
        ),
        (
            "a program that it starts sees the times",
            "pack([('f', 5), *MANY[:22]]); same(sh('tar xf a.tar --checkpoint=3 --checkpoint-action=exec=\"stat -c %Y f\"'), '5')",
        ),
        (
            "and one that waits for its output to end",
            "sh('tar xvf a.tar | tac | xargs touch -h -d @7'); check([(name, 7) for name in names])",
        ),
        (
            "its children inherit nothing more",
            "same(sh('tar xf a.tar d0/f0 --to-command=\"echo [\\\\$LD_PRELOAD]; ! ls -l /proc/self/fd | grep memfd\"'), '[]')",
        ),
        (
            "its name and exit code",
            "same(sh('tar xf none 2>&1 | cut -d: -f1 | uniq; tar xf none 2>&- || echo $?'), 'tar\\n2')",
        ),
    ];
    hosts::each(Host::all(), |host| {
        let probes = Probes { variables: json!({}), prelude: PRELUDE, probes: JOBS };
        probes.all_work_unconfined(&host.world());
        probes.all_work(&host.world(), &[]);
    });
}

#[test]
fn without_namespaces_tar_makes_no_call_for_each_file() {
    // A further filter fails `utimensat`, so only a batch can set a time.
    const JOB: &str = "
code = ctypes.create_string_buffer(struct.pack('HBBI' * 4, 0x20, 0, 0, 0, 0x15, 0, 1, CALL, 6, 0, 0, 0x50001, 6, 0, 0, 0x7fff0000))
pack(MANY[2:26] + [(f'f{f}', f) for f in range(48)]); os.mkdir('d0')
c('prctl', 22, 2, struct.pack('HP', 4, ctypes.addressof(code)), 0, 0)
same(sh('/usr/bin/tar xf a.tar d0/f0 2>&- || echo $?; rm d0/f0'), '2')
same(sh('tar xf a.tar'), ''); check(MANY[2:26])";
    let hosts = Host::all().into_iter().filter(|host| !host.has_namespaces()).collect();
    hosts::each(hosts, |host| {
        let variables = json!({"CALL": libc::SYS_utimensat});
        Probes { variables, prelude: PRELUDE, probes: &[("unpack", JOB)] }
            .all_work(&host.world(), &[]);
    });
}

#[test]
fn tar_fails_and_names_a_file_whose_time_it_may_not_set() {
    hosts::each(Host::main(), |host| {
        let world = host.world();
        let folder = world.root.join("outside");
        (0..9).for_each(|index| world.write(folder.join(format!("d{index}/kept")), ""));
        let script = format!(
            "mkdir -p d0 d1 d2 d3 d4 d5 d6 d7 d8; tar cf a.tar --mtime @5 d?; tar xf a.tar -C {}",
            folder.display()
        );
        let ran = world.exec(&["--allow-read", folder.to_str().unwrap()], &script);
        assert_eq!(ran.stderr.matches(": Cannot utime: ").count(), 9, "{ran:?}");
        ran.exits(2).says("d8: Cannot utime: ");
    });
}

#[test]
fn tar_works_when_a_rule_hides_the_workers_program() {
    hosts::each(Host::main(), |host| {
        let world = host.world();
        let rule = format!("Read(/{}/**)", world.binary.parent().unwrap().display());
        let config = json!({"permissions": {"deny": [rule]}});
        world.write(world.home.join(".config/cordon/config.yaml"), config.to_string());
        assert_eq!(world.exec(&[], "bash -c 'tar c README.md | tar t'").ok().stdout, "README.md\n");
    });
}
