//! The files that `--input` names. IREE takes whatever bytes follow a shape for the elements, and
//! reads only the NumPy files that are laid out as C would.

use std::ffi::OsStr;
use std::fs;
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;

use anyhow::{Result, ensure};
use npyz::TypeChar;
use tempfile::NamedTempFile;

/// A shape and a type, such as `4x64xf32`.
struct Stated {
    shape: Vec<u64>,
    /// The letters of the type.
    kind: String,
    bits: u64,
}

impl Stated {
    /// What it cannot read is left for IREE to judge.
    fn parse(text: &str) -> Option<Self> {
        let mut parts = text.trim().split('x');
        let element = parts.next_back()?;
        let shape = parts.map(|size| size.parse().ok()).collect::<Option<_>>()?;
        let kind = element.trim_end_matches(|it: char| it.is_ascii_digit());
        let bits =
            element[kind.len()..].parse::<u64>().ok().filter(|&bits| bits == 1 || bits >= 8)?;
        matches!(kind, "f" | "bf" | "i" | "si" | "ui").then(|| Self {
            shape,
            kind: kind.to_owned(),
            bits: bits.max(8),
        })
    }

    fn bytes(&self) -> u64 {
        self.shape.iter().fold(self.bits / 8, |bytes, &size| bytes.saturating_mul(size))
    }

    /// NumPy has no bfloat16.
    fn describes(&self, header: &npy::Header) -> bool {
        let is_float = header.element.type_char() == TypeChar::Float;
        (header.shape(), 8 * header.element.size_field()) == (&self.shape, self.bits)
            && self.kind != "bf"
            && is_float == (self.kind == "f")
    }
}

/// The value to give IREE in place of `input`, with any file that it needs. `later` are the others
/// that follow it.
pub fn prepare(input: &[u8], later: &[&[u8]]) -> Result<(Vec<u8>, Option<NamedTempFile>)> {
    let unchanged = Ok((input.to_owned(), None));
    let Some(at) = input.iter().position(|&it| it == b'@') else { return unchanged };
    let (name, path) = (&input[at + 1..], OsStr::from_bytes(&input[at + 1..]));
    let stated =
        str::from_utf8(&input[..at]).ok().and_then(|it| Stated::parse(it.strip_suffix('=')?));
    let has_more = later.iter().any(|it| matches!(it.strip_suffix(name), Some([.., b'+' | b'*'])));
    let size = match fs::metadata(path) {
        Ok(found) if found.is_file() => found.len(),
        Ok(found) if found.file_type().is_fifo() && !has_more => {
            // A pipe can be read only once.
            let mut copy = NamedTempFile::new()?;
            std::io::copy(&mut fs::File::open(path)?, &mut copy)?;
            let renamed = [&input[..=at], copy.path().as_os_str().as_bytes()].concat();
            return prepare(&renamed, later).map(|(input, file)| (input, file.or(Some(copy))));
        }
        _ => return unchanged,
    };
    let (mut file, mut start) = (fs::File::open(path)?, Vec::new());
    (&mut file).take(npy::MAX_HEADER as u64).read_to_end(&mut start)?;
    let is_named_npy = name.to_ascii_lowercase().ends_with(b".npy");
    if !start.starts_with(npy::MAGIC) {
        ensure!(!is_named_npy, "it is not a NumPy array; save it with numpy.save");
        let needed = stated.map_or(size, |it| it.bytes());
        ensure!(size == needed || has_more, "it has {size} bytes, and that shape has {needed}");
        return unchanged;
    }

    let mut rest = &start[..];
    let header = npy::Header::read(&mut rest)?;
    let (shape, kind) = (header.shape(), format!("'{}'", header.element));
    ensure!(
        at == 0 || stated.is_some_and(|it| it.describes(&header)),
        "it has the shape {shape:?} and the type {kind}"
    );
    if is_named_npy && (has_more || header.is_plain()) {
        return Ok((input[at..].into(), None));
    }

    let mut stored = Vec::new();
    rest.chain(file).read_to_end(&mut stored)?;
    let bytes = header.elements(&stored)?;
    let sizes = String::from_iter(shape.iter().map(|size| format!("{size}, ")));
    let text = format!(
        "{{'descr': {}, 'fortran_order': False, 'shape': ({}), }}\n",
        kind.replace('>', "<"),
        sizes.trim_end()
    );
    let mut copy = NamedTempFile::with_suffix(".npy")?;
    let length = u16::try_from(text.len())?.to_le_bytes();
    [npy::MAGIC, &[1, 0], &length, text.as_bytes(), &bytes]
        .iter()
        .try_for_each(|it| copy.write_all(it))?;
    Ok(([b"@", copy.path().as_os_str().as_bytes()].concat(), Some(copy)))
}
