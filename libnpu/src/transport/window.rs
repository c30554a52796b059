//! Device registers, mapped through the kernel module.

use std::fs::File;

use memmap2::{MmapOptions, MmapRaw};
use nix::errno::Errno;
use volatile_register::RW;

use crate::error::errno_of;

pub struct Window {
    mapping: MmapRaw,
    is_writable: bool,
}

impl Window {
    pub fn writable(file: &File, offset: u64, size: u32) -> Result<Self, Errno> {
        let mapping = options(offset, size).map_raw(file).map_err(errno_of)?;
        Ok(Self { mapping, is_writable: true })
    }

    pub fn read_only(file: &File, offset: u64, size: u32) -> Result<Self, Errno> {
        let mapping = options(offset, size).map_raw_read_only(file).map_err(errno_of)?;
        Ok(Self { mapping, is_writable: false })
    }

    #[inline]
    fn register(&self, offset: u32) -> Option<&RW<u32>> {
        let is_one = (offset as usize) < self.mapping.len() && offset.is_multiple_of(4);
        // SAFETY: it is aligned and within the mapping, and is only ever accessed as volatile.
        is_one.then(|| unsafe { &*self.mapping.as_ptr().add(offset as usize).cast() })
    }

    pub fn read(&self, offset: u32) -> Option<u32> {
        self.register(offset).map(RW::read)
    }

    /// Does nothing if there is no such register to write.
    #[inline]
    pub fn write(&self, offset: u32, value: u32) {
        if let Some(register) = self.register(offset).filter(|_| self.is_writable) {
            // SAFETY: the mapping is writable, and no register of ours moves the host's memory.
            unsafe { register.write(value) };
        }
    }
}

fn options(offset: u64, size: u32) -> MmapOptions {
    let mut options = MmapOptions::new();
    options.offset(offset).len(size as usize);
    options
}
