//! What a task is, and how it can end.

use super::*;
use crate::harness::hosts::{self, Host};
use crate::harness::model::Format;
use crate::harness::programs::program;

#[test]
fn agents_and_commands_each_leave_a_branch_from_a_clean_base() {
    hosts::each(Host::main(), |host| leave_branches(host.world()));
}

fn leave_branches(mut world: World) {
    let _server = world.serve(note_taker);
    world.write("README.md", "Uncommitted.\n");
    world.plan(
        "concurrency: 4\ndefaults: {autonomy: low, timeout: 20m}\ntasks:
  - {name: lint, agent: worker, prompt: Fix the warnings., verify: grep -q warnings note.txt && touch litter}
  - {name: copy, command: cp README.md copy.md}",
    );
    let ran = world.sweep(&[]).ok().says("lint: started").says("copy: unverified on cordon/");
    assert_eq!(ran.stdout, "2 of 2 tasks done: 1 verified, 1 unverified; 220 tokens\n");

    let results = world.results();
    assert_eq!(results.outcomes(), ["lint done verified", "copy done unverified"]);
    assert_eq!(world.on_branch(&results["copy"], "copy.md"), "A sample.");
    assert_eq!(
        world.git(&["ls-tree", "--name-only", results["lint"]["commit"].as_str().unwrap()]),
        "README.md\nnote.txt"
    );
    assert_eq!(
        world.git(&["log", "-1", "--format=%s", results["copy"]["branch"].as_str().unwrap()]),
        "Run cp README.md copy.md"
    );
    assert_eq!(results["lint"]["title"], "Fix the warnings");
    assert!(
        results["lint"]["body"]
            .as_str()
            .unwrap()
            .contains("Noted.\n```\n\n- 1 file changed, +1 -0\n- Verified with")
    );
    assert_eq!(world.show("lint")["id"], results["lint"]["id"]);
    assert_eq!(
        (world.branches().len(), world.git(&["status", "--short"])),
        (2, " M README.md".into())
    );
    assert_eq!(world.git(&["for-each-ref", "refs/cordon/pins"]), "");
}

#[test]
fn outcomes_are_told_apart_and_no_failure_sinks_the_rest() {
    let world = World::new();
    world.plan(
        "tasks:
  - {name: breaks, command: rm README.md, verify: cat README.md}
  - {name: hopeless, command: touch a, verify: false}
  - {name: idle, command: true, verify: true}
  - {name: idle-and-wrong, command: true, verify: exit 3}
  - {name: crashes, command: echo oh; touch partial; exit 7}
  - {name: slow, command: sleep 600, timeout: 200ms}
  - {name: nobody, agent: no-such-agent, prompt: Go.}
  - {name: after, command: touch b, needs: crashes}",
    );
    world.sweep(&[]).exits(1);
    let results = world.results();
    let expected = [
        "breaks failed verify_failed",
        "hopeless failed verify_failed",
        "idle done no_change",
        "idle-and-wrong failed verify_failed",
        "crashes failed failed",
        "slow failed limit_reached",
        "nobody failed setup_failed",
        "after stopped skipped",
    ];
    assert_eq!(results.outcomes(), expected);
    assert_eq!(
        [&results["breaks"], &results["hopeless"]].map(|task| &task["verify"]["base_fails"]),
        [false, true]
    );
    assert!(results["breaks"]["verify"]["output"].as_str().unwrap().contains("No such file"));
    assert_eq!(
        (&results["crashes"]["exit_code"], &results["crashes"]["result"]),
        (&json!(7), &json!("oh\n"))
    );
    assert_eq!(world.on_branch(&results["crashes"], "partial"), "");
    assert_eq!(results["idle"]["branch"], Value::Null);
}

#[test]
fn a_failed_setup_is_its_own_outcome() {
    let world = World::new();
    world.write(world.home.join(".config/cordon/config.yaml"), "setup: exit 9");
    world.plan("tasks: [{name: a, command: touch a}]");
    world.sweep(&[]).exits(1).says("exited with 9");
    assert_eq!(world.results().outcomes(), ["a failed setup_failed"]);
}

