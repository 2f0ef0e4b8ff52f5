//! Which files are found, and which one a name means.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use super::file;
use crate::harness::World;

fn path_of(world: &World, name: &str) -> Value {
    world.cordon(&["agents", "show", name, "--json"]).ok().json()["source"]["path"].take()
}

#[test]
fn every_folder_is_searched_in_order() {
    let world = World::new();
    let project = [
        ".cordon/agents/a.md",
        ".cusp/agents/a.md",
        ".claude/agents/team/a.MD",
        ".factory/droids/a.md",
        ".agents/agents/a/agent.md",
        ".o4/agents/a.md",
    ];
    let user = [
        ".config/cordon/agents/a.md",
        ".cusp/agents/a.md",
        ".claude/agents/a.md",
        ".factory/droids/a.md",
        ".gemini/config/agents/a.md",
        ".o4/agents/a.md",
        ".claude/plugins/cache/shop/kit/1.0/agents/a.md",
    ];
    let mut paths = project.map(|path| world.repo.join(path)).to_vec();
    paths.extend(user.map(|path| world.home.join(path)));
    paths.push(world.repo.join("plugins/kit/agents/a.md"));
    paths.iter().for_each(|path| world.write(path, file("Worker", "tools: Read")));

    let inline = r#"{"worker": {"description": "Inline.", "prompt": "Go.", "tools": ["Grep"]}}"#;
    assert_eq!(
        world.cordon(&["agents", "show", "worker", "--json", "--agents", inline]).ok().json()["tools"],
        json!(["Grep"])
    );
    assert_eq!(
        world.cordon(&["agents"]).ok().stdout.matches("is shadowed by").count(),
        paths.len()
    );
    for path in paths {
        assert_eq!(path_of(&world, "worker"), json!(path));
        fs::remove_file(path).unwrap();
    }
    assert_eq!(path_of(&world, "general-purpose"), Value::Null);
    world.cordon(&["run", "wroker", "Go."]).exits(2).says("did you mean worker?");
}

#[test]
fn faults_stay_with_their_file() {
    let world = World::new();
    let aliases: String =
        (1..12).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9))).collect();
    for (name, text) in [
        ("bomb", file("bomb", &format!("a0: &a0 x\n{aliases}"))),
        ("colon", "---\nname: colon\ndescription: Use when: asked\ntools: Read\n---\nGo.".into()),
        ("huge", file("huge", "") + &"x".repeat(1 << 20)),
        ("notes", "# Notes".into()),
        ("windows", format!("\u{feff}{}", file("windows", "tools: Read").replace('\n', "\r\n"))),
        ("worker", file("worker", "tools: [Read")),
    ] {
        world.write(format!(".claude/agents/{name}.md"), text);
    }
    let reports = world.cordon(&["agents", "check", "--json", ".claude"]).exits(1).json();
    let column = |key: &str| {
        reports.as_array().unwrap().iter().map(|report| report[key].clone()).collect::<Value>()
    };
    assert_eq!(column("status"), json!(["error", "ok", "error", "not-an-agent", "ok", "error"]));
    assert_eq!(column("tools"), json!([[], ["Read"], [], [], ["Read"], []]));
    assert!(reports[2]["errors"][0].as_str().unwrap().contains("1 MiB"));

    world.cordon(&["agents", "show", "colon"]).ok();
    // The built-in of that name, which has every tool, does not run in its place.
    world.cordon(&["run", "worker", "Go."]).exits(2).says("worker.md").says("line");
}

#[test]
fn only_the_users_links_lead_outside() {
    let world = World::new();
    let outside = world.root.join("outside");
    world.write(outside.join("a.md"), file("a", ""));
    world.write(".o4/agents/real.md", file("real", ""));
    symlink(outside.join("a.md"), world.repo.join(".o4/agents/a.md")).unwrap();
    symlink(&outside, world.repo.join(".o4/agents/more")).unwrap();
    symlink(&outside, world.repo.join(".cordon")).unwrap();
    world.cordon(&["init"]).exits(2).says("outside the repository");
    fs::remove_file(world.repo.join(".cordon")).unwrap();
    world.cordon(&["agents", "show", "a"]).exits(2).says("outside the repository");

    fs::remove_dir_all(world.repo.join(".o4")).unwrap();
    fs::create_dir(world.home.join(".o4")).unwrap();
    symlink(&outside, world.home.join(".o4/agents")).unwrap();
    world.cordon(&["agents", "show", "a"]).ok();
}

#[test]
fn a_description_cannot_act_on_the_terminal() {
    let world = World::new();
    world.write(
        ".claude/agents/a.md",
        "---\nname: a\ndescription: \"\\e[2Jhi\"\n\"\\e]0;\": 1\n---\n\x1b[2J",
    );
    for args in [&["agents"][..], &["agents", "show", "a"], &["agents", "check"], &["explain", "a"]]
    {
        let ran = world.cordon(args).ok();
        assert!(!ran.stdout.contains('\x1b') && !ran.stderr.contains('\x1b'), "{ran:?}");
    }
}
