//! The warden channel, between the supervisor and the trusted half of a worker.
