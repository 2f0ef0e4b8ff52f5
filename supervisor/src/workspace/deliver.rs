//! Brings saved work into the user's checkout. All of it is merged before any file is written, so
//! a conflict changes nothing.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::change::Change;
use super::draft::write_tree;
use super::folder::Folder;
use super::git::Git;
use super::objects::Merged;
use super::repository::Repository;
use super::status::Status;
use super::work::{Oid, Work};
use super::{blocking, risky};
use crate::error::{Context, Error, Result};
use crate::text::some_of;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    /// Into the working files, leaving HEAD and the index alone.
    Apply,
    /// Into the current branch, with its commits.
    Merge,
}

/// Work that has been found to fit the checkout.
pub struct Delivery {
    way: Way,
    /// The top of the checkout.
    pub root: PathBuf,
    /// Submodules come before the repository that they lie in.
    steps: Vec<Step>,
    /// The paths that will change.
    pub files: Vec<String>,
    /// Those among them that git, CI or an agent's host would run, and those that are protected.
    pub risky: Vec<String>,
    /// Holds the indexes that the steps use.
    scratch: TempDir,
}

/// A move of one repository's files from one tree to another.
pub(super) struct Step {
    pub git: Git,
    pub ours: Oid,
    pub merged: Oid,
}

impl Delivery {
    /// Works out what would change in the checkout at `here`, if that is one of the work's
    /// repository, or else in the one that the run started from. The error names any conflicts.
    pub async fn plan(work: &Work, here: &Path, way: Way) -> Result<Self> {
        let root = if Repository::holds(here, work) { here } else { &work.repository };
        let (work, root) = (work.clone(), root.to_owned());
        blocking(move || {
            let scratch = tempfile::tempdir().context(|| "cannot make a temporary folder")?;
            let mut delivery = Self {
                way,
                root: root.clone(),
                steps: Vec::new(),
                files: Vec::new(),
                risky: work.violations.clone(),
                scratch,
            };
            let mut conflicts = Vec::new();
            for part in work.parts().rev().filter(|part| part.branch.is_some()) {
                conflicts.extend(named_from(work.prefix(part), delivery.add(&work, part, &root)?));
            }
            if !conflicts.is_empty() {
                let advice = "`cordon open` gives you a worktree to resolve it in";
                return Err(Error::failed(format!(
                    "nothing was changed: the work conflicts with yours in {}; {advice}",
                    some_of(&conflicts)
                )));
            }
            delivery.risky.sort();
            delivery.risky.dedup();
            Ok(delivery)
        })
        .await
    }

    /// Returns the conflicts.
    fn add(&mut self, work: &Work, part: &Work, root: &Path) -> Result<Vec<String>> {
        let prefix = work.prefix(part);
        let root: PathBuf = root.iter().chain(prefix).collect();
        if !root.join(".git").exists() {
            return Err(Error::failed(format!(
                "nothing was changed: there is no checkout at {}",
                root.display()
            )));
        }
        let repository = Repository::open(&root)?;
        if repository.common != part.git_dir {
            return Err(Error::failed(format!(
                "nothing was changed: the work belongs to {}",
                part.repository.display()
            )));
        }
        let status = Status::of(&root, false)?;
        let (git, ours, merged) = match self.way {
            Way::Apply => self.plan_apply(&repository, status, work, part)?,
            Way::Merge => plan_merge(&repository, status, part)?,
        };
        let merged = match merged {
            Merged::Tree(merged) => merged,
            Merged::Conflicts(paths) => return Ok(paths),
        };
        let paths: Vec<_> =
            repository.differences(&ours, &merged)?.into_iter().map(|entry| entry.path).collect();
        let names = |paths: &[PathBuf]| {
            named_from(prefix, paths.iter().map(|path| path.to_string_lossy().into()).collect())
        };
        self.files.extend(names(&paths));
        self.risky.extend(names(&risky::among(&repository, &paths)));
        if ours != merged {
            self.steps.push(Step { git, ours, merged });
        }
        Ok(Vec::new())
    }

