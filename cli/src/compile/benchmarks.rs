//! Compiles the benchmark that IREE dumps for each dispatch, and zips them.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use compile::model::{Compiler, Format, Model};
use compile::staging;
use zip::write::SimpleFileOptions;

use super::progress::Progress;
use super::source;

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
    compiler: &Compiler,
    folder: &Path,
    earlier: &Sources,
    archive: &Path,
    progress: &Progress,
) -> Result<()> {
    let modules = folder.join("vmfb");
    std::fs::create_dir_all(&modules).with_context(|| format!("cannot create {modules:?}"))?;
    let mut members = Vec::new();
    for (file, _) in sources(folder).difference(earlier) {
        let output = modules.join(file.file_name().unwrap_or_default()).with_extension("vmfb");
        let bytes = source::read(file)?;
        let model = Model { file: Some(file), ..Model::new(&bytes, Format::Mlir) };
        members.push(file.clone());
        match progress.compile(compiler, &model, &output, &output.with_extension("log"))? {
            Ok(()) => members.push(output),
            Err(error) => progress.warn(error),
        }
    }
    zip(archive, &members).with_context(|| format!("cannot write {archive:?}"))
}

fn zip(path: &Path, members: &[PathBuf]) -> std::io::Result<()> {
    let staged = staging::beside(path)?;
    let mut archive = zip::ZipWriter::new(BufWriter::new(File::create(&staged)?));
    for member in members {
        let name = member.file_name().unwrap_or_default().to_string_lossy();
        archive.start_file(name, SimpleFileOptions::default())?;
        std::io::copy(&mut File::open(member)?, &mut archive)?;
    }
    archive.finish()?.flush()?;
    staged.persist(path).map_err(|failure| failure.error)
}
