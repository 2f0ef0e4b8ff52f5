//! What the server answers to one request, in no provider's format.

use serde_json::{Value, json};

#[derive(Clone, Debug)]
pub struct Reply {
    pub(super) blocks: Vec<Block>,
    pub(super) ending: Ending,
    /// Fresh input, output, and input read from the cache.
    pub(super) usage: [u64; 3],
    pub(super) status: u16,
    pub(super) headers: Vec<(String, String)>,
    /// A body to send in place of the blocks.
    pub(super) raw: Option<Vec<u8>>,
}

#[derive(Clone, Debug)]
pub(super) enum Block {
    Text(String),
    Thinking(String),
    Redacted,
    Call { name: String, arguments: String },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    Whole,
    MaxTokens,
    Cut,
    Stall,
    Endless,
}

pub fn say(text: impl Into<String>) -> Reply {
    Reply::default().say(text)
}

pub fn call(name: &str, arguments: Value) -> Reply {
    Reply::default().call(name, arguments)
}

pub fn bash(command: &str) -> Reply {
    call("Bash", json!({"command": command}))
}

/// Starts a reply and sends no more until the client hangs up.
pub fn stall() -> Reply {
    Reply::default().stall()
}

/// An error in the provider's shape. It asks for a retry at once, unless `header` says otherwise.
pub fn status(status: u16, message: &str) -> Reply {
    Reply { status, ..say(message) }
}

/// These bytes as the body of a 200.
pub fn raw(body: impl Into<Vec<u8>>) -> Reply {
    Reply { raw: Some(body.into()), ..Reply::default() }
}

impl Default for Reply {
    fn default() -> Self {
        let (blocks, headers) = (Vec::new(), Vec::new());
        Self { blocks, ending: Ending::Whole, usage: [100, 10, 0], status: 200, headers, raw: None }
    }
}

impl Reply {
    fn and(mut self, block: Block) -> Self {
        self.blocks.push(block);
        self
    }

    pub fn say(self, text: impl Into<String>) -> Self {
        self.and(Block::Text(text.into()))
    }

    pub fn call(self, name: &str, arguments: Value) -> Self {
        self.call_raw(name, &arguments.to_string())
    }

    /// A call whose arguments need not be JSON.
    pub fn call_raw(self, name: &str, arguments: &str) -> Self {
        self.and(Block::Call { name: name.into(), arguments: arguments.into() })
    }

    pub fn think(self, thought: &str) -> Self {
        self.and(Block::Thinking(thought.into()))
    }

    pub fn redacted(self) -> Self {
        self.and(Block::Redacted)
    }

    /// In place of 100 tokens in, 10 out and none cached.
    pub fn usage(self, input: u64, output: u64, cached: u64) -> Self {
        Self { usage: [input, output, cached], ..self }
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Ends as a reply does when it reaches the output limit.
    pub fn max_tokens(self) -> Self {
        Self { ending: Ending::MaxTokens, ..self }
    }

    /// Closes the connection cleanly, just before the reply would say that it is whole.
    pub fn cut(self) -> Self {
        Self { ending: Ending::Cut, ..self }
    }

    /// Like `cut`, but holds the connection until the client hangs up.
    pub fn stall(self) -> Self {
        Self { ending: Ending::Stall, ..self }
    }

    /// Repeats the body until the client hangs up.
    pub fn endless(self) -> Self {
        Self { ending: Ending::Endless, ..self }
    }
}
