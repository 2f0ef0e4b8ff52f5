//! `cordon exec`.

use std::ffi::OsString;
use std::io::{IsTerminal, stderr};
use std::path::Path;

use cordon_ipc::tools::Stdio;

use super::attend::Manner;
use super::keyboard;
use crate::error::Result;
use crate::launch::{Launch, Options, Site};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    manner: Manner,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    argv: Vec<OsString>,
}

impl Args {
    pub fn run(self) -> Result<u8> {
        let screen = keyboard::screen().filter(|_| !self.manner.json && !self.manner.background);
        let stdio = screen
            .map_or(Stdio::Pipes, |size| Stdio::Terminal { size, stderr: stderr().is_terminal() });
        let console = self.manner.console(screen.is_some());
        let launch = Launch::command(
            Site::open(Path::new("."), None)?,
            self.argv,
            stdio,
            self.options,
            console.clone(),
        )?;
        self.manner.attend(launch, &console)
    }
}
