//! What can be done with saved work short of accepting it: read it, send it, open it or drop it.

use std::path::{Path, PathBuf};

use super::change::Change;
use super::objects::Merged;
use super::refs::Update;
use super::repository::Repository;
use super::trash::Trash;
use super::work::Work;
use super::{blocking, risky};
use crate::dirs::Dirs;
use crate::error::{Context, Error, Result};

impl Work {
    /// The agent's change as a patch that `git apply` takes, if it has the `binary` files' content.
    /// It is the agent's text, so make it printable before it reaches a terminal.
    pub async fn diff(&self, binary: bool) -> Result<Vec<u8>> {
        let work = self.clone();
        blocking(move || {
            let mut patch = Vec::new();
            for part in work.parts().filter(|part| part.branch.is_some()) {
                let repository = Repository::of(part)?;
                let prefix = |side: &str| {
                    Path::new(side).join(work.prefix(part)).join("").display().to_string()
                };
                let (old, new) = (
                    format!("--src-prefix={}", prefix("a")),
                    format!("--dst-prefix={}", prefix("b")),
                );
                let result = Change::of(&repository, &work, part)?.result;
                let mut args =
                    vec!["diff-tree", "-r", "-p", "--no-ext-diff", "--no-textconv", &old, &new];
                // A rename's header is written without the prefix.
                args.extend((part.repository == work.repository).then_some("-M"));
                args.extend(binary.then_some("--binary"));
                args.extend([part.snapshot.as_str(), &result]);
                patch.extend(repository.objects().set("core.quotePath=false").run(&args)?);
            }
            Ok(patch)
        })
        .await
    }

    /// Writes the branch and the run's refs to `file`, for a repository that has the origin.
    /// Submodules' commits are not in it.
    pub async fn bundle(&self, file: &Path) -> Result<()> {
        let (work, file) = (self.clone(), absolute(file)?);
        blocking(move || {
            let repository = Repository::of(&work)?;
            let branch = format!("refs/heads/{}", work.branch()?);
            let (file, others) =
                (file.to_string_lossy(), format!("--glob=refs/cordon/{}", work.id));
            let mut args = vec!["bundle", "create", "-q", &file, &branch, &others];
            if work.origin != repository.empty_tree() {
                args.extend(["--not", &work.origin]);
            }
            repository.objects().run(&args).map(drop)
        })
        .await
    }

    /// The paths on the branch that need the user's consent before it is checked out.
    pub async fn risky(&self) -> Result<Vec<String>> {
        let work = self.clone();
        blocking(move || {
            let repository = Repository::of(&work)?;
            let entries =
                repository.differences(&work.origin, &format!("refs/heads/{}", work.branch()?))?;
            let risky = risky::among(
                &repository,
                &entries.into_iter().map(|entry| entry.path).collect::<Vec<_>>(),
            );
            let mut paths: Vec<_> = risky
                .iter()
                .map(|path| path.to_string_lossy().into())
                .chain(work.violations)
                .collect();
            paths.sort();
            paths.dedup();
            Ok(paths)
        })
        .await
    }

    /// Checks the branch out in a linked worktree at `path`, unless it has one. Returns where it is.
    pub async fn open(&self, path: &Path) -> Result<PathBuf> {
        let (work, path) = (self.clone(), absolute(path)?);
        blocking(move || {
            let (repository, branch) = (Repository::of(&work)?, work.branch()?);
            match repository.branch(branch)? {
                Some((_, Some(open))) if open.exists() => return Ok(open),
                Some(_) => {}
                None => return Err(Error::failed(format!("the branch {branch} is gone"))),
            }
            // `--force` takes the branch back from a worktree whose folder was deleted.
            repository.checkout().run(&[
                "worktree",
                "add",
                "-q",
                "--force",
                &path.to_string_lossy(),
                branch,
            ])?;
            Ok(path)
        })
        .await
    }

    /// Whether nothing would be lost with it: the user's own branches have the commits, or HEAD has
    /// the change. Work whose repository cannot be found is not taken for merged.
    pub async fn is_merged(&self) -> bool {
        let work = self.clone();
        let check = move || {
            Ok(work
                .parts()
                .try_fold(true, |all, part| Ok::<_, Error>(all && part.part_is_merged()?))?
                && work.kept.is_none())
        };
        blocking(check).await.unwrap_or(false)
    }

    fn part_is_merged(&self) -> Result<bool> {
        // The agent's own commits are a longer way to the same files, but a stash or side branch is not.
        let is_aside = |name: &String| self.branch.is_none() || !name.ends_with("/head");
        let Some(branch) = &self.branch else { return Ok(self.refs.is_empty()) };
        let repository = Repository::of(self)?;
        let (tip, open) =
            repository.branch(branch)?.unwrap_or((self.tip.clone().unwrap_or_default(), None));
        if self.refs.iter().any(is_aside) || open.is_some() {
            return Ok(false);
        }
        if repository.unaccepted(&tip)?.is_empty() {
            return Ok(true);
        }
        Ok(match repository.merge_commits("HEAD", &tip)? {
            Merged::Tree(tree) => repository.differences("HEAD", &tree)?.is_empty(),
            Merged::Conflicts(_) => false,
        })
    }

    /// Deletes the branch, the refs and any kept tree. It refuses a branch that is checked out and,
    /// without `force`, one that has gained commits.
    pub async fn discard(&self, dirs: &Dirs, force: bool) -> Result<()> {
        let (work, state) = (self.clone(), dirs.state.clone());
        blocking(move || {
            let mut deletions = Vec::new();
            for part in work.parts().filter(|part| part.git_dir.exists()) {
                let repository = Repository::of(part)?;
                let listed = repository.objects().line(&[
                    "for-each-ref",
                    "--format=%(refname)",
                    &format!("refs/cordon/{}/", part.id),
                ])?;
                let mut refs: Vec<_> = listed.lines().map(Update::delete).collect();
                if let Some(branch) = &part.branch {
                    part.check_abandoned(&repository, branch, force)?;
                    refs.push(Update::delete(&format!("refs/heads/{branch}")));
                }
                repository.break_locks(&part.id);
                deletions.push((repository, refs));
            }
            deletions.iter().try_for_each(|(repository, refs)| repository.update_refs(refs))?;
            let kept = state.join("kept").join(&work.id);
            work.kept
                .map_or(Ok(()), |_| Trash::new(&state).remove(&kept))
                .context(|| format!("cannot remove {}", kept.display()))
        })
        .await
    }

    fn check_abandoned(&self, repository: &Repository, branch: &str, force: bool) -> Result<()> {
        match repository.branch(branch)? {
            Some((_, Some(open))) if open.exists() => Err(Error::failed(format!(
                "{branch} is checked out in {}; switch branches there, or remove it with `git worktree remove`",
                open.display()
            ))),
            Some((tip, _)) if !force && Some(&tip) != self.tip.as_ref() => {
                Err(Error::failed(format!(
                    "{branch} has changed since the run ended; pass --force to discard it anyway"
                )))
            }
            _ => Ok(()),
        }
    }

    fn branch(&self) -> Result<&str> {
        self.branch
            .as_deref()
            .ok_or_else(|| Error::failed(format!("run {} changed no files", self.id)))
    }
}

fn absolute(path: &Path) -> Result<PathBuf> {
    std::path::absolute(path).context(|| format!("cannot use {}", path.display()))
}
