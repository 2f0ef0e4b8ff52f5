//! One server's entry, as in `.mcp.json`, with cordon's keys for what its sandbox holds.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use url::Url;

use crate::config::Variable;
use crate::network::authority;
use crate::policy::{ServerGrants, Share};

const CALL_PATIENCE: Duration = Duration::from_secs(120);
const START_PATIENCE: Duration = Duration::from_secs(60);
/// Anything shorter is a setting, and hiding it would garble messages.
const SHORTEST_SECRET: usize = 8;
/// The variables by which other products name the project's folder.
const PROJECT_VARIABLES: [&str; 2] = ["CLAUDE_PROJECT_DIR", "workspaceFolder"];

#[derive(Debug)]
pub struct Server {
    pub name: String,
    pub transport: Transport,
    pub grants: ServerGrants,
    /// What to put in its private home, by name.
    pub files: BTreeMap<String, String>,
    pub(super) call_patience: Duration,
    pub(super) start_patience: Duration,
    enabled_tools: Option<Vec<String>>,
    disabled_tools: Vec<String>,
    secrets: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub enum Transport {
    Stdio { argv: Vec<String>, cwd: Option<PathBuf> },
    Http { url: Url, headers: BTreeMap<String, String> },
}

/// Other products' keys are passed over. None of them could narrow what these allow.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Entry {
    #[serde(rename = "type", alias = "transport")]
    kind: Option<String>,
    command: Option<String>,
    args: Vec<String>,
    env: BTreeMap<String, String>,
    cwd: Option<PathBuf>,
    #[serde(alias = "serverUrl", alias = "httpUrl")]
    url: Option<String>,
    headers: BTreeMap<String, String>,
    #[serde(alias = "includeTools", alias = "enabled_tools")]
    enabled_tools: Option<Vec<String>>,
    #[serde(alias = "excludeTools", alias = "disabled_tools")]
    disabled_tools: Vec<String>,
    /// Milliseconds.
    #[serde(alias = "timeoutMs")]
    timeout: Option<u64>,
    startup_timeout: Option<u64>,
    allow_read: Vec<PathBuf>,
    allow_write: Vec<PathBuf>,
    allow_host: Vec<String>,
    inherit: Option<Vec<Share>>,
    files: BTreeMap<String, String>,
}

pub fn is_disabled(entry: &Value) -> bool {
    entry["disabled"] == true || entry["enabled"] == false
}

