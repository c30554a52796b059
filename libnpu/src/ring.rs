//! The host's side of a ring. Indices run freely, and are masked only to find a packet's place.

use std::fmt;
use std::mem::offset_of;
use std::sync::atomic::{AtomicU64, Ordering};

use uapi::hw::{self, packet_offset};
use uapi::packet::Packet;
use zerocopy::IntoBytes;

use crate::barrier;
use crate::memory::Storage;
use crate::timeline::Timeline;
use crate::transport::Transport;

const SLEEP: usize = offset_of!(hw::Ring, sleep);

/// Its user has checked for a fork.
pub struct Ring {
    storage: Storage,
    pub entries: u32,
    pub queue: u32,
    /// Our own copy, since the shared one may be uncached.
    tail: AtomicU64,
    /// The sleep flag that was last answered, so that one sleep costs one doorbell.
    answered: AtomicU64,
}

impl Ring {
    pub fn new(storage: Storage, entries: u32, queue: u32) -> Self {
        Self { storage, entries, queue, tail: AtomicU64::new(0), answered: AtomicU64::new(0) }
    }

    /// Counts the packets that the device has finished.
    pub fn head(&self) -> Timeline<'_> {
        Timeline(&self.storage)
    }

    /// Counts the packets submitted.
    pub fn tail(&self) -> u64 {
        self.tail.load(Ordering::Relaxed)
    }

    /// The failed fence value that stands for the context's fault, if it has one.
    pub fn failure(&self) -> Option<u64> {
        let failure = self.storage.load(offset_of!(hw::Ring, failure));
        barrier::acquire();
        (failure != 0).then_some(failure)
    }

    /// Submits packets. There must be room, and only one thread may do this at a time.
    pub fn push(&self, packets: &[Packet], transport: &dyn Transport) {
        let mut tail = self.tail();
        for packet in packets {
            self.storage.store_bytes(packet_offset(tail, self.entries) as usize, packet.as_bytes());
            tail += 1;
        }
        self.tail.store(tail, Ordering::Relaxed);
        barrier::release();
        self.storage.store(offset_of!(hw::Ring, tail), tail);
        // Pairs with the device's barrier between setting its sleep flag and rereading the tail.
        // Either it sees this tail or we see the flag, so it never sleeps on a submission.
        barrier::full();
        self.wake(transport);
    }

    /// Makes the device look at its awaited fence again. A full barrier must come first.
    pub fn wake_if_blocked(&self, transport: &dyn Transport) {
        if self.head().value() != self.tail() {
            self.wake(transport);
        }
    }

    fn wake(&self, transport: &dyn Transport) {
        let sleep = self.storage.load(SLEEP);
        if sleep % 2 == 1 && self.answered.swap(sleep, Ordering::Relaxed) != sleep {
            // The doorbell must not reach the device ahead of our reading of its flag.
            barrier::full();
            transport.doorbell(self.queue);
        }
    }
}

impl fmt::Display for Ring {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let state = if self.storage.load(SLEEP) % 2 == 1 { "asleep" } else { "awake" };
        let (queue, head, tail) = (self.queue, self.head().value(), self.tail());
        write!(f, "queue {queue} is {state} with {head} of {tail} packets done")
    }
}
