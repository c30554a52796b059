//! The IREE HAL driver `radiance`, over [`libnpu`]. Its manual is `docs/iree.md`.
//!
//! ```
//! use hal_radiance::sys;
//!
//! // SAFETY: the default registry lives as long as the process.
//! unsafe { hal_radiance::register(sys::iree_hal_driver_registry_default()) }?;
//! # Ok::<(), hal_radiance::Status>(())
//! ```
//!
//! # How the code is arranged
//!
//! Each HAL object has a file: its state, its methods, and at the end its vtable. The functions in
//! a vtable only turn IREE's arguments into Rust's. They trust what IREE's interface promises of
//! any call: that the first argument is a live object of that vtable, that other objects are live,
//! that a pointer and a count describe an array, and that an `out` pointer can be written. Their
//! SAFETY comments call this "the vtable's contract".

mod allocator;
mod api;
mod buffer;
mod channel;
mod command_buffer;
mod device;
mod driver;
mod event;
mod executable;
mod executable_cache;
mod ffi;
mod file;
mod host_call;
mod import;
mod object;
mod pool;
mod profile;
mod queue;
mod scheduler;
mod semaphore;
mod status;
mod transient;
mod work;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use api::register;
/// IREE's C interface.
pub use iree_sys as sys;
pub use status::Status;

/// A panic is reported as a status, after which the device should still shut down.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
