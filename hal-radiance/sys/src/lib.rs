//! IREE's C interface, as far as this project names it. `sys/generate` writes the bindings.

#![allow(missing_docs, non_camel_case_types, non_snake_case, non_upper_case_globals)]
#![allow(unsafe_op_in_unsafe_fn, clippy::all, clippy::undocumented_unsafe_blocks)]

#[cfg(not(all(target_os = "linux", target_pointer_width = "64")))]
compile_error!("the bindings to IREE are for 64-bit Linux");

#[rustfmt::skip]
mod bindings;

pub use bindings::*;
