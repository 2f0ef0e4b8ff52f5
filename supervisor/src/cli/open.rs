//! `cordon open`.

use std::path::PathBuf;

use super::saved::{self, Consent};
use super::{block_on, output};
use crate::error::Result;

#[derive(clap::Args)]
pub struct Args {
    /// A run's id, a prefix of it, or its name
    id: String,
    /// Where to put the worktree [default: beside the repository]
    path: Option<PathBuf>,
    #[command(flatten)]
    consent: Consent,
}

impl Args {
    pub fn run(self) -> Result<u8> {
        let path = block_on(async {
            let record = saved::finished(&self.id).await?;
            let work = saved::change(&record)?;
            self.consent.confirm(&work.risky().await?, "open", &record)?;
            let beside = || format!("{}-{}", work.repository.display(), record.handle()).into();
            work.open(&self.path.unwrap_or_else(beside)).await
        })?;
        output::text(&path.to_string_lossy()).map(|()| 0)
    }
}
