//! As much of IREE's runtime as it takes to run a module on the HAL driver.

mod buffer;
mod device;
mod module;

use std::ptr::{NonNull, null_mut};

use anyhow::{Context, Result, anyhow};
use hal_radiance::Status;
use hal_radiance::sys::*;

pub use self::buffer::Buffer;
pub use self::device::Device;
pub use self::module::{Array, Module};

const HEAP: iree_allocator_t =
    iree_allocator_t { self_: null_mut(), ctl: Some(iree_allocator_libc_ctl) };

/// One reference to an object of IREE's.
struct Handle<T>(NonNull<T>, unsafe extern "C" fn(*mut T));

// SAFETY: IREE's objects belong to no thread. A VM's context, which only one may use, is locked.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Handle<T> {
    /// # Safety
    ///
    /// `create` must give a status of its own and, if that is OK, a reference that `release` drops.
    unsafe fn new(
        release: unsafe extern "C" fn(*mut T),
        create: impl FnOnce(*mut *mut T) -> iree_status_t,
    ) -> Result<Self> {
        let mut object = null_mut();
        // SAFETY: the caller vouches for it.
        unsafe { check(create(&mut object)) }?;
        Ok(Self(NonNull::new(object).context("IREE has given no object")?, release))
    }

    fn as_ptr(&self) -> *mut T {
        self.0.as_ptr()
    }
}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        // SAFETY: the reference is ours.
        unsafe { self.1(self.as_ptr()) }
    }
}

/// The error has the status within it.
///
/// # Safety
///
/// Nothing else may free `status`.
unsafe fn check(status: iree_status_t) -> Result<()> {
    // SAFETY: the caller vouches for it.
    unsafe { Status::check(status) }.map_err(|status| anyhow!(status))
}

fn view(text: &str) -> iree_string_view_t {
    iree_string_view_t { data: text.as_ptr().cast(), size: text.len() }
}
