//! `cordon mcp`, spoken to line by line.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Value, json};

use crate::harness::World;
use crate::harness::model::{Server, bash, say};

struct Client {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
    last_id: u32,
    progress: Vec<String>,
    /// What its user says to the server's questions.
    approves: bool,
}

impl Client {
    fn start(world: &World, flags: &[&str], capabilities: Value) -> Self {
        let mut command = world.cordon_command(&[&["mcp"], flags].concat());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut client = Self { child, lines, last_id: 0, progress: Vec::new(), approves: false };
        let us = json!({"name": "test", "version": "1"});
        client.ask("initialize", json!({"protocolVersion": "2025-06-18", "capabilities": capabilities, "clientInfo": us}));
        client.result();
        client.send(json!({"method": "notifications/initialized"}));
        client
    }

    fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        writeln!(self.child.stdin.as_ref().unwrap(), "{message}").unwrap();
    }

    fn ask(&mut self, method: &str, params: Value) {
        self.last_id += 1;
        self.send(json!({"id": self.last_id, "method": method, "params": params}));
    }

    /// Takes one message, and returns it if it answers the last request.
    fn step(&mut self) -> Option<Value> {
        let message: Value = serde_json::from_str(&self.lines.next().unwrap().unwrap()).unwrap();
        match message["method"].as_str() {
            Some("notifications/progress") => {
                self.progress.extend(message["params"]["message"].as_str().map(Into::into))
            }
            Some("elicitation/create") => {
                self.send(json!({"id": message["id"], "result": {"action": "accept", "content": {"allow": self.approves}}}));
            }
            _ => return (message["id"] == self.last_id).then_some(message),
        }
        None
    }

    fn result(&mut self) -> Value {
        std::iter::repeat_with(|| self.step()).flatten().next().unwrap()["result"].take()
    }

    fn begin(&mut self, tool: &str, arguments: Value) {
        self.ask(
            "tools/call",
            json!({"name": tool, "arguments": arguments, "_meta": {"progressToken": self.last_id}}),
        );
    }

    /// Checks that the answer holds `words`, and is an error if `fails`.
    #[track_caller]
    fn expect(&mut self, tool: &str, arguments: Value, fails: bool, words: &str) {
        self.begin(tool, arguments);
        let result = self.result();
        assert!(
            result["isError"] == fails
                && result["content"][0]["text"].as_str().unwrap().contains(words),
            "{result}"
        );
    }

    /// Starts an agent that makes a file and then never ends.
    fn begin_endless(&mut self, name: &str) {
        self.progress.clear();
        self.begin("Agent", json!({"prompt": "echo new >made; exit 0\nsleep 600", "name": name}));
        while !self.progress.iter().any(|line| line == "Bash sleep 600") {
            assert_eq!(self.step(), None);
        }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        assert!(self.child.wait().unwrap().success() || std::thread::panicking());
    }
}

/// Agents run each line of their prompt, then answer with the last thing that they heard.
fn obey(world: &mut World) -> Server {
    world.serve(|request| match request.prompt.lines().nth(request.turn) {
        Some(line) => bash(line),
        None => say(format!(
            "{}{}",
            request.results.last().map_or("", |result| &result.text),
            request.said
        )),
    })
}

#[test]
fn a_client_starts_an_agent_reads_its_change_and_wakes_it() {
    let mut world = World::new();
    let _model = obey(&mut world);
    let mut client = Client::start(&world, &[], json!({}));
    client.ask("tools/list", json!({}));
    let tools = client.result()["tools"].take();
    let names: Vec<_> = tools.as_array().unwrap().iter().map(|tool| &tool["name"]).collect();
    assert_eq!(
        names,
        ["Agent", "AgentOutput", "AgentDiff", "AgentStop", "SendMessage", "ListAgents"]
    );

    client.expect(
        "Agent",
        json!({"prompt": "echo new | tee made", "name": "maker"}),
        false,
        "cordon apply",
    );
    assert!(client.progress.contains(&"Bash echo new | tee made".into()), "{:?}", client.progress);
    client.expect("AgentDiff", json!({"id": "maker"}), false, "+new");
    client.expect("SendMessage", json!({"to": "maker", "message": "Thanks."}), false, "woke it");
    client.expect("AgentOutput", json!({"id": "maker"}), false, "Thanks.");
    client.expect("ListAgents", json!({}), false, "maker (");

    client.expect(
        "Agent",
        json!({"prompt": "sleep 600", "name": "slow", "run_in_background": true}),
        false,
        "background",
    );
    client.expect(
        "SendMessage",
        json!({"to": "slow", "message": "Hurry."}),
        false,
        "next tool call",
    );
    client.expect("AgentOutput", json!({"id": "slow", "timeout": 1}), false, "Agent worker");
    client.expect("Agent", json!({"prompt": "true", "resume": "slow"}), true, "still running");
    client.expect("AgentStop", json!({"id": "slow"}), false, "is stopped");
    client.expect("SendMessage", json!({"to": "slow", "message": "Again."}), true, "was stopped");
    client.expect("Agent", json!({"prompt": 7}), true, "bad arguments: prompt");
    client.expect("Agent", json!({"prompt": "true", "subagent_type": "wroker"}), true, "worker");
}

