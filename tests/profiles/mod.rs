//! Profiles and credential injection, with the makers' own CLIs.

mod clients;
mod keys;

use std::path::Path;

use crate::harness::World;

/// Whether any file below `folder` holds `secret`.
fn is_stored(world: &World, folder: &Path, secret: &str) -> bool {
    let found = world.command("grep").args(["-rqF", secret]).arg(folder).status().unwrap();
    found.success()
}