#[test]
fn verify_is_confined_and_sees_only_what_was_saved() {
    let world = World::new();
    let canary = world.root.join("canary");
    world.sh(&format!("touch {0} && rm {0}", canary.display())).ok();
    world.write(".gitignore", "*.tmp\n");
    world.commit("Ignore");
    let verify = format!("touch {}; test -e kept && ! test -e lost.tmp", canary.display());
    world.plan(&format!("tasks: [{{name: a, command: touch kept lost.tmp, verify: '{verify}'}}]"));
    world.sweep(&[]).ok();
    assert!(!canary.exists());
}

#[test]
fn a_failed_verify_goes_back_to_the_agent_a_set_number_of_times() {
    let mut world = World::new();
    let server = world.serve(|request| match request.turn % 2 {
        0 => write("count", &(request.turn / 2).to_string()),
        _ => say("Fixed."),
    });
    world.plan(
        "defaults: {agent: worker, verify_retries: 2}\ntasks:
  - {name: learns, prompt: One., verify: echo count is $(cat count); grep -q 1 count}
  - {name: never, prompt: Nine., verify: grep -q 9 count}",
    );
    world.sweep(&[]).exits(1);
    let results = world.results();
    assert_eq!(results.outcomes(), ["learns done verified", "never failed verify_failed"]);
    assert_eq!(
        [&results["learns"], &results["never"]].map(|task| world.on_branch(task, "count")),
        ["1", "2"]
    );
    assert!(
        server
            .requests()
            .iter()
            .any(|request| request.prompt == "One." && request.said.contains("count is 0"))
    );
    assert_eq!(
        (world.branches().len(), &results["never"]["usage"]["output_tokens"]),
        (2, &json!(60))
    );
}

#[test]
fn a_retry_starts_from_the_base_and_keeps_the_failed_branch() {
    let world = World::new();
    let tries = world.root.join("tries");
    std::fs::create_dir(&tries).unwrap();
    let command =
        format!("echo x >> log; echo x >> {0}/n; test $(wc -l < {0}/n) = 3", tries.display());
    world.plan(&format!(
        "tasks: [{{name: flaky, command: '{command}', retries: 5, allow_write: {}}}]",
        tries.display()
    ));
    world.sweep(&[]).ok();
    let task = &world.results()["flaky"];
    assert_eq!(world.on_branch(task, "log"), "x");
    assert_eq!(task["attempts"].as_array().unwrap().len(), 2);
    assert_eq!(world.on_branch(&task["attempts"][0], "log"), "x");
}

#[test]
fn values_never_become_shell_syntax() {
    let world = World::new();
    let names = ["a b.txt", "$(touch pwned).txt", "it's; touch pwned.txt", "-n.txt"];
    names.iter().for_each(|name| world.write(name, "text\n"));
    world.write("skip.txt", "");
    world.commit("Awkward names");
    world.plan(
        r#"tasks:
  - name: copy
    files: ["*.txt", "!skip.*"]
    matrix: {word: ['"; touch pwned; "']}
    command: cat {{file}} "{{file}}" '{{file}}' > copy && echo {{word}} >> copy
    verify: [test, -f, "{{file}}"]"#,
    );
    world.sweep(&[]).ok();
    let results = world.results();
    assert_eq!(results.tasks().len(), names.len());
    for task in results.tasks() {
        assert_eq!(world.on_branch(task, "copy"), "text\ntext\ntext\n\"; touch pwned; \"");
        assert_eq!(task["work"]["files"].as_array().unwrap().len(), 1);
    }
}

#[test]
fn a_task_starts_from_the_one_that_it_needs_with_the_same_values() {
    let world = World::new();
    world.plan(
        "defaults: {matrix: {v: [x, y]}}\ntasks:
  - {name: last, needs: middle, command: cp first last, verify: 'grep {{v}} last'}
  - {name: middle, needs: first, command: test -e first}
  - {name: first, command: 'echo {{v}} > first'}",
    );
    world.sweep(&["--only", "last/y"]).ok();
    assert_eq!(
        world.results().outcomes().iter().filter(|line| line.contains("/x queued")).count(),
        3
    );
    world.sweep(&[]).ok();
    let results = world.results();
    assert_eq!(
        ["last/x", "last/y"].map(|name| world.on_branch(&results[name], "last")),
        ["x", "y"]
    );
    assert_eq!(results["last/x"]["base"], results["first/x"]["commit"]);
}

