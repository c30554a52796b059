//! Checks the module on each of Debian's kernels: no compiler warning, and nothing from sparse or
//! checkpatch.

use anyhow::{Result, ensure};
use npu_vm::kernel::{Kernel, SERIES};

fn main() -> Result<()> {
    for (series, _) in SERIES {
        let warnings = Kernel::debian(series)?.lint_build()?;
        ensure!(warnings.is_empty(), "building for Linux {series} gave warnings:\n{warnings}");
        println!("Linux {series}: no warning from the compiler (W=1) or sparse");
    }
    Kernel::debian(SERIES[0].0)?.checkpatch()?;
    println!("no complaint from checkpatch --strict");
    Ok(())
}
