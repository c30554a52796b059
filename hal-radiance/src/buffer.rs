//! Buffers. All of them are host memory that the device reaches through its MMU, so all can be
//! mapped.

use std::sync::OnceLock;

use iree_sys::*;

use crate::coherence;
use crate::ffi::{Opaque, WHOLE_BUFFER};
use crate::object::{Class, Ref, class, destroy};
use crate::origin::Origin;
use crate::status::{Result, guard, status};

/// Its fields are dropped in this order, so the owner hears last.
pub struct Buffer {
    memory: libnpu::Buffer,
    loan: Loan,
}

class!(Buffer, iree_hal_buffer_t, iree_hal_buffer_t);

/// Tells whoever lent the memory that we are done with it, if the device is too.
struct Loan {
    origin: Origin,
    lender: OnceLock<Opaque<(iree_hal_buffer_release_callback_t, *mut iree_hal_buffer_t)>>,
}

impl Drop for Loan {
    fn drop(&mut self) {
        if std::mem::replace(&mut self.origin, Origin::Shared).end()
            && let Some(&Opaque((callback, buffer))) = self.lender.get()
            && let Some(release) = callback.fn_
        {
            // SAFETY: the lender asked for this one call, and the header is not freed yet.
            unsafe { release(callback.user_data, buffer) };
        }
    }
}

impl Buffer {
    /// `device` is only recorded, and may be null.
    pub fn create(
        memory: libnpu::Buffer,
        origin: Origin,
        params: &iree_hal_buffer_params_t,
        device: *mut iree_hal_device_t,
    ) -> Ref<iree_hal_buffer_t> {
        let (size, type_) = (memory.size(), coherence::honest(params.type_, memory.is_coherent()));
        let buffer = Self { memory, loan: Loan { origin, lender: OnceLock::new() } }.into_object();
        let placement = iree_hal_buffer_placement_t {
            device,
            queue_affinity: params.queue_affinity,
            ..Default::default()
        };
        let (this, iree_hal_buffer_params_t { access, usage, .. }) = (buffer.as_ptr(), *params);
        // SAFETY: the header is a buffer's, and nobody else has seen it.
        unsafe {
            iree_hal_buffer_initialize(
                placement, this, size, 0, size, type_, access, usage, &VTABLE, this,
            );
        }
        buffer
    }

    /// Has `callback` called when `buffer`, one of ours, is destroyed.
    ///
    /// # Safety
    ///
    /// That call must be safe then, on any thread.
    pub unsafe fn on_release(
        buffer: &Ref<iree_hal_buffer_t>,
        callback: iree_hal_buffer_release_callback_t,
    ) {
        if let Some(this) = buffer.downcast::<Self>() {
            this.loan.lender.get_or_init(|| Opaque((callback, buffer.as_ptr())));
        }
    }

    fn part(&self, offset: usize, length: usize) -> Result<libnpu::Buffer> {
        Ok(self.memory.slice(offset..offset.saturating_add(length))?)
    }
}

/// Any driver's buffer: allocated, a part of another, or queue-ordered.
impl Ref<iree_hal_buffer_t> {
    /// The allocation that it is a part of, with its offset there and its length.
    fn extent(&self) -> (*mut iree_hal_buffer_t, usize, usize) {
        let this = self.as_ptr();
        // SAFETY: we hold a reference, and these fields never change.
        unsafe { ((*this).allocated_buffer, (*this).byte_offset, (*this).byte_length) }
    }

    pub fn allocation(&self) -> Result<Self> {
        // SAFETY: a buffer keeps its allocation alive.
        unsafe { Self::require(self.extent().0, "allocation") }
    }

    /// Checks a range, and gives its offset in the allocation and its length.
    pub fn locate(&self, offset: usize, length: usize) -> Result<(usize, usize)> {
        let (_, start, size) = self.extent();
        match size.checked_sub(offset) {
            Some(rest) if length == WHOLE_BUFFER => Ok((start + offset, rest)),
            Some(rest) if length <= rest => Ok((start + offset, length)),
            _ => Err(status!(
                IREE_STATUS_OUT_OF_RANGE,
                "{length} bytes at offset {offset} do not fit a buffer of {size}"
            )),
        }
    }

    pub fn is_transient(&self) -> bool {
        // SAFETY: a buffer keeps its allocation alive.
        unsafe { iree_hal_local_transient_buffer_isa(self.extent().0) }
    }

    /// The buffer that has the memory. A queue-ordered one has none before its turn and after it.
    fn backing(&self) -> Option<*mut iree_hal_buffer_t> {
        let allocation = self.extent().0;
        if !self.is_transient() {
            return Some(allocation);
        }
        // SAFETY: it is alive, and transient.
        let backing = unsafe { iree_hal_local_transient_buffer_backing_buffer(allocation) };
        (!backing.is_null()).then_some(backing)
    }

