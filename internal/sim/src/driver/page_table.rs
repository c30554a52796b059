//! A context's page tables, and the choice of addresses in them.

use std::ops::Range;

use nix::errno::Errno;
use sequencer::Placement;
use uapi::hw::*;
use uapi::ioctl::{BUFFER_CONTROL, BUFFER_READ_ONLY};

use crate::region::Span;

const ENTRY: u64 = size_of::<u64>() as u64;
const LEAVES: u64 = ROOT_ENTRIES * ENTRY;
/// The root and then every leaf, of which only those in use are ever touched.
pub const TABLE_BYTES: usize = (LEAVES + ROOT_ENTRIES * LEAF_ENTRIES * ENTRY) as usize;

pub struct PageTable {
    memory: Span,
    pub bus_address: u64,
    placement: Placement,
}

impl PageTable {
    pub fn new(memory: Span, bus_address: u64) -> Self {
        Self { memory, bus_address, placement: Placement::default() }
    }

    /// Takes the `fixed` address, or a free one with an unmapped page on each side.
    pub fn place(&mut self, fixed: Option<u64>, size: u64) -> Result<u64, Errno> {
        self.placement.take(fixed, size).map_err(|problem| Errno::from_raw(problem as i32))
    }

    /// Maps a range from [`Self::place`], for a buffer with these `BUFFER_*` flags.
    pub fn map(&mut self, address: u64, size: u64, bus_address: u64, buffer_flags: u32) {
        let bit = |flag, bit| if buffer_flags & flag != 0 { bit } else { 0 };
        let flags =
            PTE_VALID | bit(BUFFER_READ_ONLY, PTE_READ_ONLY) | bit(BUFFER_CONTROL, PTE_CONTROL);
        let pages = address >> PAGE_SHIFT..(address + size) >> PAGE_SHIFT;
        self.set(pages.clone(), |index| (bus_address + index * PAGE_SIZE) | flags);
        for root_index in pages.start / LEAF_ENTRIES..pages.end.div_ceil(LEAF_ENTRIES) {
            let leaf = self.bus_address + LEAVES + root_index * LEAF_ENTRIES * ENTRY;
            self.memory.store((root_index * ENTRY) as usize, leaf | PTE_VALID);
        }
    }

    pub fn unmap(&mut self, address: u64) {
        let end = self.placement.release(address).end;
        self.set(address >> PAGE_SHIFT..end >> PAGE_SHIFT, |_| 0);
    }

    /// The leaves lie side by side, so a range's entries do too.
    fn set(&self, pages: Range<u64>, entry: impl Fn(u64) -> u64) {
        for (page, index) in pages.zip(0..) {
            self.memory.store((LEAVES + page * ENTRY) as usize, entry(index));
        }
    }
}
