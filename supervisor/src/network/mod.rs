//! Every way out to the network, for the supervisor and for the agents that it confines.

pub mod client;
