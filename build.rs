//! Links both programs so that they start quickly: at a fixed address, which spares each launch its
//! relocations, and the worker with no shared library at all.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io, os::unix};

/// The libraries that Rust asks the linker for, and the archive that stands for each.
const UNWINDER: &[(&str, &str)] = &[("gcc_s", "gcc_eh")];
const C_LIBRARY: &[(&str, &str)] =
    &[("c", "c"), ("dl", "dl"), ("m", "m"), ("pthread", "pthread"), ("rt", "rt"), ("util", "util")];

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-link-arg-bins=-no-pie");
    // The supervisor resolves names, for which the C library loads the host's own modules.
    prefer_archives("cordon", UNWINDER)?;
    if prefer_archives("cordon-worker", &[UNWINDER, C_LIBRARY].concat())? {
        for argument in ["-static", "-Wl,--start-group,-lgcc,-lgcc_eh,-lc,--end-group"] {
            println!("cargo::rustc-link-arg-bin=cordon-worker={argument}");
        }
    }
    Ok(())
}

/// Has the linker find archives ahead of shared libraries. False on a system that lacks one, as
/// Fedora does without `glibc-static`.
fn prefer_archives(program: &str, libraries: &[(&str, &str)]) -> io::Result<bool> {
    let archives: Option<Vec<_>> = libraries.iter().map(|(_, archive)| find(archive)).collect();
    let Some(archives) = archives else { return Ok(false) };
    let folder = Path::new(&env::var_os("OUT_DIR").unwrap_or_default()).join(program);
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir(&folder)?;
    for ((name, _), archive) in libraries.iter().zip(archives) {
        unix::fs::symlink(archive, folder.join(format!("lib{name}.a")))?;
    }
    println!("cargo::rustc-link-arg-bin={program}=-L{}", folder.display());
    Ok(true)
}

fn find(archive: &str) -> Option<PathBuf> {
    let target = env::var("TARGET").ok().filter(|target| target.ends_with("-gnu"))?;
    let native = (env::var("HOST").ok()? == target).then(|| "cc".into());
    let mut linker = Command::new(env::var_os("RUSTC_LINKER").or(native)?);
    let answer = linker.arg(format!("-print-file-name=lib{archive}.a")).output().ok()?.stdout;
    Some(PathBuf::from(str::from_utf8(&answer).ok()?.trim_end())).filter(|path| path.is_absolute())
}
