//! Makes the commits of a run's branch: the agent's change alone, without the work that was
//! carried in for it.

use std::collections::HashMap;

use super::git::text;
use super::objects::Merged;
use super::plan::Part;
use super::work::Oid;
use crate::error::Result;

pub struct Tip {
    pub commit: Oid,
    pub includes_snapshot: bool,
    /// Whether the agent's own commits are on the branch.
    pub has_commits: bool,
}

/// `commits` is the agent's HEAD, if its history is to be kept.
pub fn build(part: &Part, result: &str, commits: Option<&str>, message: &str) -> Result<Tip> {
    let repository = &part.repository;
    let previous = part.previous.as_ref();
    let was_included = previous.is_some_and(|work| work.includes_snapshot);
    let carried = part.base.as_ref() != Some(&part.snapshot) && !was_included;
    let alone = match carried {
        true => separate(part, result)?,
        false => Some(result.into()),
    };
    // Undoing carried work leaves nothing once that work is taken away.
    let alone = match alone {
        Some(tree) if carried && repository.differences(&base_tree(part), &tree)?.is_empty() => {
            Some(tree).filter(|_| previous.is_some_and(|work| work.tip.is_some()))
        }
        alone => alone,
    };

    let mut kept = None;
    if let Some(commits) = commits
        && part.head.as_ref().map_or(Ok(true), |head| repository.is_ancestor(head, commits))?
    {
        kept =
            if carried && alone.is_some() { rewrite(part, commits)? } else { Some(commits.into()) };
    }
    let content = alone.as_deref().unwrap_or(result);
    let commit = match &kept {
        Some(kept) if repository.differences(kept, content)?.is_empty() => kept.clone(),
        Some(kept) => repository.commit_tree(content, &[kept], message)?,
        None if alone.is_none() && part.head == part.base => {
            repository.commit_tree(content, &[&part.snapshot], message)?
        }
        None => repository.commit_tree(content, part.head.as_deref().as_slice(), message)?,
    };
    Ok(Tip {
        commit,
        includes_snapshot: was_included || alone.is_none(),
        has_commits: kept.is_some(),
    })
}

fn base_tree(part: &Part) -> Oid {
    part.base.clone().unwrap_or_else(|| part.repository.empty_tree())
}

/// The tree of `commit` without the carried work. `None` if the two are entangled.
fn separate(part: &Part, commit: &str) -> Result<Option<Oid>> {
    Ok(match part.repository.merge_trees(&part.snapshot, &base_tree(part), commit)? {
        Merged::Tree(tree) => Some(tree),
        Merged::Conflicts(_) => None,
    })
}

/// The agent's commits, each without whatever carried work it swept up.
fn rewrite(part: &Part, head: &str) -> Result<Option<Oid>> {
    let git = part.repository.objects().durable();
    let range =
        part.head.as_ref().map_or_else(|| head.to_owned(), |start| format!("{start}..{head}"));
    let mut rewritten: HashMap<Oid, Oid> = HashMap::new();
    for commit in git.line(&["rev-list", "--topo-order", "--reverse", &range, "--"])?.lines() {
        let Some(tree) = separate(part, commit)? else { return Ok(None) };
        let old = git.run(&["cat-file", "commit", commit])?;
        let mut lines = old.split_inclusive(|&byte| byte == b'\n').skip(1).peekable();
        let mut new = format!("tree {tree}\n").into_bytes();
        while let Some(line) = lines.next_if(|line| line.starts_with(b"parent ")) {
            let parent = text(&line[b"parent ".len()..]);
            new.extend(format!("parent {}\n", rewritten.get(&parent).unwrap_or(&parent)).bytes());
        }
        new.extend(lines.flatten());
        rewritten.insert(
            commit.into(),
            text(&git.feed(&["hash-object", "-w", "-t", "commit", "--stdin"], &new)?),
        );
    }
    Ok(rewritten.remove(head))
}
