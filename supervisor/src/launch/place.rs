//! Chooses a run's workspace.

use std::sync::Arc;

use cordon_sandbox::Mode;

use super::Run;
use crate::error::Result;
use crate::policy::Autonomy;
use crate::record::Event;
use crate::workspace::{Kind, Options, Workspace};

pub async fn enter(run: &Run, mode: Mode) -> Result<Arc<Workspace>> {
    let site = &run.launch.site;
    Ok(Arc::new(match run.launch.policy.workspace {
        Kind::Inherit => Workspace::inherit(&site.project),
        Kind::Branch | Kind::Share => {
            Workspace::branch(&site.dirs, &site.project, run.id(), options(run), mode).await?
        }
    }))
}

/// Stores the lease before anything can write the tree, and tells the user what the tree holds.
pub fn announce(run: &Run, workspace: &Workspace) -> Result<()> {
    if let Some(lease) = workspace.lease() {
        run.journal.update(|record| record.lease = Some(lease))?;
    }
    workspace.notes().iter().for_each(|note| run.journal.emit(Event::note(note)));
    Ok(())
}

fn options(run: &Run) -> Options {
    let (config, policy, asked) =
        (&run.launch.site.config, &run.launch.policy, &run.launch.options);
    Options {
        base: asked.base.clone(),
        clean: asked.clean,
        history: asked.history.unwrap_or_default(),
        carry: config.carry().unwrap_or(Options::default().carry),
        reuse: config.reuse(),
        protect: policy.protect.clone(),
        keep_commits: policy.autonomy >= Autonomy::Medium,
        writable: policy.writes_workspace(),
        ..Options::default()
    }
}
