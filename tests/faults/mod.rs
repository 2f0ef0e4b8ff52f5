//! A seeded campaign of faults. After each, no work is lost, no process survives, no record or
//! repository is corrupt, and nothing has hung.
//!
//! `CORDON_FAULT_RUNS` sets the runs for each host, and `CORDON_FAULT_SEED` the seed.

mod fault;
mod outcome;

use std::time::Instant;

use self::fault::Fault;
use crate::harness::hosts::{self, Host, Kind};

/// How many runs use one repository and one pool of trees, so that each meets what the last left.
const RUNS_IN_A_WORLD: usize = 25;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

#[test]
fn no_fault_loses_work_leaves_a_process_or_corrupts_a_record() {
    let hosts = [
        Host { root: true, kind: Kind::Namespaces, landlock_cap: None },
        Host { root: false, kind: Kind::NoNamespaces, landlock_cap: None },
    ];
    hosts::each(hosts.into(), |host| {
        let mut random =
            fastrand::Rng::with_seed(setting("CORDON_FAULT_SEED", 1) * 2 + u64::from(host.root));
        let numbers: Vec<usize> = (0..setting("CORDON_FAULT_RUNS", 24) as usize).collect();
        for numbers in numbers.chunks(RUNS_IN_A_WORLD) {
            let mut world = host.world();
            world.set_env("CORDON_MODEL_IDLE_TIMEOUT", "2s");
            world.set_env("CORDON_MODEL_RETRIES", "2");
            world.write("draft", "The user's own.\n");
            // A run without a fault shows how long the faults have in which to strike.
            let start = Instant::now();
            let whole = Fault::None.inflict(&mut world, "unharmed").ok();
            let length = start.elapsed();
            assert_eq!(outcome::check(&world, "unharmed", &whole), fault::STEPS);
            for number in numbers {
                let (name, fault) =
                    (format!("run-{number}"), Fault::pick(*number, &mut random, length, host));
                eprintln!("{name}: {fault:?}");
                let ran = fault.inflict(&mut world, &name);
                outcome::check(&world, &name, &ran);
            }
            outcome::check_repository(&world);
        }
    });
}
