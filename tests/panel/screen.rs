//! `cordon top` in an 80x24 window of a tmux server that belongs to one test.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::harness::programs::program;
use crate::harness::{Ran, World};

pub struct Screen<'a> {
    world: &'a World,
    tmux: PathBuf,
}

impl<'a> Screen<'a> {
    pub fn open(world: &'a World) -> Option<Self> {
        let screen = Self { world, tmux: program("tmux")? };
        let session = ["new-session", "-d", "-x", "80", "-y", "24"];
        let command = ["sh", "-c", r#""$0" top; echo "exit $?"; read -r line"#];
        screen.tmux(&[&session[..], &command, &[world.binary.to_str().unwrap()]].concat());
        Some(screen)
    }

    fn try_tmux(&self, args: &[&str]) -> Ran {
        let mut command = self.world.command(&self.tmux);
        Ran::of(
            command
                .args(["-u", "-f", "/dev/null", "-S"])
                .arg(self.world.root.join("tmux"))
                .args(args),
        )
    }

    pub fn tmux(&self, args: &[&str]) -> String {
        self.try_tmux(args).ok().stdout
    }

    pub fn property(&self, name: &str) -> String {
        self.tmux(&["display-message", "-p", &format!("#{{{name}}}")]).trim().into()
    }

    pub fn press(&self, key: &str) -> &Self {
        self.tmux(&["send-keys", key]);
        self
    }

    pub fn paste(&self, text: &str) -> &Self {
        self.tmux(&["set-buffer", "--", text, ";", "paste-buffer", "-p"]);
        self
    }

    /// Waits until `text` is on the screen.
    #[track_caller]
    pub fn shows(&self, text: &str) -> &Self {
        let deadline = Instant::now() + Duration::from_secs(60);
        loop {
            let screen = self.tmux(&["capture-pane", "-p"]);
            if screen.contains(text) {
                return self;
            }
            assert!(Instant::now() < deadline, "{text:?} is not on the screen:\n{screen}");
            std::thread::sleep(Duration::from_millis(30));
        }
    }
}

impl Drop for Screen<'_> {
    fn drop(&mut self) {
        self.try_tmux(&["kill-server"]);
    }
}
