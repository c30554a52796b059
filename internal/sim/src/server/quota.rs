//! Limits the buffers of the server's clients.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use nix::errno::Errno;

/// Each buffer is a mapping here, and a process that runs out of those (65,530 by default) cannot
/// even start a thread. So every context may have a few, and the rest are shared.
const RESERVED_BUFFERS: usize = 128;
const SHARED_BUFFERS: usize = 40_000;
/// For a context that has the server to itself.
pub const MOST_BUFFERS: usize = RESERVED_BUFFERS + SHARED_BUFFERS;

/// Counts one context's buffers, against all of the server's.
pub struct Quota {
    own: usize,
    shared: Arc<AtomicUsize>,
}

impl Quota {
    pub fn new(shared: Arc<AtomicUsize>) -> Self {
        Self { own: 0, shared }
    }

    pub fn take(&mut self) -> Result<(), Errno> {
        if self.own >= RESERVED_BUFFERS {
            let one_more = |used| (used < SHARED_BUFFERS).then_some(used + 1);
            self.shared.fetch_update(Relaxed, Relaxed, one_more).map_err(|_| Errno::ENOBUFS)?;
        }
        self.own += 1;
        Ok(())
    }

    pub fn give_back(&mut self) {
        self.own -= 1;
        self.shared.fetch_sub((self.own >= RESERVED_BUFFERS).into(), Relaxed);
    }
}

impl Drop for Quota {
    fn drop(&mut self) {
        self.shared.fetch_sub(self.own.saturating_sub(RESERVED_BUFFERS), Relaxed);
    }
}
