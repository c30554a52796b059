//! The objects that ONNX Runtime calls, each a table of functions with our state behind it.
//!
//! Those functions trust the [interface's contract](crate::ort), and that their first argument is
//! an object that was made with their table and has not been released.

mod allocator;
mod decoy;
mod factory;
mod kernel;
mod provider;
mod transfer;

use crate::ort::{OrtMemoryInfoDeviceType, OrtMemoryInfoDeviceType_NPU};

/// The kind of our memory, and its vendor. Python's `bind_output(name, "npu")` can name no vendor
/// and no alignment, so it has neither.
const MEMORY: (OrtMemoryInfoDeviceType, u32) = (OrtMemoryInfoDeviceType_NPU, 0);

#[repr(C)]
struct Object<Table, State> {
    table: Table,
    state: State,
}

/// The state behind one kind of table. ONNX Runtime uses and releases it on any thread.
trait Class: Sized + Send + Sync {
    type Table;

    fn into_object(self, table: Self::Table) -> *mut Self::Table {
        Box::into_raw(Box::new(Object { table, state: self })).cast()
    }

    /// # Safety
    ///
    /// `object` must be from [`Self::into_object`], and live for `'a`.
    unsafe fn of<'a>(object: *const Self::Table) -> &'a Self {
        // SAFETY: the caller vouches for it.
        unsafe { &(*object.cast::<Object<Self::Table, Self>>()).state }
    }

    /// # Safety
    ///
    /// `object` must be null or from [`Self::into_object`], and this its last use.
    unsafe fn release(object: *mut Self::Table) {
        // SAFETY: the caller vouches for it.
        drop(
            (!object.is_null())
                .then(|| unsafe { Box::from_raw(object.cast::<Object<Self::Table, Self>>()) }),
        );
    }
}
