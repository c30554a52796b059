//! Compiles an ONNX or MLIR model into an IREE module. [`Compiler::compile`] is the one way in, for
//! the command line, the tuner and every framework.

mod attribute;
mod cache;
mod compiler;
mod diagnose;
mod error;
mod package;
mod purity;
mod request;
mod signature;
mod step;
mod target;
mod toolchain;

pub use cache::Cache;
pub use compiler::Compiler;
pub use diagnose::{Cause, Diagnosis};
pub use error::{Error, Result};
pub use package::{Package, PackageError};
pub use request::{Event, Format, Model, Monitor, Settings};
pub use signature::{Function, functions};
pub use step::quote;
pub use target::{Selection, Target};
