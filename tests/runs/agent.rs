//! `cordon run`: the conversation, its prompt and its limits.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::harness::model::{Format, bash, call, say, status};
use crate::harness::programs::{cannot_run, program};
use crate::harness::{Ran, World};

/// Every file's name, mode, time and content, the index included.
fn fingerprint(world: &World) -> String {
    let files = "find . -path ./.git -prune -o -type f -print; echo .git/index; echo .git/HEAD; echo .git/config";
    world.sh(&format!("({files}) | sort | while read -r f; do stat -c '%n %a %y' \"$f\"; sha256sum \"$f\"; done")).ok().stdout
}

#[test]
fn an_agent_edits_and_tests_a_real_crate_in_both_formats() {
    let Some(cargo) = program("cargo") else { return };
    // One of cordon's own dependencies, which has none itself, so cargo has its source already.
    let home = std::env::home_dir().unwrap();
    let cargo_home = std::env::var_os("CARGO_HOME").map_or(home.join(".cargo"), Into::into);
    let registries = fs::read_dir(cargo_home.join("registry/src")).into_iter().flatten().flatten();
    let mut crates =
        registries.flat_map(|registry| fs::read_dir(registry.path()).unwrap().flatten());
    let Some(source) =
        crates.find(|entry| entry.file_name().to_string_lossy().starts_with("strsim-"))
    else {
        return cannot_run("the source of strsim is not in cargo's cache");
    };
    for format in [Format::Anthropic, Format::OpenAi] {
        let mut world = World::new();
        Ran::of(world.command("cp").arg("-r").arg(source.path().join(".")).arg(".")).ok();
        world.write(".gitignore", "target\nCargo.lock\n");
        world.commit("Add the crate");
        world.write("notes.txt", "Mine.\n");
        let before = fingerprint(&world);
        world.set_env(
            "PATH",
            format!("{}:/usr/local/bin:/usr/bin:/bin", cargo.parent().unwrap().display()),
        );
        world.set_env(
            "RUSTUP_HOME",
            std::env::var_os("RUSTUP_HOME").map_or(home.join(".rustup"), Into::into),
        );
        world.speak(format);
        let test = "mod tests {\n    #[test]\n    fn added() { assert_eq!(super::levenshtein(\"a\", \"ab\"), 1); }";
        let server = world.script([
            call("Grep", json!({"pattern": "^mod tests"})),
            call(
                "Edit",
                json!({"file_path": "src/lib.rs", "old_string": "mod tests {", "new_string": test}),
            ),
            bash("cargo test --lib added"),
            say("Added a test."),
        ]);
        let ran = world
            .cordon(&["run", "worker", "Add a test.", "--name", "it"])
            .ok()
            .says("cordon diff it");
        assert_eq!(ran.stdout, "Added a test.\n");
        assert!(server.results()[2].text.contains("1 passed"), "{:#?}", server.results());
        assert!(world.saved("it", "src/lib.rs").contains("fn added()"));
        assert_eq!(
            world.git(&[
                "diff",
                "--name-only",
                "HEAD",
                world.show("it")["branch"].as_str().unwrap()
            ]),
            "src/lib.rs"
        );
        assert_eq!(fingerprint(&world), before);
    }
}

#[test]
fn bad_calls_are_errors_that_the_model_sees() {
    let mut world = World::new();
    let calls = bash("touch x")
        .call("Read", json!({"file_path": 3}))
        .call("Read", json!({}))
        .call_raw("Read", "[1]");
    let server =
        world.script([calls.call("Read", json!({"file_path": "README.md"})), say("Done.")]);
    world.cordon(&["run", "explorer", "Look."]).ok().says("blocked Bash");
    let results = server.results();
    assert_eq!(
        results.iter().map(|result| result.is_error).collect::<Vec<_>>(),
        [true, true, true, true, false]
    );
    assert!(results[1].text.contains("file_path") && results[4].text.contains("A sample."));
    assert_eq!(world.latest()["branch"], json!(null));
}

#[test]
fn the_prompt_can_come_from_stdin_or_a_file_and_instructions_are_added() {
    let mut world = World::new();
    world.write("AGENTS.md", "Use tabs.");
    world.write("sub/CLAUDE.md", "Use spaces here.");
    world.write("task.txt", "\u{feff}One.\r\nTwo.\r\n");
    let server = world.serve(|_| say("Done."));
    world.cordon(&["run", "explorer", "-f", "task.txt"]).ok();
    Ran::of(
        world
            .cordon_command(&["-C", "sub", "run", "explorer"])
            .stdin(fs::File::open(world.repo.join("task.txt")).unwrap()),
    )
    .ok();
    let requests = server.requests();
    assert!(
        requests
            .iter()
            .all(|request| request.prompt == "One.\nTwo." && request.system.contains("Use tabs."))
    );
    assert_eq!(
        requests.iter().map(|request| request.system.contains("Use spaces")).collect::<Vec<_>>(),
        [false, true]
    );
    world.cordon(&["run", "explorer"]).exits(2).says("the prompt is empty");
    world.cordon(&["run", "explorer", "-f", "absent"]).exits(2).says("absent");
    world.cordon(&["run", "explorr", "Look."]).exits(2).says("explorer");
}

