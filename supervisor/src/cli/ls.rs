//! `cordon ls`.

use jiff::Timestamp;

use super::{output, store, summary};
use crate::error::Result;
use crate::record::Record;
use crate::text::one_line;

#[derive(clap::Args)]
pub struct Args {
    /// List only this many
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
    /// Print an array of records
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result<u8> {
        let (mut records, errors) = store()?.list()?;
        errors.iter().for_each(|error| output::warn(&error.message));
        records.truncate(self.limit.unwrap_or(usize::MAX));
        if self.json {
            output::json(&records)?;
        } else if records.is_empty() {
            output::tell("no runs yet; try: cordon run explorer \"What is this repository?\"");
        } else {
            let (head, now) = (
                ["ID", "NAME", "AGENT", "STATE", "AGE", "CHANGE", "TASK"].map(String::from),
                Timestamp::now(),
            );
            let rows: Vec<_> =
                [head].into_iter().chain(records.iter().map(|record| row(record, now))).collect();
            output::text(&output::table(&rows))?;
        }
        Ok(0)
    }
}

fn row(record: &Record, now: Timestamp) -> [String; 7] {
    let work = record.work.as_ref().filter(|_| record.branch.is_some());
    [
        record.id.clone(),
        record.name.clone().unwrap_or_else(|| "-".into()),
        record.agent.clone().unwrap_or_else(|| "exec".into()),
        record.state.name().into(),
        summary::span(record.created, now),
        work.map_or_else(|| "-".into(), |work| work.summary()),
        one_line(&record.title, 50),
    ]
}
