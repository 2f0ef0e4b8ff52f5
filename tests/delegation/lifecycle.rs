//! Following, resuming and waking a run from another terminal.

use nix::sys::signal::Signal;
use serde_json::json;

use super::{agent, results};
use crate::harness::live::Gate;
use crate::harness::model::{Format, bash, say};
use crate::harness::{World, eventually};

#[test]
fn a_background_run_is_followed_and_waited_for() {
    let (mut world, gate) = (World::new(), Gate::default());
    let held = gate.clone();
    let _server = world.serve(move |request| match request.turn {
        0 => bash("echo EARLY-$((1+1))"),
        _ => {
            held.pass(1);
            say("The answer.")
        }
    });
    let run = world.background(&["run", "worker", "Go."]);
    world.logs(&run.id, "EARLY-2");
    let follower = world.start(&["logs", "-f", &run.id]);
    world.cordon(&["resume", &run.id, "More."]).exits(2).says("still running");
    gate.open();
    assert_eq!(world.cordon(&["wait", &run.id]).ok().stdout, "The answer.\n");
    assert!(follower.wait().ok().stdout.ends_with("EARLY-2\nThe answer.\n· done\n"));
}

#[test]
fn after_kill_9_in_a_call_resume_goes_on_in_any_format_and_repeats_nothing() {
    for format in [Format::Anthropic, Format::OpenAi] {
        let mut world = World::new();
        let signs = world.root.join("signs");
        std::fs::create_dir(&signs).unwrap();
        let slow = format!("echo once >> log; touch {}/begun; sleep 1000", signs.display());
        let server = world.serve(move |request| match request.turn {
            0 => bash("true")
                .call("Bash", json!({"command": slow}))
                .call("Bash", json!({"command": "touch never"})),
            1 => bash("echo resumed >> log"),
            _ => say("Done."),
        });
        let mut live = world.start(&[
            "run",
            "worker",
            "Go.",
            "--name",
            "it",
            "--allow-write",
            signs.to_str().unwrap(),
        ]);
        eventually("the call has begun", || signs.join("begun").exists());
        live.signal(Signal::SIGKILL);
        live.wait();
        world.speak(format);
        world.cordon(&["resume", "it", "Go on."]).ok();
        world.cordon(&["resume", "it", "Anything else?"]).ok();
        let results = server.results();
        assert!(
            results[1].text.contains("may have taken effect")
                && results[2].text.contains("did not run"),
            "{results:?}"
        );
        assert_eq!(world.saved("it", "log"), "once\nresumed");
        assert_eq!(world.show("it")["work"]["files"].as_array().unwrap().len(), 1);
        assert_eq!(world.records().len(), 1);
    }
}

#[test]
fn resume_has_the_flags_now_in_force() {
    let mut world = World::new();
    let canary = world.root.join("canary");
    world.write(&canary, "CANARY");
    let read = format!("cat {}", canary.display());
    let server = world.serve(move |request| match request.said.as_str() {
        "read" => bash(&read),
        "write" => bash("touch new"),
        _ => say("Done."),
    });
    world
        .cordon(&[
            "run",
            "worker",
            "read",
            "--name",
            "it",
            "--autonomy",
            "off",
            "--allow-read",
            canary.to_str().unwrap(),
        ])
        .ok();
    world.cordon(&["resume", "it", "read"]).ok();
    world.cordon(&["resume", "it", "write"]).ok();
    world.cordon(&["resume", "it", "write", "--autonomy", "low"]).ok();
    assert_eq!(
        server.results().iter().map(|result| result.is_error).collect::<Vec<_>>(),
        [false, true, true, false]
    );
}

#[test]
fn a_resumed_child_stays_within_its_parent_and_a_resumed_parent_knows_its_children() {
    let mut world = World::new();
    let server = world.serve(|request| match request.said.as_str() {
        "root" => agent("worker", "kid"),
        "write" => bash("touch new"),
        "ask" => crate::harness::model::call("AgentOutput", json!({"id": "kid"})),
        _ => say("Done."),
    });
    let lead =
        r#"{"lead": {"description": "Leads.", "prompt": "Lead.", "tools": ["Read", "Agent"]}}"#;
    world.cordon(&["run", "lead", "root", "--name", "root", "--agents", lead]).ok();
    world.cordon(&["resume", "kid", "write"]).ok();
    assert!(results(&server, "kid")[0].is_error);
    world.cordon(&["resume", "root", "ask"]).ok();
    assert!(results(&server, "root").last().unwrap().text.contains("is done"));
}

#[test]
fn the_control_socket_is_private_and_goes_with_the_run() {
    use std::os::unix::fs::PermissionsExt;
    let world = World::new();
    let run = world.background(&["exec", "--", "sleep", "1000"]);
    let folder = world.run_folder(&run.id);
    assert!(folder.join("control").exists());
    assert_eq!(folder.parent().unwrap().metadata().unwrap().permissions().mode() & 0o077, 0);
    if nix::unistd::geteuid().is_root() {
        // Even where the folders would let another user in, the supervisor does not answer.
        world.sh(&format!("chmod -R a+rwX {}", world.root.display())).ok();
        let probe = "import socket,sys; s=socket.socket(socket.AF_UNIX); s.connect('control')\n\
                     try: s.sendall(b'\"status\"\\n'); print(s.recv(99))\nexcept OSError: print(b'')";
        let ask_as = |user| {
            let mut command = world.command("setpriv");
            command.args(["--reuid", user, "/usr/bin/python3", "-c", probe]).current_dir(&folder);
            crate::harness::Ran::of(&mut command).ok().stdout
        };
        assert!(ask_as("0").contains("status"));
        assert_eq!(ask_as("65534"), "b''\n");
    }
    drop(run);
    assert!(!folder.join("control").exists());
}
