//! The scripted model server as a program, for benchmarks.
//!
//! ```text
//! scripted-model '[{"call": "Read", "arguments": {"file_path": "a"}}, {"say": "Done.", "ms": 50}]'
//! ```
//!
//! It prints the variables that point a client at it, one `NAME=VALUE` a line, then an empty line,
//! and serves until it is killed. Every conversation gets the turns in order and then the last one
//! again. `ms` delays a turn. In place of the list, an object gives a list for each prompt.

#![allow(dead_code, reason = "the tests use the rest")]

mod reply;
mod request;
mod responses;
mod server;
mod wire;

use std::thread;
use std::time::Duration;

use serde_json::Value;

fn main() {
    let script = std::env::args().nth(1).and_then(|text| serde_json::from_str(&text).ok());
    let Some(script) = script.filter(|it: &Value| it.is_object() || it.get(0).is_some()) else {
        eprintln!(
            r#"usage: scripted-model '[{{"call": NAME, "arguments": {{}}}}, {{"say": TEXT}}]'"#
        );
        std::process::exit(2);
    };
    let server = server::Server::start(move |request| {
        let turns = script.get(&request.prompt).unwrap_or(&script).as_array();
        let turn = turns
            .and_then(|turns| turns.get(request.turn).or(turns.last()))
            .unwrap_or(&Value::Null);
        thread::sleep(Duration::from_millis(turn["ms"].as_u64().unwrap_or(0)));
        match turn["call"].as_str() {
            Some(name) => reply::call(name, turn["arguments"].clone()),
            None => reply::say(turn["say"].as_str().unwrap_or("Done.")),
        }
    });
    for (name, value) in server.env() {
        println!("{name}={value}");
    }
    println!();
    loop {
        thread::sleep(Duration::from_secs(1));
        server.take_requests();
    }
}
