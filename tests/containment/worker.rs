//! The worker alone, with none of the supervisor's own checks in the way.

use std::path::Path;
use std::time::Duration;

use cordon_ipc::tools::{Command, Stdio};
use cordon_sandbox::{Access, Confinement, Grant, Network};
use cordon_supervisor::worker::client::{Client, Step};
use cordon_supervisor::worker::system;
use cordon_supervisor::worker::warden::Starting;

use crate::harness::World;

async fn sh(client: &Client, script: &str) -> (u8, String) {
    let argv = ["/bin/sh", "-c", script].map(Into::into).into();
    let mut call =
        client.run(Command { argv, env: vec![], cwd: "/".into(), stdio: Stdio::Merged }).unwrap();
    let mut output = Vec::new();
    loop {
        match call.step().await.unwrap() {
            Step::Output(_, bytes) => output.extend(bytes),
            Step::Exit(status) => return (status.code(), String::from_utf8(output).unwrap()),
        }
    }
}

#[tokio::test]
async fn a_grant_appears_where_it_was_asked_to() {
    let world = World::new();
    let tree = Grant {
        source: world.repo.clone(),
        at: Path::new("/work/tree").into(),
        access: Access::Write,
    };
    let grants = system::grants().chain([tree]).collect();
    let confinement = Confinement {
        grants,
        scratch: Some(world.home.clone()),
        exec: true,
        network: Network::Loopback { doors: vec![0] },
    };
    let confined = Starting::spawn(None).unwrap().confine(&confinement).await.unwrap();
    let client = Client::new(confined.tools);
    let ran = sh(&client, "cd /work/tree && cat README.md && echo new >made && echo t >/tmp/t; sleep 600 >/dev/null 2>&1 &").await;
    assert_eq!(ran, (0, "A sample.\n".into()));
    confined.warden.stop(Duration::from_secs(600), std::future::pending()).await.unwrap();
    assert_eq!(
        (world.read("made"), world.read(world.home.join("t"))),
        ("new\n".into(), "t\n".into())
    );
}
