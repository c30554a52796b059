//! The linker that `iree-compile` calls for the provider, which has no `npu` beside it.

use std::process::ExitCode;

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    compile::linker::run(&arguments).unwrap_or_else(|error| {
        eprintln!("npu-link: {error}");
        ExitCode::FAILURE
    })
}
