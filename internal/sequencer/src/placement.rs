//! The choice of device addresses, for a host that plays the kernel module's part.

use alloc::collections::BTreeMap;
use core::ops::Range;

use uapi::hw::{ADDRESS_SPACE_SIZE, PAGE_SIZE};
use uapi::ioctl::{AUTO_ADDRESS_END, AUTO_ADDRESS_START};

/// Why a buffer has no place. Each has the value of the errno that the module gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Misplaced {
    /// Its address is zero, is not that of a page, or leaves no room.
    Invalid = 22,
    /// Its address is taken.
    Taken = 17,
    /// No gap is large enough.
    Full = 28,
}

/// The ranges of an address space that are in use.
pub struct Placement {
    /// Their ends, by their starts.
    taken: BTreeMap<u64, u64>,
    /// The choice goes round the address space, so that a stale address faults for a long time.
    next: u64,
}

impl Default for Placement {
    fn default() -> Self {
        Self { taken: BTreeMap::new(), next: AUTO_ADDRESS_START }
    }
}

impl Placement {
    /// Takes the `fixed` address, or else one with a free page on each side.
    pub fn take(&mut self, fixed: Option<u64>, size: u64) -> Result<u64, Misplaced> {
        let address = match fixed {
            Some(address) => self.check(address, size).map(|()| address)?,
            None => {
                let found =
                    self.search(self.next, size).or_else(|| self.search(AUTO_ADDRESS_START, size));
                found.inspect(|address| self.next = address + size).ok_or(Misplaced::Full)?
            }
        };
        self.taken.insert(address, address + size);
        Ok(address)
    }

    /// Frees the range that starts at `address`, and returns it.
    pub fn release(&mut self, address: u64) -> Range<u64> {
        address..self.taken.remove(&address).unwrap_or(address)
    }

    fn check(&self, address: u64, size: u64) -> Result<(), Misplaced> {
        let end = address.saturating_add(size);
        if address == 0 || !address.is_multiple_of(PAGE_SIZE) || end > ADDRESS_SPACE_SIZE {
            return Err(Misplaced::Invalid);
        }
        self.last_obstacle(address..end).map_or(Ok(()), |_| Err(Misplaced::Taken))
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

    /// The end of the last range that reaches into `range`.
    fn last_obstacle(&self, range: Range<u64>) -> Option<u64> {
        let (_, &end) = self.taken.range(..range.end).next_back()?;
        (end > range.start).then_some(end)
    }
}
