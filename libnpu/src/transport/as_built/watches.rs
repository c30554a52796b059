//! The watch table for fences that this process's own sequencer signals.

use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{self, Ordering};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use sequencer::{FenceMemory, Waiter, WatchTable};
use uapi::ioctl::Point;

use crate::error::errno_of;
use crate::memory::View;

pub type Watches = WatchTable<View, Socket>;

impl FenceMemory for View {
    fn size(&self) -> usize {
        self.size()
    }

    fn load(&self, offset: usize) -> u64 {
        self.load(offset).unwrap_or(0)
    }

    fn store(&self, offset: usize, value: u64) {
        self.store(offset, value);
    }

    /// Every signaller is a thread of this process, so no device barrier is needed.
    fn full_barrier() {
        atomic::fence(Ordering::SeqCst);
    }
}

/// Our end of a socket pair.
pub struct Socket(UnixStream);

impl Drop for Socket {
    fn drop(&mut self) {
        // Closing alone would not do if a child process has inherited our end.
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

impl Waiter for Socket {
    fn is_closed(&self) -> bool {
        poll(&mut [PollFd::new(self.0.as_fd(), PollFlags::empty())], PollTimeout::ZERO) == Ok(1)
    }
}

/// Returns the caller's end of the watch.
pub fn add(
    watches: &mut Watches,
    points: &[Point],
    flags: u32,
    find: impl Fn(u32) -> Option<(View, u32)>,
) -> Result<OwnedFd, Errno> {
    let (ours, callers) = UnixStream::pair().map_err(errno_of)?;
    let added = watches.add(points, flags, find, Socket(ours));
    added.map(|()| callers.into()).map_err(|error| Errno::from_raw(error as i32))
}
