//! TLS under an authority that only the caller trusts.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use serde_json::json;

use crate::harness::World;
use crate::harness::model::{call, say};

/// Serves `page.txt`, under a certificate from `~/ca.pem`.
struct SecureSite {
    server: Child,
    host: String,
}

impl SecureSite {
    fn start(world: &World) -> Self {
        let request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256";
        let script = format!(
            "cd && echo hello >page.txt && {request} -subj /CN=ca -keyout ca.key -out ca.pem &&
             {request} -subj /CN=site -CA ca.pem -CAkey ca.key -keyout site.key -out site.pem \
               -addext subjectAltName=IP:127.0.0.2 -addext basicConstraints=CA:FALSE"
        );
        world.sh(&script).ok();
        let mut command = world.command("openssl");
        command.args("s_server -WWW -accept 127.0.0.2:0 -cert site.pem -key site.key".split(' '));
        command.current_dir(&world.home).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut server = command.spawn().unwrap();
        let mut lines = BufReader::new(server.stdout.as_mut().unwrap()).lines();
        let host = lines.find_map(|line| Some(line.unwrap().strip_prefix("ACCEPT ")?.into()));
        Self { host: host.unwrap(), server }
    }
}

impl Drop for SecureSite {
    fn drop(&mut self) {
        self.server.kill().and_then(|()| self.server.wait()).unwrap();
    }
}

#[test]
fn commands_and_web_fetch_trust_what_the_caller_does() {
    let mut world = World::new();
    let site = SecureSite::start(&world);
    let (url, flags) = (format!("https://{}/page.txt", site.host), ["--allow-host", &site.host]);
    let fetch = || [call("WebFetch", json!({"url": url})), say("Done.")];
    let server = world.script([fetch(), fetch()].concat());
    let run = [&["run", "worker", "Go."][..], &flags].concat();

    world.exec(&flags, &format!("curl {url}")).exits(60);
    world.cordon(&run).ok();
    world.set_env("SSL_CERT_FILE", world.home.join("ca.pem"));
    assert_eq!(world.exec(&flags, &format!("curl -sS {url}")).ok().stdout, "hello\n");
    world.cordon(&run).ok();
    let results = server.results();
    assert!(results[0].is_error && results[0].text.contains("certificate"), "{results:?}");
    assert_eq!(results[1].text, "hello\n");
}

#[test]
fn a_private_key_beside_the_certificates_stays_unread() {
    let mut world = World::new();
    let site = SecureSite::start(&world);
    world.sh("cd && cat ca.pem ca.key >both.pem && openssl rehash .").ok();
    world.set_env("SSL_CERT_DIR", world.home.clone());
    world.set_env("NODE_EXTRA_CA_CERTS", world.home.join("both.pem"));
    let probe = r#"cat "$SSL_CERT_DIR"/* "$NODE_EXTRA_CA_CERTS"; true"#;
    assert!(world.sh(probe).stdout.contains("PRIVATE KEY"));
    let seen = world.exec(&["--allow-host", &site.host], probe).ok().stdout;
    assert!(seen.contains("CERTIFICATE") && !seen.contains("PRIVATE KEY"), "{seen}");
}
