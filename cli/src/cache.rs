//! `npu cache`.

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context, Result};
use serde_json::json;

use crate::{Common, output};

pub fn main(common: &Common) -> Result<ExitCode> {
    let folder = compile::tools::cache().context("no home folder; set NPU_CACHE_DIR")?;
    if common.json {
        output::json(&json!({ "folder": folder.to_string_lossy() }))?;
    } else {
        // Scripts use it as a path, so its bytes stay as they are.
        std::io::stdout().write_all(&[folder.as_os_str().as_encoded_bytes(), b"\n"].concat())?;
    }
    Ok(ExitCode::SUCCESS)
}
