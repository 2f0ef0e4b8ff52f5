//! A child's ask reaches whoever attends the root.

use super::{agent, results};
use crate::harness::World;
use crate::harness::model::{Server, bash, say};

/// The child makes two calls that need approval.
fn asking() -> (World, Server) {
    let mut world = World::new();
    world.configure("permissions: {ask: ['Bash(touch *)']}");
    let server = world.serve(|request| match (request.prompt.as_str(), request.turn) {
        ("root", 0) => agent("worker", "kid"),
        ("kid", 0) => bash("touch first"),
        ("kid", 1) => bash("touch second"),
        _ => say("Done."),
    });
    (world, server)
}

fn refusals(server: &Server) -> Vec<bool> {
    results(server, "kid").iter().map(|result| result.is_error).collect()
}

#[test]
fn with_nobody_attending_an_ask_is_a_recorded_denial() {
    let (world, server) = asking();
    world.cordon(&["run", "worker", "root"]).ok().says("nobody is attending");
    assert_eq!(refusals(&server), [true, true]);
    assert_eq!(world.show("kid")["denials"][0]["what"], "Bash(touch first)");
}

#[test]
fn a_background_run_waits_for_approve_or_deny() {
    let (world, server) = asking();
    let root = world.background(&["run", "worker", "root"]);
    assert_eq!(world.reaches("kid", "waiting")["ask"]["what"], "Bash(touch first)");
    assert!(
        world.cordon(&["show", &root.id]).ok().stdout.contains("waits to run Bash(touch first)")
    );
    world.cordon(&["approve", &root.id]).ok().says("Bash(touch first)");
    world.logs("kid", "approval of Bash(touch second)");
    world.cordon(&["deny", "kid"]).ok();
    world.cordon(&["wait", &root.id]).ok();
    assert_eq!(refusals(&server), [false, true]);
    world.cordon(&["approve", "kid"]).exits(1).says("not waiting");
}

#[test]
fn a_terminal_is_asked_and_another_may_answer_first() {
    let (world, server) = asking();
    let mut terminal = world.at_terminal(&["run", "worker", "root"]);
    terminal.shows("asks to run\r\n  Bash(touch first)");
    assert!(terminal.text().contains("\nkid ("));
    world.cordon(&["deny", "kid"]).ok();
    terminal.shows("asks to run\r\n  Bash(touch second)");
    terminal.types("y\r");
    terminal.process.wait().ok();
    assert_eq!(refusals(&server), [true, false]);
}
