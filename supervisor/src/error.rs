//! The one error that reaches users: what failed, on what, and what to do about it.

use std::fmt::Display;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Whose fault it was, which decides the exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Failed,
    /// Bad arguments, config or agent file.
    Usage,
    /// This host cannot keep a promise or a restriction.
    CannotEnforce,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: Kind,
    pub message: String,
}

impl Error {
    pub fn failed(message: impl Display) -> Self {
        Self { kind: Kind::Failed, message: message.to_string() }
    }

    pub fn usage(message: impl Display) -> Self {
        Self { kind: Kind::Usage, message: message.to_string() }
    }

    pub fn cannot_enforce(message: impl Display) -> Self {
        Self { kind: Kind::CannotEnforce, message: message.to_string() }
    }
}

/// Turns another library's error into a failure that says what was being done.
pub trait Context<T> {
    fn context<D: Display>(self, doing: impl FnOnce() -> D) -> Result<T>;
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn context<D: Display>(self, doing: impl FnOnce() -> D) -> Result<T> {
        self.map_err(|cause| Error::failed(format!("{}: {cause}", doing())))
    }
}
