//! Whether a result depends only on what its key covers, so that the cache may stand in for a run.

use std::ffi::OsStr;
use std::path::Path;

use memchr::memmem;

use super::request::{Format, Model};

/// In the names of flags that write or print something besides the module.
const SIDE_EFFECTS: [&str; 4] = ["dump", "print", "debug", "report"];
/// Between the values within one flag, as in a pass pipeline.
const SEPARATORS: &str = "=,;@ \"'(){}[]<>";

/// A flag may read or write a file. One that it writes exists only afterwards, so ask again then.
pub fn is_pure_flag(flag: &OsStr) -> bool {
    let Some(flag) = flag.to_str().filter(|flag| flag.starts_with("--iree-")) else { return false };
    let (name, value) = flag.split_once('=').unwrap_or((flag, ""));
    let mut words = [value].into_iter().chain(value.split(|letter| SEPARATORS.contains(letter)));
    !SIDE_EFFECTS.iter().any(|word| name.contains(word))
        && !words.any(|word| Path::new(word).exists())
}

/// It may take for a reference what is none, which costs only time.
pub fn is_self_contained(model: &Model) -> bool {
    let reference: &[u8] = match model.format {
        // The key that every tensor with external data has, as Protocol Buffers encode it.
        Format::Onnx => b"\x0a\x08location",
        Format::Mlir => b"executable.object",
    };
    let has_no_folder = model.format == Format::Onnx && model.file.is_none();
    has_no_folder || memmem::find(model.bytes, reference).is_none()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_flag_that_reads_writes_or_prints_is_not_pure() {
        let file = tempfile::Builder::new().prefix("a b").tempfile().unwrap();
        let plain = tempfile::NamedTempFile::new().unwrap();
        for flag in ["--iree-opt-level=O3", "--iree-opt-data-tiling", "--iree-x=a(b{c=1})"] {
            assert!(super::is_pure_flag(flag.as_ref()), "{flag}");
        }
        for flag in [
            &format!("--iree-codegen-tuning-spec-path={}", file.path().display()),
            &format!("--iree-x=a(b{{file={}@main}})", plain.path().display()),
            "--iree-flow-dump-dispatch-graph",
            "--mlir-timing",
            "--compile-to=flow",
            "@flags",
        ] {
            assert!(!super::is_pure_flag(flag.as_ref()), "{flag}");
        }
    }
}
