//! A throwaway home and repository, and commands that run in them with a cleared environment.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

pub struct World {
    _folder: TempDir,
    /// Holds the home and the repository. Canaries go here too.
    pub root: PathBuf,
    pub home: PathBuf,
    pub repo: PathBuf,
    pub binary: PathBuf,
    /// A program and its arguments that every command runs under, such as a change of user.
    pub wrapper: Vec<OsString>,
    pub env: Vec<(String, OsString)>,
}

/// A finished command.
#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl World {
    /// A repository with one commit, which holds `README.md`.
    pub fn new() -> Self {
        let world = Self::empty();
        world.git(&["init", "-qb", "main"]);
        world.write("README.md", "A sample.\n");
        world.commit("Start");
        world
    }

    /// The same folders, with no repository in them yet.
    pub fn empty() -> Self {
        let folder = tempfile::Builder::new().prefix("cordon-test-").tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let (home, repo) = (root.join("home"), root.join("repo"));
        put(&home.join(".gitconfig"), "[user]\nname = Test\nemail = test@example.invalid\n");
        fs::create_dir(&repo).unwrap();
        let env = vec![
            ("HOME".into(), home.clone().into()),
            ("PATH".into(), "/usr/local/bin:/usr/bin:/bin".into()),
            ("LANG".into(), "C.UTF-8".into()),
        ];
        let binary = env!("CARGO_BIN_EXE_cordon").into();
        Self { _folder: folder, root, home, repo, binary, wrapper: Vec::new(), env }
    }

    pub fn set_env(&mut self, name: &str, value: impl Into<OsString>) {
        self.env.push((name.into(), value.into()));
    }

    /// An unconfined program, started in the repository.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut words = self.wrapper.iter().map(OsString::as_os_str).chain([program.as_ref()]);
        let mut command = Command::new(words.next().unwrap());
        command.args(words).current_dir(&self.repo).stdin(Stdio::null());
        command.env_clear().envs(self.env.iter().cloned());
        command
    }

    pub fn cordon_command(&self, args: &[&str]) -> Command {
        let mut command = self.command(&self.binary);
        command.args(args);
        command
    }

    pub fn cordon(&self, args: &[&str]) -> Ran {
        Ran::of(&mut self.cordon_command(args))
    }

    /// Runs a shell script under `cordon exec`.
    pub fn exec(&self, flags: &[&str], script: &str) -> Ran {
        self.cordon(&[&["exec"], flags, &["--", "sh", "-c", script]].concat())
    }

    /// Runs a shell script unconfined.
    pub fn sh(&self, script: &str) -> Ran {
        Ran::of(self.command("sh").args(["-c", script]))
    }

    /// Runs git, which must succeed, and returns its output less the last newline.
    pub fn git(&self, args: &[&str]) -> String {
        Ran::of(self.command("git").args(args)).ok().stdout.trim_end().into()
    }

    pub fn commit(&self, message: &str) {
        self.git(&["add", "-A"]);
        self.git(&["commit", "-qm", message]);
    }

    /// Writes a file, named from the repository unless absolute, and its folders.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        put(&self.repo.join(path), content);
    }

    pub fn read(&self, path: impl AsRef<Path>) -> String {
        fs::read_to_string(self.repo.join(path)).unwrap()
    }

    pub fn show(&self, id: &str) -> Value {
        self.cordon(&["show", id, "--json"]).ok().json()
    }

    /// The record of the run that started last.
    pub fn latest(&self) -> Value {
        self.cordon(&["ls", "--json"]).ok().json()[0].take()
    }
}

impl Default for World {
    fn default() -> Self {
        Self::new()
    }
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        command.output().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}")).into()
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    /// Asserts that stderr holds `words`.
    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.stderr.contains(words), "{words:?} is not in stderr:\n{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

impl From<std::process::Output> for Ran {
    fn from(output: std::process::Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

fn put(path: &Path, content: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

/// Waits for `check` to hold. The deadline only turns a hang into a failure.
#[track_caller]
pub fn eventually(what: &str, mut check: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !check() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}
