//! Saves one part of a finished tree to its repository: the result, the branch and the side refs.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::draft::Draft;
use super::folder::Folder;
use super::history::Past;
use super::objects::Edit;
use super::plan::{Part, Tree};
use super::survey::{Survey, Writers};
use super::tip::{self, Tip};
use super::work::{Oid, Work};
use crate::error::Result;
use crate::text::one_line;

pub struct Saved {
    /// Its paths are named from the part's own top.
    pub work: Work,
    /// Why the tree holds something that the repository does not.
    pub unsaved: Vec<String>,
    /// Entries that a fresh checkout does not have.
    pub added: Vec<PathBuf>,
}

struct Saver<'a> {
    tree: &'a Tree,
    part: &'a Part,
    message: &'a str,
    work: Work,
    /// Refs that have yet to be written.
    updates: Vec<(String, Option<Oid>)>,
}

/// The part's work if the agent did nothing.
pub fn untouched(id: &str, part: &Part) -> Work {
    match &part.previous {
        Some(previous) => Work {
            round: previous.round + 1,
            notes: Vec::new(),
            ignored: Vec::new(),
            ..previous.clone()
        },
        None => Work {
            id: id.into(),
            repository: part.repository.root.clone(),
            git_dir: part.repository.common.clone(),
            base: part.base.clone(),
            snapshot: part.snapshot.clone(),
            origin: part.origin.clone(),
            result: part.start.clone(),
            ..Work::default()
        },
    }
}

/// `links` move the part's submodules. Doing this again gives the same refs the same files.
pub fn save(
    tree: &Tree,
    part: &Part,
    top: &Folder,
    links: Vec<Edit>,
    message: &str,
) -> Result<Saved> {
    let mut survey = Survey::take(&tree.slot, part, top, Writers::Dead)?;
    let mut unsaved =
        Vec::from_iter(survey.too_deep.then(|| "a path is too long for git".to_owned()));
    let past =
        Past::read(&tree.slot, part, top, !survey.ignored.is_empty()).unwrap_or_else(|error| {
            unsaved.push(format!("the agent's own commits could not be saved: {error}"));
            Past::default()
        });
    add_forced(&mut survey, &past.forced, part, top);
    let mut draft = Draft::confined(&tree.slot, part, top, &survey.paths)?;
    unsaved.extend(draft.refused);
    draft.edits.extend(links);

    let mut saver =
        Saver { tree, part, message, work: untouched(&tree.plan.id, part), updates: Vec::new() };
    let on_branch = saver.commit(&draft.edits, &past)?;
    if !saver.updates.is_empty() {
        part.repository.set_refs(&saver.updates)?;
    }
    if let Err(error) = saver.keep_side_refs(&past, on_branch) {
        unsaved.push(format!("the agent's other refs could not be saved: {error}"));
    }
    let mut work = saver.work;
    let shown = |path: &Path| part.prefix.join(path).to_string_lossy().into_owned();
    survey.ignored.sort();
    work.ignored = survey
        .ignored
        .iter()
        .map(|(path, is_folder)| shown(path) + if *is_folder { "/" } else { "" })
        .collect();
    for folder in survey.nested.iter().take(10) {
        work.notes.push(format!(
            "{} was a repository; its files are saved, but not its history",
            one_line(&shown(folder), 200)
        ));
    }
    Ok(Saved { work, unsaved, added: survey.added })
}

/// Counts the ignored files that the agent added to its index.
fn add_forced(survey: &mut Survey, forced: &[PathBuf], part: &Part, top: &Folder) {
    let skipped: BTreeSet<_> = survey
        .ignored
        .iter()
        .map(|(path, _)| path.as_path())
        .chain(part.holes.iter().map(PathBuf::as_path))
        .collect();
    let is_left = |path: &&PathBuf| {
        path.ancestors().any(|above| skipped.contains(above))
            && matches!(top.stamp(path), Ok(Some(stamp)) if stamp.is_blob())
    };
    survey.paths.extend(forced.iter().filter(is_left).cloned());
    survey.ignored.retain(|(path, _)| !survey.paths.contains(path));
}

