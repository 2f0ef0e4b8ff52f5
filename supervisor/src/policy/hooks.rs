//! Which hooks an agent has, and what each of them may touch.

use std::path::{Path, PathBuf};

use serde::Serialize;

use super::grants::real;
use super::{Network, Policy};
use crate::config::{Config, Hook, Owner};
use crate::definition::{Asks, Definition, Scope};

/// The guards of one file, or its other hooks. Each set gets a sandbox of its own.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct HookSet {
    pub source: String,
    pub hooks: Vec<Hook>,
    pub are_guards: bool,
    /// Whether the user wrote or accepted these commands. `cordon trust` does not cover a
    /// project's guards, so they are never lent anything.
    pub is_vouched: bool,
    pub plugin: Option<PathBuf>,
}

impl Policy {
    pub(super) fn gather_hooks(&mut self, config: &Config, definition: &Definition) {
        let above = self.parent.iter().flat_map(|parent| &parent.hooks);
        self.hooks = above.filter(|set| set.are_guards).cloned().collect();
        for (layer, hooks) in config.all(|it| &it.hooks) {
            let (source, in_project) =
                (layer.path.display().to_string(), layer.owner == Owner::Project);
            if !layer.trusted && self.parent.is_none() && !hooks.usable.iter().all(Hook::is_guard) {
                self.notices.push(format!(
                    "{}, other than PreToolUse, needs `cordon trust`",
                    layer.cite("hooks")
                ));
            }
            self.add_hooks(&hooks.usable, source, (layer.trusted, in_project), None);
        }
        if definition.hooks.is_empty() {
            return;
        }
        let source = &definition.source;
        let plugin = source.plugin();
        let in_project = source.scope == Scope::Project
            || plugin.is_some_and(|it| it.starts_with(&self.place.root));
        self.add_hooks(&definition.hooks, source.to_string(), (source.trusted, in_project), plugin);
    }

    fn add_hooks(
        &mut self,
        hooks: &[Hook],
        source: String,
        (trusted, in_project): (bool, bool),
        plugin: Option<&Path>,
    ) {
        for are_guards in [true, false] {
            let set = HookSet {
                source: source.clone(),
                hooks: hooks.iter().filter(|hook| hook.is_guard() == are_guards).cloned().collect(),
                are_guards,
                is_vouched: trusted && !(in_project && are_guards),
                plugin: plugin.map(Into::into),
            };
            if !set.hooks.is_empty() && (trusted || are_guards) && !self.hooks.contains(&set) {
                self.hooks.push(set);
            }
        }
    }

    /// What a sandbox for `set` is derived from. A guard reads nothing that the agent can write.
    pub fn for_hooks(&self, set: &HookSet) -> Self {
        let mut policy = self.clone();
        policy.withheld.clear();
        policy.network = Network::default();
        policy.writable = self.writes_workspace() && !set.are_guards;
        if set.are_guards {
            policy.write.clear();
            policy.read.retain(|path| !self.writes_near(path));
        }
        if set.are_guards && set.is_vouched {
            // Nothing of the agent's runs there, so rules on what it may read have no bearing.
            (policy.rules, policy.parent) = Default::default();
        }
        if !set.is_vouched {
            policy.read.clear();
            policy.env.clear();
        }
        policy
    }

    /// Whether a write grant, of this agent or one above it, reaches `path` or anything in it.
    pub fn writes_near(&self, path: &Path) -> bool {
        let mut grants = self.chain().flat_map(|policy| &policy.write).map(|grant| real(grant));
        grants.any(|grant| real(path).starts_with(&grant) || grant.starts_with(real(path)))
    }

    /// In Claude Code's words.
    pub fn permission_mode(&self) -> &'static str {
        match self.asks {
            _ if self.plan => "plan",
            Asks::Ask | Asks::SkipCommands => "default",
            Asks::Deny => "dontAsk",
            Asks::SkipEdits => "acceptEdits",
            Asks::Skip => "bypassPermissions",
        }
    }
}
