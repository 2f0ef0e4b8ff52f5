//! The paths whose change gets code run without anyone asking for it: by git, by CI, by an editor
//! or by an agent's host.

use std::path::{Component, Path, PathBuf};

use super::repository::Repository;

/// A file or folder of one of these names, at any depth and in any case.
const NAMES: &[&str] = &[
    // git, and the tools that install its hooks.
    ".gitattributes",
    ".githooks",
    ".gitmodules",
    ".husky",
    ".lefthook.yml",
    ".lfsconfig",
    ".overcommit.yml",
    ".pre-commit-config.yaml",
    "lefthook.yaml",
    "lefthook.yml",
    // CI.
    ".buildkite",
    ".circleci",
    ".drone.yml",
    ".forgejo",
    ".gitea",
    ".github",
    ".gitlab",
    ".gitlab-ci.yml",
    ".travis.yml",
    ".woodpecker",
    ".woodpecker.yml",
    "azure-pipelines.yml",
    "bitbucket-pipelines.yml",
    "jenkinsfile",
    // Agents' hosts.
    ".agent",
    ".agents",
    ".claude",
    ".codex",
    ".cordon",
    ".cursor",
    ".cusp",
    ".factory",
    ".gemini",
    ".mcp.json",
    ".o4",
    ".opencode",
    ".worktreeinclude",
    "agents.md",
    "claude.md",
    "gemini.md",
    "opencode.json",
    "opencode.jsonc",
    // Shells and editors, on entering the folder.
    ".devcontainer",
    ".envrc",
    ".vscode",
];

/// The config whose values are commands or paths that git follows by itself.
const FOLLOWED: &[&str] =
    &["core.fsmonitor", "core.hookspath", "diff.", "filter.", "include", "merge."];

pub fn among(repository: &Repository, paths: &[PathBuf]) -> Vec<PathBuf> {
    let followed = followed(repository);
    let is_named =
        |name: &std::ffi::OsStr| NAMES.iter().any(|known| name.eq_ignore_ascii_case(known));
    let is_risky = |path: &&PathBuf| {
        path.iter().any(is_named)
            || followed.iter().any(|target| path.starts_with(target) || target.starts_with(path))
    };
    paths.iter().filter(is_risky).cloned().collect()
}

/// The paths in the checkout that the config names, or that an installed hook links to.
fn followed(repository: &Repository) -> Vec<PathBuf> {
    let values = repository
        .config
        .iter()
        .filter(|(key, _)| FOLLOWED.iter().any(|start| key.starts_with(start)));
    let words = values.flat_map(|(_, value)| value.split([' ', '"', '\'']).chain([value.as_str()]));
    let named = words.map(|word| Path::new(word.trim_start_matches("../")).to_owned());
    let hooks = repository.common.join("hooks");
    let linked = super::pool::children(&hooks)
        .chain([hooks.clone()])
        .filter_map(|hook| hook.canonicalize().ok());
    let inside = |path: PathBuf| -> PathBuf {
        let relative = path.strip_prefix(&repository.root).unwrap_or(&path);
        relative.components().filter(|name| *name != Component::CurDir).collect()
    };
    named.chain(linked).map(inside).filter(|path| !path.as_os_str().is_empty()).collect()
}
