//! The MMU's translations, in a form that translated code can check in a few instructions.

use memmap2::{Advice, MmapMut, MmapOptions};
use rustc_hash::FxHashMap;
use uapi::hw::{LEAF_ENTRIES, PAGE_SHIFT, PAGE_SIZE};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::mmu::{Access, AddressSpace};
use crate::region::Span;

/// One for every page that a register can address, so that no index needs a check.
const WINDOWS: usize = 1 << (u32::BITS - PAGE_SHIFT);

/// The memory from the start of a page onwards. All zero means none.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Window {
    /// Added to a device address, this gives the host's.
    pub to_host: u64,
    /// Device addresses.
    pub read_end: u32,
    pub write_end: u32,
}

#[derive(Default)]
pub struct Windows {
    /// Only the parts that are in use take any memory.
    table: Option<MmapMut>,
    /// Keeps the memory of every window mapped.
    regions: FxHashMap<usize, Span>,
}

impl Windows {
    #[inline]
    pub fn table(&mut self) -> Option<&mut [Window; WINDOWS]> {
        if self.table.is_none() {
            self.table = new_table();
        }
        FromBytes::mut_from_bytes(self.table.as_mut()?).ok()
    }

    /// Opens the window of an address, if it is mapped, and those of the pages that continue it.
    pub fn open(&mut self, space: &AddressSpace, address: u32) -> Option<()> {
        let pages = space.pages(address.into(), LEAF_ENTRIES)?;
        let start = u64::from(address) / PAGE_SIZE * PAGE_SIZE;
        let end = start + pages.memory.size() as u64;
        // Stores to translated code are the interpreter's, which notices them.
        let writable_end = space.next_watched(start).map_or(end, |code| code.min(end));
        let window = Window {
            to_host: (pages.memory.host_address() as u64).wrapping_sub(start),
            read_end: end.try_into().ok()?,
            write_end: if pages.allows(Access::Write) { writable_end.try_into().ok()? } else { 0 },
        };
        self.regions.insert(pages.memory.region_id(), pages.memory);
        self.table()?.get_mut(index(start)..index(end))?.fill(window);
        Some(())
    }

    pub fn forbid_writing(&mut self, address: u64) {
        let window = self.table().and_then(|table| table.get(index(address)));
        // The windows of earlier pages may reach over this one.
        if window.is_some_and(|window| u64::from(window.write_end) > address) {
            self.close_all();
        }
    }

    pub fn close_all(&mut self) {
        self.table = None;
        self.regions.clear();
    }
}

#[cold]
fn new_table() -> Option<MmapMut> {
    let bytes = WINDOWS * size_of::<Window>();
    let table = MmapOptions::new().len(bytes).no_reserve_swap().map_anon().ok()?;
    let _ = table.advise(Advice::NoHugePage);
    Some(table)
}

fn index(address: u64) -> usize {
    (address >> PAGE_SHIFT) as usize
}
