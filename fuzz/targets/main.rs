//! Feeds inputs to the parser that `FUZZ_TARGET` names, and panics when one breaks a promise.
//! Without the `engine` feature, the one input is standard input.
#![cfg_attr(feature = "engine", no_main)]

mod agent;
mod broker;
mod frame;
mod patch;
mod rule;
mod settings;

use std::sync::LazyLock;
use std::time::Duration;

use landlock::{
    ABI, AccessFs, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreatedAttr,
};
use nix::time::ClockId;

/// Far more than any input of a few kilobytes needs. Unlike a timeout, it holds on a busy machine.
const MOST_CPU: Duration = Duration::from_secs(2);

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| {
    confine().expect("Landlock confines the fuzzer");
    match std::env::var("FUZZ_TARGET").unwrap_or_default().as_str() {
        "agent" => |input| agent::check(&String::from_utf8_lossy(input)),
        "broker" => broker::check,
        "config" => |input| settings::config(&String::from_utf8_lossy(input)),
        "frame" => frame::check,
        "patch" => patch::check,
        "rule" => |input| rule::list(&String::from_utf8_lossy(input)),
        "shell" => |input| rule::script(&String::from_utf8_lossy(input)),
        "sweep" => |input| settings::sweep(&String::from_utf8_lossy(input)),
        other => panic!("FUZZ_TARGET is {other:?}; name one of the folders in fuzz/seeds"),
    }
});

/// An input can name any file, so nothing outside the current folder may be written.
fn confine() -> Result<(), Box<dyn std::error::Error>> {
    let writes = AccessFs::from_write(ABI::V2);
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(writes)?
        .create()?
        .add_rule(PathBeneath::new(PathFd::new(".")?, writes))?
        .restrict_self()?;
    Ok(())
}

fn run(input: &[u8]) {
    let cpu = || Duration::from(ClockId::CLOCK_PROCESS_CPUTIME_ID.now().unwrap());
    let start = cpu();
    TARGET(input);
    let spent = cpu() - start;
    assert!(spent < MOST_CPU, "{} bytes took {spent:?}", input.len());
}

#[cfg(feature = "engine")]
libfuzzer_sys::fuzz_target!(|input: &[u8]| run(input));

#[cfg(not(feature = "engine"))]
fn main() -> std::io::Result<()> {
    let mut input = Vec::new();
    std::io::copy(&mut std::io::stdin(), &mut input).map(|_| run(&input))
}
