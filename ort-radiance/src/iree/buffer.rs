//! Memory on a device.
//!
//! Each SAFETY comment here relies on the buffers being live, and on IREE checking every range.

use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};

use anyhow::Result;
use hal_radiance::sys::*;

use super::{Device, HEAP, Handle, check};

pub struct Buffer {
    pub(super) handle: Handle<iree_hal_buffer_t>,
    pub device: Arc<Device>,
}

impl Buffer {
    pub fn allocate(device: &Arc<Device>, size: usize) -> Result<Self> {
        let params = iree_hal_buffer_params_t::default();
        // SAFETY: a constructor with its release.
        let handle = unsafe {
            Handle::new(iree_hal_buffer_release, |out| {
                iree_hal_allocator_allocate_buffer(device.allocator(), params, size, out)
            })
        };
        Ok(Self { handle: device.watch(handle)?, device: device.clone() })
    }

    pub fn size(&self) -> usize {
        // SAFETY: see above.
        unsafe { iree_hal_buffer_byte_length(self.handle.as_ptr()) }
    }

    pub fn slice(&self, offset: usize, size: usize) -> Result<Self> {
        // SAFETY: see above.
        let handle = unsafe {
            Handle::new(iree_hal_buffer_release, |out| {
                iree_hal_buffer_subspan(self.handle.as_ptr(), offset, size, HEAP, out)
            })
        };
        Ok(Self { handle: handle?, device: self.device.clone() })
    }

    /// Where the host has it mapped. Only the calls below keep the caches in step.
    pub fn address(&self) -> Result<usize> {
        let (kind, mut external) =
            (IREE_HAL_EXTERNAL_BUFFER_TYPE_HOST_ALLOCATION, Default::default());
        // SAFETY: see above; that kind of export sets that member of the union.
        unsafe {
            check(iree_hal_allocator_export_buffer(
                self.device.allocator(),
                self.handle.as_ptr(),
                kind,
                0,
                &mut external,
            ))?;
            Ok(external.handle.host_allocation.ptr.expose_provenance())
        }
    }

    /// # Safety
    ///
    /// `target` must be writable.
    pub unsafe fn read(&self, target: *mut [u8]) -> Result<()> {
        // SAFETY: see above, and the caller vouches for the rest.
        unsafe {
            check(iree_hal_buffer_map_read(self.handle.as_ptr(), 0, target.cast(), target.len()))
        }
    }

    pub fn to_vec(&self, size: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; size];
        // SAFETY: they are ours.
        unsafe { self.read(&mut bytes[..]) }.map(|()| bytes)
    }

    pub fn write(&self, source: &[u8]) -> Result<()> {
        // SAFETY: see above.
        unsafe {
            check(iree_hal_buffer_map_write(
                self.handle.as_ptr(),
                0,
                source.as_ptr().cast(),
                source.len(),
            ))
        }
    }

    pub fn copy_to(&self, target: &Self, size: usize) -> Result<()> {
        // SAFETY: see above.
        unsafe {
            check(iree_hal_buffer_map_copy(
                self.handle.as_ptr(),
                0,
                target.handle.as_ptr(),
                0,
                size,
            ))
        }
    }

    /// Whether nothing but it and those beside it can reach its memory. A result that is a module's
    /// constant or one of its arguments is not.
    pub fn is_only_among<'a>(&self, all: impl Iterator<Item = &'a Self>) -> bool {
        // SAFETY: see above. A buffer starts with its count of references, which is atomic.
        unsafe {
            let references = |buffer: *mut iree_hal_buffer_t| {
                AtomicI32::from_ptr(buffer.cast()).load(Ordering::Acquire) as usize
            };
            let whole = |buffer: &Self| iree_hal_buffer_allocated_buffer(buffer.handle.as_ptr());
            let siblings = all.filter(|other| whole(other) == whole(self)).count();
            references(self.handle.as_ptr()) == 1 && references(whole(self)) == siblings
        }
    }
}
