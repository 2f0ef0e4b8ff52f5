//! Runs the `setup` commands in a new worktree's sandbox, before the task begins.

use cordon_ipc::cap::Capped;
use cordon_ipc::tools::{Command, Stdio};

use super::Run;
use crate::record::{Ending, Event, Reason};
use crate::text::one_line;
use crate::tools::Session;
use crate::worker::client::Step;
use crate::workspace::Workspace;

/// How much of a failed command's output is shown.
const MAX_SHOWN: usize = 4000;

pub async fn run(run: &Run, session: &Session, workspace: &Workspace) -> Result<(), Ending> {
    if !workspace.needs_setup() {
        return Ok(());
    }
    for script in run.launch.site.config.setup() {
        let name = one_line(&script, 200);
        run.journal.emit(Event::note(format!("setup: {name}")));
        let command = Command {
            cwd: session.root.clone(),
            ..session.command(["sh", "-c", &script], Stdio::Merged)
        };
        let (mut call, mut output) = (session.client.run(command)?, Capped::new(MAX_SHOWN));
        let status = loop {
            match call.step().await? {
                Step::Output(_, bytes) => output.push(&bytes),
                Step::Exit(status) => break status,
            }
        };
        if !status.success() {
            let (code, output) = (status.code(), output.into_text());
            return Err(Reason::Setup.because(
                format!("the setup command `{name}` exited with {code}\n{output}").trim_end(),
            ));
        }
    }
    workspace.finish_setup().await?.iter().for_each(|note| run.journal.emit(Event::note(note)));
    Ok(())
}
