//! One context's watch table, which its client's threads share with the interrupt thread.

use std::mem::offset_of;
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;
use std::sync::atomic::{self, Ordering};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use sequencer::{FenceMemory, Waiter, WatchTable};
use uapi::hw::ContextDescriptor;
use uapi::ioctl::Point;

use super::errno;
use crate::lock;
use crate::region::Span;

impl FenceMemory for Span {
    fn size(&self) -> usize {
        self.size()
    }

    fn load(&self, offset: usize) -> u64 {
        self.load(offset).unwrap_or(0)
    }

    fn store(&self, offset: usize, value: u64) {
        self.store(offset, value);
    }

    fn full_barrier() {
        atomic::fence(Ordering::SeqCst);
    }
}

/// Our end of a socket pair.
struct Socket(UnixStream);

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

#[derive(Default)]
struct State {
    table: WatchTable<Span, Socket>,
    events_seen: u64,
    interrupts: u64,
    late_wakeups: u64,
}

pub struct Watches {
    descriptor: Span,
    state: Mutex<State>,
}

impl Watches {
    pub fn new(descriptor: Span) -> Self {
        Self { descriptor, state: Mutex::default() }
    }

    /// Returns the client's end of the watch.
    pub fn add(
        &self,
        points: &[Point],
        flags: u32,
        find: impl Fn(u32) -> Option<(Span, u32)>,
    ) -> Result<OwnedFd, Errno> {
        let (ours, clients) = UnixStream::pair().map_err(errno)?;
        let added = lock(&self.state).table.add(points, flags, find, Socket(ours));
        added.map(|()| clients.into()).map_err(|error| Errno::from_raw(error as i32))
    }

    pub fn rescan(&self) {
        lock(&self.state).table.rescan();
    }

    pub fn forget_buffer(&self, handle: u32) {
        lock(&self.state).table.forget_buffer(handle);
    }

    pub fn end_all(&self) {
        lock(&self.state).table.end_all();
    }

    /// Acts on an interrupt, which may be for another context, or on the timer.
    pub fn service(&self, is_timer: bool) {
        let mut state = lock(&self.state);
        let events = self.descriptor.load(offset_of!(ContextDescriptor, events)).unwrap_or(0);
        if std::mem::replace(&mut state.events_seen, events) != events {
            state.interrupts += 1;
            state.table.rescan();
        } else if is_timer {
            state.late_wakeups += state.table.recheck() as u64;
        }
    }

    /// Interrupts, and waits that the timer had to end.
    pub fn counts(&self) -> (u64, u64) {
        let state = lock(&self.state);
        (state.interrupts, state.late_wakeups)
    }
}
