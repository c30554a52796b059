//! A plugin execution provider for ONNX Runtime. Its manual is `docs/onnxruntime.md`.
//!
//! `plugin` has the objects that ONNX Runtime calls, and `ort` wraps the calls back into it. The crate
//! `compile` chooses the subgraphs and compiles them, and `runtime` runs them.

mod compiler;
mod context;
mod interrupt;
mod memory;
mod options;
mod ort;
mod plugin;

use std::ffi::CStr;
use std::sync::{Mutex, MutexGuard, PoisonError};

const NAME: &CStr = c"RadianceExecutionProvider";

/// A panic is reported as an error, after which the session should still shut down.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
