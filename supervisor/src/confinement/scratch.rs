//! A sandbox's private home and temporary folder.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::dirs::create_private;
use crate::error::{Context, Result};

#[derive(Clone, Debug)]
pub struct Scratch {
    pub home: PathBuf,
    pub tmp: PathBuf,
    /// Holds the scratch of the run's further sandboxes.
    annexes: PathBuf,
}

impl Scratch {
    /// The scratch that belongs in `folder`, made or not.
    pub fn of(folder: &Path) -> Self {
        Self { home: folder.join("home"), tmp: folder.join("tmp"), annexes: folder.join("x") }
    }

    /// The scratch of a further sandbox, which is removed with this one. The names are short,
    /// because a socket's whole path holds only 108 bytes.
    pub fn annex(&self, number: usize) -> Self {
        Self::of(&self.annexes.join(number.to_string()))
    }

    /// What an earlier sandbox left is removed first, since cordon itself writes in the new home.
    pub fn create(&self) -> Result<()> {
        if self.home.symlink_metadata().is_ok() {
            self.remove()?;
        }
        create_private(&self.home).and_then(|()| create_private(&self.tmp))
    }

    /// Only once every process that could write here is dead.
    pub fn remove(&self) -> Result<()> {
        for folder in [&self.home, &self.tmp, &self.annexes] {
            match fs::remove_dir(folder).or_else(|_| fs::remove_dir_all(folder)) {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    unlock(folder).and_then(|()| fs::remove_dir_all(folder))
                }
                removed => removed,
            }
            .context(|| format!("cannot remove {}", folder.display()))?;
        }
        Ok(())
    }
}

/// Go's module cache, for one, leaves folders read-only.
fn unlock(top: &Path) -> io::Result<()> {
    let mut folders = vec![top.to_owned()];
    while let Some(folder) = folders.pop() {
        fs::set_permissions(&folder, Permissions::from_mode(0o700))?;
        for entry in folder.read_dir()? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                folders.push(entry.path());
            }
        }
    }
    Ok(())
}
