//! What the end-to-end tests stand on.

pub mod hosts;
pub mod live;
pub mod model;
pub mod programs;
mod world;

pub use world::{Ran, World, eventually};
