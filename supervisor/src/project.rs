//! The folder that a run starts in, and reads of its files that no link can lead out of.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};

use crate::error::{Error, Result};

/// The largest agent, config or instruction file that cordon reads.
pub const MAX_FILE: u64 = 1 << 20;

#[derive(Clone, Debug)]
pub struct Project {
    /// The top of the checkout, or `cwd` outside a repository. Links are resolved.
    pub root: PathBuf,
    /// Where the user launched from: `root` or a folder below it.
    pub cwd: PathBuf,
    pub is_repository: bool,
}

impl Project {
    pub fn find(dir: &Path) -> Result<Self> {
        let cwd = dir.join(".").canonicalize().map_err(|cause| {
            Error::usage(format!("cannot use the folder {}: {cause}", dir.display()))
        })?;
        let top = cwd.ancestors().find(|folder| folder.join(".git").exists());
        Ok(Self { root: top.unwrap_or(&cwd).to_owned(), is_repository: top.is_some(), cwd })
    }

    /// The checkout and its git directories, which may lie elsewhere. Links are resolved.
    pub fn repository_folders(&self) -> Vec<PathBuf> {
        let named_in = |file: PathBuf| {
            let text = read_text(File::open(&file).ok()?).ok()?;
            Some(file.parent()?.join(text.trim_start_matches("gitdir:").trim()))
        };
        let own = named_in(self.root.join(".git")).unwrap_or_else(|| self.root.join(".git"));
        let shared = named_in(own.join("commondir"));
        let folders =
            [self.root.clone(), own].into_iter().chain(shared).filter(|_| self.is_repository);
        folders.filter_map(|folder| folder.canonicalize().ok()).collect()
    }

    /// Reads a text file, named from `root`. `None` if there is no such file.
    pub fn read(&self, relative: &Path) -> io::Result<Option<String>> {
        self.open(relative)?.map(read_text).transpose()
    }

    /// Opens a file of any kind or size, named from `root`.
    pub fn open(&self, relative: &Path) -> io::Result<Option<File>> {
        let how = OpenHow::new()
            .flags(OFlag::O_RDONLY | OFlag::O_CLOEXEC | OFlag::O_NONBLOCK | OFlag::O_NOCTTY)
            .resolve(ResolveFlag::RESOLVE_BENEATH | ResolveFlag::RESOLVE_NO_MAGICLINKS);
        match openat2(&File::open(&self.root)?, relative, how) {
            Ok(file) => Ok(Some(file.into())),
            Err(nix::Error::ENOENT | nix::Error::ENOTDIR) => Ok(None),
            Err(nix::Error::EXDEV) => Err(io::Error::other("a link leads outside the repository")),
            Err(errno) => Err(errno.into()),
        }
    }
}

/// Reads a regular UTF-8 file of at most [`MAX_FILE`] bytes, less its byte order mark.
pub fn read_text(file: File) -> io::Result<String> {
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    if metadata.len() > MAX_FILE {
        return Err(io::Error::other("it is larger than the limit of 1 MiB"));
    }
    let mut text = String::with_capacity(metadata.len() as usize);
    file.take(MAX_FILE).read_to_string(&mut text)?;
    if text.starts_with('\u{feff}') {
        text.remove(0);
    }
    Ok(text)
}
