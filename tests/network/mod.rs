//! What an agent can reach, and how. Every server here is the test's own.

mod packages;
mod proxy;
pub mod site;
mod trust;
mod web;

use serde_json::Value;

use crate::harness::World;
use crate::harness::programs::cannot_run;

impl World {
    /// The latest run's events of one type.
    fn network_events(&self, kind: &str) -> Vec<Value> {
        let logs = self.cordon(&["logs", self.latest()["id"].as_str().unwrap(), "--json"]).ok();
        let events = logs.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        events.filter(|event| event["type"] == kind).collect()
    }

    /// Makes `hosts` the only source of names for this world's commands, so no resolver is asked.
    #[must_use]
    fn know_only(&mut self, hosts: &str) -> bool {
        self.write(self.root.join("hosts"), hosts);
        self.write(self.root.join("nsswitch.conf"), "passwd: files\ngroup: files\nhosts: files\n");
        let script = r#"for f in hosts nsswitch.conf; do mount --bind "$0/$f" "/etc/$f" || exit; done; exec "$@""#;
        self.wrapper = ["unshare", "-rm", "sh", "-c", script].map(Into::into).into();
        self.wrapper.push(self.root.clone().into());
        let works = self.sh("true").code == Some(0);
        if !works {
            cannot_run("it needs user namespaces");
        }
        works
    }
}
