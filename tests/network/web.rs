//! WebFetch and WebSearch.

use serde_json::{Value, json};

use super::site::{Site, page};
use crate::harness::World;
use crate::harness::model::{Reply, ToolResult, say};

/// Makes the calls in one turn of an agent that may reach `site`.
fn results(world: &mut World, site: &Site, tool: &str, calls: &[Value]) -> Vec<ToolResult> {
    let turn = calls.iter().fold(Reply::default(), |turn, call| turn.call(tool, call.clone()));
    let server = world.script([turn, say("Done.")]);
    world.cordon(&["run", "worker", "Go.", "--allow-host", &site.host()]).ok();
    server.results()
}

fn fetch(site: &Site, path: &str) -> ToolResult {
    results(&mut World::new(), site, "WebFetch", &[json!({"url": site.url(path)})]).remove(0)
}

#[test]
fn a_page_comes_back_as_markdown() {
    let site = Site::start(|path, _| match path {
        "/old" => page(301, "location: new", ""),
        _ => page(
            200,
            "content-type: Text/HTML; charset=latin1",
            b"<script>x()</script><h1>Caf\xe9</h1><a href=/a>A</a>",
        ),
    });
    let expected = format!("[redirected to {}]\n\n# Café\n\n[A](/a)", site.url("/new"));
    assert_eq!(fetch(&site, "/old").text, expected);
}

#[test]
fn each_redirect_is_checked() {
    let unlisted = Site::saying("secret");
    let location = format!("location: {}", unlisted.url("/"));
    let result = fetch(&Site::start(move |_, _| page(302, &location, "")), "/");
    assert!(result.is_error && result.text.contains("--allow-host"), "{result:?}");
    assert_eq!(unlisted.take(), [""; 0]);
}

#[test]
fn bad_pages_are_errors_and_the_run_goes_on() {
    let site = Site::start(|path, _| match path {
        "/loop" => page(302, "location: /loop", ""),
        "/file" => page(302, "location: file:///nothing", ""),
        "/image" => page(200, "content-type: image/png", b"\x89PNG\0"),
        "/deep" => page(200, "content-type: text/html", "<b>".repeat(500_000)),
        _ => page(404, "", "Gone."),
    });
    let cases = [
        ("/loop", "redirects"),
        ("/file", "only http"),
        ("/image", "not text"),
        ("/deep", "too complex"),
        ("/x", "404"),
    ];
    let calls = cases.map(|(path, _)| json!({"url": site.url(path)}));
    let results = results(&mut World::new(), &site, "WebFetch", &calls);
    assert_eq!(results.len(), cases.len());
    for (result, (_, words)) in results.iter().zip(cases) {
        assert!(result.is_error && result.text.contains(words), "{result:?}");
    }
}

#[test]
fn a_long_page_is_read_in_parts() {
    let site = Site::start(|_, _| page(200, "", "é".repeat(20_000) + "end"));
    let calls = [0, 40_000].map(|offset| json!({"url": site.url("/"), "offset": offset}));
    let results = results(&mut World::new(), &site, "WebFetch", &calls);
    assert!(results[0].text.ends_with("offset 40000]"));
    assert_eq!(results[1].text, "end");
}

#[test]
fn either_search_service_is_asked_under_the_policy() {
    let site = Site::start(|path, _| match path {
        "/search?format=json&q=a+%26+b" => {
            page(200, "", r#"{"results": [{"title": "T", "url": "U", "content": "C"}]}"#)
        }
        "/res/v1/web/search?q=a+%26+b" => page(
            200,
            "",
            r#"{"web": {"results": [{"title": "T", "url": "U", "description": "C"}]}}"#,
        ),
        _ => page(404, "", ""),
    });
    let query = [json!({"query": "a & b"})];
    for variable in ["SEARXNG_URL", "BRAVE_BASE_URL"] {
        let mut world = World::new();
        world.set_env(variable, site.url("/"));
        world.set_env("BRAVE_API_KEY", "brave-secret");
        assert_eq!(results(&mut world, &site, "WebSearch", &query)[0].text, "T\nU\nC");
        assert_eq!(site.take()[0].contains("brave-secret"), variable == "BRAVE_BASE_URL");

        let refused = results(&mut world, &Site::saying(""), "WebSearch", &query).remove(0);
        assert!(refused.is_error && refused.text.contains("--allow-host"), "{refused:?}");
        assert_eq!(site.take(), [""; 0]);
    }
}
