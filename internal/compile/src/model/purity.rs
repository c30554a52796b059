//! Whether a result depends only on what its key covers, so that the cache may stand in for a run.

use std::ffi::OsStr;

use memchr::memmem;

/// In the names of flags that write or print something besides the module.
const SIDE_EFFECTS: [&str; 4] = ["dump", "print", "keep", "report"];
/// Flags whose value is a name or an attribute, and never a file or a program.
const CHOICES: [&str; 9] = [
    "hal-local-target-device-backends",
    "hal-target-backends",
    "hal-target-device",
    "llvmcpu-enable-ukernels",
    "llvmcpu-target-abi",
    "llvmcpu-target-cpu",
    "llvmcpu-target-cpu-features",
    "llvmcpu-target-triple",
    "opt-level",
];

/// Any value that is not known to be harmless may name a file.
pub fn is_pure_flag(flag: &OsStr) -> bool {
    let Some(flag) = flag.to_str().and_then(|flag| flag.strip_prefix("--iree-")) else {
        return false;
    };
    let (name, value) = flag.split_once('=').unwrap_or((flag, "true"));
    let is_plain = value.parse::<bool>().is_ok() || value.parse::<i64>().is_ok();
    // Machines may share a cache.
    let is_choice = CHOICES.contains(&name) && !value.contains("host");
    (is_plain || is_choice) && !SIDE_EFFECTS.iter().any(|word| name.contains(word))
}

/// It may take for a reference what is none, which costs only time.
pub fn is_self_contained(mlir: &[u8]) -> bool {
    memmem::find(mlir, b"executable.object").is_none()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_flag_that_reads_writes_or_prints_is_not_pure() {
        for flag in ["opt-level=O3", "opt-data-tiling", "llvmcpu-debug-symbols=false", "x=16"] {
            assert!(super::is_pure_flag(format!("--iree-{flag}").as_ref()), "{flag}");
        }
        for flag in [
            "--iree-parameter-import=model=my models/weights",
            "--iree-hal-preprocess-executables-with=program",
            "--iree-llvmcpu-keep-linker-artifacts",
            "--iree-llvmcpu-target-cpu=host",
            "--iree-flow-dump-dispatch-graph",
            "--mlir-timing",
            "--compile-to=flow",
            "@flags",
        ] {
            assert!(!super::is_pure_flag(flag.as_ref()), "{flag}");
        }
    }
}
