//! The model's file, and what its name implies.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use compile::model::{Format, Selection, Settings, Target, is_imported};

use super::merlin;

const DEFAULT_QUANTIZATION: &str = "int8";

pub struct Source {
    pub file: PathBuf,
    pub format: Format,
    /// The name of its folder, which is its key in a target's `models`.
    pub name: String,
    /// What the outputs' names start with.
    pub base: String,
    /// Such as "int8".
    quantization: Option<String>,
}

fn cannot_read(path: &Path) -> impl FnOnce() -> String {
    move || format!("cannot read {path:?}")
}

pub fn read(file: &Path) -> Result<Vec<u8>> {
    fs::read(file).with_context(cannot_read(file))
}

/// Beside a model, a file with the import's name may be someone's source.
pub fn check_import_replaces_no_source(model: &Path, mlir: &Path) -> Result<()> {
    let folder = |file| std::path::absolute(file).ok()?.parent()?.canonicalize().ok();
    let Ok(file) = File::open(mlir) else { return Ok(()) };
    ensure!(
        model.canonicalize().ok() != mlir.canonicalize().ok(),
        "the import would replace {model:?} itself"
    );
    let mut start = Vec::new();
    file.take(1 << 20).read_to_end(&mut start).with_context(cannot_read(mlir))?;
    ensure!(
        folder(mlir) != folder(model) || is_imported(&start),
        "the import would replace {mlir:?}, which is not from one; choose another output folder"
    );
    Ok(())
}

impl Source {
    /// `path` is an `.onnx` or `.mlir` file, or a folder that has one of its own name.
    pub fn find(path: &Path, quantized: bool) -> Result<Self> {
        let forced = quantized.then(|| DEFAULT_QUANTIZATION.to_owned());
        let source = if path.metadata().with_context(cannot_read(path))?.is_dir() {
            Self::in_folder(path, forced)?
        } else {
            Self::of_file(path, forced)?
        };
        // IREE's own messages for these do not name the cause.
        let file = source.file.metadata().with_context(cannot_read(&source.file))?;
        ensure!(file.is_file() && file.len() > 0, "{:?} is empty, or not a file", source.file);
        File::open(&source.file).with_context(cannot_read(&source.file))?;
        Ok(source)
    }

    /// How to compile it for a profile of a target, with `npu` itself as the linker.
    pub fn settings(
        &self,
        target: &Target,
        hw: Option<&str>,
        build: Option<&Path>,
    ) -> Result<Settings> {
        let (model, quantization) = (Some(&*self.name), self.quantization.as_deref());
        Ok(Settings {
            programs: merlin::programs(build, target),
            linker: std::env::current_exe()
                .context("cannot find npu itself, which is the linker")?,
            target_flags: target.flags(Selection { hw, quantization, model })?,
            ..Settings::default()
        })
    }

    fn in_folder(path: &Path, quantization: Option<String>) -> Result<Self> {
        let folder = path.canonicalize().with_context(cannot_read(path))?;
        let name = last_name(&folder);
        let base = quantization.as_ref().map_or(name.clone(), |kind| format!("{name}.q.{kind}"));
        let (file, format) = [("onnx", Format::Onnx), ("mlir", Format::Mlir)]
            .map(|(extension, format)| (folder.join(format!("{base}.{extension}")), format))
            .into_iter()
            .find(|(file, _)| file.exists())
            .with_context(|| format!("{path:?} has no {base}.onnx and no {base}.mlir"))?;
        Ok(Self { file, format, name, base, quantization })
    }

    fn of_file(path: &Path, forced: Option<String>) -> Result<Self> {
        let extension = path.extension().map(|extension| extension.to_ascii_lowercase());
        let format = match extension.as_ref().and_then(|extension| extension.to_str()) {
            Some("onnx") => Format::Onnx,
            Some("mlir") => Format::Mlir,
            _ => bail!("{path:?} is not an .onnx or .mlir file"),
        };
        // Links are followed only as far as the folder: in a hub's cache they lead to hashes.
        let file = std::path::absolute(path).with_context(cannot_read(path))?;
        let folder =
            file.parent().unwrap_or(&file).canonicalize().with_context(cannot_read(path))?;
        let file_name = last_name(&file);
        let marked = file_name.split('.').skip_while(|part| *part != "q").nth(1);
        Ok(Self {
            name: last_name(&folder),
            base: last_name(&file.with_extension("")).replace(".mlir", "").replace(".onnx", ""),
            quantization: marked.map(str::to_lowercase).or(forced),
            file,
            format,
        })
    }
}

fn last_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
