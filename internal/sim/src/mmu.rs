//! One context's address space: the page-table walk and its cache.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use sequencer::AccessError;
use uapi::hw::*;

use crate::bus::Bus;
use crate::region::Span;

const TLB_ENTRIES: usize = 1024;
const PAGE: usize = PAGE_SIZE as usize;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    /// A write to a fence or to a ring's control block.
    Control,
    Fetch,
}

impl Access {
    fn unmapped(self, address: u64) -> AccessError {
        let kind = match self {
            Self::Read => FAULT_READ,
            Self::Write | Self::Control => FAULT_WRITE,
            Self::Fetch => FAULT_FETCH,
        };
        AccessError { kind, address }
    }
}

/// A page, or several that follow one another in host memory and have the same rights.
#[derive(Clone)]
pub struct Pages {
    number: u64,
    pub memory: Span,
    is_control: bool,
    is_watched: bool,
}

impl Pages {
    pub fn allows(&self, access: Access) -> bool {
        match access {
            Access::Read | Access::Fetch => true,
            Access::Write => self.memory.is_writable() && !self.is_control,
            Access::Control => self.memory.is_writable(),
        }
    }
}

/// The right to use translations outside the TLB, which ends with the next flush.
#[derive(Clone, Default)]
pub struct Lease(Arc<AtomicBool>);

impl Lease {
    pub fn has_ended(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

pub struct AddressSpace {
    pub lease: Lease,
    bus: Arc<Bus>,
    root: u64,
    /// Only valid entries are cached, so mapping needs no flush.
    tlb: Box<[Option<Pages>; TLB_ENTRIES]>,
    /// Numbers of the pages whose code has been translated.
    watched: BTreeSet<u64>,
    /// Goes up whenever such code may have changed.
    pub code_generation: u64,
    /// Misses of loads and stores, until somebody takes the count.
    pub data_walks: u64,
}

impl AddressSpace {
    pub fn new(bus: Arc<Bus>, root: u64) -> Self {
        Self {
            lease: Lease::default(),
            bus,
            root,
            tlb: Box::new([const { None }; TLB_ENTRIES]),
            watched: BTreeSet::new(),
            code_generation: 0,
            data_walks: 0,
        }
    }

    /// A second view of the same addresses, with caches of its own.
    pub fn another(&self) -> Self {
        Self::new(self.bus.clone(), self.root)
    }

    pub fn flush(&mut self) {
        self.tlb.fill(None);
        std::mem::take(&mut self.lease).0.store(true, Ordering::Relaxed);
    }

    /// The page that holds `address`.
    #[inline]
    fn translate(&mut self, address: u64, access: Access) -> Result<&Pages, AccessError> {
        let number = address >> PAGE_SHIFT;
        let slot = &mut self.tlb[tlb_index(number)];
        if slot.as_ref().is_none_or(|page| page.number != number) {
            self.data_walks += u64::from(access != Access::Fetch);
            *slot = walk(&self.bus, self.root, number, 1)
                .map(|page| Pages { is_watched: self.watched.contains(&number), ..page });
        }
        let page = permit(slot.as_mut(), address, access)?;
        if access == Access::Write && page.is_watched {
            page.is_watched = false;
            self.watched.remove(&number);
            self.code_generation += 1;
        }
        Ok(page)
    }

    /// Makes the next write to the page of `address` start a generation. Says whether that is new.
    pub fn watch(&mut self, address: u64) -> bool {
        let number = address >> PAGE_SHIFT;
        if let Some(page) =
            self.tlb[tlb_index(number)].as_mut().filter(|page| page.number == number)
            && std::mem::replace(&mut page.is_watched, true)
        {
            return false;
        }
        self.watched.insert(number)
    }

    /// The start of the first watched page that does not end before `address`.
    pub fn next_watched(&self, address: u64) -> Option<u64> {
        self.watched.range(address >> PAGE_SHIFT..).next().map(|number| number << PAGE_SHIFT)
    }

    /// The page of `address` and those that continue it, up to `most` in all. They bypass the TLB.
    pub fn pages(&self, address: u64, most: u64) -> Option<Pages> {
        walk(&self.bus, self.root, address >> PAGE_SHIFT, most)
    }

    /// As much of the start of a range as is one piece of host memory.
    pub fn prefix(
        &mut self,
        address: u64,
        size: usize,
        access: Access,
    ) -> Result<Span, AccessError> {
        let offset = address as usize % PAGE;
        if size <= PAGE - offset {
            return self.span(address, size, access);
        }
        let mut pages = self.pages(address, (size as u64).div_ceil(PAGE_SIZE) + 1);
        let memory = &permit(pages.as_mut(), address, access)?.memory;
        memory.part(offset, size.min(memory.size() - offset)).ok_or(access.unmapped(address))
    }

    /// Runs an access that stays within one page.
    #[inline]
    pub fn access<T>(
        &mut self,
        address: u64,
        access: Access,
        run: impl FnOnce(&Span, usize) -> Option<T>,
    ) -> Result<T, AccessError> {
        let page = &self.translate(address, access)?.memory;
        run(page, address as usize % PAGE).ok_or(AccessError { kind: FAULT_MISALIGNED, address })
    }

    pub fn read(&mut self, address: u64, into: &mut [u8]) -> Result<(), AccessError> {
        pieces(address, into.len()).try_for_each(|(address, range)| {
            self.access(address, Access::Read, |page, offset| page.read(offset, &mut into[range]))
        })
    }

    pub fn write(&mut self, address: u64, from: &[u8]) -> Result<(), AccessError> {
        pieces(address, from.len()).try_for_each(|(address, range)| {
            self.access(address, Access::Write, |page, offset| page.write(offset, &from[range]))
        })
    }

    /// The memory of a range that stays within one page.
    pub fn span(&mut self, address: u64, size: usize, access: Access) -> Result<Span, AccessError> {
        self.access(address, access, |page, offset| page.part(offset, size))
    }
}

/// Cuts a range at page boundaries: each piece's address, and its place within the whole.
pub fn pieces(address: u64, size: usize) -> impl Iterator<Item = (u64, Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let (start, here) = (done, address.saturating_add(done as u64));
        done = size.min(start + PAGE - here as usize % PAGE);
        (start < size).then_some((here, start..done))
    })
}

