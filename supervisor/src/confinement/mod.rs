//! The confinement.
