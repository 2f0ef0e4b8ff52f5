//! What a project can grant, and when.

use super::file;
use crate::harness::World;

#[test]
fn grants_wait_for_trust_and_lapse_when_they_change() {
    let world = World::new();
    let seen = || world.exec(&[], "printf %s \"$GRANTED\"").ok();
    world.write(".cordon/config.yaml", "env: [GRANTED=one]");
    assert_eq!(seen().says("cordon trust").stdout, "");
    assert!(world.cordon(&["trust", "--dry-run"]).ok().stdout.contains("GRANTED=one"));
    assert_eq!(seen().stdout, "");

    assert!(world.cordon(&["trust"]).ok().stdout.contains("GRANTED=one"));
    world.write(".cordon/config.yaml", "# A note.\nprotect: [a]\nenv:\n- GRANTED=one");
    assert_eq!(seen().stdout, "one");
    world.write(".cordon/config.yaml", "env: [GRANTED=two]");
    assert_eq!(seen().stdout, "");

    world.cordon(&["trust"]).ok();
    assert_eq!(seen().stdout, "two");
    world.cordon(&["trust", "--revoke"]).ok();
    assert_eq!(seen().stdout, "");
}

#[test]
fn an_agents_grants_need_trust_too() {
    let world = World::new();
    let asks = || world.cordon(&["explain", "a", "--json"]).ok().json()["policy"]["asks"].take();
    world.write(".claude/agents/a.md", file("a", "permissionMode: acceptEdits"));
    assert_eq!(asks(), "ask");
    assert!(world.cordon(&["trust"]).ok().stdout.contains(".claude/agents/a.md"));
    assert_eq!(asks(), "skip_edits");
    world.write(".claude/agents/a.md", file("a", "permissionMode: bypassPermissions"));
    assert_eq!(asks(), "ask");
}
