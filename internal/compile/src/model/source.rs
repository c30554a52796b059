//! The model's file, and what its name implies.

use std::fs::File;
use std::path::{Path, PathBuf};

use super::{Error, Result, absolute, cannot};

const DEFAULT_QUANTIZATION: &str = "int8";

pub struct Source {
    pub file: PathBuf,
    pub is_onnx: bool,
    /// The name of its folder, which is its key in a target's `models`.
    pub name: String,
    /// What the outputs' names start with.
    pub base: String,
    /// Such as "int8".
    pub quantization: Option<String>,
}

impl Source {
    pub fn find(path: &Path, quantized: bool) -> Result<Self> {
        let forced = quantized.then(|| DEFAULT_QUANTIZATION.to_owned());
        let source = if path.metadata().map_err(cannot("read", path))?.is_dir() {
            Self::in_folder(path, forced)?
        } else {
            Self::of_file(path, forced)?
        };
        // IREE's own messages for these do not name the cause.
        let file = source.file.metadata().map_err(cannot("read", &source.file))?;
        if !file.is_file() || file.len() == 0 {
            return Err(Error::Request(format!("{:?} is empty, or not a file", source.file)));
        }
        File::open(&source.file).map_err(cannot("read", &source.file))?;
        Ok(source)
    }

    fn in_folder(path: &Path, quantization: Option<String>) -> Result<Self> {
        let folder = path.canonicalize().map_err(cannot("read", path))?;
        let name = last_name(&folder);
        let base = quantization.as_ref().map_or(name.clone(), |kind| format!("{name}.q.{kind}"));
        let [onnx, mlir] = ["onnx", "mlir"].map(|format| folder.join(format!("{base}.{format}")));
        let is_onnx = onnx.exists();
        if !is_onnx && !mlir.exists() {
            return Err(Error::Request(format!("{path:?} has no {base}.onnx and no {base}.mlir")));
        }
        Ok(Self { file: if is_onnx { onnx } else { mlir }, is_onnx, name, base, quantization })
    }

    fn of_file(path: &Path, forced: Option<String>) -> Result<Self> {
        let is_onnx = match path.extension().and_then(|extension| extension.to_str()) {
            Some("onnx") => true,
            Some("mlir") => false,
            _ => return Err(Error::Request(format!("{path:?} is not an .onnx or .mlir file"))),
        };
        // Links are followed only as far as the folder: in a hub's cache they lead to hashes.
        let file = absolute(path)?;
        let folder = file.parent().unwrap_or(&file).canonicalize().map_err(cannot("read", path))?;
        let file_name = last_name(&file);
        let marked = file_name.split('.').skip_while(|part| *part != "q").nth(1);
        Ok(Self {
            name: last_name(&folder),
            base: file_name.replace(".mlir", "").replace(".onnx", ""),
            quantization: marked.map(str::to_lowercase).or(forced),
            file,
            is_onnx,
        })
    }
}

fn last_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
