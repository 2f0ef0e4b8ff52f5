//! Real package managers at `medium`, against a registry that the test serves.

use std::env;
use std::path::PathBuf;

use serde_json::json;

use super::site::{Site, page};
use crate::harness::World;
use crate::harness::programs::program;

/// A world with `tool` on its PATH, whose user allows a registry that serves `~/served`.
fn world_with(tool: &str) -> Option<(World, Site)> {
    let mut world = World::new();
    let folder = program(tool)?.parent()?.to_owned();
    world.set_env("PATH", format!("{}:/usr/bin:/bin", folder.display()));
    let served = world.home.join("served");
    let site =
        Site::start(move |path, _| match std::fs::read(served.join(path.trim_matches('/'))) {
            Ok(file) if path.ends_with('/') => page(200, "content-type: text/html", file),
            Ok(file) => page(200, "", file),
            Err(_) => page(404, "", ""),
        });
    let config = format!("network: {{allow: ['{}']}}", site.host());
    world.write(world.home.join(".config/cordon/config.yaml"), config);
    Some((world, site))
}

fn put(world: &World, path: &str, content: impl ToString) {
    world.write(world.home.join(path), content.to_string());
}

#[test]
fn npm_installs() {
    let Some((world, site)) = world_with("npm") else { return };
    let dist = json!({"tarball": site.url("/pad.tgz")});
    let manifest = json!({"name": "pad", "version": "1.0.0", "dist": dist});
    put(&world, "package/package.json", &manifest);
    put(&world, "package/index.js", "console.log('padded')");
    put(&world, "served/pad", json!({"name": "pad", "versions": {"1.0.0": manifest}}));
    put(&world, ".npmrc", format!("registry={}", site.url("/")));
    world.sh("cd && tar czf served/pad.tgz package").ok();
    world.write("package.json", "{}");
    let script = "npm install --no-audit pad >&2 && node -e 'require(`pad`)'";
    assert_eq!(world.exec(&["--autonomy", "medium"], script).ok().stdout, "padded\n");
}

#[test]
fn pip_installs() {
    let Some((world, site)) = world_with("sh") else { return };
    let wheel = "pad-1-py3-none-any.whl";
    put(&world, "pad.py", "print('padded')");
    put(&world, "pad-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: pad\nVersion: 1\n");
    put(&world, "pad-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n");
    put(&world, "pad-1.dist-info/RECORD", "");
    put(&world, "served/simple/pad", format!("<!DOCTYPE html><a href='/{wheel}'>{wheel}</a>"));
    put(&world, ".config/pip/pip.conf", format!("[global]\nindex-url = {}", site.url("/simple")));
    world.sh(&format!("cd && python3 -m zipfile -c served/{wheel} pad.py pad-1.dist-info")).ok();
    let script =
        "cd $TMPDIR && python3 -m venv v && v/bin/pip install -q pad && v/bin/python -m pad";
    assert_eq!(world.exec(&["--autonomy", "medium"], script).ok().stdout, "padded\n");
}

#[test]
fn cargo_fetches() {
    let Some((mut world, site)) = world_with("cargo") else { return };
    let rustup = env::var_os("RUSTUP_HOME").map(PathBuf::from);
    world
        .set_env("RUSTUP_HOME", rustup.unwrap_or_else(|| env::home_dir().unwrap().join(".rustup")));
    let package =
        |name| format!("[package]\nname = '{name}'\nversion = '1.0.0'\nedition = '2021'\n");
    put(&world, "pad-1.0.0/Cargo.toml", package("pad"));
    put(&world, "pad-1.0.0/src/lib.rs", "");
    put(&world, "served/config.json", json!({"dl": site.url("/{crate}.crate")}));
    let pack = "cd && tar czf served/pad.crate pad-1.0.0 && sha256sum served/pad.crate";
    let sum = &world.sh(pack).ok().stdout[..64];
    put(
        &world,
        "served/3/p/pad",
        json!({"name": "pad", "vers": "1.0.0", "deps": [], "features": {}, "cksum": sum}),
    );
    put(&world, ".cargo/config.toml", format!("registries.own.index = 'sparse+{}'", site.url("/")));
    world.write(
        "Cargo.toml",
        package("user") + "[dependencies]\npad = { version = '1', registry = 'own' }",
    );
    world.write("src/lib.rs", "");
    world.exec(&["--autonomy", "medium"], "cargo fetch").ok().says("Downloaded pad");
}

#[test]
fn init_proposes_the_users_registries_and_not_the_projects() {
    let Some((world, index)) = world_with("npm") else { return };
    std::fs::remove_file(world.home.join(".config/cordon/config.yaml")).unwrap();
    put(&world, ".npmrc", format!("registry={}\n@own:registry=http://own.test/", index.url("/")));
    put(&world, ".config/pip/pip.conf", format!("[global]\nindex-url = {}", index.url("/simple")));
    put(&world, "served/simple/pip", "<a href='https://files.test/pip-1.whl#sha256=0'>");
    put(
        &world,
        ".cargo/registry/index/index.test-0123/config.json",
        json!({"dl": "https://crates.test/{crate}"}),
    );
    for file in ["package.json", "requirements.txt", "Cargo.toml"] {
        world.write(file, "{}");
    }
    world.write(".npmrc", "registry=http://theirs.test/");
    world.cordon(&["init"]).ok().says("npm downloads from");
    let hosts =
        json!([index.host(), "crates.test:443", "files.test:443", "index.test:443", "own.test:80"]);
    let config = world.read(".cordon/config.yaml");
    assert!(config.contains(&format!("\n  allow: {hosts}\n")), "{config}");

    let fetch =
        || world.exec(&["--autonomy", "medium"], &format!("curl -f {}", index.url("/simple/pip")));
    fetch().exits(22);
    world.cordon(&["trust"]).ok();
    fetch().ok();
}
