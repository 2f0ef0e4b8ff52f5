//! Sets files' times in batches, on threads of their own, while the caller goes on with its work.
//! A trip to the broker for each file would be most of the cost of unpacking an archive.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread;

use nix::errno::Errno;

use super::batch_format::{ALL_SET, BATCH, Times};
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
    let mut times = [[0; size_of::<Times>()]; BATCH];
    let times = times.get_mut(..files.len()).ok_or(ErrorKind::InvalidData)?;
    channel.read_exact(times.as_flattened_mut())?;
    let all_set = files
        .into_iter()
        .zip(times)
        .all(|(file, times)| metadata::set_times(&Pinned(file), times, layout).is_ok());
    channel.write_all(&[if all_set { ALL_SET } else { !ALL_SET }])
}
