//! `cordon apply` and `cordon merge`, which differ only in the way that the work arrives.

use std::path::Path;

use super::saved::{self, Consent};
use super::{block_on, output};
use crate::error::Result;
use crate::project::Project;
use crate::record::Record;
use crate::text::count;
use crate::workspace::{Delivery, Way, refuse_risky};

#[derive(clap::Args)]
pub struct Args {
    /// A run's id, a prefix of it, or its name
    id: String,
    #[command(flatten)]
    consent: Consent,
}

impl Args {
    pub fn run(self, way: Way) -> Result<u8> {
        let outcome = block_on(async {
            let record = saved::finished(&self.id).await?;
            let command = if way == Way::Apply { "apply" } else { "merge" };
            deliver(&record, way, |risky| self.consent.confirm(risky, command, &record)).await
        })?;
        output::tell(&outcome);
        Ok(0)
    }
}

/// For `--apply`.
pub async fn unattended(record: &Record) -> Result<String> {
    deliver(record, Way::Apply, |risky| refuse_risky(risky, record.handle())).await
}

/// Returns what was done, in words.
async fn deliver(
    record: &Record,
    way: Way,
    confirm: impl FnOnce(&[String]) -> Result<()>,
) -> Result<String> {
    let here = Project::find(Path::new("."))?;
    let delivery = Delivery::plan(saved::change(record)?, &here.root, way).await?;
    let (root, files) = (delivery.root.display().to_string(), count(delivery.files.len(), "file"));
    if delivery.is_empty() {
        return Ok(format!("{root} already has the change of {}", record.label()));
    }
    confirm(&delivery.risky)?;
    delivery.carry_out().await?;
    Ok(match way {
        Way::Apply => format!("applied to {root}: {files} changed, and not committed"),
        Way::Merge => format!(
            "merged {} into {root}: {files} changed",
            record.branch.as_deref().unwrap_or_default()
        ),
    })
}
