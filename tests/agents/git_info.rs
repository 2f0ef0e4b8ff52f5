//! GitInfo, for an agent that cannot run commands.

use serde_json::json;

use super::{failures, try_calls};
use crate::harness::World;
use crate::harness::model::call;

fn world() -> World {
    let world = World::new();
    world.write("open", "first\n");
    world.write("closed", "canary\n");
    world.commit("Add two");
    world.write("open", "second\n");
    world.write("closed", "canary again\n");
    world
}

#[test]
fn it_reads_git_in_either_workspace() {
    for tools in ["tools: Read, GitInfo", "tools: Read, Edit, GitInfo"] {
        let calls = ["status", "log", "diff", "show"]
            .map(|action| call("GitInfo", json!({"action": action})));
        let results = try_calls(&mut world(), tools, &[], calls);
        for (result, expected) in results.iter().zip([" M open", "Add two", "+second", "+canary"]) {
            assert!(result.text.contains(expected), "{tools}: {result:?}");
        }
    }
}

#[test]
fn it_shows_nothing_that_may_not_be_read() {
    let mut world = world();
    let blob = world.git(&["rev-parse", "HEAD:closed"]);
    let calls = [
        json!({"action": "diff"}),
        json!({"action": "show"}),
        json!({"action": "diff", "rev": "HEAD~1..HEAD", "path": "closed"}),
        json!({"action": "show", "rev": "HEAD:closed"}),
        json!({"action": "show", "rev": blob}),
        json!({"action": "log", "rev": "-p"}),
    ];
    let fields = "tools: Read, GitInfo\ndisallowedTools: Read(./closed)";
    let results =
        try_calls(&mut world, fields, &[], calls.map(|arguments| call("GitInfo", arguments)));
    assert_eq!(failures(&results), [false, false, false, true, true, true], "{results:?}");
    assert!(
        results[0].text.contains("+second") && results[1].text.contains("+first"),
        "{results:?}"
    );
    assert!(!results.iter().any(|result| result.text.contains("canary")));
}

#[test]
fn a_diff_too_large_to_hold_is_refused() {
    let mut world = world();
    world.write("open", ("x".repeat(1023) + "\n").repeat(33 << 10));
    let diff = call("GitInfo", json!({"action": "diff"}));
    let results = try_calls(&mut world, "tools: Read, GitInfo", &[], [diff]);
    assert!(results[0].is_error && results[0].text.contains("limit of 32 MiB"), "{results:?}");
}
