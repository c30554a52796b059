//! Drives stock compilers for the device. This crate is internal, and prints nothing.

pub mod cc;
pub mod linker;
pub mod model;
pub mod staging;
pub mod tools;
