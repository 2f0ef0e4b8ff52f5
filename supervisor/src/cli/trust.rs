//! `cordon trust`: shows what a project's files grant, and records that the user accepts it.

use std::path::Path;

use super::output;
use crate::config::{Owner, Trust};
use crate::definition::Scope;
use crate::error::Result;
use crate::launch::Site;

#[derive(clap::Args)]
pub struct Args {
    /// Show the grants, and accept none
    #[arg(long, short = 'n')]
    dry_run: bool,
    /// Take back all trust in this project
    #[arg(long, conflicts_with_all = ["dry_run", "json"])]
    revoke: bool,
    /// Print the grants by file
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result<u8> {
        if self.revoke {
            // This must work even where the project's config is broken.
            let (dirs, project) =
                (crate::dirs::Dirs::from_env()?, crate::project::Project::find(Path::new("."))?);
            Trust::default().save(&dirs, &project)?;
            return output::text(&format!("{} can grant nothing now", project.root.display()))
                .map(|()| 0);
        }
        let site = Site::open(Path::new("."), None)?;
        let offered = offered(&site)?;
        let shown = describe(&offered, site.config.trust());
        if !self.dry_run {
            // Agents in folders below this one are out of sight here, and keep their trust.
            let mut record = site.config.trust().clone();
            record
                .files
                .retain(|file, _| !site.project.cwd.starts_with(owning_folder(&site, file)));
            record.files.extend(offered.files.clone());
            record.save(&site.dirs, &site.project)?;
        }
        if self.json {
            return output::json(&offered).map(|()| 0);
        }
        let root = site.project.root.display();
        output::text(&match (offered.files.is_empty(), self.dry_run) {
            (true, _) => format!("{root} grants nothing, so there is nothing to trust"),
            (false, true) => format!("{shown}`cordon trust` would enable these grants in {root}"),
            (false, false) => {
                format!("{shown}These grants are enabled in {root}, until their files change them")
            }
        })?;
        Ok(0)
    }
}

/// The folder whose dotted folder, such as `.claude`, holds `file`.
fn owning_folder(site: &Site, file: &str) -> std::path::PathBuf {
    let plain =
        Path::new(file).iter().take_while(|name| !name.as_encoded_bytes().starts_with(b"."));
    site.project.root.iter().chain(plain).collect()
}

/// Every grant in the project's files. A new kind of file that can grant is added here.
fn offered(site: &Site) -> Result<Trust> {
    let mut trust = Trust::default();
    let mut add = |path: &Path, grants| {
        if let Ok(inside) = path.strip_prefix(&site.project.root) {
            trust.add(inside, grants);
        }
    };
    for layer in site.config.layers().iter().filter(|layer| layer.owner == Owner::Project) {
        add(&layer.path, layer.grants.clone());
    }
    crate::mcp::project_grants(&site.project).for_each(|(path, grants)| add(&path, grants));
    let catalog = site.catalog()?;
    for definition in catalog.iter().chain(catalog.shadowed()) {
        if let (Some(path), Scope::Project | Scope::Plugin) =
            (&definition.source.path, definition.source.scope)
        {
            add(path, definition.grants());
        }
    }
    Ok(trust)
}

fn describe(offered: &Trust, accepted: &Trust) -> String {
    let mut text = String::new();
    for (file, grants) in &offered.files {
        text += &format!("{}\n", file.escape_debug());
        for (key, value) in grants {
            let is_new =
                accepted.files.get(file).and_then(|earlier| earlier.get(key)) != Some(value);
            text += &format!("  {key}: {value}{}\n", if is_new { "  (new)" } else { "" });
        }
    }
    text
}
