//! `cordon doctor`, and what happens on a host that cannot keep the promises.

use crate::harness::hosts::{self, Host};

#[test]
fn doctor_names_the_mode_and_each_promises_mechanism() {
    hosts::each(Host::all(), |host| {
        let report = host.world().cordon(&["doctor", "--json"]).ok().json();
        assert_eq!(report["mode"], if host.has_namespaces() { "namespaces" } else { "brokered" });
        assert_eq!(report["no_namespaces"].is_null(), host.has_namespaces());
        assert!(report["landlock_abi"].as_u64().unwrap() <= host.landlock_cap.unwrap_or(9).into());
        let promises: Vec<_> = report["promises"].as_object().unwrap().keys().collect();
        assert_eq!(
            promises,
            [
                "write",
                "metadata",
                "read",
                "secrets",
                "network",
                "ipc",
                "lifetime",
                "repository",
                "resources"
            ]
        );
    });
}

#[test]
fn a_host_whose_landlock_is_too_old_is_refused_with_the_fix() {
    hosts::each(Host::main(), |host| {
        let mut world = host.world();
        world.set_env("CORDON_LANDLOCK_ABI", "1");
        world.cordon(&["doctor"]).exits(3).says("use Linux 5.19 or later");
        assert_eq!(
            world.exec(&[], "echo ran").exits(125).says("use Linux 5.19 or later").stdout,
            ""
        );
        world.set_env("CORDON_LANDLOCK_ABI", "four");
        world.cordon(&["doctor"]).exits(2).says("must be a number");
    });
}
