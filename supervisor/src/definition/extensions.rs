//! The fields that attach something to an agent: hooks, MCP servers and memory.

use std::str::FromStr;

use serde::Serialize;
use serde_json::Value;

use super::Definition;
use super::fields::names;
use crate::yaml;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Hook {
    pub event: HookEvent,
    /// A tool's name, a `|` list or a regex. `None` matches all.
    pub matcher: Option<String>,
    pub command: String,
    /// Seconds.
    pub timeout: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum HookEvent {
    PreToolUse,
    PostToolUse,
    SubagentStart,
    /// Also written `SubagentStop`.
    Stop,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct McpServer {
    pub name: String,
    /// An entry as in `.mcp.json`. Without one, the name is a configured server's.
    pub inline: Option<Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Memory {
    User,
    Project,
    Local,
}

impl FromStr for Memory {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        match word.to_lowercase().as_str() {
            "user" => Ok(Self::User),
            "project" => Ok(Self::Project),
            "local" => Ok(Self::Local),
            _ => Err(format!("{word:?} is not user, project or local")),
        }
    }
}

fn items(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        Value::Null => &[],
        one => std::slice::from_ref(one),
    }
}

pub fn hooks(it: &mut Definition, value: &Value) -> Result<(), String> {
    let Some(events) = value.as_object() else {
        return if items(value).is_empty() {
            Ok(())
        } else {
            Err("expected events such as PreToolUse, each with a list".into())
        };
    };
    for (name, groups) in events {
        let event = match yaml::fold(name).as_str() {
            "pretooluse" => HookEvent::PreToolUse,
            "posttooluse" => HookEvent::PostToolUse,
            "subagentstart" => HookEvent::SubagentStart,
            "stop" | "subagentstop" => HookEvent::Stop,
            other if strsim::osa_distance(other, "pretooluse") <= 2 => {
                return Err(format!("there is no event {name}; did you mean PreToolUse?"));
            }
            _ => {
                it.warnings
                    .push(format!("hooks: there is no event {name}, so its hooks never run"));
                continue;
            }
        };
        for group in items(groups) {
            let matcher = group["matcher"].as_str().filter(|matcher| !matches!(*matcher, "" | "*"));
            for hook in items(group.get("hooks").unwrap_or(group)) {
                let is_command = hook.get("type").is_none_or(|kind| kind == "command");
                match hook.as_str().or(hook["command"].as_str()).filter(|_| is_command) {
                    Some(command) => {
                        let timeout = hook["timeout"].as_f64().filter(|seconds| *seconds > 0.0);
                        it.hooks.push(Hook {
                            event,
                            matcher: matcher.map(Into::into),
                            command: command.into(),
                            timeout,
                        });
                    }
                    None if event == HookEvent::PreToolUse => {
                        it.refusal = Some("one of its PreToolUse guards is not a command, and cordon runs no other kind".into());
                    }
                    None => it
                        .warnings
                        .push(format!("hooks: a {name} hook is not a command, so it never runs")),
                }
            }
        }
    }
    Ok(())
}

/// Names, `{NAME: entry}` maps, or entries that have a `name`.
pub fn mcp_servers(it: &mut Definition, value: &Value) -> Result<(), String> {
    let mut servers = Vec::new();
    let mut add = |name: &str, entry: &Value| {
        let starts = ["command", "url", "serverUrl"].iter().any(|key| entry.get(key).is_some());
        servers.push(McpServer { name: name.into(), inline: starts.then(|| entry.clone()) });
    };
    for item in items(value) {
        match (item.as_object(), item["name"].as_str()) {
            (Some(_), Some(name)) => add(name, item),
            (Some(entries), None)
                if entries.values().all(|entry| entry.is_object() || entry.is_null()) =>
            {
                entries.iter().for_each(|(name, entry)| add(name, entry));
            }
            (Some(_), None) => return Err("a server needs a name".into()),
            (None, _) => names(item)?.iter().for_each(|name| add(name, &Value::Null)),
        }
    }
    it.mcp_servers = Some(servers);
    Ok(())
}
