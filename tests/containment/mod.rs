//! Each promise, probed from inside the sandbox against canaries.

mod worker;
