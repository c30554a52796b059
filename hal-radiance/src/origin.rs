//! What has to be undone when a buffer's memory goes.

use std::sync::{Arc, Mutex};

use iree_sys::*;

use crate::sync::lock;

/// Where a buffer's memory is from.
pub enum Origin {
    Allocated {
        _tally: Tally,
    },
    Pinned {
        _pages: Pinned,
    },
    /// A pool's slab, or an executable.
    Shared,
}

pub type Statistics = Arc<Mutex<iree_hal_allocator_statistics_t>>;

/// Bytes that count as allocated until this is dropped.
pub struct Tally(Statistics, usize);

impl Tally {
    pub fn new(statistics: &Statistics, size: usize) -> Self {
        let mut counts = lock(statistics);
        counts.device_bytes_allocated += size;
        let in_use = counts.device_bytes_allocated - counts.device_bytes_freed;
        counts.device_bytes_peak = counts.device_bytes_peak.max(in_use);
        Self(statistics.clone(), size)
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        lock(&self.0).device_bytes_freed += self.1;
    }
}

/// Pages that the device has until this is dropped.
pub struct Pinned(Option<libnpu::Buffer>);

impl Pinned {
    pub fn new(pages: libnpu::Buffer) -> Self {
        Self(Some(pages))
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // Work keeps its HAL buffers until it is done, so none can be using the pages now.
        if let Some(Err(pages)) = self.0.take().map(libnpu::Buffer::release) {
            log::error!("{pages:?} stays pinned after its import has been released");
        }
    }
}
