//! Claude Code and Codex, each making an edit on the scripted model's word.

use serde_json::json;

use super::is_stored;
use crate::harness::World;
use crate::harness::hosts::{self, Host};
use crate::harness::model::{KEY, Reply, bash, call, say};
use crate::harness::programs::program;

/// Makes the edit, and prints everywhere that a key could be.
const EDIT: &str = r#"echo edited >>README.md; env; cat /proc/$PPID/environ | tr '\0' '\n' | grep KEY;
    grep -rh test-key- "$HOME" | grep -v grep | head -5; true"#;

fn edits(name: &str, arguments: &[&str], edit: Reply) {
    let hosts = Host::main().into_iter().filter(|host| host.root).collect();
    hosts::each(hosts, |host| edits_in(host.world(), name, arguments, edit));
}

fn edits_in(mut world: World, name: &str, arguments: &[&str], edit: Reply) {
    let (Some(client), Some(node)) = (program(name), program("node")) else { return };
    let folders = [&client, &node].map(|path| path.parent().unwrap().display().to_string());
    world.set_env("PATH", folders.join(":") + ":/usr/bin:/bin");
    let server = world.serve(move |request| match request.turn {
        0 => edit.clone(),
        _ => say("All done."),
    });
    let ran = world.cordon(&[&["exec", "--profile", name, "--", name], arguments].concat()).ok();
    assert_eq!(ran.stdout.trim(), "All done.");

    let record = world.latest();
    assert_eq!(record["denials"].as_array().map_or(0, Vec::len), 0, "{record:#}");
    let branch = record["branch"].as_str().unwrap_or_else(|| panic!("{:?}", server.results()));
    assert_eq!(world.git(&["show", &format!("{branch}:README.md")]), "A sample.\nedited");
    assert_eq!(world.git(&["diff", "--name-only", "main", branch]), "README.md");
    assert_eq!(world.git(&["status", "--porcelain"]), "");
    // The server answers only to the real key, which the sandbox never saw.
    let seen = server.results().remove(0).text;
    assert!(seen.contains("placeholder-of-cordon") && !seen.contains(KEY), "{seen}");
    assert!(!is_stored(&world, &world.root, KEY));
}

#[test]
fn claude_code_edits_without_the_key() {
    edits("claude", &["-p", "Edit it."], bash(EDIT));
}

#[test]
fn codex_edits_without_the_key() {
    let edit = call("exec_command", json!({"cmd": EDIT}));
    edits("codex", &["exec", "--model", "gpt-5.4", "Edit it."], edit);
}
