//! The proxy and forwarded ports, as commands meet them.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::Stdio;
use std::thread;

use super::site::{Site, page};
use crate::harness::World;
use crate::harness::hosts::{self, Host};
use crate::harness::model::{bash, say};
use crate::harness::programs::cannot_run;

/// Plain HTTP, and the same through a tunnel.
const CURLS: [&str; 2] = ["curl -sS --fail-with-body", "curl -fsS --proxytunnel"];

#[test]
fn an_allowed_host_is_reached_and_recorded() {
    hosts::each(Host::main(), |kind| {
        let (world, site) = (kind.world(), Site::saying("hello"));
        for curl in CURLS {
            let ran =
                world.exec(&["--allow-host", &site.host()], &format!("{curl} {}", site.url("/")));
            assert_eq!(ran.ok().stdout, "hello");
            let connections = world.network_events("connection");
            assert_eq!(connections.len(), 1);
            assert_eq!(connections[0]["address"], site.host());
        }
    });
}

#[test]
fn an_unlisted_server_receives_nothing() {
    hosts::each(Host::main(), |kind| {
        let (world, listed, unlisted) = (kind.world(), Site::saying("a"), Site::saying("b"));
        let url = unlisted.url("/");
        world.sh(&format!("curl -f {url}")).ok();
        unlisted.take();
        for level in ["low", "medium", "high"] {
            let flags = ["--autonomy", level, "--allow-host", &listed.host()];
            for curl in CURLS {
                let ran = world.exec(&flags, &format!("{curl} {url}"));
                assert_ne!(ran.says(&format!("--allow-host {}", unlisted.host())).code, Some(0));
            }
            world.exec(&flags, &format!("! curl --noproxy '*' {url}")).ok();
        }
        assert_eq!(unlisted.take(), [""; 0]);
    });
}

#[test]
fn with_no_host_allowed_there_is_no_proxy() {
    let mut world = World::new();
    world.set_env("HTTP_PROXY", "http://user:secret@127.0.0.2:1");
    assert!(!world.exec(&[], "env").ok().stdout.to_lowercase().contains("proxy=http"));
}

#[test]
fn a_request_cannot_name_another_site_on_an_allowed_server() {
    let (world, site) = (World::new(), Site::saying(""));
    let script = format!("curl -f -H 'Host: other.test' -U a:b {}", site.url("/x?y"));
    world.exec(&["--allow-host", &site.host()], &script).ok();
    let head = site.take().remove(0).to_lowercase();
    assert!(head.starts_with("get /x?y ") && head.contains(&format!("host: {}", site.host())));
    assert!(!head.contains("other.test") && !head.contains("proxy-"), "{head}");
}

#[test]
fn large_bodies_and_many_connections_pass_unchanged() {
    let (world, site) = (World::new(), Site::start(|_, body| page(200, "", body)));
    for curl in CURLS {
        let script = format!(
            "cd $TMPDIR && seq 900000 >in && {curl} -H Expect: --data-binary @in {0} | cmp - in &&
             {curl} -Z --parallel-immediate --parallel-max 200 -d x '{0}[1-600]' | wc -c",
            site.url("/")
        );
        assert_eq!(world.exec(&["--allow-host", &site.host()], &script).ok().stdout, "600\n");
    }
}

#[test]
fn a_named_loopback_port_is_forwarded_as_plain_tcp() {
    hosts::each(Host::main(), |kind| {
        let (world, listener) = (kind.world(), TcpListener::bind("127.0.0.1:0").unwrap());
        let port = listener.local_addr().unwrap().port();
        let server = thread::spawn(move || {
            let (mut client, mut heard) = (listener.accept().unwrap().0, String::new());
            client.write_all(b"ready\n").unwrap();
            client.read_to_string(&mut heard).unwrap();
            listener.accept().unwrap().0.read_to_string(&mut heard).unwrap();
            heard
        });
        // The second connection is the last thing that it does, and must not be lost.
        let to = format!("/dev/tcp/127.0.0.1/{port}");
        let script = format!("exec 3<>{to}; read -r word <&3; echo $word >&3; echo bye >{to}");
        let host = format!("localhost:{port}");
        world.cordon(&["exec", "--allow-host", &host, "--", "bash", "-c", &script]).ok();
        assert_eq!(server.join().unwrap(), "ready\nbye\n");
    });
}

