//! Host memory in whole pages.

use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use memmap2::MmapMut;

use crate::error::errno_of;
use crate::{Error, Result};

pub fn page_size() -> usize {
    // SAFETY: it only reads a value that the kernel gave this process.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Bytes on pages of their own, which [`Device::pin`](crate::Device::pin) can hand to a device with
/// no copy.
#[derive(Debug)]
pub struct HostMemory {
    pages: MmapMut,
    size: usize,
}

impl HostMemory {
    /// Allocates `size` zeroed bytes.
    pub fn new(size: usize) -> Result<Self> {
        let rounded = size.max(1).checked_next_multiple_of(page_size()).ok_or(nix::Error::ENOMEM);
        let pages = rounded.and_then(|rounded| MmapMut::map_anon(rounded).map_err(errno_of));
        let action = || format!("allocate {size} bytes of host memory");
        Ok(Self { pages: pages.map_err(|errno| Error::os(&action(), errno))?, size })
    }

    pub(super) fn whole_pages(&mut self) -> NonNull<[u8]> {
        NonNull::from(&mut self.pages[..])
    }
}

impl Deref for HostMemory {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.pages[..self.size]
    }
}

impl DerefMut for HostMemory {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.pages[..self.size]
    }
}
