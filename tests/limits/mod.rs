//! The `resources` promise. Every hog here is bounded, so a limit that fails harms no host.

use std::process::Stdio;
use std::time::Duration;

use serde_json::json;

use crate::harness::hosts::on_main_hosts;
use crate::harness::model::{bash, stall};
use crate::harness::{World, eventually};

/// Defines `hold`, which keeps that many MiB for `$pause` seconds.
const HOLD: &str =
    r#"hold() { setsid python3 -c "import time; a = b'x' * ($1 << 20); time.sleep($pause)"; }"#;

/// A flag, a script that passes it, and the reason to expect.
const HOGS: &[([&str; 2], &str, &str)] = &[
    (["--memory", "64M"], "hold 128", "memory"),
    // No one process is over the limit, and each has left its parent and its session.
    (["--memory", "64M"], "for i in 1 2 3 4; do (hold 32 &); done; sleep $pause", "memory"),
    (
        ["--max-procs", "20"],
        "trap '' TERM; for i in $(seq 40); do sleep $pause & done; wait",
        "processes",
    ),
    (["--max-disk", "4M"], "head -c 12M /dev/zero >$TMPDIR/filler; sleep $pause", "disk"),
    (
        ["--max-disk", "4M"],
        "exec 3>filler; rm filler; head -c 12M /dev/zero >&3; sleep $pause",
        "disk",
    ),
    (["--max-disk", "4M"], "mkdir -p a/b; fallocate -l 12M a/b/filler", "disk"),
    (["--max-output", "100K"], "seq 100000", "output"),
];

#[test]
fn each_hog_is_stopped_with_its_work_saved_while_a_neighbour_finishes() {
    on_main_hosts(|world| {
        let limits = ["--memory=64M", "--max-procs=20", "--max-disk=4M"];
        let mut neighbour =
            world.cordon_command(&[&["exec"][..], &limits, &["--", "cat"]].concat());
        let mut neighbour = neighbour.stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        for (flag, hog, reason) in HOGS {
            world.exec(&[], &format!("{HOLD}; pause=0.1; {hog}")).ok();
            let script = format!("{HOLD}; pause=60; echo saved >work; {hog}");
            world
                .exec(&[&flag[..], &["--name", "hog"]].concat(), &script)
                .exits(124)
                .says(&format!("raise {}", flag[0]));
            let record = world.show("hog");
            assert_eq!(
                (&record["state"], &record["reason"]),
                (&json!("failed"), &json!(reason)),
                "{hog}"
            );
            assert_eq!(
                world.git(&["show", &format!("{}:work", record["branch"].as_str().unwrap())]),
                "saved"
            );
        }
        assert!(neighbour.wait().unwrap().success());
    });
}

#[test]
fn memory_that_processes_share_counts_once() {
    on_main_hosts(|world| {
        let script =
            "import os, time\na = b'x' * (40 << 20)\nfor _ in range(3): os.fork()\ntime.sleep(0.7)";
        world.cordon(&["exec", "--memory", "128M", "--", "python3", "-c", script]).ok();
    });
}

#[test]
fn a_hog_left_behind_is_watched_while_the_agent_waits_for_its_model() {
    let mut world = World::new();
    let _server = world.script([
        bash(&format!("{HOLD}; pause=60; (sleep 0.5; hold 128) >/dev/null 2>&1 &")),
        stall(),
    ]);
    world.cordon(&["run", "worker", "Go.", "--memory", "64M"]).exits(124);
    assert_eq!(world.latest()["reason"], "memory");
}

#[test]
fn the_monitor_sleeps_while_no_command_runs() {
    let mut world = World::new();
    let server = world.script([bash("sleep 0.5"), stall()]);
    let mut cordon = world.cordon_command(&["run", "worker", "Go.", "--memory", "1G"]);
    let mut cordon = cordon.stderr(Stdio::null()).spawn().unwrap();
    eventually("the command has ended", || server.requests().len() == 2);
    let wakings = || {
        let threads = std::fs::read_dir(format!("/proc/{}/task", cordon.id())).unwrap().flatten();
        let mut texts =
            threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("status")).ok());
        let monitor = texts.find(|text| text.starts_with("Name:\tmonitor"))?;
        monitor.lines().find(|line| line.starts_with("voluntary_ctxt_switches")).map(str::to_owned)
    };
    eventually("the monitor stops waking", || {
        let before = wakings();
        std::thread::sleep(Duration::from_millis(1200));
        before.is_some() && wakings() == before
    });
    cordon.kill().unwrap();
    cordon.wait().unwrap();
}

#[test]
fn records_show_cpu_time_and_the_peak_of_all_processes() {
    let world = World::new();
    let busy = "import time\na = b\"x\" * (40 << 20)\nwhile time.process_time() < 0.2: pass\ntime.sleep(2)";
    world.exec(&[], &format!("python3 -c '{busy}' & python3 -c '{busy}'; wait")).ok();
    let record = world.latest();
    assert!(record["cpu_ms"].as_u64() >= Some(380), "{record}");
    assert!((75..160).contains(&(record["peak_memory_bytes"].as_u64().unwrap() >> 20)), "{record}");
}

#[test]
fn a_flag_overrides_the_users_limit_but_not_the_projects() {
    let world = World::new();
    let print = |flags: &[&str]| world.exec(flags, "head -c 3000 /dev/zero");
    world.write("../home/.config/cordon/config.yaml", "limits: {max_output: 1K}\n");
    print(&[]).exits(124).says("limit of 1K");
    print(&["--max-output", "1M"]).ok();
    world.write(".cordon/config.yaml", "limits:\n  max_output: 2 KiB\n");
    print(&[]).exits(124).says("limit of 1K");
    print(&["--max-output", "1M"])
        .exits(124)
        .says("--max-output is held to 2K by limits.max_output");
    print(&["--memory", "lots"]).exits(125).says("such as 512M");
}

/// This test stays in cordon's cgroup, so on no host is that cgroup cordon's alone.
#[test]
fn require_cgroup_refuses_the_monitor() {
    let world = World::new();
    world.write("../home/.config/cordon/config.yaml", "require_cgroup: true\n");
    assert_eq!(world.exec(&[], "echo ran").exits(125).says("Delegate=yes").stdout, "");
}
