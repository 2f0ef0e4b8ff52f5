//! What passes between the broker and the library in `preload`, which compiles this file too.
//!
//! A batch is one byte that carries descriptors, then the [`Change`] for each. One byte answers it.

/// An ioctl, on no descriptor, that returns a stream socket for batches.
pub const OPEN_CHANNEL: u32 = 0x636f_7264;

/// The most files in a batch. Past 64 descriptors, the warden would wait for a larger table.
pub const BATCH: usize = 32;

/// Any other answer means that some file was refused.
pub const ALL_MADE: u8 = 1;

/// Two `timespec`s, as `utimensat` takes them, and a mode. The times count only with [`SAME_MODE`].
pub type Change = [i64; 5];

pub const SAME_MODE: i64 = -1;
