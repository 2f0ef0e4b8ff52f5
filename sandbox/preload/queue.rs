//! The changes that tar has asked for, until they are known to be made.

use core::cell::UnsafeCell;
use core::ffi::c_int;
use core::mem;

use crate::batch_format::{ALL_MADE, BATCH, Change, OPEN_CHANNEL, SAME_MODE};
use crate::c::*;

/// The descriptors held here start at this number, so that tar never runs out because of them.
const OUT_OF_THE_WAY: c_int = 128;
/// A smaller batch is quicker one file at a time.
const WORTH_SENDING: usize = 4;

struct Batch {
    files: [c_int; BATCH],
    changes: [Change; BATCH],
    /// Each is looked up when it is first needed.
    inodes: [Option<u64>; BATCH],
    length: usize,
}

struct Queue {
    filling: Batch,
    /// Kept until the broker answers, so that a failure can be tried again and reported.
    sent: Batch,
    /// Negative, if there is none to be had.
    channel: Option<c_int>,
    failed: bool,
}

/// False, if there is no such file or no room for a copy of it.
pub fn push(file: c_int, change: Change) -> bool {
    // SAFETY: the call takes numbers.
    let copy = unsafe { fcntl(file, F_DUPFD_CLOEXEC, OUT_OF_THE_WAY) };
    if copy < 0 {
        return false;
    }
    with_queue(|queue| {
        let batch = &mut queue.filling;
        (batch.files[batch.length], batch.changes[batch.length]) = (copy, change);
        batch.inodes[batch.length] = None;
        batch.length += 1;
        if batch.length == BATCH {
            queue.flush();
        }
    });
    true
}

/// Whether a change waits for a file with this number, on any device.
pub fn holds(inode: u64) -> bool {
    with_queue(|queue| queue.filling.holds(inode) || queue.sent.holds(inode))
}

/// Waits for every change to be made. False, if any so far has failed.
pub fn settle() -> bool {
    with_queue(|queue| {
        queue.flush();
        queue.await_answer();
        !queue.failed
    })
}

fn with_queue<T>(act: impl FnOnce(&mut Queue) -> T) -> T {
    struct Only(UnsafeCell<Queue>);
    // SAFETY: GNU tar has one thread.
    unsafe impl Sync for Only {}
    const EMPTY: Batch =
        Batch { files: [0; BATCH], changes: [[0; 5]; BATCH], inodes: [None; BATCH], length: 0 };
    static QUEUE: Only =
        Only(UnsafeCell::new(Queue { filling: EMPTY, sent: EMPTY, channel: None, failed: false }));
    // SAFETY: there is one thread, and the queue calls none of the replacements in `tar.rs`.
    act(unsafe { &mut *QUEUE.0.get() })
}

impl Queue {
    fn flush(&mut self) {
        self.await_answer();
        // SAFETY: this request takes no memory.
        let open = || unsafe { ioctl(-1, OPEN_CHANNEL.into()) };
        if self.filling.length >= WORTH_SENDING
            && self.filling.send(*self.channel.get_or_insert_with(open))
        {
            mem::swap(&mut self.filling, &mut self.sent);
        } else {
            self.failed |= !self.filling.finish(false);
        }
    }

    fn await_answer(&mut self) {
        if let (Some(channel), 1..) = (self.channel, self.sent.length) {
            let mut answer = !ALL_MADE;
            // SAFETY: the call writes at most that one byte.
            if unsafe { read(channel, &mut answer, 1) } != 1 {
                // A late answer would be taken for the next batch's.
                self.channel = Some(-1);
            }
            self.failed |= !self.sent.finish(answer == ALL_MADE);
        }
    }
}

impl Batch {
    fn holds(&mut self, inode: u64) -> bool {
        let mut files = self.files.iter().zip(&mut self.inodes).take(self.length);
        files.any(|(&file, known)| *known.get_or_insert_with(|| Status::of(file).inode) == inode)
    }

    fn send(&self, channel: c_int) -> bool {
        let length = mem::offset_of!(Rights, 3) + self.length * size_of::<c_int>();
        let changes = &self.changes[..self.length];
        let message = Message {
            no_address: [0; 2],
            parts: &[Part(&0, 1), Part(changes.as_ptr().cast(), size_of_val(changes))],
            part_count: 2,
            control: &Rights(length, SOL_SOCKET, SCM_RIGHTS, self.files),
            control_length: length,
            flags: 0,
        };
        // SAFETY: all that the message points to outlives the call, and has the length given.
        unsafe { sendmsg(channel, &message, MSG_NOSIGNAL) > 0 }
    }

    /// Closes the files. Unless the broker has made their changes, they are made here. False on a failure.
    fn finish(&mut self, are_made: bool) -> bool {
        let mut all_made = true;
        for (&file, &change) in self.files.iter().zip(&self.changes).take(self.length) {
            all_made &= are_made || make_or_complain(file, change);
            // SAFETY: the descriptor is this batch's own.
            unsafe { close(file) };
        }
        self.length = 0;
        all_made
    }
}

fn make_or_complain(file: c_int, [times @ .., mode]: Change) -> bool {
    let (mut link, mut name) = ([0; 32], [0_u8; 4096]);
    // SAFETY: each call writes within the length given, which leaves both strings their last zero.
    unsafe {
        snprintf(link.as_mut_ptr(), link.len(), c"/proc/self/fd/%d".as_ptr(), file);
        let (result, verb) = match mode {
            SAME_MODE => (utimensat(file, c"".as_ptr(), Some(&times), AT_EMPTY_PATH), c"utime"),
            _ => (fchmodat(AT_FDCWD, link.as_ptr(), mode as u32, 0), c"change mode"),
        };
        if result != 0 {
            readlink(link.as_ptr(), name.as_mut_ptr(), name.len() - 1);
            name.iter_mut()
                .filter(|byte| !matches!(byte, 0 | b' '..=b'~'))
                .for_each(|it| *it = b'?');
            dprintf(2, c"tar: %s: Cannot %s: %m\n".as_ptr(), name.as_ptr(), verb.as_ptr());
        }
        result == 0
    }
}
