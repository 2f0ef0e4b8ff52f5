//! Saves a run's work to its branch, and puts that in its record.

use std::sync::Arc;

use super::Run;
use crate::error::Error;
use crate::record::transcript::{CHAIN_TRAILER, RUN_TRAILER};
use crate::record::{Ending, Journal, Reason};
use crate::text::{one_line, printable};
use crate::workspace::{Commit, Work, Workspace};

/// How much of the agent's answer goes in the commit message.
const MAX_BODY: usize = 8000;

/// Every process of the run, and of its children, must be dead.
pub async fn save(run: &Run, workspace: Option<Arc<Workspace>>) -> Result<(), Ending> {
    let group = run.group.lock().take();
    if let Some(group) = group {
        return group.leave(run).await;
    }
    let Some(workspace) = workspace else { return Ok(()) };
    let workspace =
        Arc::into_inner(workspace).ok_or_else(|| Error::failed("its worktree is still in use"))?;
    let work = workspace.collect(commit(&run.journal)).await?;
    attach(&run.journal, work)
}

pub fn commit(journal: &Journal) -> Commit {
    let record = journal.record();
    let answer = record.result.unwrap_or_default();
    let body = printable(&answer[..answer.floor_char_boundary(MAX_BODY)]);
    let trailers = [
        (RUN_TRAILER, Some(record.id)),
        ("Cordon-Agent", record.agent),
        (CHAIN_TRAILER, journal.head()),
    ];
    Commit {
        message: format!("{}\n\n{}", one_line(&record.title, 72), body.trim())
            .trim_end()
            .to_owned(),
        trailers: trailers
            .into_iter()
            .filter_map(|(key, value)| Some((key.to_owned(), value?)))
            .collect(),
    }
}

/// Records saved work. Work that changes a protected path fails the run, and is kept.
pub fn attach(journal: &Journal, work: Option<Work>) -> Result<(), Ending> {
    let violations = work.as_ref().map(|work| work.violations.join(", ")).unwrap_or_default();
    journal.amend(|record| {
        record.lease = None;
        record.work = work.or(record.work.take());
        record.branch = record.work.as_ref().and_then(|work| work.branch.clone());
    });
    match violations.is_empty() {
        true => Ok(()),
        false => Err(Reason::Protected
            .because(format!("it changed protected paths: {}", one_line(&violations, 400)))),
    }
}
