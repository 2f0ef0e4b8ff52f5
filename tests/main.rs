//! End-to-end tests of the real binaries, one module per subject.

pub mod agents;
pub mod containment;
pub mod delegation;
pub mod harness;
pub mod network;
pub mod profiles;
pub mod providers;
pub mod runs;
pub mod tools;
pub mod worktrees;
