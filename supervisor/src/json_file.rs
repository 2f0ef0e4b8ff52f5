//! Small JSON files of cordon's own, each with one writer at a time.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Context, Result};

/// Readers see all of the file or none.
pub fn write_json(file: &Path, value: &impl Serialize) -> Result<()> {
    let draft = file.with_extension("new");
    let write =
        || fs::write(&draft, serde_json::to_vec(value)?).and_then(|()| fs::rename(&draft, file));
    write().context(|| format!("cannot write {}", file.display()))
}

pub fn read_json<T: DeserializeOwned>(file: &Path) -> Result<Option<T>> {
    let doing = || format!("cannot read {}", file.display());
    match fs::read(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        bytes => serde_json::from_slice(&bytes.context(doing)?).context(doing),
    }
}
