//! Reads and changes a tree whose agent is still running, for the sake of its children.

use cordon_sandbox::Access;

use super::change::Change;
use super::deliver::{self, Step};
use super::draft::{Draft, write_tree};
use super::objects::Merged;
use super::plan::{Part, Tree};
use super::private::Sandbox;
use super::start::Checkpoint;
use super::survey::{Survey, Writers};
use super::work::{Oid, Work};
use crate::error::{Error, Result};
use crate::text::some_of;

impl Tree {
    pub fn checkpoint(&self) -> Result<Checkpoint> {
        let child = |part: &Part| {
            let commit = self.commit_now(part)?;
            Ok(Part {
                number: part.number,
                prefix: part.prefix.clone(),
                repository: part.repository.clone(),
                base: part.base.clone(),
                origin: part.origin.clone(),
                head: part.base.clone(),
                branch: part.branch.clone(),
                snapshot: commit.clone(),
                start: commit,
                pinned: true,
                ..Part::default()
            })
        };
        self.plan.parts.iter().map(child).collect::<Result<_>>().map(Checkpoint)
    }

    fn commit_now(&self, part: &Part) -> Result<Oid> {
        let Some(top) = part.top(&self.slot)? else { return Ok(part.start.clone()) };
        let survey = Survey::take(&self.slot, part, &top, Writers::Alive)?;
        match Draft::confined(&self.slot, part, &top, &survey.paths)?.edits {
            edits if edits.is_empty() => Ok(part.start.clone()),
            edits => part.repository.commit_edits(
                Some(&part.start),
                &edits,
                "Work in progress, as another agent was given it\n",
                &[],
            ),
        }
    }

    pub fn take(&self, work: &Work) -> Result<()> {
        if !work.violations.is_empty() {
            return Err(Error::failed(format!(
                "nothing was taken: it changes the protected {}",
                some_of(&work.violations)
            )));
        }
        let (mut steps, mut conflicts) = (Vec::new(), Vec::new());
        for theirs in work.parts().filter(|theirs| theirs.branch.is_some()) {
            let part = self.plan.parts.iter().find(|part| part.repository.common == theirs.git_dir);
            let top = part.map(|part| part.top(&self.slot)).transpose()?.flatten();
            let missing = || {
                Error::failed(format!(
                    "nothing was taken: this tree lacks {}",
                    theirs.repository.display()
                ))
            };
            let (part, top) = part.zip(top).ok_or_else(missing)?;
            let repository = &part.repository;
            let change = Change::of(repository, work, theirs)?;
            let mut paths = change.paths(&top)?;
            paths.extend(Survey::take(&self.slot, part, &top, Writers::Alive)?.paths);
            let sandbox = Sandbox::new(&self.slot, part, &top, Access::Write)?;
            let (ours, _) = write_tree(&sandbox.git, &top, &part.start, &paths)?;
            sandbox.export(repository, &[&ours], &[&format!("{}^{{tree}}", part.start)])?;
            match change.merge_into(&ours)? {
                Merged::Tree(merged) => {
                    steps.push((Step { git: sandbox.git.clone(), ours, merged }, sandbox))
                }
                Merged::Conflicts(paths) => {
                    conflicts.extend(deliver::named_from(&part.prefix, paths))
                }
            }
        }
        if !conflicts.is_empty() {
            return Err(Error::failed(format!(
                "nothing was taken: it conflicts in {}",
                some_of(&conflicts)
            )));
        }
        deliver::write_all(&steps.iter().map(|(step, _)| step).collect::<Vec<_>>())
    }
}
