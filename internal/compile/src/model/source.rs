//! What IREE's compiler is given: MLIR, and the weights that imported MLIR only names.

use std::borrow::Cow;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use blake3::Hash;
use memchr::memmem;

use super::error::{Error, Result, cannot};
use super::request::{Format, Model};
use super::step::Step;
use crate::graph::{Graph, Subgraph, read_onnx};
use crate::import::{self, FUNCTION, Imported, Refusal, Room};
use crate::mlir::{HEADER, SCOPE};
use crate::staging;

/// IREE rearranges weights while it compiles, which takes time and several copies of them. Beyond
/// this, the module does that when it is loaded.
const MAX_EVALUATED_BYTES: usize = 128 << 20;
/// IREE 3.13 moves a matrix's packing ahead of a reshape that splits its rows, although the padding
/// then lands in the wrong rows. These passes leave no such reshape. The import avoids them itself.
const MEND_PACKING: &str = "--iree-hal-preprocess-executables-with=builtin.module(\
    hal.executable.variant(builtin.module(func.func(\
    iree-codegen-propagate-reshapes-by-expansion,\
    iree-codegen-materialize-device-encoding,\
    iree-codegen-bufferize-dispatch-tensor-load-store,\
    iree-codegen-combine-result-layout-transformation{scope=dispatch-reshape}))))";

/// A model that is ready for the compiler.
pub struct Source<'a> {
    pub(super) text: Cow<'a, [u8]>,
    /// A safetensors file, or nothing.
    pub(super) weights: Vec<u8>,
    /// The file that has the text, if one does.
    pub(super) file: Option<&'a Path>,
    pub(super) digest: Hash,
}

/// Where the weights of an imported file of MLIR are.
pub fn weights_beside(mlir: &Path) -> PathBuf {
    let mut name = mlir.file_stem().unwrap_or_default().to_owned();
    name.push("_weights.safetensors");
    mlir.with_file_name(name)
}

/// Whether MLIR that starts so came from ONNX, by our importer or by IREE's.
pub fn is_imported(start: &[u8]) -> bool {
    start.starts_with(HEADER.as_bytes()) || memmem::find(start, b"torch.onnx_meta").is_some()
}

impl<'a> Source<'a> {
    fn new(text: Cow<'a, [u8]>, weights: Vec<u8>, file: Option<&'a Path>) -> Self {
        let digest = super::hash([&text[..], &weights]);
        Self { text, weights, file, digest }
    }

    /// Imports ONNX for a target of any size, or takes MLIR as it is.
    pub fn read(model: &Model<'a>) -> Result<Self> {
        Self::for_room(model, Room(None))
    }

    pub(super) fn for_room(model: &Model<'a>, room: Room) -> Result<Self> {
        if model.format == Format::Onnx {
            let folder = model.file.and_then(Path::parent);
            let onnx = read_onnx(model.bytes, folder, |weights| room.admit(weights, 0));
            let imported = onnx
                .map_err(Refusal::from)
                .and_then(|it| import::import(&it.graph, &it.whole, &it.name, room));
            return imported.map(Self::from).map_err(|why| Error::Import(model.name().into(), why));
        }
        let has_weights = model.bytes.starts_with(HEADER.as_bytes())
            && memmem::find(model.bytes, b"#flow.parameter.named<").is_some();
        let path = weights_beside(model.name());
        let weights = has_weights.then(|| fs::read(&path).map_err(cannot("read", &path)));
        Ok(Self::new(model.bytes.into(), weights.transpose()?.unwrap_or_default(), model.file))
    }

    /// Imports part of a framework's graph, as the function [`FUNCTION`].
    pub fn of_subgraph(graph: &Graph, part: &Subgraph) -> std::result::Result<Self, Refusal> {
        import::import(graph, part, FUNCTION, Room::RADIANCE).map(Self::from)
    }

    /// Of the MLIR and the weights.
    pub fn size(&self) -> usize {
        self.text.len() + self.weights.len()
    }

    /// Whether it has a file of weights.
    pub fn has_weights(&self) -> bool {
        !self.weights.is_empty()
    }

    /// Writes the MLIR there, and any weights beside it. Each replaces an earlier file only when whole.
    pub fn save(&self, mlir: &Path) -> Result<()> {
        let path = weights_beside(mlir);
        if self.has_weights() {
            staging::write(&path, &self.weights).map_err(cannot("write", &path))?;
        }
        staging::write(mlir, &self.text).map_err(cannot("write", mlir))
    }

    /// `step` with the flags that this needs, and with its weights in that file.
    pub(super) fn adapt(&self, step: &Step, weights: &Path, is_radiance: bool) -> Step {
        let (mut flags, is_ours) = (Vec::new(), self.text.starts_with(HEADER.as_bytes()));
        if is_ours {
            // Either would change results in silence, and the second is the default from O1 on.
            flags.push("--iree-input-demote-f64-to-f32=false".into());
            flags.push("--iree-opt-strip-assertions=false".into());
        } else if is_radiance {
            flags.push(MEND_PACKING.into());
        }
        if self.has_weights() {
            let mut import = OsString::from(format!("--iree-parameter-import={SCOPE}="));
            import.push(weights);
            flags.extend([
                import,
                format!("--iree-parameter-import-maximum-size={}", i64::MAX).into(),
            ]);
        }
        if self.weights.len() > MAX_EVALUATED_BYTES {
            flags.push("--iree-opt-const-eval=false".into());
        }
        // A target for ONNX models may name the dialect that IREE's importer writes.
        let names_dialect =
            |flag: &&OsString| flag.as_encoded_bytes().starts_with(b"--iree-input-type=");
        flags.extend(step.flags.iter().filter(|flag| !(is_ours && names_dialect(flag))).cloned());
        Step { flags, ..step.clone() }
    }
}

impl From<Imported> for Source<'_> {
    fn from(Imported { text, weights }: Imported) -> Self {
        Self::new(text.into_bytes().into(), weights, None)
    }
}
