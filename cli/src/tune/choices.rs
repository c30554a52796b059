//! What is worth trying.

use libnpu::Geometry;

/// Flags that are tried together, on top of the best so far.
pub type Choice = Vec<String>;

/// The likeliest come first, since the time may not be enough for all.
pub fn built_in(geometry: Geometry) -> Vec<Choice> {
    let warps = geometry.clusters * geometry.cores * geometry.warps;
    let threads = |count: u32| format!("--iree-llvmcpu-number-of-threads={count}");
    let choices = [
        // Packing for the micro-kernel, and what follows a product, get dispatches of their own.
        "--iree-opt-data-tiling=false --iree-global-opt-data-tiling",
        "--iree-llvmcpu-loop-unrolling",
        // The size of the tiles of everything but a matrix product.
        "--iree-llvmcpu-target-vector-width-in-bytes=4",
        "--iree-llvmcpu-target-vector-width-in-bytes=32",
        // How much of a matrix product one workgroup takes, and so one call of the micro-kernel.
        "--iree-llvmcpu-matmul-tile-bytes=65536",
        "--iree-llvmcpu-matmul-tile-bytes=2097152",
        &threads(warps * 4),
        &threads(warps / 2),
        "--iree-llvmcpu-distribution-size=128",
        "--iree-llvmcpu-distribution-size=16",
        "--iree-dispatch-creation-enable-aggressive-fusion",
        "--iree-llvmcpu-use-decompose-softmax-fuse=false",
        // Products that are too small to pay for the micro-kernel's packing.
        "--iree-llvmcpu-enable-ukernels=none",
        "--iree-global-opt-use-im2col-for-convs=false",
    ];
    choices.iter().map(|flags| flags.split(' ').map(String::from).collect()).collect()
}

/// `flags` with those of `choice` in place of any that have the same names.
pub fn apply(flags: &[String], choice: &[String]) -> Vec<String> {
    let is_kept =
        |old: &&String| choice.iter().all(|new| new.split('=').next() != old.split('=').next());
    flags.iter().filter(is_kept).chain(choice).cloned().collect()
}
