//! Commits, differences and merges in the user's repository. No working file is involved.

use std::fs::File;
use std::io::Seek;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::git::{self, Git, fields, quoted, text};
use super::repository::Repository;
use super::work::{FileChange, FileStatus, Oid};
use crate::error::{Context, Error, Result};

pub const GITLINK: u32 = 0o160000;

/// Fewer edits than this are stored as loose objects, and not as one more pack.
const FEW_EDITS: usize = 50;

/// A path's place in a tree or an index. A mode of 0 means that it has none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub path: PathBuf,
    pub mode: u32,
    pub oid: Oid,
    /// In a difference, whether the other side has nothing there.
    pub is_new: bool,
}

/// One step from a commit's tree to the next one's.
#[derive(Debug)]
pub enum Edit {
    /// Replaces the whole tree.
    Tree(Oid),
    Remove(PathBuf),
    Write {
        path: PathBuf,
        mode: u32,
        content: Vec<u8>,
    },
    Gitlink(PathBuf, Oid),
}

impl Edit {
    /// As a command of `git fast-import`.
    fn write_to(&self, script: &mut Vec<u8>) {
        let (line, content): (_, &[u8]) = match self {
            Self::Tree(tree) => (format!("M 040000 {tree} \"\"\n"), &[]),
            Self::Remove(path) => (format!("D {}\n", quoted(path)), &[]),
            Self::Gitlink(path, commit) => (format!("M 160000 {commit} {}\n", quoted(path)), &[]),
            Self::Write { path, mode, content } => {
                (format!("M {mode:o} inline {}\ndata {}\n", quoted(path), content.len()), content)
            }
        };
        script.extend(line.as_bytes());
        script.extend(content);
    }
}

pub enum Merged {
    Tree(Oid),
    Conflicts(Vec<String>),
}

