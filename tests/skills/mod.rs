//! Skills: finding them, loading them, and reading their files from the sandbox.

use std::path::Path;

use serde_json::json;

use crate::harness::World;
use crate::harness::hosts::{Host, each};
use crate::harness::model::{bash, call, say};

fn skill(world: &World, folder: impl AsRef<Path>, fields: &str, body: &str) {
    world.write(
        folder.as_ref().join("SKILL.md"),
        format!("---\ndescription: Use when: {body}\n{fields}\n---\nDo {body}."),
    );
    world.write(folder.as_ref().join("data.txt"), format!("data of {body}"));
}

fn folder_in(text: &str) -> &str {
    text.split_once("files are in ").unwrap().1.split_once(":\n").unwrap().0
}

#[test]
fn every_products_skills_load_and_their_files_can_be_read_but_not_changed() {
    each(Host::main(), |host| {
        const NAMES: [&str; 5] = ["tracked", "ignored", "own", "linked", "gemini"];
        let mut world = host.world();
        world.write(".gitignore", ".factory/\n");
        skill(&world, ".claude/skills/tracked", "", "tracked");
        skill(&world, ".factory/skills/ignored", "", "ignored");
        skill(&world, world.home.join(".claude/skills/own"), "", "own");
        skill(&world, world.home.join(".claude/skills/tracked"), "", "shadowed");
        skill(&world, world.home.join("dotfiles/linked"), "", "linked");
        skill(&world, world.home.join(".gemini/config/skills/other"), "name: Gemini", "gemini");
        world.sh("ln -s ../../dotfiles/linked ~/.claude/skills/linked").ok();
        let _server = world.serve(|request| match (request.turn, request.results.first()) {
            (1, Some(loaded)) => bash(&format!(
                "cd '{}' && cat data.txt; (: >data.txt) 2>/dev/null; true",
                folder_in(&loaded.text)
            )),
            (_, Some(read)) => say(read.text.clone()),
            _ => call("Skill", json!({"name": request.prompt})),
        });
        for name in NAMES {
            assert_eq!(
                world.cordon(&["run", "worker", name]).ok().stdout.trim(),
                format!("data of {name}")
            );
        }
        assert_eq!(world.sh("find . ~ -name data.txt -empty").ok().stdout, "");
    });
}

#[test]
fn named_skills_are_preloaded_and_the_rest_are_listed() {
    let mut world = World::new();
    world.write(
        ".agents/skills/style/SKILL.md",
        "\u{feff}---\r\nname: style\r\ndescription: House style\r\n---\r\nUse tabs.\r\n",
    );
    skill(&world, ".claude/skills/deploy", "", "$ARGUMENTS now");
    skill(&world, ".claude/skills/manual", "disable-model-invocation: true", "manual");
    world.write(".claude/skills/broken/SKILL.md", "---\nname: broken\n");
    world.write(
        ".claude/agents/a.md",
        "---\nname: a\ndescription: d\ntools: Read\nskills: [skills/style, stile]\n---\nWork.",
    );
    let load = |name: &str| call("Skill", json!({"skill": name, "args": "v2"}));
    let server = world.script([load("deploy"), load("manual"), load("../../etc"), say("Done.")]);
    world.cordon(&["run", "a", "Go."]).ok().says("did you mean style?").says("broken/SKILL.md");
    let (first, results) = (&server.requests()[0], server.results());
    assert!(first.system.contains("Use tabs.") && !first.system.contains("now."));
    let tools = first.body["tools"].to_string();
    assert!(
        tools.contains("- style: House style")
            && tools.contains("- deploy: Use when:")
            && !tools.contains("manual")
    );
    assert!(results[0].text.ends_with("Do v2 now."));
    assert!(results[1].is_error && results[2].is_error);
}

#[test]
fn a_denied_skill_is_neither_loaded_nor_readable() {
    let mut world = World::new();
    let shelf = world.home.join(".claude/skills");
    ["open", "shut"].iter().for_each(|name| skill(&world, shelf.join(name), "", name));
    world.write(".cordon/config.yaml", "permissions: {deny: ['Skill(shut)']}");
    let read = |name: &str| call("Read", json!({"file_path": shelf.join(name).join("data.txt")}));
    let server = world.script([
        read("open"),
        read("shut"),
        call("Skill", json!({"name": "shut"})),
        say("Done."),
    ]);
    world.cordon(&["run", "explorer", "Go."]).ok();
    assert_eq!(
        server.results().iter().map(|it| it.is_error).collect::<Vec<_>>(),
        [false, true, true]
    );
}

#[test]
fn a_projects_links_lend_nothing_and_no_skills_means_no_tool() {
    let mut world = World::new();
    skill(&world, "../outside", "", "outside");
    skill(&world, ".", "", "top");
    world.sh("mkdir -p .claude/skills && ln -s ../../../outside .claude/skills/out && ln -s ../.. .claude/skills/top").ok();
    let server = world.script([say("Done.")]);
    world
        .cordon(&["run", "worker", "Go."])
        .ok()
        .says("outside the repository")
        .says("out of the project's skills");
    assert!(!server.requests()[0].tools.contains(&"Skill".into()));
}

#[test]
fn a_plugins_agent_has_the_plugins_skills_and_hooks() {
    let mut world = World::new();
    let plugin = world.home.join(".claude/plugins/cache/market/kit/1.0");
    skill(&world, plugin.join("skills/lint"), "", "linting");
    world.write(plugin.join("say.sh"), "echo from the plugin >&2; exit 2");
    let hooks = r#"{PreToolUse: [{command: "sh ${CLAUDE_PLUGIN_ROOT}/say.sh"}]}"#;
    world.write(
        plugin.join("agents/a.md"),
        format!("---\nname: a\ndescription: d\nskills: kit:lint\nhooks: {hooks}\n---\nWork."),
    );
    let server = world.script([bash("true"), say("Done.")]);
    world.cordon(&["run", "a", "Go."]).ok().says("from the plugin");
    assert!(server.requests()[0].system.contains("Do linting."));
}
