//! The waits of one context, and the arming of their fences.
//!
//! A watch is a socket pair. Closing our end makes the client's readable for good, which cannot
//! block us, and the client cancels by closing its own.

use std::mem::offset_of;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;
use std::sync::atomic::{self, Ordering};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use uapi::hw::{ContextDescriptor, FENCE_FAILED, Fence};

use super::{MAX_WATCHES, errno};
use crate::lock;
use crate::region::Span;

const WAKE_AT: usize = offset_of!(Fence, wake_at);

pub struct Awaited {
    pub handle: u32,
    pub fence: Span,
    pub value: u64,
}

impl Awaited {
    fn current(&self) -> u64 {
        let words = [offset_of!(Fence, device), offset_of!(Fence, host)];
        words.into_iter().filter_map(|word| self.fence.load(word)).max().unwrap_or(0)
    }

    fn is_reached(&self) -> bool {
        self.current() >= self.value.min(FENCE_FAILED)
    }

    /// Lowers the fence's threshold to what this point still cares about.
    fn arm(&self) {
        let wanted = if self.is_reached() { FENCE_FAILED } else { self.value.min(FENCE_FAILED) };
        let armed = self.fence.load(WAKE_AT).filter(|&armed| armed != 0);
        self.fence.store(WAKE_AT, armed.map_or(wanted, |armed| armed.min(wanted)));
    }
}

struct Watch {
    points: Vec<Awaited>,
    any: bool,
    socket: UnixStream,
}

impl Watch {
    fn is_over(&self) -> bool {
        if self.any {
            return self.points.iter().any(Awaited::is_reached);
        }
        self.points.iter().all(Awaited::is_reached)
            || self.points.iter().any(|point| point.current() >= FENCE_FAILED)
    }

    fn is_cancelled(&self) -> bool {
        poll(&mut [PollFd::new(self.socket.as_fd(), PollFlags::empty())], PollTimeout::ZERO)
            == Ok(1)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        // Closing alone would not do if a child process has inherited our end.
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
    }
}

#[derive(Default)]
struct State {
    watches: Vec<Watch>,
    events_seen: u64,
    interrupts: u64,
    late_wakeups: u64,
}

impl State {
    /// Ends the watches that are over or `doomed`, arms the rest, and says how many were over.
    fn rescan(&mut self, doomed: impl Fn(&Watch) -> bool) -> usize {
        let mut over = 0;
        loop {
            for point in self.watches.iter().flat_map(|watch| &watch.points) {
                point.fence.store(WAKE_AT, 0);
            }
            over += self.watches.extract_if(.., |watch| watch.is_over()).count();
            self.watches.retain(|watch| !doomed(watch));
            self.watches.iter().flat_map(|watch| &watch.points).for_each(Awaited::arm);
            // Pairs with the signaller's barrier between writing the fence and reading `wake_at`.
            // Either it sees our threshold or we see its value.
            atomic::fence(Ordering::SeqCst);
            if !self.watches.iter().any(Watch::is_over) {
                return over;
            }
        }
    }
}

pub struct Watches {
    descriptor: Span,
    state: Mutex<State>,
}

impl Watches {
    pub fn new(descriptor: Span) -> Self {
        Self { descriptor, state: Mutex::default() }
    }

    pub fn add(&self, points: Vec<Awaited>, any: bool) -> Result<OwnedFd, Errno> {
        let mut state = lock(&self.state);
        if state.watches.len() >= MAX_WATCHES as usize {
            state.rescan(Watch::is_cancelled);
            if state.watches.len() >= MAX_WATCHES as usize {
                return Err(Errno::EDQUOT);
            }
        }
        let (socket, clients_end) = UnixStream::pair().map_err(errno)?;
        state.watches.push(Watch { points, any, socket });
        state.rescan(|_| false);
        Ok(clients_end.into())
    }

    pub fn rescan(&self) {
        lock(&self.state).rescan(|_| false);
    }

    pub fn end_where(&self, doomed: impl Fn(&Awaited) -> bool) {
        lock(&self.state).rescan(|watch| watch.points.iter().any(&doomed));
    }

    /// Acts on an interrupt, which may be for another context, or on the timer.
    pub fn service(&self, is_timer: bool) {
        let mut state = lock(&self.state);
        let events = self.descriptor.load(offset_of!(ContextDescriptor, events)).unwrap_or(0);
        if std::mem::replace(&mut state.events_seen, events) != events {
            state.interrupts += 1;
            state.rescan(|_| false);
        } else if is_timer {
            state.late_wakeups += state.rescan(Watch::is_cancelled) as u64;
        }
    }

    /// Interrupts, and waits that the timer had to end.
    pub fn counts(&self) -> (u64, u64) {
        let state = lock(&self.state);
        (state.interrupts, state.late_wakeups)
    }
}
