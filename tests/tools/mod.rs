//! The file tools and Bash as a model meets them, through a real confined worker.

mod denials;
mod files;

use crate::harness::World;
use crate::harness::model::{Reply, ToolResult, say};

/// Runs `agent`, whose model makes these calls one after another, and returns what it was told.
fn results(
    world: &mut World,
    agent: &str,
    calls: impl IntoIterator<Item = Reply>,
) -> Vec<ToolResult> {
    let server = world.script(calls.into_iter().chain([say("Done.")]));
    world.cordon(&["run", agent, "Go."]).ok();
    server.results()
}

#[track_caller]
fn assert_told(result: &ToolResult, is_error: bool, words: &str) {
    assert!(
        result.is_error == is_error && result.text.contains(words),
        "no {words:?} in {result:?}"
    );
}
