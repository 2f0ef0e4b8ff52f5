//! Why a sandbox could not be built.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

/// Says which step another library's error came from.
pub trait Doing<T> {
    /// `step` completes "cannot …".
    fn doing(self, step: impl Display) -> Result<T>;
}

impl<T, E: Display> Doing<T> for Result<T, E> {
    fn doing(self, step: impl Display) -> Result<T> {
        self.map_err(|cause| Error(format!("cannot {step}: {cause}")))
    }
}