pub fn is_oid(word: &str) -> bool {
    matches!(word.len(), 40 | 64) && word.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl Entry {
    pub fn new(mode: &[u8], oid: &[u8], path: &[u8]) -> Self {
        let mode = u32::from_str_radix(&text(mode), 8).unwrap_or(0);
        Self { path: git::path(path), mode, oid: text(oid), is_new: false }
    }

    pub fn is_blob(&self) -> bool {
        self.mode != 0 && self.mode != GITLINK
    }
}

/// Input for `update-index -z --index-info`.
pub fn index_info(entries: &[Entry]) -> Vec<u8> {
    let line = |entry: &Entry| {
        [format!("{:o} {}\t", entry.mode, entry.oid).as_bytes(), git::bytes(&entry.path), b"\0"]
            .concat()
    };
    entries.iter().flat_map(line).collect()
}

impl Repository {
    /// The entries of `to` that differ from those of `from`.
    pub fn differences(&self, from: &str, to: &str) -> Result<Vec<Entry>> {
        if from == to {
            return Ok(Vec::new());
        }
        let output =
            self.objects().run(&["diff-tree", "-r", "-z", "--ignore-submodules=none", from, to])?;
        let fields: Vec<_> = fields(&output).collect();
        let entry = |pair: &[&[u8]]| {
            let words: Vec<_> = pair[0].split(|&byte| byte == b' ').collect();
            Some(Entry {
                is_new: pair[0].ends_with(b"A"),
                ..Entry::new(words.get(1)?, words.get(3)?, pair.get(1)?)
            })
        };
        Ok(fields.chunks(2).filter_map(entry).collect())
    }

    /// The changed files with their counts of lines, and whether each is a submodule on both sides.
    pub fn changed_files(&self, from: &str, to: &str) -> Result<Vec<(FileChange, bool)>> {
        let args =
            ["diff-tree", "-r", "-z", "--raw", "--numstat", "--ignore-submodules=none", from, to];
        let output = self.objects().run(&args)?;
        let fields: Vec<_> = fields(&output).collect();
        let (raw, counts) = fields.split_at(fields.len() / 3 * 2);
        let change = |(raw, counts): (&[&[u8]], &&[u8])| {
            let counts = text(counts);
            let mut counts = counts.split('\t').map(|count| count.parse().ok());
            let status = match raw[0].last() {
                Some(b'A') => FileStatus::Added,
                Some(b'D') => FileStatus::Deleted,
                _ => FileStatus::Modified,
            };
            let (added, removed) = (counts.next().flatten(), counts.next().flatten());
            let path = String::from_utf8_lossy(raw[1]).into();
            (FileChange { path, status, added, removed }, raw[0].starts_with(b":160000 160000"))
        };
        Ok(raw.chunks(2).zip(counts).map(change).collect())
    }

    /// Commits `edits` on top of `parent`, and points `refs` at the result.
    pub fn commit_edits(
        &self,
        parent: Option<&str>,
        edits: &[Edit],
        message: &str,
        refs: &[String],
    ) -> Result<Oid> {
        Ok(self.commit_edits_on(&[(parent, refs)], edits, message)?.concat())
    }

    /// The same for each of several parents, in one run of git.
    pub fn commit_edits_on(
        &self,
        targets: &[(Option<&str>, &[String])],
        edits: &[Edit],
        message: &str,
    ) -> Result<Vec<Oid>> {
        const DRAFT: &str = "refs/cordon/draft";
        let (name, email, length) = (&self.name, &self.email, message.len());
        let mut script = Vec::new();
        for (parent, refs) in targets {
            script.extend(
                format!("commit {DRAFT}\nmark :1\ncommitter {name} <{email}> now\n").bytes(),
            );
            script.extend(format!("data {length}\n{message}\n").bytes());
            script.extend(
                parent.map(|parent| format!("from {parent}\n")).unwrap_or_default().bytes(),
            );
            edits.iter().for_each(|edit| edit.write_to(&mut script));
            // A branch that is reset to nothing is never written.
            script.extend(format!("\nreset {DRAFT}\n\n").bytes());
            script.extend(
                refs.iter().flat_map(|name| format!("reset {name}\nfrom :1\n\n").into_bytes()),
            );
            script.extend(b"get-mark :1\n");
        }
        script.extend(b"done\n");
        let mut git = self.objects().durable().set("core.ignoreCase=false");
        if edits.len() < FEW_EDITS {
            // The pack is unpacked at once, so it need not reach the disk.
            git = git
                .set("fastimport.unpackLimit=1000000")
                .set("core.fsync=-pack,-pack-metadata,loose-object,reference");
        }
        let output = git
            .feed(&["fast-import", "--quiet", "--force", "--done", "--date-format=now"], &script)?;
        Ok(text(&output).lines().map(Oid::from).collect())
    }

    /// Commits the tree of `content`, which is a commit or a tree.
    pub fn commit_tree(&self, content: &str, parents: &[&str], message: &str) -> Result<Oid> {
        commit_tree(&self.objects().durable(), content, parents, message)
    }

    /// `ours` with the change from `base` to `theirs`. Each is a commit or a tree.
    pub fn merge_trees(&self, base: &str, ours: &str, theirs: &str) -> Result<Merged> {
        // git 2.39 cannot be told the merge base, so it is given a history that has only that one.
        let commit = |content, parents: &[&str]| commit_tree(&self.objects(), content, parents, "");
        let base = commit(base, &[])?;
        let (ours, theirs) = git::both(|| commit(ours, &[&base]), || commit(theirs, &[&base]))?;
        self.merge_commits(&ours, &theirs)
    }

    pub fn merge_commits(&self, ours: &str, theirs: &str) -> Result<Merged> {
        let mut git = self
            .objects()
            .durable()
            .set("merge.directoryRenames=false")
            .set("merge.renormalize=false");
        // The user's merge drivers are programs, and must not be handed an agent's files.
        for key in
            self.config.keys().filter(|key| key.starts_with("merge.") && key.ends_with(".driver"))
        {
            git = git.set(format!("{key}=git merge-file %A %O %B"));
        }
        let args = [
            "merge-tree",
            "--write-tree",
            "-z",
            "--name-only",
            "--no-messages",
            "--allow-unrelated-histories",
            ours,
            theirs,
        ];
        let output = git.attempt(&args, &[])?;
        let mut fields = fields(&output.stdout).map(text).collect::<Vec<_>>().into_iter();
        match (output.code, fields.next()) {
            (Some(0), Some(tree)) => Ok(Merged::Tree(tree)),
            (Some(1), Some(_)) => Ok(Merged::Conflicts(fields.collect())),
            _ => Err(output
                .checked(&args)
                .err()
                .unwrap_or_else(|| Error::failed("git merged nothing"))),
        }
    }

    pub fn is_ancestor(&self, ancestor: &str, commit: &str) -> Result<bool> {
        Ok(self.objects().ask(&["merge-base", "--is-ancestor", ancestor, commit], &[])?.is_some())
    }

    /// Takes in a pack from a sandbox, once git has checked every object in it. Some faults are
    /// found only after the objects are written, so the check writes them below `scratch`.
    pub fn import(&self, mut pack: File, scratch: &Path) -> Result<()> {
        let doing = || "cannot read a pack of the agent's objects";
        let mut count = [0; 4];
        pack.read_exact_at(&mut count, 8).context(doing)?;
        let args: &[&str] = match u32::from_be_bytes(count) {
            0 => return Ok(()),
            1..100 => &["unpack-objects", "-q"],
            _ => &["index-pack", "--stdin"],
        };
        let quarantine = tempfile::tempdir_in(scratch).context(doing)?;
        let check = self.objects_into(quarantine.path()).set("core.fsync=none");
        check
            .read_from(&["index-pack", "--stdin", "--strict"], pack.try_clone().context(doing)?)?;
        pack.rewind().context(doing)?;
        self.objects().durable().read_from(args, pack).map(drop)
    }
}

fn commit_tree(git: &Git, content: &str, parents: &[&str], message: &str) -> Result<Oid> {
    let tree = format!("{content}^{{tree}}");
    let mut args = vec!["commit-tree", "--no-gpg-sign", &tree];
    args.extend(parents.iter().flat_map(|parent| ["-p", parent]));
    Ok(text(&git.feed(&args, message.as_bytes())?))
}
