//! Checks a transcript's hash chain, the record against the transcript, and both against the result
//! commit, which is the one piece of evidence that is kept somewhere else.

use std::collections::HashSet;
use std::path::Path;

use serde::Serialize;
use serde_json::json;

use super::{Bundle, facts};
use crate::error::Result;
use crate::record::transcript::{self, CHAIN_TRAILER, RUN_TRAILER};
use crate::record::{Entry, Event, Record};
use crate::workspace::result_trailers;

#[derive(Debug, Serialize)]
pub struct Verdict {
    pub id: String,
    pub intact: bool,
    pub lines: usize,
    /// Whether a commit vouches for the chain. Without one, a chain rewritten whole would pass.
    pub anchored: bool,
    pub problems: Vec<String>,
}

/// `repository` is a folder of the repository to look for the result commit in.
pub fn verify(bundle: &Bundle, repository: &Path) -> Result<Verdict> {
    let Bundle { record, transcript: lines, .. } = bundle;
    let (mut problems, mut hashes) = (Vec::new(), HashSet::new());
    let (mut head, mut launch, mut last) = (None, None, None);
    for (number, line) in (1..).zip(lines) {
        last = match serde_json::from_str::<Entry>(line) {
            Ok(entry) if entry.run == record.id && entry.previous == head => Some(entry.event),
            _ => {
                problems.push(format!("the chain breaks at line {number}: it or the line before was changed, added or removed"));
                break;
            }
        };
        if let Some(Event::Started { agent, model, .. }) = &last {
            launch = Some(json!([agent, model]));
        }
        head = Some(transcript::hash(format!("{line}\n").as_bytes()));
        hashes.extend(head.clone());
    }
    let is_chained = problems.is_empty();
    let mut result = None;
    match &last {
        _ if !is_chained => {}
        _ if record.chain.is_none() => problems.push("the run has not finished, so its end cannot be checked".into()),
        Some(finished @ Event::Finished { work, .. }) if head == record.chain => {
            if !agrees(record, finished) || launch.is_some_and(|launch| launch != json!([record.agent, record.model])) {
                problems.push("the record differs from what the transcript says".into());
            }
            result = work.as_ref().map(|work| &work.result);
        }
        _ => problems.push("the transcript does not end where the record says: it was cut short, or its end was changed".into()),
    }
    if problems.is_empty() && facts::of(record, lines) != bundle.facts {
        problems.push("the bundle's lists differ from its transcript".into());
    }

    let commits = result_trailers(repository, &record.id, result)?;
    let own = commits.iter().filter(|trailers| trailers.get(RUN_TRAILER) == Some(&record.id));
    let vouched: Vec<_> = own.filter_map(|trailers| Some(hashes.contains(trailers.get(CHAIN_TRAILER)?))).collect();
    if is_chained && vouched.contains(&false) {
        problems.push("the result commit names a line that the transcript does not have".into());
    }
    let intact = problems.is_empty();
    Ok(Verdict { id: record.id.clone(), intact, lines: lines.len(), anchored: intact && !vouched.is_empty(), problems })
}

/// A record may lose its work, by `discard`, but never has any other.
fn agrees(record: &Record, finished: &Event) -> bool {
    let Event::Finished { state, reason, error, result, branch, usage, work } = finished else { return false };
    (state, reason, error, result, usage) == (&record.state, &record.reason, &record.error, &record.result, &record.usage)
        && (record.branch.is_none() || record.branch == *branch)
        && record.work.as_ref().is_none_or(|own| work.as_ref().is_some_and(|work| (&work.result, &work.files) == (&own.result, &own.files)))
}
