//! Checks the module on each of Debian's kernels: no compiler warning, and nothing from sparse or
//! checkpatch.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use npu_vm::kernel::{Kernel, SERIES, checkpatch};

fn lint() -> Result<()> {
    for (series, _) in SERIES {
        let warnings = Kernel::debian(series)?.lint_build()?;
        ensure!(warnings.is_empty(), "building for Linux {series} gave warnings:\n{warnings}");
        println!("Linux {series}: no warning from the compiler (W=1) or sparse");
    }
    checkpatch()?;
    println!("no complaint from checkpatch --strict");
    Ok(())
}

fn main() -> ExitCode {
    u8::from(lint().inspect_err(|error| eprintln!("kmod: {error:#}")).is_err()).into()
}
