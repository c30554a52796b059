//! Checks the modules: no compiler warning, nothing from sparse or checkpatch, and no files that
//! depend on each other in a circle.
//!
//! It builds for each of Debian's x86-64 kernels and for arm64, which has the device tree. With
//! `--full` it builds for every kernel that `scripts/vm` can boot.

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use npu_vm::arch::Arch;
use npu_vm::kernel::{Kernel, checkpatch};
use npu_vm::series::SERIES;
use npu_vm::small_kernel;

fn check(kernel: Result<Kernel>, name: &str) -> Result<String> {
    let kernel = kernel.with_context(|| format!("cannot get {name}"))?;
    let warnings = kernel.lint_build().with_context(|| format!("building for {name}"))?;
    ensure!(warnings.is_empty(), "building for {name} gave warnings:\n{warnings}");
    let sparse = if kernel.suits_sparse() { " or sparse" } else { "" };
    let release = kernel.release;
    Ok(format!("{name} ({release}): no cycle, and no warning from the compiler (W=1){sparse}"))
}

fn main() -> ExitCode {
    let is_full = std::env::args().any(|argument| argument == "--full");
    // One kernel's trouble does not hide the others'.
    let mut status = ExitCode::SUCCESS;
    let mut report = |outcome: Result<String>| match outcome {
        Ok(news) => println!("{news}"),
        Err(error) => {
            eprintln!("kmod: {error:#}");
            status = ExitCode::FAILURE;
        }
    };
    for (index, series) in SERIES.iter().enumerate() {
        for &arch in series.architectures {
            if is_full || arch == Arch::X86_64 || (index, arch) == (0, Arch::Arm64) {
                let name = format!("Linux {} on {arch:?}", series.name);
                report(check(Kernel::debian(series.name, arch), &name));
            }
        }
    }
    if is_full {
        report(check(Kernel::small(&small_kernel::MINIMAL), "the minimal kernel"));
    }
    report(checkpatch().map(|()| "no complaint from checkpatch --strict".to_owned()));
    status
}
