//! The tool channel, between the supervisor and the confined tool server.
