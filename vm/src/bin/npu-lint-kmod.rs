//! Checks the module: no compiler warning, and nothing from sparse or checkpatch.
//!
//! It builds for each of Debian's x86-64 kernels and for arm64, which has the device tree. With
//! `--full` it builds for every kernel that `scripts/vm` can boot.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use npu_vm::arch::Arch;
use npu_vm::kernel::{Kernel, SERIES, checkpatch};
use npu_vm::small_kernel;

fn check(kernel: &Kernel, name: &str) -> Result<()> {
    let warnings = kernel.lint_build()?;
    ensure!(warnings.is_empty(), "building for {name} gave warnings:\n{warnings}");
    let sparse = if kernel.suits_sparse() { " or sparse" } else { "" };
    println!("{name}: no warning from the compiler (W=1){sparse}");
    Ok(())
}

fn lint(is_full: bool) -> Result<()> {
    for (index, series) in SERIES.iter().enumerate() {
        for &arch in series.architectures {
            if is_full || arch == Arch::X86_64 || (index, arch) == (0, Arch::Arm64) {
                let name = format!("Linux {} on {arch:?}", series.name);
                check(&Kernel::debian(series.name, arch)?, &name)?;
            }
        }
    }
    if is_full {
        check(&Kernel::small(&small_kernel::MINIMAL)?, "the minimal kernel")?;
    }
    checkpatch()?;
    println!("no complaint from checkpatch --strict");
    Ok(())
}

fn main() -> ExitCode {
    let is_full = std::env::args().any(|argument| argument == "--full");
    u8::from(lint(is_full).inspect_err(|error| eprintln!("kmod: {error:#}")).is_err()).into()
}
