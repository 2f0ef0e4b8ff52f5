//! What passes between the broker and `preload/tar.rs`, which compiles this file too.
//!
//! A batch is one byte that carries descriptors, then the [`Times`] of each. One byte answers it.

/// An ioctl, on no descriptor, that returns a stream socket for batches.
pub const OPEN_CHANNEL: u32 = 0x636f_7264;

/// The most files in a batch. Past 64 descriptors, the warden would wait for a larger table.
pub const BATCH: usize = 32;

/// Any other answer means that some file was refused.
pub const ALL_SET: u8 = 1;

/// Two `timespec`s, as `utimensat` takes them.
pub type Times = [i64; 4];
