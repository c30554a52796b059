//! Builds the kernel modules and boots them in QEMU, with the emulator attached.
//!
//! Nothing is installed on the host, and no module is ever loaded there: QEMU, kernels and their
//! compilers are Debian packages, unpacked into a cache folder.

pub mod arch;
pub mod board;
mod console;
mod cycles;
mod debian;
mod device_tree;
mod devices;
pub mod guest;
mod initramfs;
pub mod kernel;
mod monitor;
mod process;
pub mod qemu;
pub mod series;
pub mod small_kernel;
pub mod userland;

use std::path::{Path, PathBuf};

/// The top of the source tree.
fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .ancestors()
        .nth(2)
        .expect("this crate lies in the checkout")
}

/// The folder in which Cargo has built this program, and `npu` beside it.
pub fn tools_folder() -> std::io::Result<PathBuf> {
    let mut program = std::env::current_exe()?;
    program.pop();
    Ok(program)
}
