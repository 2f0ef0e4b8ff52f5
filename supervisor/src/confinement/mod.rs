//! Derives what the kernel enforces, and the environment that commands see, from a policy and a workspace.

mod bounds;
mod environment;
mod scratch;

use std::ffi::OsString;

use cordon_ipc::files::Scope;
use cordon_sandbox::{Access, Confinement, Grant, Mode, Network};

pub use self::scratch::Scratch;
use crate::dirs::Dirs;
use crate::error::Result;
use crate::policy::Policy;
use crate::project::Project;
use crate::worker::system;
use crate::workspace::Workspace;

/// All that a sandbox is derived from.
pub struct Inputs<'a> {
    pub dirs: &'a Dirs,
    pub project: &'a Project,
    pub policy: &'a Policy,
    pub workspace: &'a Workspace,
    pub scratch: &'a Scratch,
    pub mode: Mode,
}

pub struct Derived {
    pub confinement: Confinement,
    pub env: Vec<(OsString, OsString)>,
    pub scope: Scope,
}

impl Inputs<'_> {
    pub fn derive(&self) -> Result<Derived> {
        let (policy, workspace) = (self.policy, self.workspace);
        let exec = policy.can_run();
        let mut grants = self.workspace_grants()?;
        if exec {
            grants.extend(system::grants());
            grants.push(Grant::new(&self.scratch.home, Access::Write));
        }
        for path in &policy.read {
            grants.extend(bounds::readable(path, self.dirs)?);
        }
        for path in &policy.write {
            grants.push(bounds::writable(path, self.dirs, self.project)?);
        }
        let confinement = Confinement {
            grants,
            scratch: exec.then(|| self.scratch.tmp.clone()),
            exec,
            network: if exec { Network::Loopback { doors: Vec::new() } } else { Network::None },
        };
        let scope = Scope {
            root: workspace.root().to_owned(),
            cwd: workspace.cwd().to_owned(),
            alias: Some(self.project.root.clone()).filter(|checkout| checkout != workspace.root()),
            hidden: policy.hidden(workspace.root()),
            guard_secrets: self.is_checkout(),
        };
        Ok(Derived { confinement, env: environment::of(self), scope })
    }

    fn is_checkout(&self) -> bool {
        self.workspace.host_root() == self.project.root
    }

    fn workspace_grants(&self) -> Result<Vec<Grant>> {
        let most = if self.policy.writes_workspace() { Access::Write } else { Access::Read };
        let mut grants = Vec::new();
        for grant in self.workspace.grants() {
            match self.is_checkout() {
                true => grants.extend(bounds::inherited(grant, self.dirs)?),
                false => grants.push(Grant { access: grant.access.min(most), ..grant }),
            }
        }
        Ok(grants)
    }
}
