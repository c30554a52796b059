//! One context's memory, as the library and the driver each see it.
//!
//! Control words are atomics. Packets are plain cells, so loom reports any two accesses to one that
//! nothing orders.

use std::rc::Rc;

use loom::cell::Cell;
use loom::sync::atomic::{AtomicU64, Ordering};
use uapi::hw;
use uapi::packet::Packet;
use zerocopy::FromBytes;

pub const ENTRIES: u32 = hw::MIN_RING_ENTRIES;

pub const FENCE: usize = 0;
/// Only as far as its count of events.
pub const DESCRIPTOR: usize = 32;
pub const RING: usize = 64;
pub const PACKETS: usize = RING + size_of::<hw::Ring>();
/// One packet that is not in the ring.
pub const CALLED: usize = RING + hw::ring_bytes(ENTRIES) as usize;

pub struct Memory {
    words: Vec<AtomicU64>,
    packets: Vec<Cell<Packet>>,
}

impl Memory {
    pub fn new() -> Rc<Self> {
        Rc::new(Self {
            words: (0..PACKETS / size_of::<u64>()).map(|_| AtomicU64::new(0)).collect(),
            packets: (0..=ENTRIES).map(|_| Cell::default()).collect(),
        })
    }

    pub fn word(&self, address: usize) -> &AtomicU64 {
        &self.words[address / size_of::<u64>()]
    }

    pub fn packet(&self, address: usize) -> &Cell<Packet> {
        &self.packets[(address - PACKETS) / size_of::<Packet>()]
    }
}

/// The library's view from an address on, which orders nothing.
pub struct Storage(pub Rc<Memory>, pub usize);

impl Storage {
    pub fn load(&self, offset: usize) -> u64 {
        self.0.word(self.1 + offset).load(Ordering::Relaxed)
    }

    pub fn store(&self, offset: usize, value: u64) {
        self.0.word(self.1 + offset).store(value, Ordering::Relaxed);
    }

    pub fn store_bytes(&self, offset: usize, bytes: &[u8]) {
        self.0.packet(self.1 + offset).set(Packet::read_from_bytes(bytes).unwrap());
    }

    pub fn handle(&self) -> u32 {
        1
    }

    pub fn offset(&self) -> usize {
        self.1
    }
}

/// The as-built transport's view of all the control words, which orders nothing.
pub struct View(pub Rc<Memory>);

impl View {
    pub fn size(&self) -> usize {
        PACKETS
    }

    pub fn load(&self, offset: usize) -> Option<u64> {
        Some(self.0.word(offset).load(Ordering::Relaxed))
    }

    pub fn store(&self, offset: usize, value: u64) -> Option<()> {
        self.0.word(offset).store(value, Ordering::Relaxed);
        Some(())
    }
}

/// The emulator's and the device's view, whose loads acquire and whose stores release.
pub struct Span(pub Rc<Memory>, pub usize);

impl Span {
    pub fn size(&self) -> usize {
        PACKETS - self.1
    }

    pub fn load(&self, offset: usize) -> Option<u64> {
        Some(self.0.word(self.1 + offset).load(Ordering::Acquire))
    }

    pub fn store(&self, offset: usize, value: u64) -> Option<()> {
        self.0.word(self.1 + offset).store(value, Ordering::Release);
        Some(())
    }
}
