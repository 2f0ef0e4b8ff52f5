//! What holds an unattended sweep back.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};

use super::*;
use crate::harness::eventually;
use crate::harness::model::{stall, status};

const THREE: &str = "tasks: [{name: t, agent: worker, prompt: Go., matrix: {n: [1, 2, 3]}}]";

/// A turn of 100 tokens in and 10 out costs 0.25.
fn set_prices(world: &World) {
    world.write(
        world.home.join(".config/cordon/config.yaml"),
        "prices: {claude-sonnet-5: {input: 2000, output: 5000}}",
    );
}

#[test]
fn a_bad_key_stops_the_sweep_and_a_good_one_continues_it() {
    let mut world = World::new();
    let server = world.serve(note_taker);
    world.plan(&format!("concurrency: 1\ndefaults: {{retries: 3}}\n{THREE}"));
    Ran::of(world.sweep_command(&[]).env("ANTHROPIC_API_KEY", "wrong"))
        .exits(1)
        .says("check ANTHROPIC_API_KEY");
    assert_eq!(
        world.results().outcomes(),
        ["t/1 stopped stopped", "t/2 stopped skipped", "t/3 stopped skipped"]
    );
    assert_eq!(
        (server.requests().len(), &world.results()["t/1"]["reason"]),
        (1, &json!("bad_key"))
    );
    world.sweep(&[]).ok();
}

#[test]
fn a_rate_limit_slows_the_sweep_and_fails_no_task() {
    let mut world = World::new();
    world.set_env("CORDON_MODEL_RETRIES", "0");
    let requests = AtomicUsize::new(0);
    let _server = world.serve(move |request| match requests.fetch_add(1, SeqCst) {
        0 => status(429, "Slow down."),
        _ => note_taker(request),
    });
    world.plan(THREE);
    world.sweep(&[]).ok().says("slowing to 2 at once");
}

#[test]
fn a_task_stops_at_its_own_budget_over_all_its_runs() {
    let mut world = World::new();
    let _server =
        world.serve(|request| if request.turn == 1 { say("Done.") } else { write("a", "a") });
    set_prices(&world);
    world.plan(
        "defaults: {agent: worker, prompt: Go., verify: false, verify_retries: 9, retries: 9}
tasks: [{name: cost, max_cost: 1}, {name: tokens, max_tokens: 300}]",
    );
    world.sweep(&[]).exits(1);
    let results = world.results();
    assert_eq!(results.outcomes(), ["cost failed limit_reached", "tokens failed limit_reached"]);
    assert_eq!(
        (&results["cost"]["reason"], &results["cost"]["cost"]),
        (&json!("max_cost"), &json!(1.0))
    );
    assert_eq!(results["tokens"]["usage"]["input_tokens"], 300);
}

#[test]
fn the_sweep_stops_at_its_budget_and_remembers_what_it_spent() {
    for (small, large) in
        [("max_tokens: 300", "max_tokens: 9000"), ("max_cost: 0.7", "max_cost: 9")]
    {
        let mut world = World::new();
        let server = world.serve(note_taker);
        set_prices(&world);
        world.plan(&format!("concurrency: 1\n{small}\n{THREE}"));
        world.sweep(&[]).exits(1).says("the sweep reached its max_");
        assert_eq!(
            world.results().outcomes(),
            ["t/1 done unverified", "t/2 stopped limit_reached", "t/3 stopped skipped"]
        );
        let spent = server.requests().len();
        world.sweep(&[]).exits(1);
        assert_eq!(server.requests().len(), spent);
        world.plan(&format!("{large}\n{THREE}"));
        world.sweep(&[]).ok();
    }
}

#[test]
fn a_cost_that_cannot_be_counted_is_refused() {
    let mut world = World::new();
    let _server = world.script([]);
    world.write(".cordon/config.yaml", "prices: {claude-sonnet-5: {input: 0, output: 0}}");
    world.plan(&format!("max_cost: 5\n{THREE}"));
    world.sweep(&[]).exits(2).says("needs the price of anthropic:claude-sonnet-5");
}

#[test]
fn the_deadline_ends_what_runs_and_skips_the_rest() {
    let world = World::new();
    world.plan("deadline: 2s\nconcurrency: 1\ntasks: [{name: a, command: sleep 600}, {name: b, command: true}]");
    world.sweep(&[]).exits(1).says("deadline");
    assert_eq!(world.results().outcomes(), ["a stopped limit_reached", "b stopped skipped"]);
}

#[test]
fn nothing_starts_below_the_disk_floor() {
    let world = World::new();
    world.plan("min_free_disk: 9000T\ntasks: [{name: a, command: true}]");
    world.sweep(&["--dry-run"]).exits(2).says("min_free_disk");
    world.sweep(&[]).exits(1).says("min_free_disk");
    assert_eq!(world.results().outcomes(), ["a stopped skipped"]);
}

#[test]
fn short_of_memory_tasks_run_one_at_a_time() {
    let world = World::new();
    world.plan(
        "min_free_memory: 9000T\ntasks: [{name: t, command: sleep 0.1, matrix: {n: [1, 2, 3]}}]",
    );
    let log = world.sweep(&[]).ok().says("memory is short").stderr;
    let steps: Vec<_> = log
        .lines()
        .filter(|line| line.contains("t/"))
        .map(|line| line.ends_with("started"))
        .collect();
    assert_eq!(steps, [true, false, true, false, true, false]);
}

#[test]
fn concurrency_raises_the_usual_limit_on_agents_but_not_a_configured_one() {
    let mut world = World::new();
    let all_at_once = Arc::new(Barrier::new(12));
    let _server = world.serve(move |_| {
        all_at_once.wait();
        say("Done.")
    });
    world.plan("concurrency: 12\nmin_free_memory: 0\ntasks: [{name: t, agent: explorer, prompt: Go., timeout: 1m, matrix: {a: [1, 2, 3], b: [1, 2, 3, 4]}}]");
    world.sweep(&[]).ok();

    std::fs::remove_dir_all(world.out()).unwrap();
    world.write(world.home.join(".config/cordon/config.yaml"), "max_concurrent: 2");
    let server = world.serve(|_| stall());
    let running = world.start_sweep(&[]);
    eventually("two agents wait", || server.requests().len() == 2);
    running.signal(Signal::SIGTERM);
    running.wait().exits(1).says("holds agents to 2 at once");
    assert_eq!(world.results().0["summary"]["counts"], json!({"stopped": 2, "skipped": 10}));
}

#[test]
fn a_summary_counts_towards_the_budget() {
    let mut world = World::new();
    world.set_env("CORDON_CONTEXT_WINDOW", "10000");
    let full = write("a", "a").usage(9000, 10, 0);
    let _server = world.script([full, say("A summary.").usage(5000, 10, 0), say("Done.")]);
    world.plan("max_tokens: 12000\ntasks: [{name: t, agent: worker, prompt: Go.}]");
    world.sweep(&[]).exits(1);
    assert_eq!(world.results()["t"]["outcome"], "limit_reached");
}
