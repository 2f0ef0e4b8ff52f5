//! Real MCP hosts that start an agent through `cordon mcp`.

use serde_json::{Value, json};

use crate::harness::model::{Server, bash, call, say};
use crate::harness::programs::program;
use crate::harness::{Ran, World};

const TASK: &str = "Make the file.";

/// One model server plays both the host and the agent. Returns it, and the host's config file.
fn stage(world: &mut World) -> (Server, String) {
    let model = world.serve(|request| match (request.prompt == TASK, request.turn) {
        (true, 0) => bash("echo new >made"),
        (true, _) => say("It is made."),
        (false, 0) if request.tools.iter().any(|tool| tool == "mcp__cordon__Agent") => {
            call("mcp__cordon__Agent", json!({"prompt": TASK}))
        }
        (false, _) => say(request.results.last().map_or("No report.", |result| &result.text)),
    });
    let env: serde_json::Map<_, Value> =
        world.env.iter().map(|(name, value)| (name.clone(), value.to_str().into())).collect();
    let config = world.root.join("host.json");
    world.write(
        &config,
        json!({"mcpServers": {"cordon": {"command": world.binary, "args": ["mcp"], "env": env}}})
            .to_string(),
    );
    (model, config.display().to_string())
}

fn check(world: &World, ran: Ran) {
    let ran = ran.ok();
    assert!(ran.stdout.contains("It is made."), "{ran:?}");
    assert_eq!(
        world.git(&["show", &format!("{}:made", world.latest()["branch"].as_str().unwrap())]),
        "new"
    );
    assert!(!world.repo.join("made").exists());
}

#[test]
fn the_inspector_runs_an_agent() {
    let Some(inspector) = program("mcp-inspector") else { return };
    let mut world = World::new();
    let (_model, config) = stage(&mut world);
    let mut command = world.command(inspector);
    command.args([
        "--cli",
        "--config",
        &config,
        "--server",
        "cordon",
        "--method",
        "tools/call",
        "--tool-name",
        "Agent",
    ]);
    check(&world, Ran::of(command.args(["--tool-arg", &format!("prompt={TASK}")])));
}

#[test]
fn claude_code_runs_an_agent() {
    let Some(claude) = program("claude") else { return };
    let mut world = World::new();
    let (_model, config) = stage(&mut world);
    let mut command = world.command(claude);
    command.env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1").env("ENABLE_TOOL_SEARCH", "false");
    command.args([
        "-p",
        "Delegate.",
        "--mcp-config",
        &config,
        "--strict-mcp-config",
        "--permission-mode",
        "default",
    ]);
    check(&world, Ran::of(command.args(["--allowedTools", "mcp__cordon"])));
}
