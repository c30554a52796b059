//! The cores' caches at their most awkward, so that a flush that the host leaves out always shows.
//!
//! One write-back cache serves all cores, for code and data. It holds whole pages, and lets go of
//! none before a flush.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use uapi::hw::{ADDRESS_SPACE_SIZE, PAGE_SHIFT, PAGE_SIZE};

use crate::bus::Bus;
use crate::lock;
use crate::region::{Region, Span};

/// Where the host sees the device's address 0, after power-on.
const MEMORY_START: u64 = 0x1_0000_0000;

type Bytes = [u8; PAGE_SIZE as usize];

struct Page {
    memory: Span,
    copy: Span,
    /// What was fetched, from which the cores' own stores can be told.
    clean: Box<Bytes>,
}

#[derive(Default)]
struct State {
    pages: HashMap<u64, Page>,
    spare: Vec<Span>,
}

pub struct Cache {
    bus: Arc<Bus>,
    state: Mutex<State>,
    /// The chip has one for each cluster, and here the last to be written counts.
    pub base: AtomicU64,
}

impl Cache {
    pub fn new(bus: Arc<Bus>) -> Self {
        Self { bus, state: Mutex::default(), base: AtomicU64::new(MEMORY_START) }
    }

    /// The cores' copy of a page, which is good until the next flush.
    pub fn page(&self, number: u64) -> Option<Span> {
        let State { pages, spare } = &mut *lock(&self.state);
        let vacancy = match pages.entry(number) {
            Entry::Occupied(page) => return Some(page.get().copy.clone()),
            Entry::Vacant(vacancy) => vacancy,
        };
        let address = Some(number << PAGE_SHIFT).filter(|&address| address < ADDRESS_SPACE_SIZE)?;
        let memory =
            self.bus.find(self.base.load(Ordering::Relaxed) | address, size_of::<Bytes>())?;
        let clean = Box::new(memory.read_value::<Bytes>(0)?);
        let copy = spare.pop().or_else(|| Some(Region::zeroed(clean.len()).ok()?.into_span()))?;
        copy.write(0, &*clean)?;
        Some(vacancy.insert(Page { memory, copy, clean }).copy.clone())
    }

    /// Writes back what the cores have changed, and forgets the rest.
    pub fn flush(&self) {
        let State { pages, spare } = &mut *lock(&self.state);
        // The host takes a store to page zero as a sign that the flush before it is over.
        let last = pages.remove_entry(&0);
        for (_, Page { memory, copy, clean }) in pages.drain().chain(last) {
            if let Some(now) = copy.read_value::<Bytes>(0).filter(|now| *now != *clean) {
                for offset in (0..now.len()).filter(|&offset| now[offset] != clean[offset]) {
                    memory.write(offset, &now[offset..=offset]);
                }
            }
            spare.push(copy);
        }
    }
}
