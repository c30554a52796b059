//! One context's address space: the page-table walk and its cache.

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

#[derive(Clone)]
struct Page {
    number: u64,
    memory: Span,
    is_control: bool,
}

impl Page {
    fn allows(&self, access: Access) -> bool {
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
    tlb: Box<[Option<Page>; TLB_ENTRIES]>,
}

impl AddressSpace {
    pub fn new(bus: Arc<Bus>, root: u64) -> Self {
        Self { lease: Lease::default(), bus, root, tlb: Box::new([const { None }; TLB_ENTRIES]) }
    }

    pub fn flush(&mut self) {
        self.tlb.fill(None);
        std::mem::take(&mut self.lease).0.store(true, Ordering::Relaxed);
    }

    /// The page that holds `address`, and the offset within it.
    #[inline]
    fn translate(&mut self, address: u64, access: Access) -> Result<(&Span, usize), AccessError> {
        let number = address >> PAGE_SHIFT;
        // Folding keeps buffers at round addresses from evicting one another.
        let slot = &mut self.tlb[(number ^ (number >> 10)) as usize % TLB_ENTRIES];
        if slot.as_ref().is_none_or(|page| page.number != number) {
            *slot = walk(&self.bus, self.root, number);
        }
        match slot {
            None => Err(access.unmapped(address)),
            Some(page) if page.allows(access) => Ok((&page.memory, address as usize % PAGE)),
            Some(_) => Err(AccessError { kind: FAULT_READ_ONLY, address }),
        }
    }

    /// Runs an access that stays within one page.
    #[inline]
    pub fn access<T>(
        &mut self,
        address: u64,
        access: Access,
        run: impl FnOnce(&Span, usize) -> Option<T>,
    ) -> Result<T, AccessError> {
        let (page, offset) = self.translate(address, access)?;
        run(page, offset).ok_or(AccessError { kind: FAULT_MISALIGNED, address })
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

#[cold]
fn walk(bus: &Bus, root: u64, number: u64) -> Option<Page> {
    let entry = |table: u64, index: u64| {
        let address = table.checked_add(index * size_of::<u64>() as u64)?;
        bus.find(address, size_of::<u64>())?.load(0).filter(|entry| entry & PTE_VALID != 0)
    };
    let target = |entry: u64| entry & !(PAGE_SIZE - 1);

    let root_index = Some(number / LEAF_ENTRIES).filter(|&index| index < ROOT_ENTRIES)?;
    let leaf = entry(target(entry(root, root_index)?), number % LEAF_ENTRIES)?;
    let page = bus.find(target(leaf), PAGE)?;
    let memory = if leaf & PTE_READ_ONLY != 0 { page.read_only() } else { page };
    Some(Page { number, memory, is_control: leaf & PTE_CONTROL != 0 })
}
