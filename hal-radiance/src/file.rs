//! Files. IREE's own file objects read and write a mapping of the buffer, with no staging.

use std::ptr::null_mut;

use iree_sys::*;

use crate::object::Ref;
use crate::status::{Result, Status, status};

/// # Safety
///
/// `handle` must be a live file handle.
pub unsafe fn import(
    handle: *mut iree_io_file_handle_t,
    affinity: iree_hal_queue_affinity_t,
    access: iree_hal_memory_access_t,
    host: iree_allocator_t,
) -> Result<Ref<iree_hal_file_t>> {
    // With no allocator it pins nothing, and with no proactor it reads on the calling thread.
    let (allocator, proactor) = (null_mut(), null_mut());
    // SAFETY: it is a constructor, and the caller vouches for the handle.
    unsafe {
        Ref::receive(|out| {
            iree_hal_file_from_handle(allocator, affinity, access, handle, proactor, host, out)
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    FromFile,
    ToFile,
}

pub struct Transfer {
    pub direction: Direction,
    file: (Ref<iree_hal_file_t>, u64),
    buffer: (Ref<iree_hal_buffer_t>, usize),
    pub length: usize,
}

impl Transfer {
    /// The file and the buffer each come with an offset.
    pub fn new(
        direction: Direction,
        file: (Ref<iree_hal_file_t>, u64),
        buffer: (Ref<iree_hal_buffer_t>, usize),
        length: usize,
    ) -> Result<Self> {
        let (_, length) = buffer.0.locate(buffer.1, length)?;
        let (handle, offset) = (file.0.as_ptr(), file.1);
        let access = match direction {
            Direction::FromFile => IREE_HAL_MEMORY_ACCESS_READ,
            Direction::ToFile => IREE_HAL_MEMORY_ACCESS_WRITE,
        };
        // SAFETY: we hold the file, and the status is ours.
        let (size, is_memory) = unsafe {
            Status::check(iree_hal_file_validate_access(handle, access as _))?;
            (iree_hal_file_length(handle), iree_hal_memory_file_isa(handle))
        };
        // IREE does not check the bounds of a file in memory. One on disk may grow.
        if is_memory && offset.checked_add(length as u64).is_none_or(|end| end > size) {
            return Err(status!(
                IREE_STATUS_OUT_OF_RANGE,
                "{length} bytes at offset {offset} do not fit a file of {size}"
            ));
        }
        Ok(Self { direction, file, buffer, length })
    }

    pub fn run(&self) -> Result {
        let transfer = match self.direction {
            Direction::FromFile => iree_hal_file_read,
            Direction::ToFile => iree_hal_file_write,
        };
        let Self { file, buffer, length, .. } = self;
        // SAFETY: we hold both, the ranges are checked, and the status is ours.
        unsafe {
            Status::check(transfer(file.0.as_ptr(), file.1, buffer.0.as_ptr(), buffer.1, *length))
        }
    }
}
