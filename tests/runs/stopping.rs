//! However a run is ended, its processes die and its work is saved.

use nix::sys::signal::Signal;

use crate::harness::live::processes_with;
use crate::harness::model::bash;
use crate::harness::{World, eventually};

/// Edits a file, leaves a process in a session of its own that ignores SIGTERM, and waits.
fn stubborn(marker: &str) -> String {
    format!(
        "echo work > new; trap '' TERM; setsid sh -c 'echo REA\"\"DY; sleep 1000; : {marker}' & sleep 1000"
    )
}

fn marker(world: &World) -> String {
    format!("marker-{}", world.root.file_name().unwrap().display())
}

#[test]
fn each_signal_gives_sigterm_and_the_grace_period() {
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP] {
        let world = World::new();
        let script = "trap 'sleep 0.2; echo tidy > new; echo bye; exit' TERM; echo REA''DY; sleep 1000 & wait";
        let mut live =
            world.start(&["exec", "--name", "it", "--grace", "1m", "--", "sh", "-c", script]);
        world.logs("it", "READY");
        live.signal(signal);
        assert!(live.wait().exits(130).stdout.ends_with("bye\n"));
        assert_eq!(
            (&world.show("it")["state"], world.saved("it", "new")),
            (&"stopped".into(), "tidy".into())
        );
    }
}

#[test]
fn an_agents_command_gets_the_whole_grace_period() {
    let mut world = World::new();
    let ready = world.root.join("ready");
    std::fs::create_dir(&ready).unwrap();
    let script = format!(
        "trap 'sleep 1.5; echo tidy > new; exit' TERM; touch {}/yes; sleep 1000 & wait",
        ready.display()
    );
    let _server = world.script([bash(&script)]);
    let mut live = world.start(&[
        "run",
        "worker",
        "Go.",
        "--name",
        "it",
        "--grace",
        "1m",
        "--allow-write",
        ready.to_str().unwrap(),
    ]);
    eventually("the command runs", || ready.join("yes").exists());
    live.signal(Signal::SIGTERM);
    live.wait().exits(130).says("cordon resume it");
    assert_eq!(world.saved("it", "new"), "tidy");
}

#[test]
fn a_timeout_kills_what_ignores_sigterm() {
    let world = World::new();
    let flags = ["--name", "it", "--timeout", "3s", "--grace", "100ms"];
    assert!(
        world
            .exec(&flags, &stubborn(&marker(&world)))
            .exits(124)
            .says("--timeout")
            .stdout
            .contains("READY")
    );
    assert_eq!(processes_with(&marker(&world)), 0);
    assert_eq!(
        (&world.show("it")["reason"], world.saved("it", "new")),
        (&"timeout".into(), "work".into())
    );
}

#[test]
fn a_second_ctrl_c_skips_the_wait() {
    let world = World::new();
    let mut live = world.start(&[
        "exec",
        "--name",
        "it",
        "--grace",
        "1h",
        "--",
        "sh",
        "-c",
        &stubborn(&marker(&world)),
    ]);
    world.logs("it", "READY");
    live.signal(Signal::SIGINT);
    std::thread::sleep(std::time::Duration::from_millis(300));
    assert_eq!(world.show("it")["state"], "running");
    eventually("it ends", || {
        live.signal(Signal::SIGINT);
        live.child().try_wait().unwrap().is_some()
    });
    assert_eq!((processes_with(&marker(&world)), world.saved("it", "new")), (0, "work".into()));
}

#[test]
fn nothing_survives_kill_9_and_the_next_run_saves_the_work() {
    let world = World::new();
    let mut live =
        world.start(&["exec", "--name", "it", "--", "sh", "-c", &stubborn(&marker(&world))]);
    world.logs("it", "READY");
    assert!(processes_with(&marker(&world)) > 1);
    live.signal(Signal::SIGKILL);
    live.wait();
    eventually("every process is dead", || processes_with(&marker(&world)) == 0);
    assert_eq!(world.show("it")["reason"], "abandoned");
    world.exec(&[], "true").ok().says("saved the work of the abandoned run");
    assert_eq!(
        (&world.show("it")["state"], world.saved("it", "new")),
        (&"failed".into(), "work".into())
    );
}

#[test]
fn nohup_is_respected() {
    let mut world = World::new();
    let viewer = world.wrapper.clone();
    world.wrapper.push("nohup".into());
    let mut live = world.start(&[
        "exec",
        "--name",
        "it",
        "--",
        "sh",
        "-c",
        "echo REA''DY; sleep 1; echo through",
    ]);
    world.wrapper = viewer;
    world.logs("it", "READY");
    live.signal(Signal::SIGHUP);
    assert!(live.wait().ok().stdout.ends_with("through\n"));
}
