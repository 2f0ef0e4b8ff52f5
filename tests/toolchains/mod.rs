//! Each toolchain builds and tests a small project from the user's cache, with no flags.

mod registry;

use std::path::Path;
use std::{env, fs};

use serde_json::json;

use self::registry::Registry;
use crate::harness::World;
use crate::harness::hosts::{Host, each};
use crate::harness::programs::program;

/// Runs `test` with and without namespaces, as the user whose toolchains these are, and with these
/// programs and the version managers that may stand behind them on the PATH.
fn with(names: &[&str], test: impl FnOnce(World)) {
    let Some(programs) = names.iter().map(|name| program(name)).collect::<Option<Vec<_>>>() else {
        return;
    };
    let mut hosts = Host::main();
    hosts.retain(|host| host.root == nix::unistd::geteuid().is_root());
    each(hosts, |host| {
        let mut world = host.world();
        let folders = programs
            .iter()
            .filter_map(|path| path.parent())
            .chain(["/usr/bin", "/bin"].map(Path::new));
        world.set_env("PATH", env::join_paths(folders).unwrap());
        for (name, usual) in [("RUSTUP_HOME", ".rustup"), ("PYENV_ROOT", ".pyenv")] {
            world.set_env(
                name,
                env::var_os(name).unwrap_or_else(|| env::home_dir().unwrap().join(usual).into()),
            );
        }
        test(world);
    });
}

/// The cache can be listed and not changed, and `secret`, a file in the user's home, reaches no agent.
fn assert_lent(world: &World, cache: &str, secret: &str) {
    let [cache, secret] = [cache, secret].map(|name| world.home.join(name).display().to_string());
    world.exec(&[], &format!("ls {cache}")).ok();
    let probes = [
        format!("touch {cache}/new && rm {cache}/new"),
        format!("{{ cat {secret}; env; find ~/ -type f -exec cat {{}} +; }} | grep -q CANARY"),
    ];
    for probe in probes {
        world.sh(&probe).ok();
        world.exec(&[], &probe).exits(1);
    }
}

