//! `cordon init`: writes a project's config, with its registries' hosts, and every other usual key
//! as a comment.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use serde_json::json;

use super::output;
use crate::config::PROJECT_FILE;
use crate::dirs::Dirs;
use crate::error::{Context, Error, Result};
use crate::network::propose;
use crate::project::Project;

const TEMPLATE: &str = include_str!("init.yaml");
/// The lines of the template that proposed hosts take the place of.
const NO_HOSTS: &str = "# network:\n#   allow: [packages.example.org]";

#[derive(clap::Args)]
pub struct Args {}

impl Args {
    pub fn run(self) -> Result<u8> {
        let project = Project::find(Path::new("."))?;
        let path = project.root.join(PROJECT_FILE);
        let dirs = Dirs::from_env()?;
        let mut hosts = BTreeSet::new();
        for (manager, found) in
            super::block_on(async { Ok(propose::hosts(&project, &dirs).await) })?
        {
            output::tell(&match Vec::from_iter(found.iter().cloned()).join(", ") {
                none if none.is_empty() => format!("cannot tell where {manager} downloads from"),
                list => format!("{manager} downloads from {list}"),
            });
            hosts.extend(found);
        }
        let text = match hosts.is_empty() {
            true => TEMPLATE.into(),
            false => TEMPLATE.replace(NO_HOSTS, &format!("network:\n  allow: {}", json!(hosts))),
        };
        create(&path, &text, Some(&project.root))?;
        output::text(&path.display().to_string())?;
        output::tell("edit it, then accept its grants with: cordon trust");
        Ok(0)
    }
}

/// Writes a file that must not exist yet, through no link that leads out of `within`.
pub fn create(path: &Path, text: &str, within: Option<&PathBuf>) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    let real = folder.ancestors().find_map(|above| above.canonicalize().ok());
    if within.zip(real).is_some_and(|(root, real)| !real.starts_with(root)) {
        return Err(Error::usage(format!(
            "cannot write {}: a link leads outside the repository",
            path.display()
        )));
    }
    fs::create_dir_all(folder).context(|| format!("cannot create {}", folder.display()))?;
    match File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes())) {
        Err(cause) if cause.kind() == ErrorKind::AlreadyExists => Err(Error::usage(format!(
            "{} exists already; edit it, or delete it first",
            path.display()
        ))),
        written => written.context(|| format!("cannot write {}", path.display())),
    }
}
