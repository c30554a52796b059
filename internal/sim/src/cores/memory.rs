//! Global memory, as the interpreter sees it.

use std::sync::atomic::{self, Ordering};

use muon::Width;
use sequencer::AccessError;

use crate::mmu::{Access, AddressSpace};
use crate::region::Span;

/// Every access is aligned.
pub trait Memory {
    fn fetch(&mut self, pc: u32) -> Result<u64, AccessError>;

    fn load(&mut self, address: u32, width: Width) -> Result<u32, AccessError>;

    fn store(&mut self, address: u32, width: Width, value: u32) -> Result<(), AccessError>;

    /// Makes earlier writes visible to the host, and its own to later reads.
    fn fence(&mut self);

    /// Makes later fetches see what is in memory.
    fn fence_instructions(&mut self);
}

/// With no caches: each access is visible to all cores at once.
impl Memory for AddressSpace {
    #[inline]
    fn fetch(&mut self, pc: u32) -> Result<u64, AccessError> {
        self.access(pc.into(), Access::Fetch, Span::load)
    }

    #[inline]
    fn load(&mut self, address: u32, width: Width) -> Result<u32, AccessError> {
        self.access(address.into(), Access::Read, |page, at| page.load_narrow(at, width))
    }

    #[inline]
    fn store(&mut self, address: u32, width: Width, value: u32) -> Result<(), AccessError> {
        self.access(address.into(), Access::Write, |page, at| page.store_narrow(at, width, value))
    }

    fn fence(&mut self) {
        atomic::fence(Ordering::SeqCst);
    }

    fn fence_instructions(&mut self) {
        self.code_generation += 1;
        self.fence();
    }
}
