//! What the device can reach by DMA.

use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::lock;
use crate::region::Span;

/// Maps bus addresses to host memory.
///
/// The device caches what it finds here, so a removal takes effect only with its next flush.
#[derive(Default)]
pub struct Bus(Mutex<State>);

#[derive(Default)]
struct State {
    spans: BTreeMap<u64, Span>,
    blocked: bool,
}

impl Bus {
    pub fn insert(&self, address: u64, span: Span) {
        lock(&self.0).spans.insert(address, span);
    }

    /// Removes whatever starts within the range.
    pub fn remove(&self, address: u64, size: u64) {
        let range = address..address.saturating_add(size);
        lock(&self.0).spans.extract_if(range, |_, _| true).for_each(drop);
    }

    /// Refuses all DMA, as when PCI bus mastering is off. Says whether that is a change.
    #[cfg(feature = "server")]
    pub fn set_blocked(&self, blocked: bool) -> bool {
        std::mem::replace(&mut lock(&self.0).blocked, blocked) != blocked
    }

    /// The memory of a range that lies within one mapping.
    pub fn find(&self, address: u64, size: usize) -> Option<Span> {
        let state = lock(&self.0);
        let (start, span) = state.spans.range(..=address).next_back().filter(|_| !state.blocked)?;
        span.part(usize::try_from(address - start).ok()?, size)
    }
}