    fn plan_apply(
        &self,
        repository: &Repository,
        status: Status,
        work: &Work,
        part: &Work,
    ) -> Result<(Git, Oid, Merged)> {
        let top = Folder::open(&repository.root)
            .context(|| format!("cannot open {}", repository.root.display()))?;
        let git = repository
            .checkout()
            .env("GIT_INDEX_FILE", self.scratch.path().join(super::pool::token()))
            .set("index.sparse=false");
        let change = Change::of(repository, work, part)?;
        let mut paths = change.paths(&top)?;
        paths.extend(status.changed);
        let (ours, _) = write_tree(
            &git,
            &top,
            &status.head.unwrap_or_else(|| repository.empty_tree()),
            &paths,
        )?;
        let merged = change.merge_into(&ours)?;
        Ok((git, ours, merged))
    }

    /// Whether the checkout has all of the work already.
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    pub async fn carry_out(self) -> Result<()> {
        blocking(move || match self.way {
            Way::Apply => write_all(&self.steps.iter().collect::<Vec<_>>()),
            Way::Merge => {
                let args = ["merge", "-q", "--ff-only", "--no-autostash", "--no-overwrite-ignore"];
                let advance = |step: &Step| {
                    step.git.clone().durable().run(&[&args[..], &[&step.merged]].concat()).map(drop)
                };
                self.steps.iter().try_for_each(advance)
            }
        })
        .await
    }
}

/// Here `merged` is the commit that the branch will move to.
fn plan_merge(repository: &Repository, status: Status, part: &Work) -> Result<(Git, Oid, Merged)> {
    let branch = part.branch.as_deref().unwrap_or_default();
    // The user may have added commits to it.
    let tip = repository
        .branch(branch)?
        .map(|(tip, _)| tip)
        .or_else(|| part.tip.clone())
        .unwrap_or_default();
    let merged = match &status.head {
        Some(head) if repository.is_ancestor(&tip, head)? => Merged::Tree(head.clone()),
        Some(head) if !repository.is_ancestor(head, &tip)? => {
            match repository.merge_commits(head, &tip)? {
                Merged::Tree(tree) => Merged::Tree(repository.commit_tree(
                    &tree,
                    &[head, &tip],
                    &format!("Merge branch '{branch}'\n"),
                )?),
                conflicts => conflicts,
            }
        }
        _ => Merged::Tree(tip),
    };
    let ours = status.head.unwrap_or_else(|| repository.empty_tree());
    if let Merged::Tree(merged) = &merged {
        let changed: BTreeSet<_> = status.changed.into_iter().collect();
        let is_in_the_way = |path: &Path, is_new: bool| {
            changed.contains(path)
                || is_new
                    && repository.root.join(path).symlink_metadata().is_ok_and(|it| !it.is_dir())
        };
        let entries = repository
            .differences(&ours, merged)?
            .into_iter()
            .filter(|entry| is_in_the_way(&entry.path, entry.is_new));
        let paths: Vec<_> =
            entries.map(|entry| entry.path.to_string_lossy().into_owned()).collect();
        if !paths.is_empty() {
            let advice = "commit them first, or use `cordon apply`";
            return Err(Error::failed(format!(
                "nothing was changed: you have uncommitted changes in {}; {advice}",
                some_of(&paths)
            )));
        }
    }
    Ok((repository.checkout(), ours, merged))
}

pub(super) fn named_from(prefix: &Path, paths: Vec<String>) -> Vec<String> {
    paths.into_iter().map(|path| prefix.join(path).to_string_lossy().into()).collect()
}

/// Moves the files of every step, once git has found that it can move them all.
pub(super) fn write_all(steps: &[&Step]) -> Result<()> {
    let read_tree = |step: &Step, flags: &[&str]| {
        let args = [
            &["read-tree", "-m", "-u", "--no-sparse-checkout"],
            flags,
            &[&step.ours, &step.merged],
        ]
        .concat();
        step.git.clone().durable().run(&args).map(drop)
    };
    for step in steps {
        // A file that a rename leads to has no recorded times yet, and would count as changed.
        if read_tree(step, &["-n"]).is_err() {
            step.git.attempt(&["update-index", "-q", "--refresh"], &[])?;
            read_tree(step, &["-n"]).context(|| "nothing was changed")?;
        }
    }
    steps.iter().try_for_each(|step| read_tree(step, &[]))
}

/// Where nobody has seen the change of the run `id`, a risky one is left on its branch.
pub fn refuse_risky(risky: &[String], id: &str) -> Result<()> {
    match risky {
        [] => Ok(()),
        _ => Err(Error::failed(format!(
            "not applied, because it changes {}; read `cordon diff {id}`, then run `cordon apply {id}`",
            some_of(risky)
        ))),
    }
}
