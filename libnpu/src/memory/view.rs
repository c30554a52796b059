//! Host memory that a device or another thread may write at any time, so it is never a slice.

use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{Advice, MmapMut, MmapOptions, MmapRaw};
use nix::errno::Errno;

use super::HostMemory;
use crate::error::errno_of;

enum Owner {
    Mapping { _unmapped_on_drop: MmapRaw },
    Part { _of: Arc<View> },
    Host(HostMemory),
    Caller,
}

pub struct View {
    start: NonNull<u8>,
    size: usize,
    writable: bool,
    owner: Owner,
}

// SAFETY: the memory belongs to no thread, and is only ever copied or accessed atomically.
unsafe impl Send for View {}
// SAFETY: as for `Send`.
unsafe impl Sync for View {}

/// The C library's copy, called so that the compiler cannot see through it. It then has to treat
/// the bytes like those of a volatile access, and can assume nothing about who else touches them.
///
/// # Safety
///
/// Both ranges must be valid for `size` bytes.
unsafe fn copy_opaque(target: *mut u8, source: *const u8, size: usize) {
    static COPY: unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> *mut c_void =
        libc::memmove;
    // SAFETY: the static is always valid, and the caller vouches for the ranges.
    unsafe { (&raw const COPY).read_volatile()(target.cast(), source.cast(), size) };
}

impl View {
    pub fn anonymous(size: usize) -> Result<Self, Errno> {
        /// From here on, a huge page that is partly used wastes little.
        const LARGE: usize = 16 << 20;
        let mapping = MmapMut::map_anon(size);
        if let (Ok(mapping), LARGE..) = (&mapping, size) {
            // Only a hint, which some kernels do not know.
            let _ = mapping.advise(Advice::HugePage);
        }
        Self::mapped(mapping.map(MmapRaw::from))
    }

    pub fn shared(file: &std::fs::File, offset: u64, size: usize) -> Result<Self, Errno> {
        Self::mapped(MmapOptions::new().offset(offset).len(size).map_raw(file))
    }

    pub fn shared_read_only(file: &std::fs::File, size: usize) -> Result<Self, Errno> {
        let view = Self::mapped(MmapOptions::new().len(size).map_raw_read_only(file))?;
        Ok(Self { writable: false, ..view })
    }

    fn mapped(mapping: std::io::Result<MmapRaw>) -> Result<Self, Errno> {
        let mapping = mapping.map_err(errno_of)?;
        let (start, size) =
            (NonNull::new(mapping.as_mut_ptr()).ok_or(Errno::EFAULT)?, mapping.len());
        Ok(Self {
            start,
            size,
            writable: true,
            owner: Owner::Mapping { _unmapped_on_drop: mapping },
        })
    }

    /// `None` if the range is out of bounds.
    pub fn part(self: &Arc<Self>, offset: usize, size: usize) -> Option<Self> {
        let owner = Owner::Part { _of: self.clone() };
        Some(Self { start: self.at(offset, size)?, size, writable: self.writable, owner })
    }

    /// Covers all the pages of `memory`.
    pub fn owning(mut memory: HostMemory) -> Self {
        let pages = memory.whole_pages();
        Self { start: pages.cast(), size: pages.len(), writable: true, owner: Owner::Host(memory) }
    }

    /// # Safety
    ///
    /// `memory` must be valid for reads, and for writes if `writable`, for as long as the view
    /// lives, and no reference may cover bytes while they change.
    pub unsafe fn borrowed(memory: NonNull<[u8]>, writable: bool) -> Self {
        Self { start: memory.cast(), size: memory.len(), writable, owner: Owner::Caller }
    }

    /// Empties the view, and returns the memory that [`Self::owning`] was given.
    pub fn take_host_memory(&mut self) -> Option<HostMemory> {
        self.size = 0;
        match std::mem::replace(&mut self.owner, Owner::Caller) {
            Owner::Host(memory) => Some(memory),
            _ => None,
        }
    }

    /// Empties the view without unmapping anything.
    pub fn leak(&mut self) {
        self.size = 0;
        std::mem::forget(std::mem::replace(&mut self.owner, Owner::Caller));
    }

    pub fn start(&self) -> NonNull<u8> {
        self.start
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// Whether the memory lives on after the view.
    pub fn is_the_users(&self) -> bool {
        matches!(self.owner, Owner::Host(_) | Owner::Caller)
    }

    pub fn is_writable(&self) -> bool {
        self.writable
    }

    /// `None` if the range is out of bounds.
    #[inline]
    pub fn at(&self, offset: usize, size: usize) -> Option<NonNull<u8>> {
        // SAFETY: the offset was just checked to lie within the memory.
        (offset <= self.size && size <= self.size - offset)
            .then(|| unsafe { self.start.add(offset) })
    }

    pub fn read(&self, offset: usize, into: &mut [u8]) -> Option<()> {
        let source = self.at(offset, into.len())?;
        // SAFETY: the source is in bounds, and the target is a slice of that length.
        unsafe { copy_opaque(into.as_mut_ptr(), source.as_ptr(), into.len()) };
        Some(())
    }

    #[inline]
    pub fn write(&self, offset: usize, from: &[u8]) -> Option<()> {
        let target = self.at(offset, from.len()).filter(|_| self.writable)?;
        // SAFETY: the target is in bounds and writable, and the source is a slice of that length.
        unsafe { copy_opaque(target.as_ptr(), from.as_ptr(), from.len()) };
        Some(())
    }

    /// Only plain loads and stores are used on it: uncached memory may allow no other atomics.
    #[inline]
    fn word(&self, offset: usize) -> Option<&AtomicU64> {
        let word = self.at(offset, size_of::<u64>())?.cast::<u64>();
        // SAFETY: it is aligned, writable and lives as long as `self`; an atomic tolerates other
        // writers.
        (word.is_aligned() && self.writable).then(|| unsafe { AtomicU64::from_ptr(word.as_ptr()) })
    }

    /// Reads an aligned word in one piece, with no ordering.
    #[inline]
    pub fn load(&self, offset: usize) -> Option<u64> {
        self.word(offset).map(|word| word.load(Ordering::Relaxed))
    }

    /// Writes an aligned word in one piece, with no ordering.
    #[inline]
    pub fn store(&self, offset: usize, value: u64) -> Option<()> {
        self.word(offset).map(|word| word.store(value, Ordering::Relaxed))
    }
}
