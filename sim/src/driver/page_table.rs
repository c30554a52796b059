//! A context's page tables, and the choice of addresses in them.

use std::collections::BTreeMap;
use std::ops::Range;

use nix::errno::Errno;
use uapi::hw::*;
use uapi::ioctl::{AUTO_ADDRESS_END, AUTO_ADDRESS_START, BUFFER_CONTROL, BUFFER_READ_ONLY};

use crate::region::Span;

const ENTRY: u64 = size_of::<u64>() as u64;
const LEAVES: u64 = ROOT_ENTRIES * ENTRY;
/// The root and then every leaf, of which only those in use are ever touched.
pub const TABLE_BYTES: usize = (LEAVES + ROOT_ENTRIES * LEAF_ENTRIES * ENTRY) as usize;

pub struct PageTable {
    memory: Span,
    pub bus_address: u64,
    /// The ends of the mapped ranges, by their starts.
    mapped: BTreeMap<u64, u64>,
    /// Placement goes round the address space, so that a stale address faults for a long time.
    next: u64,
}

impl PageTable {
    pub fn new(memory: Span, bus_address: u64) -> Self {
        Self { memory, bus_address, mapped: BTreeMap::new(), next: AUTO_ADDRESS_START }
    }

    /// Checks the `fixed` address, or finds a free one with an unmapped page on each side.
    pub fn place(&mut self, fixed: Option<u64>, size: u64) -> Result<u64, Errno> {
        let Some(address) = fixed else {
            let found =
                self.search(self.next, size).or_else(|| self.search(AUTO_ADDRESS_START, size));
            return found.inspect(|address| self.next = address + size).ok_or(Errno::ENOSPC);
        };
        let end = address.saturating_add(size);
        if address == 0 || !address.is_multiple_of(PAGE_SIZE) || end > ADDRESS_SPACE_SIZE {
            return Err(Errno::EINVAL);
        }
        if self.last_obstacle(address..end).is_some() { Err(Errno::EEXIST) } else { Ok(address) }
    }

    fn search(&self, mut gap: u64, size: u64) -> Option<u64> {
        loop {
            let end = gap.checked_add(size)?.checked_add(2 * PAGE_SIZE)?;
            if end > AUTO_ADDRESS_END {
                return None;
            }
            match self.last_obstacle(gap..end) {
                Some(obstacle_end) => gap = obstacle_end,
                None => return Some(gap + PAGE_SIZE),
            }
        }
    }

    /// The end of the last mapping that reaches into `range`.
    fn last_obstacle(&self, range: Range<u64>) -> Option<u64> {
        let (_, &end) = self.mapped.range(..range.end).next_back()?;
        (end > range.start).then_some(end)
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
        self.mapped.insert(address, address + size);
    }

    pub fn unmap(&mut self, address: u64) {
        let end = self.mapped.remove(&address).unwrap_or(address);
        self.set(address >> PAGE_SHIFT..end >> PAGE_SHIFT, |_| 0);
    }

    /// The leaves lie side by side, so a range's entries do too.
    fn set(&self, pages: Range<u64>, entry: impl Fn(u64) -> u64) {
        for (page, index) in pages.zip(0..) {
            self.memory.store((LEAVES + page * ENTRY) as usize, entry(index));
        }
    }
}
