//! `npu import`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use compile::model::{Format, Model, Source, weights_beside};
use serde_json::json;

use crate::compile::source;
use crate::{Common, output};

#[derive(clap::Args)]
pub struct Arguments {
    /// An .onnx file, or the MLIR that iree-import-onnx has made of one
    model: PathBuf,
    /// The MLIR. For NAME.mlir, any weights go into NAME_weights.safetensors
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

pub fn main(common: &Common, Arguments { model, output }: &Arguments) -> Result<ExitCode> {
    let bytes = source::read(model)?;
    source::check_import_replaces_no_source(model, output)?;
    let source = Source::read(&Model { file: Some(model), ..Model::new(&bytes, Format::Onnx) })?;
    source.save(output)?;
    let weights = source.has_weights().then(|| weights_beside(output));
    if common.json {
        let weights = weights.as_ref().map(|file| file.to_string_lossy());
        output::json(&json!({ "output": output.to_string_lossy(), "weights": weights }))?;
    } else {
        let written = [output].into_iter().chain(&weights);
        output::lines(written.map(|file| format!("wrote {}", file.display())))?;
    }
    Ok(ExitCode::SUCCESS)
}
