//! The launch.