impl Saver<'_> {
    /// Makes the result and the branch. Says whether the agent's commits are on it.
    fn commit(&mut self, edits: &[Edit], past: &Past) -> Result<bool> {
        let (part, repository, id) = (self.part, &self.part.repository, &self.tree.plan.id);
        let commits = past.head.as_deref().filter(|_| self.tree.plan.keep_commits);
        if edits.is_empty() && (commits.is_none() || self.work.tip.is_none()) {
            return Ok(false);
        }
        let branch = self.branch_name()?;
        let (result_ref, branch_ref) = (Part::result_ref(id), format!("refs/heads/{branch}"));
        // In the usual case the result is the branch, and one run of git makes both.
        let is_tip = part.previous.is_none()
            && part.base.as_ref() == Some(&part.start)
            && past.head.is_none();
        let refs = [result_ref.clone(), branch_ref.clone()];
        let result = repository.commit_edits(
            Some(&part.start),
            edits,
            self.message,
            &refs[..1 + usize::from(is_tip)],
        )?;
        let files = repository.changed_files(&part.snapshot, &result)?;
        let is_same = match part.start == part.snapshot {
            true => files.is_empty() && self.work.tip.is_none(),
            false => commits.is_none() && repository.differences(&part.start, &result)?.is_empty(),
        };
        if is_same {
            self.updates.push((
                result_ref,
                (part.pinned || part.previous.is_some()).then(|| part.start.clone()),
            ));
            self.updates.extend(is_tip.then_some((branch_ref, None)));
            return Ok(false);
        }

        let plain = |commit| Tip { commit, includes_snapshot: false, has_commits: false };
        let tip = match &past.head {
            _ if is_tip => plain(result.clone()),
            // A submodule that was moved to another of its commits.
            Some(head)
                if past.head_is_known && repository.differences(head, &result)?.is_empty() =>
            {
                Tip { has_commits: true, ..plain(head.clone()) }
            }
            _ if commits.is_none() && self.avoids_carried(edits) => plain(
                repository.commit_edits(part.base.as_deref(), edits, self.message, &refs[1..])?,
            ),
            _ => {
                let tip = tip::build(part, &result, commits, self.message)?;
                self.updates.push((branch_ref.clone(), Some(tip.commit.clone())));
                tip
            }
        };
        if tip.has_commits && self.updates.is_empty() {
            self.updates.push((branch_ref, Some(tip.commit.clone())));
        }
        let is_submodule = |path: &str| {
            self.tree.plan.parts.iter().any(|other| other.prefix == part.prefix.join(path))
        };
        let files =
            files.into_iter().filter(|(file, is_link)| !(*is_link && is_submodule(&file.path)));
        self.work.files = files.map(|(file, _)| file).collect();
        (self.work.result, self.work.branch, self.work.tip) =
            (result, Some(branch), Some(tip.commit));
        self.work.includes_snapshot = tip.includes_snapshot;
        Ok(tip.has_commits)
    }

    /// Whether `edits` can be made on the base as they are.
    fn avoids_carried(&self, edits: &[Edit]) -> bool {
        let part = self.part;
        let laid: BTreeSet<_> = part.laid.iter().map(|(path, _)| Path::new(path)).collect();
        let is_apart = |edit: &Edit| match edit {
            Edit::Tree(_) => false,
            Edit::Remove(path) | Edit::Write { path, .. } | Edit::Gitlink(path, _) => {
                !path.ancestors().any(|above| laid.contains(above))
                    && laid
                        .range(path.as_path()..)
                        .next()
                        .is_none_or(|next| !next.starts_with(path))
            }
        };
        part.previous.is_none()
            && part.base.as_ref() == Some(&part.origin)
            && edits.iter().all(is_apart)
    }

    /// A resumed run goes on with its branch, unless the user has taken that over.
    fn branch_name(&mut self) -> Result<String> {
        let name = format!("{}{}", self.part.repository.branch_prefix, self.tree.plan.id);
        let Some(branch) = self.work.branch.clone() else { return Ok(name) };
        let (tip, checked_out) = self.part.repository.branch(&branch)?.unzip();
        if checked_out.flatten().is_none() && (tip.is_none() || tip == self.work.tip) {
            return Ok(branch);
        }
        self.work.notes.push(format!("{branch} has moved or is checked out, and was left alone"));
        Ok(format!("{name}-{}", self.work.round + 1))
    }

    fn keep_side_refs(&mut self, past: &Past, on_branch: bool) -> Result<()> {
        let mut refs = past.refs.clone();
        let own = self.part.branch.as_ref().map(|branch| format!("heads/{branch}"));
        refs.retain(|(name, oid)| Some(name) != own.as_ref() || Some(oid) != past.head.as_ref());
        refs.extend(past.head.clone().filter(|_| !on_branch).map(|head| ("head".into(), head)));
        refs.extend(self.staged_only(past)?.map(|commit| ("staged".into(), commit)));
        if refs.is_empty() {
            return Ok(());
        }
        let round = match self.work.round {
            0 => String::new(),
            round => format!("round-{}/", round + 1),
        };
        let named =
            |(name, oid)| (format!("refs/cordon/{}/{round}{name}", self.tree.plan.id), Some(oid));
        let refs: Vec<_> = refs.into_iter().map(named).collect();
        self.part.repository.set_refs(&refs)?;
        self.work.refs.extend(refs.into_iter().map(|(name, _)| name));
        Ok(())
    }

    /// A commit of the agent's index, if that holds a version of a file that is nowhere else.
    fn staged_only(&self, past: &Past) -> Result<Option<Oid>> {
        let (Some(staged), repository) = (&past.staged, &self.part.repository) else {
            return Ok(None);
        };
        let head = past.head.as_ref().or(self.part.head.as_ref());
        let mut unique = repository
            .differences(&head.cloned().unwrap_or_else(|| repository.empty_tree()), staged)?;
        unique.retain(|entry| entry.is_blob() && !self.part.staged.contains(&entry.oid));
        for elsewhere in [&self.work.result, &self.part.start] {
            if !unique.is_empty() {
                let differing: BTreeSet<_> = repository
                    .differences(elsewhere, staged)?
                    .into_iter()
                    .map(|entry| entry.path)
                    .collect();
                unique.retain(|entry| differing.contains(&entry.path));
            }
        }
        let commit = || {
            repository.commit_tree(
                staged,
                head.map(String::as_str).as_slice(),
                "What the agent had staged\n",
            )
        };
        (!unique.is_empty()).then(commit).transpose()
    }
}
