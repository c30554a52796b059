//! Locking.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic is reported as a status, after which the device should still shut down.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