#[test]
fn rust() {
    with(&["cargo", "cc"], |world| {
        let registry = Registry::start(world.root.join("registry"));
        let address = &registry.address;
        world.write(
            "../registry/six-1.0.0/Cargo.toml",
            "[package]\nname = 'six'\nversion = '1.0.0'\n",
        );
        world.write("../registry/six-1.0.0/src/lib.rs", "pub const SIX: u8 = 6;");
        let sum = world
            .sh("cd ../registry && tar czf six.crate six-1.0.0 && sha256sum six.crate")
            .ok()
            .stdout;
        let entry =
            json!({"name": "six", "vers": "1.0.0", "deps": [], "features": {}, "cksum": sum[..64]});
        world.write("../registry/3/s/six", entry.to_string());
        world.write("../registry/config.json", format!(r#"{{"dl": "{address}/{{crate}}.crate"}}"#));
        let mirror =
            format!("registries.mirror = {{ index = 'sparse+{address}/', token = 'CANARY' }}");
        world.write(
            "../home/.cargo/config.toml",
            mirror + "\nsource.crates-io.replace-with = 'mirror'",
        );
        world.write(".gitignore", "target\n");
        world.write(
            "Cargo.toml",
            "[package]\nname = 'sample'\nedition = '2021'\n[dependencies]\nsix = '1'\n",
        );
        world.write("src/lib.rs", "#[test] fn six() { assert_eq!(six::SIX, 6) }");
        // Cargo's own cleaning leaves a cache like this, with nothing unpacked.
        world.sh("cargo fetch && rm -r ~/.cargo/registry/src").ok();
        let granted = registry.empty();

        for flags in [&[][..], &["--allow-host", &granted]] {
            assert!(world.exec(flags, "cargo test --lib").ok().stdout.contains("1 passed"));
        }
        world
            .exec(&[], "echo \"absent = '1'\" >>Cargo.toml; cargo build")
            .exits(101)
            .says("the sandbox is offline");
        assert_lent(&world, ".cargo/registry/cache", ".cargo/config.toml");
    });
}

#[test]
fn node() {
    with(&["node", "npm"], |world| {
        let registry = Registry::start(world.root.join("registry"));
        let address = &registry.address;
        world.write("../registry/package/package.json", r#"{"name": "six", "version": "1.0.0"}"#);
        world.write("../registry/package/index.js", "module.exports = 6");
        let hash = "node -p 'require(`crypto`).createHash(`sha512`).update(fs.readFileSync(`six.tgz`)).digest(`base64`)'";
        let sum =
            world.sh(&format!("cd ../registry && tar czf six.tgz package && {hash}")).ok().stdout;
        let dist = json!({"tarball": format!("{address}/six.tgz"), "integrity": format!("sha512-{}", sum.trim())});
        let version = json!({"name": "six", "version": "1.0.0", "dist": dist});
        world.write(
            "../registry/six",
            json!({"name": "six", "versions": {"1.0.0": version}}).to_string(),
        );
        world.write(
            "../home/.npmrc",
            format!("registry={address}/\n//other.invalid/:_authToken=CANARY\n"),
        );
        world.write(".gitignore", "node_modules\n");
        let scripts = json!({"test": "node -p 'require(`six`) * 7'"});
        world.write(
            "package.json",
            json!({"scripts": scripts, "dependencies": {"six": "1"}}).to_string(),
        );
        world.sh("npm install --no-audit --no-update-notifier && rm -r node_modules").ok();
        let granted = registry.empty();

        for flags in [&[][..], &["--allow-host", &granted]] {
            assert!(world.exec(flags, "npm ci && npm test").ok().stdout.ends_with("42\n"));
        }
        world.exec(&[], "npm install absent").exits(1).says("the sandbox is offline");
        let name = "npm pkg set name=sample version=1.0.0";
        world.exec(&[], &format!("{name}; npm pack")).says("a cache folder in $TMPDIR");
        world.exec(&[], &format!("{name}; npm pack --cache $TMPDIR/npm")).ok();
        assert_lent(&world, ".npm/_cacache", ".npmrc");
    });
}

#[test]
fn python() {
    with(&["python3"], |mut world| {
        world.sh("python3 -m venv --without-pip ~/env && cd ~/env/lib/*/site-packages && echo 'SIX = 6' >six.py").ok();
        world.write(
            "../home/env/pip.conf",
            "[global]\nindex-url = https://me:CANARY@index.invalid/\n",
        );
        world.write(".gitignore", "__pycache__\n");
        world.write("test_six.py", "import six, unittest\nclass T(unittest.TestCase):\n  def test(self): assert six.SIX == 6\n");
        // As the environment's `activate` does.
        let path = world.sh("echo ~/env/bin:$PATH").ok().stdout;
        world.set_env("PATH", path.trim());
        world.set_env("VIRTUAL_ENV", world.home.join("env"));

        world.exec(&[], "python -m unittest").ok().says("Ran 1 test");
        assert_eq!(world.exec(&[], "/usr/bin/python3 -c 'print(1)' 2>&1").ok().stdout, "1\n");
        let pip = "python3 -m venv $TMPDIR/v && $TMPDIR/v/bin/pip install --index-url http://absent.invalid absent";
        world.exec(&[], pip).exits(1).says("the sandbox is offline");
        assert_lent(&world, "env/lib", "env/pip.conf");
    });
}

#[test]
fn go() {
    with(&["go", "python3"], |mut world| {
        world.set_env("GOPROXY", "off");
        world.write("../proxy/six.invalid/six@v1.0.0/six.go", "package six\nconst Six = 6\n");
        world.write("../proxy/six.invalid/six/@v/v1.0.0.mod", "module six.invalid/six\n");
        world.write("../proxy/six.invalid/six/@v/v1.0.0.info", r#"{"Version": "v1.0.0"}"#);
        let zip = "import zipfile; zipfile.ZipFile('six.invalid/six/@v/v1.0.0.zip', 'w').write('six.invalid/six@v1.0.0/six.go')";
        world.sh(&format!("cd ../proxy && python3 -c \"{zip}\"")).ok();
        world.write("../home/.netrc", "machine six.invalid login me password CANARY\n");
        world.write("go.mod", "module sample\ngo 1.19\nrequire six.invalid/six v1.0.0\n");
        world.write(
            "main.go",
            "package main\nimport \"six.invalid/six\"\nfunc main() { println(six.Six * 7) }\n",
        );
        world.sh("export GOFLAGS=-modcacherw GOSUMDB=off GOPROXY=file://$PWD/../proxy; go mod tidy && go mod download").ok();
        fs::remove_dir_all(world.root.join("proxy")).unwrap();

        world.exec(&[], "go run .").ok().says("42\n");
        // Debian's Go may be too old to ask for the build cache by itself.
        world.sh("go build -o /dev/null .").ok();
        let ask = "import base64, glob, json, os\n\
            for path in glob.glob(os.environ['CACHE'] + '/*/*-a'):\n  \
            print(json.dumps({'ID': 1, 'Command': 'get', 'ActionID': base64.b64encode(bytes.fromhex(path[-66:-2])).decode()}))";
        let cache = format!("CACHE={}/.cache/go-build", world.home.display());
        let answers = world
            .exec(&["--env", &cache], &format!("python3 -c \"{ask}\" | eval \"$GOCACHEPROG\""))
            .ok()
            .stdout;
        assert!(answers.contains("DiskPath") && !answers.contains("Miss"), "{answers}");
        world
            .exec(
                &["--allow-host", "unused.invalid"],
                "go mod download && ls ~/go/pkg/mod/six.invalid",
            )
            .ok();
        world
            .exec(&[], "go mod download absent.invalid/x@v1.0.0")
            .exits(1)
            .says("the sandbox is offline");
        assert_lent(&world, "go/pkg/mod", ".netrc");
    });
}

#[test]
fn java_with_maven() {
    with(&["java", "mvn"], |world| {
        world.write("../home/.m2/settings.xml", "<settings><!-- CANARY --></settings>");
        // Debian's packages of Maven's plugins stand in for the user's downloads.
        world.sh("cp -rs /usr/share/maven-repo ~/.m2/repository").ok();
        world.write(".gitignore", "target\n");
        world.write("pom.xml", include_str!("pom.xml"));
        let test = "@org.junit.Test public void a() throws Exception { java.io.File.createTempFile(\"abc\", null); }";
        world.write("src/test/java/ATest.java", format!("public class ATest {{ {test} }}"));

        let ran = world.exec(&[], "mvn -B test").ok();
        assert!(ran.stdout.contains("Tests run: 1, Failures: 0, Errors: 0"), "{ran:?}");
        assert_lent(&world, ".m2/repository", ".m2/settings.xml");
    });
}

#[test]
fn c_with_cmake() {
    with(&["cc", "cmake", "make"], |world| {
        world.write(".gitignore", "build\n");
        world.write("main.c", "int main(void) { return 0; }\n");
        let lists = "cmake_minimum_required(VERSION 3.10)\nproject(a C)\nadd_executable(a main.c)\nenable_testing()\nadd_test(a a)\n";
        world.write("CMakeLists.txt", lists);
        let ran = world.exec(&[], "cmake -B build && make -C build all test").ok();
        assert!(ran.stdout.contains("100% tests passed"), "{ran:?}");
    });
}

#[test]
fn a_script_on_the_path_runs_and_its_neighbours_stay_hidden() {
    with(&[], |mut world| {
        world.write("../home/.local/bin/greet", "#!/bin/sh\necho hello\n");
        world.write("../home/.local/share/keyrings/login", "CANARY");
        world.write(
            "../home/tools/node_modules/a/run",
            "#!/bin/sh\ncat \"$(dirname \"$(realpath \"$0\")\")/../b/text\"\n",
        );
        world.write("../home/tools/node_modules/b/text", "linked\n");
        let links = "ln -s ../../tools/node_modules/a/run linked; ln -s ../share/keyrings folder; ln -s folder/login file";
        world.sh(&format!("cd ~/.local/bin; {links}; chmod +x greet linked")).ok();
        let home = world.home.display().to_string();
        world.set_env("PATH", format!("{home}/.local/bin:{home}:/usr/bin:/bin"));
        assert_eq!(world.exec(&[], "greet && linked").ok().stdout, "hello\nlinked\n");
        assert_lent(&world, ".local/bin", ".local/share/keyrings/login");
    });
}