#[test]
fn a_name_does_not_lead_to_an_address_that_was_not_named() {
    let (mut world, site) = (World::new(), Site::saying("hello"));
    if !world.know_only("127.0.0.2 www.docs.test\n") {
        return;
    }
    let script = format!("curl -fsS http://www.docs.test:{}/", site.address.port());
    world.sh(&script).ok();
    site.take();
    for flag in ["--autonomy=high", "--allow-host=*.docs.test", "--allow-host=www.docs.test"] {
        world.exec(&[flag], &script).exits(22).says(&format!("--allow-host {}", site.host()));
    }
    assert_eq!(site.take(), [""; 0]);
    world.exec(&["--allow-host=*.docs.test", "--allow-host", &site.host()], &script).ok();
}

#[test]
fn the_callers_proxy_carries_allowed_hosts_only() {
    let (mut world, upstream) = (World::new(), Site::saying("hello"));
    if !world.know_only("127.0.0.2 inner.docs.test\n") {
        return;
    }
    world.set_env("ALL_PROXY", format!("http://me:secret@{}", upstream.host()));
    let flags = ["--allow-host", "*.docs.test"];
    for (curl, asked) in
        CURLS.into_iter().zip(["GET http://a.docs.test/ ", "CONNECT a.docs.test:80 "])
    {
        let ran = world.exec(&flags, &format!("{curl} http://a.docs.test/ && env")).ok();
        assert!(ran.stdout.starts_with("hello") && !ran.stdout.contains("secret"));
        let head = upstream.take().remove(0);
        assert!(head.starts_with(asked) && head.contains("Basic bWU6c2VjcmV0"), "{head}");
        for host in ["adocs.test", "a.docs.test.other.test", "inner.docs.test"] {
            world.exec(&flags, &format!("! {curl} http://{host}/")).ok().says("blocked");
        }
        assert_eq!(upstream.take(), [""; 0]);
    }
}

#[test]
fn the_model_is_told_of_a_block_that_its_command_hid() {
    let (mut world, site) = (World::new(), Site::saying(""));
    let quiet = format!("curl -fsp {0} {0}; true", site.url("/"));
    let server = world.script([bash(&quiet), bash("true"), say("Done.")]);
    world.cordon(&["run", "worker", "Go.", "--autonomy", "medium"]).ok();
    let told =
        server.results().into_iter().map(|result| result.text.matches("--allow-host").count());
    assert_eq!(told.collect::<Vec<_>>(), [1, 0]);
}

#[test]
fn a_person_is_asked_once_for_each_host() {
    let (world, site) = (World::new(), Site::saying("hello"));
    let url = site.url("/[1-3]");
    let flags = ["exec", "--autonomy", "medium", "--", "curl", "-fZ", "--parallel-immediate", &url];
    let run = world.background(&flags);
    assert_eq!(world.reaches(&run.id, "waiting")["ask"]["what"], site.host());
    assert_eq!(site.take(), [""; 0]);
    world.cordon(&["approve", &run.id]).ok();
    world.reaches(&run.id, "done");
    assert_eq!((world.network_events("ask").len(), site.take().len()), (1, 3));
}

#[test]
fn on_the_hosts_loopback_the_proxy_answers_no_other_user() {
    if !nix::unistd::geteuid().is_root() {
        return cannot_run("it needs root, to act as two users");
    }
    let (mut world, site) = (World::new(), Site::saying("hello"));
    world.wrapper = ["bwrap", "--dev-bind", "/", "/", "--unshare-user", "--disable-userns"]
        .map(Into::into)
        .into();
    let args = ["exec", "--allow-host", &site.host(), "--", "sh", "-c", "echo $http_proxy; cat"];
    let mut command = world.cordon_command(&args);
    let mut agent = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let proxy = BufReader::new(agent.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    world.wrapper.clear();
    let curl = format!("curl -qfsS --proxy {proxy} {}", site.url("/"));
    assert_eq!(world.sh(&curl).ok().stdout, "hello");
    assert_eq!(site.take().len(), 1);
    let stranger = world.sh(&format!("setpriv --reuid 4242 --regid 4242 --clear-groups {curl}"));
    assert_ne!(stranger.says("curl: (5").code, Some(0));
    assert_eq!(site.take(), [""; 0]);
    assert!(agent.wait().unwrap().success());
}
