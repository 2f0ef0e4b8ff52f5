//! Copies what a shard's run left into the results, since its machine may be gone by morning.

use std::fs;
use std::path::{Path, PathBuf};

use super::results::TaskResult;
use crate::dirs::create_private;
use crate::error::{Context, Result};
use crate::record::Store;

pub fn transcript(out: &Path, id: &str) -> PathBuf {
    out.join(format!("runs/{id}.jsonl"))
}

pub fn patch(out: &Path, id: &str) -> PathBuf {
    out.join(format!("runs/{id}.patch"))
}

/// A run that another machine made has been copied by that machine.
pub async fn export(out: &Path, store: &Store, result: &mut TaskResult) -> Result<()> {
    let Some(id) = result.id.as_deref().filter(|id| store.transcript(id).exists()) else {
        return Ok(());
    };
    let doing = || format!("cannot copy run {id} to {}", out.display());
    ["runs", "bundles"].iter().try_for_each(|folder| create_private(&out.join(folder)))?;
    fs::copy(store.transcript(id), transcript(out, id)).context(doing)?;
    if let Some(work) = result.change() {
        let bundle = format!("bundles/{id}.bundle");
        // git leaves this behind if it is killed.
        let _ = fs::remove_file(out.join(format!("{bundle}.lock")));
        work.bundle(&out.join(&bundle)).await.context(doing)?;
        fs::write(patch(out, id), work.diff(false).await?).context(doing)?;
        result.bundle = Some(bundle.into());
    }
    Ok(())
}
