//! The environment of a confined command. It is built from nothing, so no secret comes along.

use std::env;
use std::ffi::OsString;
use std::path::Path;

use cordon_sandbox::Mode;

use super::Inputs;
use crate::worker::system;

/// The caller's variables that say how to show text, and hold nothing else.
const HARMLESS: &[&str] = &[
    "COLORTERM",
    "LANG",
    "LANGUAGE",
    "LC_ALL",
    "LC_COLLATE",
    "LC_CTYPE",
    "LC_MESSAGES",
    "LC_NUMERIC",
    "LC_TIME",
    "LOGNAME",
    "NO_COLOR",
    "TERM",
    "TZ",
    "USER",
];

/// A later entry overrides an earlier one.
pub fn of(inputs: &Inputs) -> Vec<(OsString, OsString)> {
    let passed = |name: &str| Some((name.into(), env::var_os(name)?));
    let tmp = match inputs.mode {
        Mode::Namespaces => Path::new("/tmp"),
        Mode::Brokered => &inputs.scratch.tmp,
    };
    let mut variables: Vec<(OsString, OsString)> = vec![
        ("PATH".into(), system::PATH.into()),
        ("HOME".into(), inputs.scratch.home.clone().into()),
        ("TMPDIR".into(), tmp.into()),
        ("PWD".into(), inputs.workspace.cwd().into()),
    ];
    variables.extend(HARMLESS.iter().copied().filter_map(passed));
    variables.extend(inputs.workspace.env());
    variables.extend(inputs.policy.env.iter().filter_map(|entry| match entry.split_once('=') {
        Some((name, value)) => Some((name.into(), value.into())),
        None => passed(entry),
    }));
    variables
}