#[inline]
fn tlb_index(number: u64) -> usize {
    // Folding keeps buffers at round addresses from evicting one another.
    (number ^ (number >> 10)) as usize % TLB_ENTRIES
}

#[inline]
fn permit(
    found: Option<&mut Pages>,
    address: u64,
    access: Access,
) -> Result<&mut Pages, AccessError> {
    match found {
        None => Err(access.unmapped(address)),
        Some(pages) if pages.allows(access) => Ok(pages),
        Some(_) => Err(AccessError { kind: FAULT_READ_ONLY, address }),
    }
}

/// Finds page `number`, and goes on for up to `most` pages, within one leaf table.
#[cold]
fn walk(bus: &Bus, root: u64, number: u64, most: u64) -> Option<Pages> {
    const ENTRY: usize = size_of::<u64>();
    let entries = |table: u64, index: u64, most: u64| {
        bus.find_up_to(table.checked_add(index * ENTRY as u64)?, ENTRY, most as usize * ENTRY)
    };
    let first = |entries: &Span| entries.load(0).filter(|entry| entry & PTE_VALID != 0);
    let target = |entry: u64| entry & !(PAGE_SIZE - 1);

    let root_index = Some(number / LEAF_ENTRIES).filter(|&index| index < ROOT_ENTRIES)?;
    let (table, index) = (target(first(&entries(root, root_index, 1)?)?), number % LEAF_ENTRIES);
    let leaves = entries(table, index, most.min(LEAF_ENTRIES - index))?;
    let leaf = first(&leaves)?;
    let continues = |&later: &usize| {
        leaves.load(later * ENTRY) == Some(leaf.wrapping_add((later * PAGE) as u64))
    };
    let count = 1 + (1..).take_while(continues).count();

    let found = bus.find_up_to(target(leaf), PAGE, count * PAGE)?;
    let pages = found.part(0, found.size() / PAGE * PAGE)?;
    let memory = if leaf & PTE_READ_ONLY != 0 { pages.read_only() } else { pages };
    Some(Pages { number, memory, is_control: leaf & PTE_CONTROL != 0, is_watched: false })
}
