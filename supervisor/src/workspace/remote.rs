//! Work and repositories that cross between machines: clones that cordon keeps, bundles and pushes.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use super::git::{self, Git, fields};
use super::objects::is_oid;
use super::repository::Repository;
use super::work::{Oid, Work};
use super::{Pin, blocking};
use crate::dirs::{Dirs, create_private};
use crate::error::{Context, Error, Result};
use crate::text::digest;

/// A clone in cordon's state folder, which one process at a time may change.
pub struct Mirror {
    path: PathBuf,
    url: String,
    is_fetched: bool,
    _turn: File,
}

impl Mirror {
    /// Clones `url` unless that has been done. `identity` is the URL without its credentials.
    pub async fn open(dirs: &Dirs, url: &str, name: &str, identity: &str) -> Result<Self> {
        let name: String =
            name.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '-').take(60).collect();
        let clones = dirs.state.join("clones");
        let (path, url) = (clones.join(format!("{name}-{}", digest(identity))), url.to_owned());
        blocking(move || {
            create_private(&clones)?;
            let doing = || format!("cannot create {}", path.display());
            let turn = File::create(path.with_extension("lock")).context(doing)?;
            turn.lock().context(doing)?;
            let is_new = !path.exists();
            if is_new {
                let draft = path.with_extension("new");
                let _ = fs::remove_dir_all(&draft);
                let args = [
                    "clone",
                    "-q",
                    "--no-checkout",
                    "--origin=origin",
                    "--",
                    &url,
                    &draft.to_string_lossy(),
                ];
                unattended(Git::host(&clones)).run(&args)?;
                fs::rename(&draft, &path).context(doing)?;
            }
            Ok(Self { path, url, is_fetched: is_new, _turn: turn })
        })
        .await
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Checks `revision` out, so that its config and agents can be read, and returns its commit. The
    /// clone is fetched at most once: if the revision is missing, or the `newest` is wanted.
    pub async fn check_out(&mut self, revision: &str, newest: bool) -> Result<Oid> {
        let (path, url, revision, was_fetched) =
            (self.path.clone(), self.url.clone(), revision.to_owned(), self.is_fetched);
        let (commit, is_fetched) = blocking(move || {
            let (git, repository) = (unattended(Git::host(&path)), Repository::open(&path)?);
            // The clone's own HEAD is only where the last sweep left it.
            let resolve = || match repository.resolve(&format!("refs/remotes/origin/{revision}"))? {
                None if revision != "HEAD" => repository.resolve(&revision),
                found => Ok(found),
            };
            let fetches = !was_fetched && (newest || resolve()?.is_none());
            if fetches {
                git.run(&["config", "--", "remote.origin.url", &url])?;
                git.run(&["fetch", "-q", "--force", "--prune", "--tags", "origin"])?;
                if revision == "HEAD" {
                    git.run(&["remote", "set-head", "origin", "--auto"])?;
                }
            }
            let commit =
                resolve()?.ok_or_else(|| Error::usage(format!("it has no commit {revision:?}")))?;
            git.run(&["checkout", "-q", "--force", "--detach", &commit, "--"])?;
            if path.join(".gitmodules").is_file() {
                git.run(&["submodule", "-q", "update", "--init", "--force", "--recursive"])?;
            }
            Ok((commit, was_fetched || fetches))
        })
        .await?;
        self.is_fetched = is_fetched;
        Ok(commit)
    }
}

impl Pin {
    /// The pinned commit's files below `folder`, named from there.
    pub async fn files(&self, folder: &Path) -> Result<Vec<PathBuf>> {
        let (git, commit) = (Git::host(folder), self.commit.clone());
        blocking(move || {
            Ok(fields(&git.run(&["ls-tree", "-r", "-z", "--name-only", &commit])?)
                .map(git::path)
                .collect())
        })
        .await
    }
}

impl Work {
    /// This work as the checkout at `root` has it, taken from `bundle` if it was done elsewhere.
    pub async fn adopt(&self, root: &Path, bundle: Option<&Path>) -> Result<Self> {
        let (work, root, bundle) = (self.clone(), root.to_owned(), bundle.map(Path::to_owned));
        blocking(move || {
            let repository = Repository::open(&root)?;
            let (tip, branch) = work.sendable()?;
            if let (None, Some(bundle)) = (repository.resolve(tip)?, bundle) {
                let (from, refs) = (bundle.to_string_lossy(), format!("{branch}:{branch}"));
                let git = repository.objects().durable().set("fetch.fsckObjects=true");
                git.run(&[
                    "fetch",
                    "-q",
                    "--no-tags",
                    "--no-write-fetch-head",
                    "--",
                    &from,
                    &refs,
                ])?;
            }
            if repository.resolve(tip)?.is_none() {
                return Err(Error::failed(format!(
                    "{} does not have the work of run {}",
                    root.display(),
                    work.id
                )));
            }
            Ok(Self { repository: root, git_dir: repository.common, ..work })
        })
        .await
    }

    /// Pushes the commit that the run left, wherever its branch has gone since. It never forces.
    pub async fn push(&self, remote: &str) -> Result<()> {
        let (work, remote) = (self.clone(), remote.to_owned());
        blocking(move || {
            let (repository, (tip, branch)) = (Repository::of(&work)?, work.sendable()?);
            let git = unattended(repository.objects());
            // This is the job of a hook, and hooks are off.
            if repository.common.join("lfs/objects").is_dir() {
                git.run(&["lfs", "push", "--", &remote, tip])?;
            }
            git.run(&["push", "-q", "--no-follow-tags", "--", &remote, &format!("{tip}:{branch}")])
                .map(drop)
        })
        .await
    }

    /// The tip and the branch's ref. They may have been read from another machine's results.
    fn sendable(&self) -> Result<(&str, String)> {
        let is_ours = |branch: &&str| {
            branch
                .strip_prefix("cordon/")
                .is_some_and(|id| id.chars().all(|c| c.is_ascii_alphanumeric() || c == '-'))
        };
        let (tip, branch) =
            (self.tip.as_deref().filter(|tip| is_oid(tip)), self.branch.as_deref().filter(is_ours));
        let both = tip.zip(branch.map(|branch| format!("refs/heads/{branch}")));
        both.ok_or_else(|| Error::failed(format!("run {} has no branch", self.id)))
    }
}

/// git that fails where it would prompt or wait for ever.
fn unattended(git: Git) -> Git {
    git.env("GIT_TERMINAL_PROMPT", "0")
        .env("GCM_INTERACTIVE", "never")
        .env("SSH_ASKPASS", "false")
        .env("SSH_ASKPASS_REQUIRE", "force")
        .set("http.lowSpeedLimit=1")
        .set("http.lowSpeedTime=300")
}
