//! An agent's change in one repository, as something to merge into other files.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::folder::Folder;
use super::objects::{Edit, GITLINK, Merged};
use super::repository::Repository;
use super::work::{Oid, Work};
use crate::error::Result;

pub struct Change<'a> {
    repository: &'a Repository,
    snapshot: &'a str,
    /// With submodules where they were, since their files are changed in place.
    pub result: Oid,
    /// The results of earlier rounds, latest first.
    earlier: Vec<Oid>,
}

impl<'a> Change<'a> {
    /// `part` is one of the parts of `work`.
    pub fn of(repository: &'a Repository, work: &Work, part: &'a Work) -> Result<Self> {
        let mut change = Self {
            repository,
            snapshot: &part.snapshot,
            result: part.result.clone(),
            earlier: Vec::new(),
        };
        if !work.submodules.is_empty() {
            let entries = repository.differences(&part.result, &part.snapshot)?.into_iter();
            let moved = entries.filter(|entry| entry.mode == GITLINK && !entry.is_new);
            let edits: Vec<_> = moved.map(|entry| Edit::Gitlink(entry.path, entry.oid)).collect();
            change.result =
                repository.commit_edits(Some(&part.result), &edits, "Files alone\n", &[])?;
        }
        if part.round > 0 {
            let range = format!("{}..{}", part.snapshot, part.result);
            let rounds = repository.objects().line(&["rev-list", "--skip=1", &range, "--"])?;
            change.earlier = rounds.lines().map(Oid::from).collect();
        }
        Ok(change)
    }

    /// What has to be read from `top` even if it is untracked or ignored there, so that it is not
    /// overwritten. A file that a sparse checkout lacks has not been deleted.
    pub fn paths(&self, top: &Folder) -> Result<BTreeSet<PathBuf>> {
        let mut paths = BTreeSet::new();
        for result in self.earlier.iter().chain([&self.result]) {
            let entries = self.repository.differences(self.snapshot, result)?.into_iter();
            paths.extend(entries.filter(|entry| entry.mode != GITLINK).map(|entry| entry.path));
        }
        let is_known = |path: &PathBuf| match top.stamp(path) {
            Ok(Some(stamp)) => stamp.is_blob() || !top.path.join(path).join(".git").exists(),
            _ => self.repository.sparse.is_none(),
        };
        paths.retain(is_known);
        Ok(paths)
    }

    /// If the tree `ours` has an earlier round already, it gets only what has changed since.
    pub fn merge_into(&self, ours: &str) -> Result<Merged> {
        for earlier in &self.earlier {
            if matches!(self.repository.merge_trees(self.snapshot, ours, earlier)?, Merged::Tree(tree) if tree == ours)
            {
                return self.repository.merge_trees(earlier, ours, &self.result);
            }
        }
        self.repository.merge_trees(self.snapshot, ours, &self.result)
    }
}
