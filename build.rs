//! Links the worker at a fixed address, which spares each launch its relocations and each agent
//! their memory. Nothing is lost: an agent can read the tool server's addresses, and the warden's are the same.

fn main() {
    println!("cargo::rustc-link-arg-bin=cordon-worker=-no-pie");
    println!("cargo::rerun-if-changed=build.rs");
}
