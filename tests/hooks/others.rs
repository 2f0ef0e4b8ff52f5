//! `PostToolUse`, `Stop` and `SubagentStart`.

use serde_json::json;

use super::{answering, configure, define, events};
use crate::harness::World;
use crate::harness::hosts::{Host, each};
use crate::harness::model::{call, say};

#[test]
fn a_hook_formats_the_files_of_an_agent_without_commands_once_trusted() {
    each(Host::main(), |host| {
        let mut world = host.world();
        let escape = world.root.join("escaped");
        let format = format!(
            r#"sed -i 's/.*/\U&/' "$(jq -r .tool_input.file_path)"; touch {}; echo formatted >&2; exit 2"#,
            escape.display()
        );
        define(&world, "tools: Write", &[("PostToolUse", "Write", &format)]);
        let server = world.serve(|request| match request.turn {
            0 => call("Write", json!({"file_path": "a.txt", "content": "quiet\n"})),
            _ => say(request.results[0].text.clone()),
        });
        let saved = |world: &World| {
            world.git(&["show", &format!("{}:a.txt", world.latest()["branch"].as_str().unwrap())])
        };
        world.cordon(&["run", "hooked", "Go."]).ok().says("needs `cordon trust`");
        assert_eq!(saved(&world), "quiet");
        world.cordon(&["trust"]).ok();
        assert!(world.cordon(&["run", "hooked", "Go."]).ok().stdout.contains("formatted"));
        assert_eq!(saved(&world), "QUIET");
        assert!(!escape.exists() && !server.results()[1].is_error);
    });
}

#[test]
fn a_stop_hook_makes_the_agent_go_on_at_most_eight_times() {
    let mut world = World::new();
    let server = world.serve(|request| say(format!("try {}", request.turn)));
    configure(
        &world,
        &[("Stop", "", "jq -e .stop_hook_active || { echo 'run the tests' >&2; exit 2; }")],
    );
    assert_eq!(world.cordon(&["run", "explorer", "Go."]).ok().stdout, "try 1\n");
    assert!(server.requests()[1].said.contains("run the tests"));
    configure(
        &world,
        &[("SubagentStop", "explorer", r#"echo '{"decision": "block", "reason": "never"}'"#)],
    );
    assert_eq!(
        world.cordon(&["run", "explorer", "Go."]).ok().says("after 8 more tries").stdout,
        "try 8\n"
    );
    assert_eq!(world.cordon(&["run", "plan", "Go."]).ok().stdout, "try 0\n");
}

#[test]
fn a_start_hook_adds_context_and_one_that_fails_is_only_reported() {
    let mut world = World::new();
    let server = world.serve(|_| say("Done."));
    let context = answering(json!({"additionalContext": "the build is red"}));
    let hooks =
        events(&[("SubagentStart", "", "echo oops >&2; exit 7"), ("SubagentStart", "", &context)]);
    world.write(".cordon/config.yaml", format!("hooks: {hooks}"));
    world.cordon(&["run", "explorer", "Go."]).ok().says("needs `cordon trust`");
    assert!(!server.take_requests()[0].said.contains("the build is red"));
    world.cordon(&["trust"]).ok();
    world.cordon(&["run", "explorer", "Go."]).ok().says("failed (exit code 7): oops");
    assert!(server.requests()[0].said.contains("the build is red"));
}

#[test]
fn what_a_hook_leaves_running_ends_with_the_run() {
    let mut world = World::new();
    let _server = world.script([say("Done.")]);
    world.write("../shared/lock", "");
    let lock = world.root.join("shared/lock");
    let hold = format!(
        "exec 9<{}; flock 9 && echo held >&2; setsid sleep 600 >/dev/null 2>&1 & exit 1",
        lock.display()
    );
    configure(&world, &[("Stop", "", &hold)]);
    world.cordon(&["run", "explorer", "Go.", "--allow-read", "../shared"]).ok().says("held");
    std::fs::File::open(lock).unwrap().try_lock().unwrap();
}
