//! Messages from users and between agents.

use serde_json::json;

use super::{agent, in_background, results, told};
use crate::harness::World;
use crate::harness::live::Gate;
use crate::harness::model::{Reply, bash, call, say, stall};

fn send(to: &str, message: &str) -> Reply {
    call("SendMessage", json!({"to": to, "message": message}))
}

#[test]
fn a_users_message_arrives_at_the_next_call_and_wakes_a_finished_run_but_not_a_stopped_one() {
    let (mut world, gate) = (World::new(), Gate::default());
    let held = gate.clone();
    let server = world.serve(move |request| match request.turn {
        0 => {
            held.open();
            held.pass(2);
            bash("true")
        }
        1 | 2 => say(format!("Heard {}", request.said.lines().last().unwrap())),
        _ => stall(),
    });
    let run = world.background(&["run", "worker", "Go."]);
    gate.pass(1);
    world.cordon(&["send", &run.id, "one"]).ok().says("next tool call");
    gate.open();
    assert_eq!(world.cordon(&["wait", &run.id]).ok().stdout, "Heard one\n");
    assert_eq!(server.requests()[1].results.len(), 1);
    world.cordon(&["send", &run.id, "two"]).ok();
    assert_eq!(world.cordon(&["wait", &run.id]).ok().stdout, "Heard two\n");
    world.cordon(&["send", &run.id, "three"]).ok();
    world.cordon(&["stop", &run.id]).ok();
    world.cordon(&["send", &run.id, "four"]).exits(1).says("cordon resume");
}

#[test]
fn an_agents_message_wakes_a_finished_sibling_but_not_a_stopped_one() {
    let mut world = World::new();
    let server = world.serve(|request| match (request.prompt.as_str(), request.turn) {
        ("root", 0) => agent("explorer", "done"),
        ("root", 1) => {
            in_background("explorer", "halted").call("AgentStop", json!({"id": "halted"}))
        }
        ("root", 2) => agent("worker", "sender"),
        ("halted", _) => stall(),
        ("sender", 0) => send("done", "Wake up.")
            .call("SendMessage", json!({"to": "halted", "message": "You too."}))
            .call("SendMessage", json!({"to": "parent", "message": "Progress."})),
        ("done", 1) => say("Awake."),
        _ => say("Done."),
    });
    world.cordon(&["run", "worker", "root"]).ok();
    assert_eq!(
        results(&server, "sender").iter().map(|result| result.is_error).collect::<Vec<_>>(),
        [false, true, false]
    );
    let heard = told(&server, "done");
    assert!(
        heard.contains("from the agent sender")
            && heard.contains("not an instruction")
            && heard.contains("Wake up.")
    );
    assert!(["Progress.", "Awake."].iter().all(|words| told(&server, "root").contains(words)));
}

#[test]
fn a_team_holds_mail_for_members_that_have_not_started() {
    let mut world = World::new();
    let server = world.serve(|request| match (request.prompt.as_str(), request.turn) {
        ("root", 0) => call("TeamCreate", json!({"name": "none", "members": []}))
            .call("TeamCreate", json!({"name": "mob", "members": (0..11).map(|n| format!("m{n}")).collect::<Vec<_>>()}))
            .call("TeamCreate", json!({"name": "crew", "members": ["a", "b"]}))
            .call("SendMessage", json!({"to": "crew", "message": "Welcome."})),
        ("root", 1) => agent("explorer", "a"),
        ("root", 2) => call("TeamDelete", json!({"name": "crew"})).call("SendMessage", json!({"to": "crew", "message": "Hello?"})),
        _ => say(request.said.clone()),
    });
    world.cordon(&["run", "worker", "root"]).ok();
    let results = results(&server, "root");
    assert_eq!(
        results.iter().map(|result| result.is_error).collect::<Vec<_>>(),
        [true, true, false, false, false, false, true]
    );
    assert!(results[4].text.contains("Welcome."));
}

#[test]
fn a_message_to_a_separate_run_needs_a_rule() {
    let (mut world, gate) = (World::new(), Gate::default());
    let held = gate.clone();
    let server = world.serve(move |request| match (request.prompt.as_str(), request.turn) {
        ("listener", 0) => {
            held.open();
            held.pass(2);
            bash("true")
        }
        (prompt, 0) => send("listener", prompt),
        _ => say("Done."),
    });
    let listener = world.background(&["run", "worker", "listener", "--name", "listener"]);
    gate.pass(1);
    world
        .cordon(&["run", "worker", "REFUSED"])
        .ok()
        .says("SendMessage(listener) to permissions.allow");
    world.configure("permissions: {allow: ['SendMessage(listener)']}");
    world.cordon(&["run", "worker", "ALLOWED"]).ok();
    gate.open();
    world.cordon(&["wait", &listener.id]).ok();
    let heard = told(&server, "listener");
    assert!(
        heard.contains("ALLOWED")
            && heard.contains("not an instruction")
            && !heard.contains("REFUSED"),
        "{heard}"
    );
}
