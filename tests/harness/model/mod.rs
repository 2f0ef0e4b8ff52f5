//! A scripted model server, which speaks every provider's format on one loopback port.
//!
//! ```text
//! let server = world.script([call("Read", json!({"file_path": "a"})), bash("ls"), say("Done.")]);
//! world.cordon(&["run", "worker", "Look."]).ok();
//! assert!(server.results()[0].text.contains("..."));
//!
//! let server = world.serve(|request| match (request.prompt.as_str(), request.turn) { ... });
//! ```

mod reply;
mod request;
mod responses;
mod server;
mod wire;

pub use reply::{Reply, bash, call, raw, say, stall, status};
pub use request::{Format, Request, ToolResult};
pub use server::{KEY, Server};

use super::World;

impl World {
    /// Points this world at a server that gives `replies` in order. Keep it while agents run.
    #[must_use]
    pub fn script(&mut self, replies: impl IntoIterator<Item = Reply>) -> Server {
        self.attach(Server::script(replies))
    }

    /// Points this world at a server that asks `answer`, from one thread for each request.
    #[must_use]
    pub fn serve(&mut self, answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Server {
        self.attach(Server::start(answer))
    }

    /// Chooses the format that agents speak, which is Anthropic's at first.
    pub fn speak(&mut self, format: Format) {
        self.set_env("CORDON_MODEL", format.model());
    }

    fn attach(&mut self, server: Server) -> Server {
        for (name, value) in server.env() {
            self.set_env(name, value);
        }
        if !self.env.iter().any(|(name, _)| name == "CORDON_MODEL") {
            self.speak(Format::Anthropic);
        }
        server
    }
}
