//! A refusal names its remedy, and the remedy works.

use std::net::TcpListener;

use serde_json::json;

use super::assert_told;
use crate::harness::hosts::on_main_hosts;
use crate::harness::model::{bash, call, say};
use crate::harness::{Ran, World};

/// Runs a script that the sandbox stops, then again with the flags that the summary names.
#[track_caller]
fn follow_advice(world: &World, flags: &[&str], script: &str) -> Ran {
    let refused = world.exec(flags, script);
    assert_ne!(refused.code, Some(0), "{refused:?}");
    let advice = refused.stderr.lines().rev().find_map(|line| line.split_once("rerun with "));
    let advice: Vec<_> =
        advice.unwrap_or_else(|| panic!("no advice in {refused:?}")).1.split(' ').collect();
    world.exec(&advice, script).ok()
}

#[test]
fn the_advice_for_a_path_works() {
    on_main_hosts(|world| {
        world.write("../outside/file", "text\n");
        let outside = world.root.join("outside").display().to_string();
        assert_eq!(follow_advice(&world, &[], &format!("cat {outside}/file")).stdout, "text\n");
        follow_advice(&world, &[], &format!("python3 -c \"open('{outside}/file')\""));
        follow_advice(&world, &[], &format!("echo new >{outside}/new"));
        assert_eq!(world.read("../outside/new"), "new\n");
        follow_advice(&world, &["--autonomy", "off"], "touch made");
        follow_advice(&world, &["--workspace", "inherit"], "echo x >made");
    });
}

#[test]
fn the_advice_for_a_port_of_the_hosts_works() {
    on_main_hosts(|world| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        follow_advice(&world, &[], &format!("bash -c ': </dev/tcp/127.0.0.1/{port}'"));
    });
}

#[test]
fn a_process_pool_runs_or_its_advice_works() {
    on_main_hosts(|world| {
        let script = "python3 -c 'import multiprocessing as m; print(m.Pool(1).map(abs, [-1]))'";
        let first = world.exec(&[], script);
        let ran = if first.code == Some(0) { first } else { follow_advice(&world, &[], script) };
        assert_eq!(ran.stdout, "[1]\n");
    });
}

#[test]
fn the_model_and_the_user_are_both_told() {
    on_main_hosts(|mut world| {
        world.write("../outside", "text\n");
        let outside = world.root.join("outside").display().to_string();
        let lookup = "python3 -c 'import socket; socket.gethostbyname(\"absent.invalid\")'";
        let server = world.script([
            call("Read", json!({"file_path": outside})),
            bash(lookup),
            bash("cat absent"),
            say("Done."),
        ]);
        let remedy = format!("--allow-read {outside}");
        world.cordon(&["run", "worker", "Go."]).ok().says(&remedy).says("--allow-host");
        let told = server.results();
        assert_told(&told[0], true, &remedy);
        assert_told(&told[1], true, "the sandbox is offline; rerun with --allow-host");
        assert!(!told[2].text.contains("sandbox"), "{told:?}");
        assert_eq!(world.latest()["denials"].as_array().unwrap().len(), 2);
    });
}
