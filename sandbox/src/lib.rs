//! A [`Confinement`], and the Linux mechanisms that enforce it.
//! This crate knows nothing of agents or git, and holds all of cordon's `unsafe`.
#![allow(unsafe_code)]

mod confinement;
pub mod terminal;

pub use confinement::{Access, Confinement, Grant, Mode, Network};
