//! Agents that start, steer and wait for other agents, and users who do the same from a terminal.

mod approvals;
mod bounds;
mod children;
mod lifecycle;
mod limits;
mod messages;
mod workspaces;

use serde_json::{Value, json};

use crate::harness::model::{Reply, Server, ToolResult, call};

/// The arguments of an `Agent` call. The child's name is its prompt, which is how scripts tell
/// agents apart.
fn brief(kind: &str, name: &str, more: Value) -> Value {
    let mut arguments =
        json!({"subagent_type": kind, "description": name, "prompt": name, "name": name});
    arguments.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    arguments
}

fn agent(kind: &str, name: &str) -> Reply {
    call("Agent", brief(kind, name, json!({})))
}

fn in_background(kind: &str, name: &str) -> Reply {
    call("Agent", brief(kind, name, json!({"run_in_background": true})))
}

/// The tool results that the agent with this prompt was given, in order.
fn results(server: &Server, prompt: &str) -> Vec<ToolResult> {
    server
        .requests()
        .into_iter()
        .filter(|request| request.prompt == prompt)
        .flat_map(|request| request.results)
        .collect()
}

/// What that agent was told after its prompt, apart from results.
fn told(server: &Server, prompt: &str) -> String {
    let later = server
        .requests()
        .into_iter()
        .filter(|request| request.prompt == prompt && request.turn > 0);
    later.map(|request| request.said).collect()
}
