//! The files that an agent works on: the caller's folder, read-only, or a private worktree whose
//! changes are saved to a branch.

mod work;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use cordon_sandbox::{Access, Grant, Mode};
use serde::{Deserialize, Serialize};

pub use self::work::{Commit, FileChange, FileStatus, Lease, Oid, Work};
use crate::dirs::Dirs;
use crate::error::{Error, Result};
use crate::project::Project;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Branch,
    Inherit,
    Share,
}

impl FromStr for Kind {
    type Err = Error;

    fn from_str(word: &str) -> Result<Self> {
        match word {
            "branch" => Ok(Self::Branch),
            "inherit" => Ok(Self::Inherit),
            "share" => Ok(Self::Share),
            _ => Err(Error::usage(format!("no workspace {word:?}; use branch, inherit or share"))),
        }
    }
}

/// How much of the repository's past an agent may read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum History {
    #[default]
    Full,
    /// Only the commit that it starts on.
    None,
}

impl FromStr for History {
    type Err = Error;

    fn from_str(word: &str) -> Result<Self> {
        match word {
            "full" => Ok(Self::Full),
            "none" => Ok(Self::None),
            _ => Err(Error::usage(format!("no history {word:?}; use full or none"))),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Options {
    /// Start from this revision, without the caller's uncommitted changes.
    pub base: Option<String>,
    /// Start from HEAD, without the caller's uncommitted changes.
    pub clean: bool,
    pub history: History,
    /// Ignored paths to copy in, as `.gitignore` patterns.
    pub carry: Vec<String>,
    /// Paths that the result must not change, as `.gitignore` patterns.
    pub protect: Vec<String>,
    /// Whether trees come from the pool and go back to it.
    pub reuse: bool,
    /// Whether the agent's own commits stay on the branch.
    pub keep_commits: bool,
    pub writable: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            base: None,
            clean: false,
            history: History::Full,
            carry: vec!["node_modules".into(), ".venv".into()],
            protect: Vec::new(),
            reuse: true,
            keep_commits: false,
            writable: true,
        }
    }
}

pub struct Workspace {
    root: PathBuf,
    cwd: PathBuf,
    host_root: PathBuf,
    grants: Vec<Grant>,
    notes: Vec<String>,
}

impl Workspace {
    /// The caller's own files, read-only.
    pub fn inherit(project: &Project) -> Self {
        Self {
            root: project.root.clone(),
            cwd: project.cwd.clone(),
            host_root: project.root.clone(),
            grants: vec![Grant::new(&project.root, Access::Read)],
            notes: Vec::new(),
        }
    }

    /// A private worktree, whose work will go to the branch `cordon/ID`.
    pub async fn branch(
        _dirs: &Dirs,
        _project: &Project,
        _id: &str,
        _options: Options,
        _mode: Mode,
    ) -> Result<Self> {
        Err(Error::failed("this build has no worktrees; use --workspace inherit"))
    }

    pub fn grants(&self) -> Vec<Grant> {
        self.grants.clone()
    }

    /// The top of the tree, as the worker sees it.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Where the worker starts.
    pub fn cwd(&self) -> &Path {
        &self.cwd
    }

    /// The top of the tree, as the supervisor sees it.
    pub fn host_root(&self) -> &Path {
        &self.host_root
    }

    /// What the worker's environment needs for this workspace.
    pub fn env(&self) -> Vec<(OsString, OsString)> {
        Vec::new()
    }

    /// Lines for the progress output.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Store this before the agent starts. `None` when there is nothing to save.
    pub fn lease(&self) -> Option<Lease> {
        None
    }

    /// Saves the work and gives the tree up. Every process that could write it must be dead.
    /// After an error the lease stands, and [`recover`] can try again.
    pub async fn collect(self, _commit: Commit) -> Result<Option<Work>> {
        Ok(None)
    }
}

/// Does what [`Workspace::collect`] would have, however far that got.
pub async fn recover(_dirs: &Dirs, _lease: &Lease, _commit: Commit) -> Result<Option<Work>> {
    Ok(None)
}