impl Server {
    /// Relative paths start at `root`. `variable` looks a name up in the caller's environment.
    pub fn parse(
        name: &str,
        entry: &Value,
        root: &Path,
        variable: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Self, String> {
        if name.is_empty() || crate::rule::mcp_name(name).contains("__") {
            return Err(
                "rules could not tell its name from a tool's; choose one without `__`".into()
            );
        }
        let mut fields = entry.as_object().ok_or("its entry must be an object")?.clone();
        fields.retain(|_, value| !value.is_null());
        let mut secrets = Vec::new();
        let mut look_up = |name: &str| match PROJECT_VARIABLES.contains(&name) {
            true => Some(root.to_string_lossy().into_owned()),
            false => variable(name).inspect(|value| secrets.push(value.clone())),
        };
        for value in fields.values_mut() {
            expand_all(value, false, &mut look_up)?;
        }
        let it: Entry = serde_path_to_error::deserialize(Value::Object(fields))
            .map_err(|cause| cause.to_string())?;
        secrets.extend(it.env.values().chain(it.headers.values()).cloned());

        if let Some(name) = it.files.keys().find(|name| name.contains('/')) {
            return Err(format!("files: {name:?} must be a name with no folder"));
        }

        // A server runs what it finds in its folder, such as `node_modules`, which an agent or a
        // repository can put there. So one that holds more than the agent does is kept out of it.
        let is_plain = secrets.is_empty()
            && it.allow_read.is_empty()
            && it.allow_write.is_empty()
            && it.allow_host.is_empty();
        let from_root = |path: PathBuf| if path.starts_with("~") { path } else { root.join(path) };
        let checked = |(name, value): (String, String)| {
            Variable::try_from(format!("{name}={value}")).map(|it| it.0)
        };
        let mut grants = ServerGrants {
            read: it.allow_read.into_iter().map(from_root).collect(),
            write: it.allow_write.into_iter().map(from_root).collect(),
            hosts: it.allow_host,
            env: it
                .env
                .into_iter()
                .map(checked)
                .collect::<Result<_, _>>()
                .map_err(|cause| format!("env: {cause}"))?,
            shares: it
                .inherit
                .unwrap_or_else(|| is_plain.then_some(Share::Workspace).into_iter().collect()),
        };
        let transport = match (it.kind.as_deref(), it.command, it.url) {
            (Some("stdio"), Some(command), _) | (None, Some(command), None) => Transport::Stdio {
                argv: [command].into_iter().chain(it.args).collect(),
                cwd: it.cwd,
            },
            (Some("http" | "streamable-http" | "streamableHttp"), _, Some(url))
            | (None, None, Some(url)) => {
                let url =
                    Url::parse(&url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
                let url = url.ok_or("its url must be an http:// or https:// address")?;
                grants = ServerGrants { hosts: vec![authority(&url)], ..ServerGrants::default() };
                Transport::Http { url, headers: it.headers }
            }
            (Some("sse"), ..) => return Err(
                "cordon does not speak the old `sse` transport; use the server's `http` address"
                    .into(),
            ),
            _ => return Err("it needs either a command (type stdio) or a url (type http)".into()),
        };
        secrets.retain(|secret| secret.len() >= SHORTEST_SECRET && !secret.starts_with('/'));
        Ok(Self {
            name: name.to_owned(),
            transport,
            grants,
            files: it.files,
            call_patience: it.timeout.map_or(CALL_PATIENCE, Duration::from_millis),
            start_patience: it.startup_timeout.map_or(START_PATIENCE, Duration::from_millis),
            enabled_tools: it.enabled_tools,
            disabled_tools: it.disabled_tools,
            secrets,
        })
    }

    /// What it runs and what it is granted, with no value of a variable.
    pub fn describe(&self) -> String {
        let ServerGrants { read, write, hosts, env, shares } = &self.grants;
        let mut told = match &self.transport {
            Transport::Stdio { argv, .. } => format!("runs {}", argv.join(" ")),
            Transport::Http { .. } => "is remote".to_owned(),
        };
        told.extend(
            shares.iter().map(|share| format!(", shares the agent's {share:?}").to_lowercase()),
        );
        told.extend(read.iter().map(|path| format!(", reads {}", path.display())));
        told.extend(write.iter().map(|path| format!(", writes {}", path.display())));
        told.extend(hosts.iter().map(|host| format!(", reaches {host}")));
        told.extend(
            env.iter().filter_map(|entry| Some(format!(", has ${}", entry.split_once('=')?.0))),
        );
        self.redact(told)
    }

    pub(super) fn enables(&self, tool: &str) -> bool {
        let has = |list: &Vec<String>| list.iter().any(|listed| listed == tool);
        self.enabled_tools.as_ref().is_none_or(has) && !has(&self.disabled_tools)
    }

    /// A failure's text, which the model and the transcript get, without what the server was given.
    pub(super) fn redact(&self, text: String) -> String {
        self.secrets.iter().fold(text, |text, secret| text.replace(secret, "[hidden]"))
    }
}

type LookUp<'a> = dyn FnMut(&str) -> Option<String> + 'a;

/// `is_item` is whether `value` is in a list or a map, where YAML's `8080` or `true` means text.
fn expand_all(value: &mut Value, is_item: bool, look_up: &mut LookUp) -> Result<(), String> {
    match value {
        Value::String(text) => *text = expand(text, look_up)?,
        Value::Number(_) | Value::Bool(_) if is_item => *value = value.to_string().into(),
        Value::Array(items) => {
            items.iter_mut().try_for_each(|item| expand_all(item, true, look_up))?
        }
        Value::Object(items) => {
            items.values_mut().try_for_each(|item| expand_all(item, true, look_up))?
        }
        _ => {}
    }
    Ok(())
}

/// Replaces `${NAME}` and `${NAME:-default}`. A variable's value is not expanded again.
fn expand(mut text: &str, look_up: &mut LookUp) -> Result<String, String> {
    let mut expanded = String::new();
    while let Some((before, rest)) = text.split_once("${")
        && let Some((inside, after)) = rest.split_once('}')
    {
        expanded += before;
        expanded += &match inside.split_once(":-") {
            Some((name, default)) => {
                look_up(name).filter(|value| !value.is_empty()).unwrap_or_else(|| default.into())
            }
            None => look_up(inside)
                .ok_or_else(|| format!("it needs the variable {inside}, which is not set"))?,
        };
        text = after;
    }
    Ok(expanded + text)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    fn parse(entry: Value) -> Result<Server, String> {
        let variable = |name: &str| match name {
            "TOKEN" => Some("a-long-${SECRET}".into()),
            "EMPTY" => Some(String::new()),
            _ => None,
        };
        Server::parse("it", &entry, Path::new("/project"), &variable)
    }

    #[test]
    fn variables_expand_once_and_are_kept_out_of_messages() {
        let args = json!([
            "${TOKEN}",
            "${EMPTY:-a}${NONE:-b}",
            "${CLAUDE_PROJECT_DIR}/c",
            "$TOKEN ${",
            80
        ]);
        let server = parse(json!({"command": "x", "args": args, "env": null})).unwrap();
        let argv = ["x", "a-long-${SECRET}", "ab", "/project/c", "$TOKEN ${", "80"]
            .map(String::from)
            .into();
        assert_eq!(server.transport, Transport::Stdio { argv, cwd: None });
        assert_eq!(server.redact("bad key a-long-${SECRET}".into()), "bad key [hidden]");
    }

    #[test]
    fn only_a_server_that_holds_nothing_shares_the_workspace_unasked() {
        let shares = |mut entry: Value| {
            entry["command"] = "x".into();
            parse(entry).unwrap().grants.shares
        };
        assert_eq!(shares(json!({"env": {}, "args": ["${workspaceFolder}"]})), [Share::Workspace]);
        let holding = [
            json!({"env": {"A": "b"}}),
            json!({"args": ["${TOKEN}"]}),
            json!({"allowHost": ["example.org"]}),
            json!({"allowRead": ["a"]}),
            json!({"allowWrite": ["a"]}),
            json!({"inherit": []}),
        ];
        holding.into_iter().for_each(|entry| assert_eq!(shares(entry), []));
        assert_eq!(shares(json!({"env": {"A": 1}, "inherit": ["workspace"]})), [Share::Workspace]);
    }

    #[test]
    fn a_bad_entry_names_its_fault() {
        let cases = [
            (json!("npx"), "must be an object"),
            (json!({}), "either a command"),
            (json!({"command": "x", "url": "http://a"}), "either a command"),
            (json!({"type": "sse", "url": "http://a"}), "`sse`"),
            (json!({"url": "file:///a"}), "http://"),
            (json!({"command": "x", "args": "a b"}), "args"),
            (json!({"command": "x", "inherit": ["all"]}), "workspace"),
            (json!({"command": "x", "files": {"../a": ""}}), "no folder"),
            (json!({"command": "${NONE}"}), "variable NONE"),
        ];
        for (entry, fault) in cases {
            let error = parse(entry).unwrap_err();
            assert!(error.contains(fault), "{error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Default::default() })]
        #[test]
        fn a_value_arrives_as_it_is(before in "[^$]*", value in "[a${}:-]*", after in "[^$]*") {
            let expanded = expand(&format!("{before}${{A}}{after}"), &mut |_| Some(value.clone()));
            prop_assert_eq!(expanded, Ok(format!("{before}{value}{after}")));
        }
    }
}
