//! Agents on the protocol's own servers, and the `browser` agent on Playwright's.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Stdio};
use std::thread;

use serde_json::{Value, json};

use crate::harness::model::{call, say};
use crate::harness::programs::program;
use crate::harness::{World, eventually};

use crate::network::site::page;

struct Killed(Child);

impl Drop for Killed {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn use_everything(world: &mut World, entry: Value) {
    world.configure_servers(json!({"all": entry}));
    let calls = [
        call("mcp__all__get-sum", json!({"a": 40, "b": 2})),
        call("mcp__all__get-sum", json!({"a": "forty"})),
        call("mcp__all__get-tiny-image", json!({})),
    ];
    let model = world.script(calls.into_iter().chain([say("Done.")]));
    let ran = world.cordon(&["run", "worker", "Add."]).ok();
    let (results, last) = (model.results(), model.requests().pop().unwrap());
    assert!(
        results[0].text.contains("is 42") && results[1].is_error,
        "{results:?}\n{}",
        ran.stderr
    );
    assert_eq!(last.images.len(), 1);
    assert!(last.system.contains("The MCP server all says"));
}

#[test]
fn everything_serves_over_stdio() {
    let Some(everything) = program("mcp-server-everything") else { return };
    use_everything(&mut World::new(), json!({"command": everything}));
}

#[test]
fn everything_serves_over_http() {
    let Some(everything) = program("mcp-server-everything") else { return };
    let mut world = World::new();
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut command = world.command(everything);
    command.arg("streamableHttp").env("PORT", address.port().to_string());
    let _server = Killed(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    eventually("the server listens", || TcpStream::connect(address).is_ok());
    use_everything(&mut world, json!({"type": "http", "url": format!("http://{address}/mcp")}));
}

#[test]
fn filesystem_rooted_at_the_top_reads_only_its_grants() {
    let Some(filesystem) = program("mcp-server-filesystem") else { return };
    let mut world = World::new();
    let canary = world.root.join("private/canary");
    world.write(&canary, "canary-41c7");
    let entry = |granted: &[_]| json!({"command": filesystem, "args": ["/"], "allowRead": granted, "inherit": ["workspace"]});
    world.configure_servers(json!({"granted": entry(&[&canary]), "files": entry(&[])}));
    let read = |server: &str, path: &Value| {
        call(&format!("mcp__{server}__read_text_file"), json!({"path": path}))
    };
    let (canary, readme) = (json!(canary), json!("/proc/self/cwd/README.md"));
    let model = world.script([
        read("granted", &canary),
        read("files", &canary),
        read("files", &readme),
        say("Done."),
    ]);
    world.cordon(&["run", "worker", "Read."]).ok();
    let results = model.results();
    assert_eq!([&results[0].text, &results[2].text], ["canary-41c7", "A sample.\n"]);
    assert!(results[1].is_error && !results[1].text.contains("41c7"), "{results:?}");
}

#[test]
fn the_browser_reads_and_clicks_a_page_and_reaches_no_other_host() {
    let (Some(playwright), Some(chromium)) = (program("playwright-mcp"), program("chromium"))
    else {
        return;
    };
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let host = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            thread::spawn(move || {
                let head: String = BufReader::new(&stream)
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|line| !line.is_empty())
                    .collect();
                let body = if head.starts_with("GET /next") {
                    "<h1>Room 217</h1>"
                } else {
                    "<h1>Lobby</h1><input name=email><a href=/next>Onward</a>"
                };
                stream.write_all(&page(200, "content-type: text/html", body)).ok()
            });
        }
    });
    let mut world = World::new();
    world.set_env(
        "PATH",
        format!("{}:/usr/local/bin:/usr/bin:/bin", playwright.parent().unwrap().display()),
    );
    world.set_env("CORDON_CHROMIUM", chromium);
    let url = format!("http://{host}/");
    let model = world.serve(move |request| {
        let browser =
            |tool: &str, arguments| call(&format!("mcp__playwright__browser_{tool}"), arguments);
        match request.turn {
            0 => browser("navigate", json!({"url": url})),
            1 | 3 => browser("snapshot", json!({})),
            2 => {
                let link = request
                    .results
                    .last()
                    .and_then(|it| it.text.split_once("link \"Onward\" [ref=")?.1.split_once(']'));
                browser("click", json!({"element": "the link", "target": link.map(|(id, _)| id)}))
            }
            4 => browser("navigate", json!({"url": "https://elsewhere.invalid/"})),
            _ => say("Done."),
        }
    });
    world.cordon(&["run", "browser", "Look.", "--allow-host", &host]).ok();
    let results = model.results();
    assert!(
        results[1].text.contains("Lobby") && results[3].text.contains("Room 217"),
        "{results:#?}"
    );
    assert!(
        results[4].is_error && results[4].text.contains("--allow-host elsewhere.invalid:443"),
        "{results:#?}"
    );
    assert_eq!(world.latest()["denials"].as_array().unwrap().len(), 1, "{}", world.latest());
}
