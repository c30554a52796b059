//! Gives the device the caller's own memory.

use std::ptr::NonNull;

use iree_sys::*;
use libnpu::{BufferOptions, ErrorKind};

use crate::coherence;
use crate::origin::Origin;
use crate::status::{Result, status};

/// What IREE's compiler lets a kernel assume of a binding.
const KERNEL_ALIGNMENT: usize = 64;

pub fn page_size() -> usize {
    // SAFETY: it only reads a value that the kernel gave this process.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

pub fn is_writable(params: &iree_hal_buffer_params_t) -> bool {
    u32::from(params.access) & IREE_HAL_MEMORY_ACCESS_WRITE != 0
}

/// Whether its owner will keep the caches in step. IREE flushes only a buffer with write access.
pub fn can_be_flushed(params: &iree_hal_buffer_params_t) -> bool {
    is_writable(params) && !coherence::is_asked_for(params)
}

/// A copy of anything else would hide the writes of one side from the other.
pub fn may_copy(params: &iree_hal_buffer_params_t) -> bool {
    !is_writable(params) && params.usage & IREE_HAL_BUFFER_USAGE_SHARING_IMMUTABLE != 0
}

/// Pins the pages around `bytes` or, failing that, copies them if it [may](may_copy).
///
/// # Safety
///
/// `bytes` must allow the access of `params` until the result is dropped.
pub unsafe fn import(
    device: &libnpu::Device,
    bytes: NonNull<[u8]>,
    params: &iree_hal_buffer_params_t,
) -> Result<(libnpu::Buffer, Origin)> {
    // SAFETY: the caller vouches for it.
    let problem = match unsafe { pin(device, bytes, params) }? {
        Ok(pinned) => return Ok(pinned),
        Err(problem) => problem,
    };
    if !may_copy(params) && !bytes.is_empty() {
        // IREE's `allocator.h` prescribes this code, though the device is not lost.
        let (size, start) = (bytes.len(), bytes.cast::<u8>());
        return Err(status!(
            IREE_STATUS_UNAVAILABLE,
            "cannot import {size} bytes at {start:p}: {problem}; only read-only memory with the usage \
             SHARING_IMMUTABLE is copied"
        ));
    }
    log::debug!("copying an import of {} bytes: {problem}", bytes.len());
    let copy = device.allocate(bytes.len())?;
    // SAFETY: the caller vouches for it.
    copy.write(0, unsafe { bytes.as_ref() })?;
    Ok((copy, Origin::Shared))
}

/// The inner error says why this memory cannot be pinned.
///
/// # Safety
///
/// As for [`import`].
unsafe fn pin(
    device: &libnpu::Device,
    bytes: NonNull<[u8]>,
    params: &iree_hal_buffer_params_t,
) -> Result<std::result::Result<(libnpu::Buffer, Origin), String>> {
    let start = bytes.cast::<u8>();
    if !device.capabilities().pinning || bytes.is_empty() {
        return Ok(Err(format!("{} cannot pin them", device.uri())));
    }
    let is_for_kernels = params.usage & IREE_HAL_BUFFER_USAGE_DISPATCH != 0;
    if is_for_kernels && !start.addr().get().is_multiple_of(KERNEL_ALIGNMENT) {
        return Ok(Err(format!("kernels need them aligned to {KERNEL_ALIGNMENT}")));
    }

    let page = page_size();
    let lead = start.addr().get() % page;
    let size = lead.checked_add(bytes.len()).and_then(|size| size.checked_next_multiple_of(page));
    let (Some(first), Some(size)) = (NonNull::new(start.as_ptr().wrapping_sub(lead)), size) else {
        return Ok(Err("no memory can be there".to_owned()));
    };
    if is_writable(params) && size != bytes.len() {
        // A stray store would reach the rest of a page, and a sync would undo the host's writes there.
        return Ok(Err(format!("writable memory must be whole pages of {page} bytes")));
    }
    let mut options = BufferOptions::new();
    if !is_writable(params) {
        options = options.read_only();
    }
    // SAFETY: a page is mapped and protected as a whole, and `Origin::end` releases them all before the
    // owner is told. Commands only ever name the slice.
    let pages =
        match unsafe { device.pin_borrowed(NonNull::slice_from_raw_parts(first, size), options) } {
            Err(error) if matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::Exhausted) => {
                return Ok(Err(error.to_string()));
            }
            pages => pages?,
        };
    if !pages.is_coherent() && !can_be_flushed(params) && !may_copy(params) {
        let problem = "they are not HOST_COHERENT on this device, so ask for HOST_VISIBLE and \
                       for write access, and flush them";
        return Ok(Err(problem.to_owned()));
    }
    let memory = pages.slice(lead..lead + bytes.len())?;
    Ok(Ok((memory, Origin::Pinned(pages))))
}
