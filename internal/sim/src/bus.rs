//! What the device can reach by DMA.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::lock;
use crate::region::Span;

/// A device that is gone astray makes millions, and the first few tell the story.
const REPORTED_STRAYS: u64 = 3;

/// Maps bus addresses to host memory.
///
/// The device caches what it finds here, so a removal takes effect only with its next flush.
pub struct Bus {
    state: Mutex<State>,
    last_address: u64,
    strays: AtomicU64,
}

#[derive(Default)]
struct State {
    spans: BTreeMap<u64, Span>,
    blocked: bool,
}

impl Bus {
    pub fn new(address_bits: u32) -> Self {
        let last_address = u64::MAX >> (u64::BITS - address_bits);
        Self { state: Mutex::default(), last_address, strays: AtomicU64::new(0) }
    }

    pub fn insert(&self, address: u64, span: Span) {
        lock(&self.state).spans.insert(address, span);
    }

    /// Removes whatever starts within the range.
    pub fn remove(&self, address: u64, size: u64) {
        let range = address..address.saturating_add(size);
        lock(&self.state).spans.extract_if(range, |_, _| true).for_each(drop);
    }

    /// Refuses all DMA, as when PCI bus mastering is off. Says whether that is a change.
    #[cfg(feature = "server")]
    pub fn set_blocked(&self, blocked: bool) -> bool {
        std::mem::replace(&mut lock(&self.state).blocked, blocked) != blocked
    }

    /// The memory of a range that lies within one mapping. Asking for any other is the driver's
    /// mistake, and is reported.
    pub fn find(&self, address: u64, size: usize) -> Option<Span> {
        self.find_up_to(address, size, size)
    }

    /// The same for `least` bytes, with as many of those up to `most` as are in the same mapping.
    pub fn find_up_to(&self, address: u64, least: usize, most: usize) -> Option<Span> {
        let state = lock(&self.state);
        if state.blocked {
            return None;
        }
        if address > self.last_address {
            self.report_stray(format_args!(
                "to {address:#x}, which is wider than the device's addresses"
            ));
            return None;
        }
        let mapping = state.spans.range(..=address).next_back();
        let reach = usize::try_from(self.last_address - address).unwrap_or(usize::MAX);
        let found = mapping.and_then(|(start, span)| {
            let offset = usize::try_from(address - start).ok()?;
            let rest = span.size().checked_sub(offset)?.min(reach.saturating_add(1));
            span.part(offset, most.min(rest).max(least))
        });
        if found.is_none() {
            self.report_stray(format_args!("to {address:#x}, which is not mapped"));
        }
        found
    }

    /// Counts DMA to memory that the device has no right to.
    #[cold]
    pub fn report_stray(&self, what: fmt::Arguments) {
        if self.strays.fetch_add(1, Ordering::Relaxed) < REPORTED_STRAYS {
            log::error!("stray DMA {what}");
        }
    }

    /// How many there have been since the last call.
    #[cfg(feature = "server")]
    pub fn take_strays(&self) -> u64 {
        self.strays.swap(0, Ordering::Relaxed)
    }
}
