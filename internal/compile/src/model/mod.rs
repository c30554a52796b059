//! Compiles an ONNX or MLIR model into an IREE module, with the target files, flags and output
//! layout of Merlin (<https://github.com/ucb-bar/merlin>).
//!
//! [`Plan::new`] checks the request and writes nothing; [`Plan::run`] carries it out.

mod attribute;
mod benchmarks;
mod diagnose;
mod plan;
mod run;
mod signature;
mod source;
mod step;
mod target;

use std::path::{Path, PathBuf};

pub use plan::Plan;
pub use run::{Event, Report};
pub use signature::Function;
pub use target::tuned::TunedTarget;
pub use target::{BUILT_IN as BUILT_IN_TARGET, Target};

/// What to compile, and how. Relative paths start from the current folder.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// An `.onnx` or `.mlir` file, or a folder that has one of its own name.
    pub model: PathBuf,
    /// The program that links Radiance executables when `iree-compile` calls it as LLD.
    pub linker: PathBuf,
    /// A target's name or file. The default is `radiance`.
    pub target: Option<PathBuf>,
    /// A profile of the target. The default is its `default_hw`.
    pub hw: Option<String>,
    /// Where the outputs go. The default is under `build/compiled_models`.
    pub output_dir: Option<PathBuf>,
    /// The folder under `build` in which to look first for IREE's programs.
    pub build_dir: Option<PathBuf>,
    /// The folder that has IREE's programs, in place of any search.
    pub programs: Option<PathBuf>,
    /// Use the flags for quantized models, whatever the file's name.
    pub quantized: bool,
    /// Keep the MLIR that an earlier run left in the output folder.
    pub reuse_imported_mlir: bool,
    /// Stop after this phase, and write MLIR.
    pub compile_to: Option<String>,
    /// Dump each phase into this folder.
    pub dump_phases_to: Option<PathBuf>,
    /// Dump each phase into `phases`, if `dump_phases_to` names no other place.
    pub dump_phases: bool,
    /// Dump the executables' sources, configurations, binaries and benchmarks.
    pub dump_artifacts: bool,
    /// Dump the graph of dispatches.
    pub dump_graph: bool,
    /// Compile a benchmark of each dispatch, and zip them.
    pub build_benchmarks: bool,
    /// Add the debug information that the Tracy profiler reads.
    pub tracy: bool,
    /// Flags for `iree-compile`, which follow all others.
    pub extra_flags: Vec<String>,
}

/// Why a model was not compiled.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// An option, the model's name or the target file is at fault.
    #[error("{0}")]
    Request(String),
    /// A program of IREE's is not installed.
    #[error(transparent)]
    Missing(#[from] crate::tools::Missing),
    /// A file or a program could not be used.
    #[error("cannot {action} {path:?}: {cause}")]
    Io {
        /// Such as "read".
        action: &'static str,
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: std::io::Error,
    },
    /// A program of IREE's refused the model.
    #[error("{summary}\nall of the output is in {log:?}")]
    Tool {
        /// The cause, in a few lines.
        summary: String,
        /// What the program printed.
        log: PathBuf,
        /// It found fault with the model, and did not just crash or get stopped.
        is_refusal: bool,
    },
}

type Result<T> = std::result::Result<T, Error>;

/// For `map_err`.
fn cannot(action: &'static str, path: &Path) -> impl FnOnce(std::io::Error) -> Error {
    move |cause| Error::Io { action, path: path.to_owned(), cause }
}

/// Makes a path absolute, so that no program takes it for an option or a response file.
fn absolute(path: &Path) -> Result<PathBuf> {
    std::path::absolute(path).map_err(cannot("find", path))
}
