//! Compiles the benchmark that IREE dumps for each dispatch, and zips them.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use zip::write::SimpleFileOptions;

use super::plan::Benchmarks;
use super::step::{Step, replace};
use super::{Error, Event, Result, cannot};

/// Files, each with the time at which it was written.
pub type Sources = BTreeSet<(PathBuf, SystemTime)>;

/// The MLIR files in a folder, which need not exist.
pub fn sources(folder: &Path) -> Sources {
    let files = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    files
        .filter(|file| file.extension().is_some_and(|extension| extension == "mlir"))
        .filter_map(|file| Some((file.clone(), file.metadata().ok()?.modified().ok()?)))
        .collect()
}

/// Leaves out the `earlier` sources: they belong to another compilation.
pub fn build(
    plan: &Benchmarks,
    model: &Step,
    earlier: &Sources,
    observe: &mut dyn FnMut(Event),
) -> Result<()> {
    let modules = plan.folder.join("vmfb");
    std::fs::create_dir_all(&modules).map_err(cannot("create", &modules))?;
    let mut members = Vec::new();
    for (source, _) in sources(&plan.folder).difference(earlier) {
        let output = modules.join(source.file_name().unwrap_or_default()).with_extension("vmfb");
        let step =
            Step { input: source.clone(), output, flags: plan.flags.clone(), ..model.clone() };
        observe(Event::Compiling { file: source, compiler: &step.program });
        members.push(step.input.clone());
        match step.run(&step.output.with_extension("log")) {
            Ok(_) => members.push(step.output),
            Err(error @ Error::Tool { .. }) => observe(Event::Skipped(&error)),
            Err(error) => return Err(error),
        }
    }
    replace(&plan.archive, |staged| zip(staged, &members).map_err(cannot("write", &plan.archive)))
}

fn zip(archive: &Path, members: &[PathBuf]) -> std::io::Result<()> {
    let mut archive = zip::ZipWriter::new(BufWriter::new(File::create(archive)?));
    for member in members {
        let name = member.file_name().unwrap_or_default().to_string_lossy();
        archive.start_file(name, SimpleFileOptions::default())?;
        std::io::copy(&mut File::open(member)?, &mut archive)?;
    }
    archive.finish()?.flush()
}