#[test]
fn a_client_gets_no_more_than_the_server_started_with() {
    let mut world = World::new();
    let _model = obey(&mut world);
    world.cordon(&["run", "worker", "touch made", "--name", "mine"]).ok();
    let (id, config) =
        (world.latest()["id"].clone(), world.home.join(".config/cordon/config.yaml"));
    world.write(&config, "permissions: {deny: [Agent(bash)]}");
    let mut client = Client::start(&world, &["--workspace", "inherit"], json!({}));
    world.write(&config, "autonomy: high");

    let greedy =
        json!({"prompt": "touch made", "name": "it", "workspace": "branch", "autonomy": "high"});
    client.expect("Agent", greedy, false, "touch: ");
    client.expect(
        "Agent",
        json!({"prompt": "Again.", "resume": "it", "isolation": "worktree"}),
        false,
        "Again.",
    );
    let latest = world.latest();
    assert_eq!(
        [&latest["autonomy"], &latest["workspace"], &latest["branch"]],
        [&json!("low"), &json!("inherit"), &Value::Null]
    );
    client.expect(
        "Agent",
        json!({"prompt": "true", "subagent_type": "bash"}),
        true,
        "is denied by",
    );
    client.expect("AgentOutput", json!({"id": "it", "take": true}), true, "cordon apply");
    for foreign in [id, json!("mine")] {
        client.expect("AgentDiff", json!({"id": foreign}), true, "no agent that you started");
        client.expect(
            "Agent",
            json!({"prompt": "true", "resume": foreign}),
            true,
            "no agent that you started",
        );
    }
}

#[test]
fn a_cancelled_call_or_a_hang_up_stops_the_agent_and_saves_its_work() {
    let mut world = World::new();
    let _model = obey(&mut world);
    let mut client = Client::start(&world, &[], json!({}));
    client.begin_endless("first");
    client.send(
        json!({"method": "notifications/cancelled", "params": {"requestId": client.last_id}}),
    );
    client.expect("AgentOutput", json!({"id": "first"}), false, "cancelled the call");
    client.begin_endless("second");
    drop(client);
    let record = world.latest();
    assert_eq!([&record["state"], &record["error"]], ["stopped", "its MCP client hung up"]);
    assert_eq!(
        world.git(&["show", &format!("{}:made", record["branch"].as_str().unwrap())]),
        "new"
    );
}

#[test]
fn an_ask_goes_to_the_clients_user_or_is_a_denial() {
    let mut world = World::new();
    let _model = obey(&mut world);
    world.write(".cordon/config.yaml", "permissions: {ask: [Bash(expr *)]}");
    let task = json!({"prompt": "expr 1000 + 234"});
    Client::start(&world, &[], json!({})).expect(
        "Agent",
        task.clone(),
        false,
        "nobody is attending",
    );
    let mut client = Client::start(&world, &[], json!({"elicitation": {}}));
    client.expect("Agent", task.clone(), false, "the user declined");
    client.approves = true;
    client.expect("Agent", task, false, "\n1234\n");
}

#[test]
fn a_finished_run_keeps_no_lock_open() {
    let mut world = World::new();
    let _server = world.serve(|_| say("Done."));
    let mut client = Client::start(&world, &[], json!({}));
    client.expect("Agent", json!({"prompt": "Go."}), false, "Done.");
    let (id, open) = (world.latest()["id"].take(), format!("/proc/{}/fd", client.child.id()));
    crate::harness::eventually("its locks are closed", || {
        let files = std::fs::read_dir(&open).unwrap().flat_map(|it| it?.path().read_link());
        !files.into_iter().any(|file| {
            file.to_string_lossy().contains(&format!("active/{}", id.as_str().unwrap()))
        })
    });
}