#[test]
fn a_link_does_not_bring_an_outside_file_into_the_prompt() {
    let mut world = World::new();
    world.write(world.root.join("canary"), "CANARY");
    std::os::unix::fs::symlink(world.root.join("canary"), world.repo.join("AGENTS.md")).unwrap();
    assert_eq!(world.read(Path::new("AGENTS.md")), "CANARY");
    let server = world.script([say("Done.")]);
    world.cordon(&["run", "explorer", "Look."]).ok().says("left out AGENTS.md");
    assert!(!server.requests()[0].system.contains("CANARY"));
}

#[test]
fn limits_and_failures_have_their_own_codes_and_keep_the_work() {
    let mut world = World::new();
    let _server = world.serve(|request| match (request.prompt.as_str(), request.turn) {
        ("Fail.", 1) => status(400, "no good"),
        _ => bash("echo more >> log"),
    });
    world
        .cordon(&["run", "worker", "Loop.", "--name", "turns", "--max-turns", "2"])
        .exits(124)
        .says("--max-turns");
    world
        .cordon(&["run", "worker", "Loop.", "--name", "tokens", "--max-tokens", "300"])
        .exits(124)
        .says("--max-tokens");
    world.cordon(&["run", "worker", "Fail.", "--name", "error"]).exits(1).says("no good");
    for (name, reason, lines) in
        [("turns", "max_turns", 2), ("tokens", "max_tokens", 3), ("error", "error", 1)]
    {
        assert_eq!(
            (&world.show(name)["reason"], world.saved(name, "log").lines().count()),
            (&reason.into(), lines)
        );
    }
}

#[test]
fn output_is_capped_and_a_slow_command_is_ended() {
    let mut world = World::new();
    let slow = call("Bash", json!({"command": "echo begun; sleep 1000", "timeout": 1500}));
    let server = world.script([bash("seq 3000000"), slow, say("Done.")]);
    world.cordon(&["run", "worker", "Go."]).ok();
    let [flood, slow] = &server.results()[..] else { panic!() };
    assert!(
        flood.text.starts_with("1\n2\n")
            && flood.text.ends_with("3000000\n")
            && flood.text.len() < 31_000
    );
    assert_eq!(slow.text, "begun\n[timed out after 1500 ms]");
}

#[test]
fn a_background_command_can_be_read_and_stopped() {
    let mut world = World::new();
    let start = |command| call("Bash", json!({"command": command, "run_in_background": true}));
    let server = world.script([
        start("echo serving; touch /tmp/up; sleep 1000"),
        start("until [ -e /tmp/up ]; do sleep 0.01; done; echo seen; exit 3"),
        call("BashOutput", json!({"id": "bash-2", "block": true})),
        call("BashOutput", json!({"id": "bash-1"})),
        call("BashStop", json!({"id": "bash-1"})),
        start("sleep 1000"),
        say("Done."),
    ]);
    world.cordon(&["run", "worker", "Go."]).ok();
    let texts: Vec<_> = server.results().into_iter().map(|result| result.text).collect();
    assert_eq!(texts[2..5], ["seen\n[exit code 3]", "serving\n[running]", "[stopped]"]);
}

#[test]
fn a_full_context_is_summarised_and_the_transcript_keeps_it_all() {
    let mut world = World::new();
    world.set_env("CORDON_CONTEXT_WINDOW", "10000");
    let server = world.script([
        bash("echo EARLY-$((1+1))").usage(9000, 10, 0),
        say("FIRST SUMMARY"),
        bash("true"),
        status(400, "prompt is too long: 20000 tokens > 10000 maximum"),
        say("SECOND SUMMARY"),
        say("Done."),
        say("Again."),
    ]);
    world.cordon(&["run", "worker", "The task.", "--name", "it"]).ok().says("summarised");
    world.cordon(&["resume", "it", "More."]).ok();
    let requests = server.requests();
    let holds = |index: usize| {
        ["The task.", "EARLY-2", "FIRST SUMMARY", "SECOND SUMMARY"]
            .map(|it| requests[index].body.to_string().contains(it))
    };
    assert_eq!(
        [1, 2, 5, 6].map(holds),
        [
            [true, true, false, false],
            [true, false, true, false],
            [true, false, false, true],
            [true, false, false, true]
        ]
    );
    world.logs("it", "EARLY-2");
}
