//! Chooses a run's workspace.

use std::sync::Arc;

use cordon_sandbox::{Access, Mode};

use super::Run;
use super::group::check_alike;
use crate::error::Result;
use crate::policy::Autonomy;
use crate::record::Event;
use crate::workspace::{Kind, Options, Start, Workspace};

pub async fn enter(run: &Run, mode: Mode) -> Result<Arc<Workspace>> {
    let policy = &run.launch.policy;
    let access = if policy.writes_workspace() { Access::Write } else { Access::Read };
    let group = run.group.lock().clone();
    Ok(Arc::new(match (policy.workspace, &run.parent, group) {
        (_, _, Some(group)) => group.enter(run, branch(run, mode)).await?.view(access),
        (Kind::Inherit, Some(parent), _) => {
            check_alike(policy, &parent.launch.policy)?;
            parent.workspace()?.view(access)
        }
        (Kind::Inherit, None, _) => Workspace::inherit(&run.launch.site.project),
        (Kind::Branch | Kind::Share, ..) => branch(run, mode).await?,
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

async fn branch(run: &Run, mode: Mode) -> Result<Workspace> {
    let (launch, site) = (&run.launch, &run.launch.site);
    let (policy, asked) = (&launch.policy, &launch.options);
    let work = run.journal.record().work;
    let id = work.as_ref().map_or(run.id(), |work| &work.id).to_owned();
    let start = match (work, &launch.start, &run.parent) {
        (Some(work), ..) => Start::Resume(work.into()),
        (None, Start::Checkout, Some(parent)) => parent.checkpoint().await?,
        (None, start, _) => start.clone(),
    };
    // A reader may be the first of its group to arrive.
    let writers = run.parent.as_ref().filter(|_| policy.workspace == Kind::Share);
    let options = Options {
        start,
        base: asked.base.clone(),
        clean: asked.clean,
        history: asked.history.unwrap_or_default(),
        carry: site.config.carry(),
        setup: if policy.can_run() { site.config.setup() } else { Vec::new() },
        reuse: site.config.reuse(),
        protect: policy.protect.clone(),
        keep_commits: policy.autonomy >= Autonomy::Medium,
        writable: writers.map_or(policy, |parent| &parent.launch.policy).writes_workspace(),
        saves: launch.saves,
    };
    Workspace::branch(&site.dirs, &site.project, &id, options, mode).await
}
