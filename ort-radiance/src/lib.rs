//! A plugin execution provider for ONNX Runtime. Its manual is `docs/onnxruntime.md`.
//!
//! `plugin` has the objects that ONNX Runtime calls. They read a `graph` through `ort`, have `plan`
//! choose its subgraphs, turn each into a `package` with the `compiler`, and run that through `iree`.

mod cache;
mod checks;
mod compiler;
mod context;
mod graph;
mod iree;
mod memory;
mod onnx;
mod options;
mod ort;
mod package;
mod plan;
mod plugin;
mod report;
mod standby;

use std::ffi::CStr;
use std::sync::{Mutex, MutexGuard, PoisonError};

const NAME: &CStr = c"RadianceExecutionProvider";

/// A panic is reported as an error, after which the session should still shut down.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