#[test]
fn apply_brings_only_a_verified_change_to_the_checkout() {
    let world = World::new();
    world.plan("defaults: {apply: true, verify: test -e good}\ntasks: [{name: a, command: touch good}, {name: b, command: touch bad}]");
    world.sweep(&[]).exits(1);
    assert_eq!(world.git(&["status", "--short"]), "?? good");
}

#[test]
fn a_profile_holds_the_key_outside_the_command_and_its_verify() {
    let mut world = World::new();
    world.set_env("TOOL_KEY", "the-real-key");
    let profile =
        "key: {variables: [TOOL_KEY], url: 'https://example.invalid', url_variable: TOOL_URL}";
    world.write(world.home.join(".config/cordon/profiles/tool.yaml"), profile);
    world.plan("tasks: [{name: a, profile: tool, command: echo $TOOL_KEY > seen, verify: test -z \"$TOOL_KEY$TOOL_URL\"}]");
    world.sweep(&[]).ok();
    assert!(world.on_branch(&world.results()["a"], "seen").contains("placeholder"));
}

#[test]
fn a_bad_file_is_refused_before_anything_runs() {
    let world = World::new();
    for (tasks, cause) in [
        ("{name: b, command: x, timeout: soon}", "task b: invalid value 'soon'"),
        ("{name: b, command: x, needs: c}, {name: c, command: x, needs: b}", "lead back"),
        ("{name: b, command: x, needs: z}", "no such task"),
        ("{name: b, command: x, repos: nowhere}", "not among its repositories"),
        ("{name: b, command: x, matrix: {v: [1, 1]}}", "two tasks are called b/1"),
        (
            "{name: b, command: x, matrix: {a: &n [0,1,2,3,4,5,6,7,8,9], b: *n, c: *n, d: *n, e: *n, f: *n}}",
            "limit of 100000",
        ),
    ] {
        world.plan(&format!("tasks: [{{name: a, command: touch a}}, {tasks}]"));
        world.sweep(&[]).exits(2).says(cause);
    }
    assert_eq!(world.git(&["for-each-ref", "--format=%(refname)"]), "refs/heads/main");
}

#[test]
fn a_dry_run_finds_what_would_fail_at_night_and_runs_nothing() {
    let mut world = World::new();
    world.write(".cordon/config.yaml", "setup: make");
    world.plan(
        "tasks:
  - {name: fine, command: touch a}
  - {name: keyless, agent: worker, prompt: Go., model: 'anthropic:x'}
  - {name: nobody, agent: wroker, prompt: Go.}
  - {name: lost, command: touch a, repo: ./gone}",
    );
    let ran = world
        .sweep(&["--dry-run"])
        .exits(2)
        .says("ANTHROPIC_API_KEY")
        .says("wroker")
        .says("repository gone")
        .says("cordon trust");
    assert!(ran.stdout.contains("fine     ready"), "{}", ran.stdout);

    let _server = world.serve(note_taker);
    let ran = world.sweep(&["--dry-run", "--json", "--only", "keyless"]).ok();
    assert_eq!(ran.json()["tasks"][0]["runs"], true);
    assert!(!world.out().exists());
    assert_eq!(world.cordon(&["ls", "--json"]).ok().json(), json!([]));
    assert_eq!(world.git(&["for-each-ref", "--format=%(refname)"]), "refs/heads/main");
}

#[test]
fn a_dry_run_tries_the_key_and_spends_no_tokens() {
    for format in Format::ALL {
        let mut world = World::new();
        let server = world.script([]);
        world.speak(format);
        world.plan("tasks: [{name: a, agent: worker, prompt: Go.}]");
        world.sweep(&["--dry-run"]).ok();
        for name in ["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"] {
            world.set_env(name, "expired");
        }
        world.sweep(&["--dry-run"]).exits(2).says("HTTP 401").says("_API_KEY");
        assert!(server.requests().is_empty());
    }
}

#[test]
fn a_terminal_gets_a_bar_in_place_of_lines_for_starts() {
    let Some(script) = program("script") else { return };
    let mut world = World::new();
    world.set_env("TERM", "xterm");
    world.plan("tasks: [{name: a, command: true}]");
    let command = format!("stty cols 100; {} sweep ../sweep.yaml", world.binary.display());
    let screen = Ran::of(world.command(script).args(["-qec", &command, "/dev/null"])).ok().stdout;
    assert!(screen.contains("0/1 1 running") && !screen.contains("a: started"), "{screen}");
}
