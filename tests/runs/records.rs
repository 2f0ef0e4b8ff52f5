//! `ls`, `show` and `logs`.

use serde_json::json;

use crate::harness::World;
use crate::harness::model::{bash, say};

#[test]
fn a_run_is_found_by_id_prefix_name_or_branch() {
    let world = World::new();
    assert_eq!(world.cordon(&["ls", "--json"]).ok().json(), json!([]));
    world.exec(&["--name", "first"], "touch new").ok();
    let record = world.latest();
    let id = record["id"].as_str().unwrap();
    for query in [id, &id[..4], "first", record["branch"].as_str().unwrap()] {
        assert_eq!(world.show(query), record);
    }
    for key in ["id", "name", "agent", "state", "reason", "result", "branch", "usage"] {
        assert!(record.get(key).is_some(), "{key}");
    }
    for query in ["zzzzzzzzzzzz", "..", "", "../runs"] {
        world.cordon(&["show", query]).exits(2).says("no run matches");
    }
}

#[test]
fn a_name_passes_on_only_when_its_run_has_ended() {
    let world = World::new();
    let first = world.background(&["exec", "--name", "it", "--", "sleep", "1000"]);
    world.exec(&["--name", "it"], "true").exits(125).says("already using the name");
    drop(first);
    world.exec(&["--name", "it"], "true").ok();
    assert_eq!((&world.show("it")["state"], world.records().len()), (&"done".into(), 2));
}

#[test]
fn a_damaged_record_does_not_hide_the_others() {
    let world = World::new();
    world.exec(&[], "true").ok();
    world.write(world.run_folder("damaged").join("record.json"), "{");
    world.write(world.run_folder("future").join("record.json"), r#"{"format": 999}"#);
    let ran = world.cordon(&["ls", "--json"]).ok().says("damaged").says("its format is 999");
    assert_eq!(ran.json().as_array().unwrap().len(), 1);
}

#[test]
fn an_agents_text_never_acts_on_a_terminal() {
    const HOSTILE: &str = "a\x1b]0;title\x07\u{9b}2J\u{202e}z";
    let mut world = World::new();
    let _server =
        world.script([bash(&format!("echo '{HOSTILE}' | tee '{HOSTILE}'")), say(HOSTILE)]);
    let commands: [&[&str]; 7] = [
        &["run", "worker", HOSTILE, "--name", "it"],
        &["ls"],
        &["ls", "--json"],
        &["show", "it"],
        &["logs", "it"],
        &["logs", "it", "--json"],
        &["wait", "it"],
    ];
    for args in commands {
        let ran = world.cordon(args).ok();
        assert!(ran.stdout.contains("0;title"), "{args:?}: {ran:?}");
        assert!(
            !(ran.stdout + &ran.stderr).contains(['\x1b', '\x07', '\u{9b}', '\u{202e}']),
            "{args:?}"
        );
    }
    assert_eq!(world.show("it")["result"], HOSTILE);
}

#[test]
fn a_run_stored_in_format_1_opens_whole_and_resumes() {
    let mut world = World::new();
    let (stored, runs) =
        (concat!(env!("CARGO_MANIFEST_DIR"), "/tests/runs/format-1"), world.run_folder(""));
    world.sh(&format!("mkdir -p {0} && cp -r '{stored}'/* {0}", runs.display())).ok();
    let mut record = world.show("kept");
    assert_eq!(
        (&record["result"], &record["work"]["files"][0]["path"]),
        (&json!("Wrote it."), &json!("new"))
    );
    let logs = world.cordon(&["logs", "kept"]).ok().stdout;
    assert!(
        ["> Write a file.", "Write new", "blocked Bash", "Wrote it."]
            .iter()
            .all(|it| logs.contains(it)),
        "{logs}"
    );
    world.cordon(&["audit", "verify", "kept"]).ok();

    // Its repository is gone, so it goes on in this one.
    (record["dir"], record["work"]) = (json!(world.repo), json!(null));
    world.write(
        world.run_folder(record["id"].as_str().unwrap()).join("record.json"),
        record.to_string(),
    );
    let server = world.script([say("Again.")]);
    world.cordon(&["resume", "kept", "More."]).ok();
    assert_eq!(
        (server.requests()[0].prompt.as_str(), server.requests()[0].turn),
        ("Write a file.", 3)
    );
}
