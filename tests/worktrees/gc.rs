//! `gc` frees space, and never at the cost of work.

use super::{run, sh, slots, start, state};
use crate::harness::World;

#[test]
fn old_records_and_trees_go_but_unmerged_work_stays() {
    let world = World::new();
    let scripts = [
        "true",
        "echo 1 >merged",
        "echo 1 >applied",
        "echo 1 >unmerged",
        "echo 1 >>README.md; git stash -q",
    ];
    let [_, merged, applied, unmerged, stashed] = scripts.map(|script| run(&world, &[], script));
    world.cordon(&["merge", merged.id()]).ok();
    world.cordon(&["apply", applied.id()]).ok();
    world.commit("Applied");
    let ids = || {
        world
            .cordon(&["ls", "--json"])
            .ok()
            .json()
            .as_array()
            .unwrap()
            .iter()
            .map(|record| record["id"].clone())
            .collect::<Vec<_>>()
    };

    assert_eq!(world.cordon(&["gc"]).ok().stdout, "nothing to do\n");
    let plan = world.cordon(&["gc", "--older-than", "0s", "--dry-run", "--json"]).ok().json();
    assert_eq!(ids().len(), 5);
    assert_eq!(
        world.cordon(&["gc", "--older-than", "0s", "--json"]).ok().json()["removed"],
        plan["removed"]
    );
    assert_eq!(ids(), [stashed.id(), unmerged.id()]);
    assert_eq!(
        world.git(&["branch", "--list", "cordon/*", "--format=%(refname:short)"]),
        unmerged.branch()
    );
    assert!(slots(&world).is_empty());
}

#[test]
fn a_tree_in_use_is_left_alone() {
    let world = World::new();
    let mut child = start(&world, "echo 1 >work");
    assert_eq!(world.cordon(&["gc", "--older-than", "0s"]).ok().stdout, "nothing to do\n");
    drop(child.stdin.take());
    assert!(child.wait().unwrap().success());
    assert!(world.latest()["branch"].is_string());
}

#[test]
fn a_tree_whose_record_was_lost_is_saved() {
    let world = World::new();
    let mut child = start(&world, "echo 1 >work");
    child.kill().unwrap();
    child.wait().unwrap();
    sh(&world, &format!("cd {}; rm -r runs active", state(&world).display()));
    world.cordon(&["gc"]).ok();
    assert_eq!(sh(&world, "git show $(git branch --list 'cordon/*'):work"), "1\n");
}
