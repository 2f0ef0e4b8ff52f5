//! Finds the outside programs that tests drive. `scripts/test-tools` installs them.

use std::env;
use std::io::Write;
use std::path::PathBuf;

/// Where `scripts/test-tools` puts what Debian does not have.
pub fn tools_folder() -> PathBuf {
    let home = || env::home_dir().expect("HOME is not set").join(".cache");
    env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from).join("cordon-test-tools")
}

/// The program's path. Without it the test cannot run, which [`cannot_run`] reports.
#[track_caller]
pub fn program(name: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let own = ["node_modules/.bin", "bin"].map(|folder| tools_folder().join(folder));
    let mut paths = own.into_iter().chain(env::split_paths(&path)).map(|folder| folder.join(name));
    let found = paths.find(|path| path.is_file());
    if found.is_none() {
        cannot_run(&format!("{name} is missing; run scripts/test-tools"));
    }
    found
}

/// Fails in CI. Elsewhere it warns, past the test runner's capture of output.
#[track_caller]
pub fn cannot_run(why: &str) {
    assert!(env::var_os("CI").is_none(), "{why}");
    let test = std::thread::current();
    let _ = writeln!(std::io::stderr(), "\nNOT RUN: {}: {why}", test.name().unwrap_or("a test"));
}
