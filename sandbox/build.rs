//! Compiles `preload/tar.rs` to a shared library, which the worker then holds as bytes.

use std::env;
use std::ffi::OsString;
use std::process::Command;

const OPTIONS: &str = "--edition=2024 --crate-type=cdylib --cfg=preload -Copt-level=2 -Clto \
                       -Cpanic=abort -Cstrip=symbols -Ctarget-feature=-crt-static";

fn main() {
    for source in ["preload", "src/broker/batch_format.rs"] {
        println!("cargo::rerun-if-changed={source}");
    }
    println!("cargo::rustc-check-cfg=cfg(preload)");
    let variable = |name| env::var_os(name).unwrap_or_default();
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.arg("preload/tar.rs").args(OPTIONS.split_whitespace());
    rustc.arg("--target").arg(variable("TARGET")).arg("--out-dir").arg(variable("OUT_DIR"));
    if let Some(linker) = env::var_os("RUSTC_LINKER") {
        rustc.arg(["-Clinker=".into(), linker].into_iter().collect::<OsString>());
    }
    assert!(rustc.status().is_ok_and(|status| status.success()), "cannot compile preload/tar.rs");
}
