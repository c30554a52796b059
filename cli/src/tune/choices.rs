//! What is worth trying.

/// Flags that are tried together, on top of the best so far.
pub type Choice = Vec<String>;

/// The likeliest come first, since the time may not be enough for all. They change what a dispatch
/// holds, since the tiles within one are our own choice.
pub fn built_in() -> Vec<Choice> {
    let choices = [
        "--iree-dispatch-creation-enable-aggressive-fusion",
        "--iree-opt-aggressively-propagate-transposes",
        "--iree-global-opt-propagate-transposes-through-conv --iree-global-opt-enable-sink-transpose-through-pad",
        "--iree-dispatch-creation-enable-fuse-padding-into-linalg-producer-ops",
        "--iree-dispatch-creation-enable-aggressive-reshape-movement",
        "--iree-dispatch-creation-fuse-multi-use=false",
        "--iree-opt-outer-dim-concat",
        "--iree-llvmcpu-loop-unrolling",
        "--iree-global-opt-use-im2col-for-convs",
    ];
    choices.iter().map(|flags| flags.split(' ').map(String::from).collect()).collect()
}

/// `flags` with those of `choice` in place of any that have the same names.
pub fn apply(flags: &[String], choice: &[String]) -> Vec<String> {
    let is_kept =
        |old: &&String| choice.iter().all(|new| new.split('=').next() != old.split('=').next());
    flags.iter().filter(is_kept).chain(choice).cloned().collect()
}
