//! Brings the contents of large files that an agent added into the user's LFS store.

use std::fs;
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::folder::Folder;
use super::manifest::Manifest;
use super::repository::Repository;

pub fn store(git_dir: &Path) -> PathBuf {
    git_dir.join("lfs/objects")
}

/// Each file is stored under its own hash, whatever name it came with.
pub fn import(top: &Folder, git_dir: &Path, repository: &Repository) -> io::Result<()> {
    let Some(objects) = top.below(&store(git_dir))? else { return Ok(()) };
    let ours = store(&repository.common);
    for (path, _) in Manifest::scan(&objects, &[])?.files() {
        let Some(mut file) = objects.file(&path)?.filter(|_| !ours.join(&path).exists()) else {
            continue;
        };
        let mut hasher = Sha256::new();
        io::copy(&mut file, &mut hasher)?;
        let hash = format!("{:x}", hasher.finalize());
        let folder = ours.join(&hash[..2]).join(&hash[2..4]);
        fs::create_dir_all(&folder)?;
        let permissions = std::os::unix::fs::PermissionsExt::from_mode(0o666);
        let mut draft = tempfile::Builder::new().permissions(permissions).tempfile_in(&folder)?;
        file.rewind()?;
        io::copy(&mut file, draft.as_file_mut())?;
        draft.as_file().sync_all()?;
        draft.persist(folder.join(hash))?;
    }
    Ok(())
}