    pub fn has_memory(&self) -> bool {
        self.backing().is_some()
    }

    /// A range of it as the device sees it.
    pub fn memory(&self, offset: usize, length: usize) -> Result<libnpu::Buffer> {
        let (offset, length) = self.locate(offset, length)?;
        let refuse = |problem| {
            status!(
                IREE_STATUS_INVALID_ARGUMENT,
                "the buffer of {} bytes {problem}",
                self.extent().2
            )
        };
        let backing = self.backing().ok_or_else(|| {
            refuse("has no memory; use it after its alloca has signalled and before its dealloca")
        })?;
        // SAFETY: the backing lives until a dealloca, which IREE's users must order after any use.
        let backing = unsafe { Buffer::downcast(backing) };
        backing
            .ok_or_else(|| refuse("is another driver's; import it or copy it"))?
            .part(offset, length)
    }
}

unsafe extern "C" fn map_range(
    this: *mut iree_hal_buffer_t,
    _: iree_hal_mapping_mode_t,
    _: iree_hal_memory_access_t,
    offset: usize,
    length: usize,
    mapping: *mut iree_hal_buffer_mapping_t,
) -> iree_status_t {
    // SAFETY: the vtable's contract.
    let (this, mapping) = unsafe { (Buffer::of(this), &mut *mapping) };
    guard(|| {
        let part = this.part(offset, length)?;
        // Even before a discarding write, whose neighbours in a cache line must not be stale.
        part.sync_for_host()?;
        mapping.contents =
            iree_byte_span_t { data: part.as_ptr()?.as_ptr().cast(), data_length: length };
        Ok(())
    })
}

unsafe extern "C" fn unmap_range(
    this: *mut iree_hal_buffer_t,
    offset: usize,
    length: usize,
    mapping: *mut iree_hal_buffer_mapping_t,
) -> iree_status_t {
    // SAFETY: the vtable's contract.
    let (this, mapping) = unsafe { (Buffer::of(this), &(*mapping).impl_) };
    // The user flushes a persistent mapping, and the device may have written there since.
    let writing = IREE_HAL_MEMORY_ACCESS_WRITE | IREE_HAL_MEMORY_ACCESS_ANY;
    let is_written = u32::from(mapping.allowed_access) & writing != 0;
    guard(|| match is_written && mapping.is_persistent() == 0 {
        true => Ok(this.part(offset, length)?.sync_for_device()?),
        false => Ok(()),
    })
}

unsafe extern "C" fn invalidate_range(
    this: *mut iree_hal_buffer_t,
    offset: usize,
    length: usize,
) -> iree_status_t {
    // SAFETY: the vtable's contract.
    guard(|| Ok(unsafe { Buffer::of(this) }.part(offset, length)?.sync_for_host()?))
}

unsafe extern "C" fn flush_range(
    this: *mut iree_hal_buffer_t,
    offset: usize,
    length: usize,
) -> iree_status_t {
    // SAFETY: the vtable's contract.
    guard(|| Ok(unsafe { Buffer::of(this) }.part(offset, length)?.sync_for_device()?))
}

static VTABLE: iree_hal_buffer_vtable_t = iree_hal_buffer_vtable_t {
    recycle: Some(iree_hal_buffer_recycle),
    destroy: Some(destroy::<Buffer>),
    map_range: Some(map_range),
    unmap_range: Some(unmap_range),
    invalidate_range: Some(invalidate_range),
    flush_range: Some(flush_range),
};

#[cfg(all(test, feature = "direct"))]
mod tests {
    use std::ffi::c_void;

    use libnpu::{BufferOptions, Device, HostMemory};

    use super::*;

    #[test]
    fn a_lender_hears_nothing_while_the_device_has_its_pages() {
        unsafe extern "C" fn count(calls: *mut c_void, _: *mut iree_hal_buffer_t) {
            // SAFETY: it is the counter below.
            unsafe { *calls.cast::<u32>() += 1 };
        }
        let device = Device::open("radiance://direct").unwrap();
        for is_stuck in [false, true] {
            let pages = device.pin(HostMemory::new(4096).unwrap(), BufferOptions::new()).unwrap();
            let (_stuck, mut calls) = (is_stuck.then(|| pages.clone()), 0_u32);
            let (params, no_device) = (Default::default(), std::ptr::null_mut());
            let buffer = Buffer::create(pages.clone(), Origin::Pinned(pages), &params, no_device);
            let (fn_, user_data) = (Some(count as _), (&raw mut calls).cast());
            // SAFETY: the counter outlives the buffer.
            unsafe {
                Buffer::on_release(&buffer, iree_hal_buffer_release_callback_t { fn_, user_data })
            };
            drop(buffer);
            assert_eq!(calls, u32::from(!is_stuck));
        }
    }
}
