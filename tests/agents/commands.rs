//! The commands that write and explain definitions.

use serde_json::json;

use super::file;
use crate::harness::World;
use crate::harness::model::say;

#[test]
fn a_definition_is_made_edited_and_removed() {
    let mut world = World::new();
    world.cordon(&["agents", "new", "My Reviewer", "--description", "Use when: asked"]).ok();
    world.cordon(&["agents", "new", "my-reviewer"]).exits(2).says("exists already");
    world.set_env("EDITOR", "sed -i s/Grep/Bash/");
    world.cordon(&["agents", "edit", "my-reviewer"]).ok();
    let shown = world.cordon(&["agents", "show", "my-reviewer", "--json"]).ok().json();
    assert_eq!(
        (&shown["tools"], &shown["description"]),
        (&json!(["Read", "LS", "Glob", "Bash"]), &json!("Use when: asked"))
    );
    world.cordon(&["agents", "rm", "my-reviewer"]).ok();
    assert!(!world.repo.join(".cordon/agents/my-reviewer.md").exists());
    world.cordon(&["agents", "rm", "worker"]).exits(2).says("built-in");
}

#[test]
fn import_keeps_restrictions_and_names_what_it_drops() {
    let world = World::new();
    world.write(".factory/droids/a.md", file("a", "tools: [Execute, Invented]\nversion: 2"));
    world.write(world.home.join(".gemini/config/agents/b/agent.md"), file("b", ""));
    world.cordon(&["agents", "import"]).ok().says("Invented").says("version");
    let reports =
        world.cordon(&["agents", "check", "--json", ".cordon", "../home/.config"]).ok().json();
    assert_eq!((&reports[0]["tools"], &reports[1]["tools"]), (&json!(["Bash"]), &json!([])));

    world.write(".claude/agents/c.md", file("c", "permissionMode: bypassPermissions"));
    world.cordon(&["agents", "import", "c", "--user"]).exits(1).says("cordon trust");
}

#[test]
fn generate_asks_again_until_the_draft_is_valid() {
    let mut world = World::new();
    let good = format!("Here it is:\n```markdown\n{}```\n", file("checker", "tools: Read"));
    let server = world.script([say(file("checker", "tools: Raed")), say(good)]);
    world.cordon(&["agents", "generate", "Checks links."]).ok();
    assert!(server.requests()[1].said.contains("Raed"));
    assert!(
        world
            .read(".cordon/agents/checker.md")
            .ends_with("tools:\n- Read\n---\n\nYou are checker.\n")
    );
}

#[test]
fn every_line_of_the_starter_config_works() {
    let world = World::new();
    world.cordon(&["init"]).ok();
    assert!(world.cordon(&["trust"]).ok().stdout.contains("grants nothing"));
    world.cordon(&["init"]).exits(2).says("exists already");
    world.write(".cordon/config.yaml", world.read(".cordon/config.yaml").replace("\n# ", "\n"));
    assert!(world.cordon(&["explain", "worker"]).ok().stdout.contains("Bash(git push *)"));
}

#[test]
fn explain_names_the_keeper_and_the_source() {
    let mut world = World::new();
    world.write(".claude/agents/a.md", file("a", "tools: Read, Bash(git diff *)"));
    world.write("../policy.yaml", "max_autonomy: medium");
    world.set_env("CORDON_POLICY", world.root.join("policy.yaml"));
    let explained = world
        .cordon(&["explain", "a", "--json", "--autonomy", "high", "--allow-read", "../home"])
        .ok()
        .json();
    for (what, value, keeper, source) in [
        ("autonomy", "medium", "kernel", "policy.yaml"),
        ("read", world.home.to_str().unwrap(), "kernel", "--allow-read"),
        ("only", "Bash(git diff *)", "supervisor", "a.md"),
    ] {
        let said = explained["statements"]
            .as_array()
            .unwrap()
            .iter()
            .find(|said| said["what"] == what)
            .unwrap();
        assert!(
            said["value"] == value
                && said["enforced_by"] == keeper
                && said["source"].as_str().unwrap().contains(source),
            "{said}"
        );
    }
    world.set_env("CORDON_POLICY", "/no/such/file");
    world.cordon(&["explain", "a"]).exits(2).says("CORDON_POLICY");
}
