//! Sets times and modes in batches, on threads of their own, while the caller goes on with its work.
//! A trip to the broker for each file would be most of the cost of unpacking an archive.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread;

use nix::errno::Errno;

use super::batch_format::{ALL_MADE, BATCH, Change, SAME_MODE};
use super::call::Answer;
use super::metadata;
use super::paths::Pinned;
use crate::descriptors;
use crate::layout::Layout;

/// A caller that gets no channel makes its calls one by one.
const MOST_CHANNELS: usize = 16;

/// Each channel's thread holds a share of `layout`, which is how they are counted.
pub fn open_channel(layout: &Arc<Layout>) -> nix::Result<Answer> {
    if Arc::strong_count(layout) > MOST_CHANNELS {
        return Err(Errno::EAGAIN);
    }
    let (ours, theirs) = UnixStream::pair().map_err(|_| Errno::EMFILE)?;
    let layout = Arc::clone(layout);
    let serve = move || while answer(&ours, &layout).is_ok() {};
    thread::Builder::new().spawn(serve).map_err(|_| Errno::EAGAIN)?;
    Ok(Answer::Descriptor(theirs.into(), true))
}

fn answer(mut channel: &UnixStream, layout: &Layout) -> io::Result<()> {
    let files = descriptors::receive(channel.as_fd())?;
    let mut changes = [[0; size_of::<Change>()]; BATCH];
    let changes = changes.get_mut(..files.len()).ok_or(ErrorKind::InvalidData)?;
    channel.read_exact(changes.as_flattened_mut())?;
    let all_made = files
        .into_iter()
        .zip(changes)
        .all(|(file, change)| make(&Pinned(file), change, layout).is_ok());
    channel.write_all(&[if all_made { ALL_MADE } else { !ALL_MADE }])
}

fn make(file: &Pinned, change: &[u8], layout: &Layout) -> nix::Result<()> {
    metadata::check_changeable(file, layout)?;
    match metadata::word(change, 4) {
        SAME_MODE => metadata::set_times(file, metadata::decode_times(change, 1)),
        mode => metadata::set_mode(file, mode as libc::mode_t),
    }
}
