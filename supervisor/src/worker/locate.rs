//! Finds `cordon-worker` beside the running program. PATH could lead into a repository.

use std::path::PathBuf;

use crate::error::{Context, Result};

pub fn worker() -> Result<PathBuf> {
    let mut path = std::env::current_exe().context(|| "cannot find cordon's own folder")?;
    path.pop();
    // Cargo keeps tests and examples one folder below the binaries.
    if path.ends_with("deps") || path.ends_with("examples") {
        path.pop();
    }
    Ok(path.join("cordon-worker"))
}
