//! Carries out a plan.

use std::io::Read;
use std::path::{Path, PathBuf};

use super::plan::Import;
use super::{Error, Function, Plan, Result, benchmarks, cannot, signature, step};

/// Progress, for a caller to show.
#[derive(Debug)]
pub enum Event<'a> {
    /// The import of this ONNX file has begun.
    Importing(&'a Path),
    /// The compilation of an MLIR file has begun.
    Compiling {
        /// The model, or a benchmark.
        file: &'a Path,
        /// The `iree-compile` that was found.
        compiler: &'a Path,
    },
    /// What a program printed, although it succeeded.
    Printed(&'a str),
    /// A benchmark was left out, for this reason.
    Skipped(&'a Error),
}

/// What a compilation made, besides [`Plan::output`].
#[derive(Debug)]
pub struct Report {
    /// The model's entry points.
    pub functions: Vec<Function>,
    /// The archive of benchmarks, if one was asked for.
    pub benchmarks: Option<PathBuf>,
}

impl Plan {
    /// Compiles the model. The module, the MLIR and the archive each replace an earlier one only
    /// when whole.
    pub fn run(&self, observe: &mut dyn FnMut(Event)) -> Result<Report> {
        std::fs::create_dir_all(&self.folder).map_err(cannot("create", &self.folder))?;
        let mlir = &self.compile.input;
        match &self.import {
            Import::Onnx(step) => {
                check_replaceable(mlir, &step.input)?;
                observe(Event::Importing(&step.input));
                observe(Event::Printed(&step.run(&self.log)?));
            }
            Import::Copy(file) => step::copy(file, mlir)?,
            Import::Present => {}
        }

        let earlier = self.benchmarks.as_ref().map(|plan| benchmarks::sources(&plan.folder));
        observe(Event::Compiling { file: mlir, compiler: &self.compile.program });
        observe(Event::Printed(&self.compile.run(&self.log)?));
        // An earlier failure's log, if there is one, would now mislead.
        let _ = std::fs::remove_file(&self.log);

        if let Some((plan, earlier)) = self.benchmarks.as_ref().zip(earlier) {
            benchmarks::build(plan, &self.compile, &earlier, observe)?;
        }
        Ok(Report {
            functions: signature::functions(&std::fs::read(mlir).map_err(cannot("read", mlir))?),
            benchmarks: self.benchmarks.as_ref().map(|plan| plan.archive.clone()),
        })
    }
}

/// Beside a model, a file with the import's name may be someone's source.
fn check_replaceable(mlir: &Path, model: &Path) -> Result<()> {
    const IMPORTERS_MARK: &str = "torch.onnx_meta";
    let folder = |file: &Path| file.parent()?.canonicalize().ok();
    let Ok(file) = std::fs::File::open(mlir) else { return Ok(()) };
    let mut start = Vec::new();
    file.take(1 << 20).read_to_end(&mut start).map_err(cannot("read", mlir))?;
    if folder(mlir) != folder(model) || String::from_utf8_lossy(&start).contains(IMPORTERS_MARK) {
        return Ok(());
    }
    Err(Error::Request(format!(
        "the import would replace {mlir:?}, which is not from one; choose another output folder"
    )))
}
