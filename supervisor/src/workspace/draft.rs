//! Turns changed paths into the edits of a commit. Files that git would store byte for byte are
//! passed on unread, and the rest go through git's own index.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use cordon_sandbox::Access;
use rustix::fs::FileType;

use super::folder::Folder;
use super::git::{self, Git, path_list};
use super::objects::{Edit, is_oid};
use super::plan::Part;
use super::pool::Slot;
use super::private::Sandbox;
use super::repository::Repository;
use super::survey::rules_above;
use super::work::Oid;
use crate::error::{Context, Error, Result};

/// More than this is streamed by git instead.
const MAX_IN_MEMORY: usize = 8 << 20;

#[derive(Debug, Default)]
pub struct Draft {
    pub edits: Vec<Edit>,
    /// Why some of the files are not among the edits.
    pub refused: Option<String>,
}

impl Draft {
    /// For files that an agent could have written.
    pub fn confined(
        slot: &Slot,
        part: &Part,
        top: &Folder,
        paths: &BTreeSet<PathBuf>,
    ) -> Result<Self> {
        if let Some(edits) = verbatim(&part.repository, top, paths)? {
            return Ok(Self { edits, refused: None });
        }
        let through_git = |paths: &BTreeSet<PathBuf>| {
            let sandbox = Sandbox::new(slot, part, top, Access::Read)?;
            // Taking every file for a big one streams them all into one pack.
            let git = sandbox.git.clone().set("core.bigFileThreshold=1");
            let (tree, refused) = write_tree(&git, top, &part.start, paths)?;
            sandbox.export(&part.repository, &[&tree], &[&format!("{}^{{tree}}", part.start)])?;
            Ok(Self { edits: vec![Edit::Tree(tree)], refused })
        };
        through_git(paths).or_else(|error: Error| {
            let ordinary: BTreeSet<_> =
                paths.iter().filter(|path| is_ordinary(path)).cloned().collect();
            match ordinary.len() == paths.len() {
                true => Err(error),
                false => Ok(Self { refused: Some(error.message), ..through_git(&ordinary)? }),
            }
        })
    }

    /// For the user's own files, which the user's own filters may need to clean.
    pub fn on_host(
        slot: &Slot,
        part: &Part,
        top: &Folder,
        paths: &BTreeSet<PathBuf>,
    ) -> Result<Vec<Edit>> {
        if let Some(edits) = verbatim(&part.repository, top, paths)? {
            return Ok(edits);
        }
        let index = slot.file(part.number, "draft");
        let tree = write_tree(
            &part.repository.on_tree(&top.path, &index).durable(),
            top,
            &part.origin,
            paths,
        );
        let _ = std::fs::remove_file(index);
        Ok(vec![Edit::Tree(tree?.0)])
    }
}

/// Whether git has no rule about the name or the content of `path`. It has about `.git`,
/// `.gitmodules` and `.gitattributes`, however another system might spell them.
fn is_ordinary(path: &Path) -> bool {
    path.iter().all(|name| {
        let letters: Vec<_> = name
            .as_encoded_bytes()
            .iter()
            .filter(|byte| byte.is_ascii())
            .map(u8::to_ascii_lowercase)
            .collect();
        let is_gits = letters.starts_with(b".git") && name != ".github" && name != ".gitignore";
        let is_short_name =
            letters.windows(2).any(|pair| pair[0] == b'~' && pair[1].is_ascii_digit());
        !is_gits && !is_short_name && !letters.contains(&b'\\')
    })
}

/// `None` if git might convert or refuse any of the files.
fn verbatim(
    repository: &Repository,
    top: &Folder,
    paths: &BTreeSet<PathBuf>,
) -> Result<Option<Vec<Edit>>> {
    let paths: Vec<_> = paths.iter().map(PathBuf::as_path).collect();
    let read = || {
        let Some(rules) = rules_above(top, &paths, ".gitattributes", &repository.attributes)?
        else {
            return Ok(None);
        };
        let mentions = |words: [&str; 3]| words.iter().any(|word| rules.contains(word));
        if mentions(["filter", "ident", "encoding"]) || !paths.iter().all(|path| is_ordinary(path))
        {
            return Ok(None);
        }
        let converts = repository.converts_line_ends() || mentions(["text", "eol", "crlf"]);
        let (mut edits, mut writes, mut room) = (Vec::new(), Vec::new(), MAX_IN_MEMORY);
        for &path in &paths {
            let (mode, content) = match top.stamp(path)? {
                Some(stamp) if stamp.kind() == FileType::Symlink => {
                    (0o120000, Some(git::bytes(&top.link_target(path)?).to_vec()))
                }
                Some(stamp) if stamp.mode & 0o100 != 0 => (0o100755, top.read(path, room + 1)?),
                _ => (0o100644, top.read(path, room + 1)?),
            };
            match content {
                None => edits.push(Edit::Remove(path.into())),
                Some(content) if content.len() > room || (converts && content.contains(&b'\r')) => {
                    return Ok(None);
                }
                Some(content) => {
                    room -= content.len();
                    writes.push(Edit::Write { path: path.into(), mode, content });
                }
            }
        }
        // Removals come first, since a folder may have taken a file's place.
        edits.extend(writes);
        io::Result::Ok(Some(edits))
    };
    read().context(|| format!("cannot read the files in {}", top.path.display()))
}

/// The tree of `start` with `paths` as they are on disk, and git's complaint if it left any out.
/// The index is new, so no recorded time or flag can hide a change.
pub fn write_tree(
    git: &Git,
    top: &Folder,
    start: &str,
    paths: &BTreeSet<PathBuf>,
) -> Result<(Oid, Option<String>)> {
    let git = git.clone().set("core.sparseCheckout=false");
    let (mut present, mut absent) = (Vec::new(), Vec::new());
    for path in paths {
        let stamp =
            top.stamp(path).context(|| format!("cannot read {}", top.path.join(path).display()))?;
        if stamp.is_some_and(|stamp| stamp.is_blob()) { &mut present } else { &mut absent }
            .push(path);
    }
    git.run(&["read-tree", start])?;
    if !absent.is_empty() {
        git.feed(&["update-index", "--force-remove", "-z", "--stdin"], &path_list(absent))?;
    }
    let args = ["update-index", "--add", "--remove", "--replace", "-z", "--stdin"];
    let output = git.attempt(&args, &path_list(present))?;
    let refused = output.stderr.lines().find_map(|line| line.strip_prefix("Ignoring path "));
    let refused = refused.map(|path| format!("git does not allow the name {path}"));
    output.checked(&args)?;
    let tree = git.line(&["write-tree", "--missing-ok"])?;
    if is_oid(&tree) {
        Ok((tree, refused))
    } else {
        Err(Error::failed("git write-tree named no tree"))
    }
}
