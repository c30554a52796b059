//! From a model's or a kernel's bytes to what the device runs, with stock compilers. This crate is
//! internal. It prints nothing, and looks for nothing in the current folder.
//!
//! - [`model`] compiles a whole model, and has the cache.
//! - [`import`] rewrites ONNX's operators for it.
//! - [`partition`] chooses the parts of a framework's [`graph`] that can go there.
//! - [`cc`] compiles C, and [`linker`] links for both.

pub mod cc;
mod dispatch;
pub mod graph;
pub mod import;
pub mod linker;
mod mlir;
pub mod model;
mod operators;
pub mod partition;
pub mod process;
pub mod staging;
pub mod tools;
