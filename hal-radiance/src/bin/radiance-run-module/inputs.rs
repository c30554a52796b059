//! The files that `--input` names. IREE takes whatever bytes follow a shape for the elements, and
//! reads only the NumPy files that are laid out as C would.

use std::ffi::OsStr;
use std::fs;
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;

use anyhow::{Context, Result, ensure};
use npyz::{DType, Endianness, NpyHeader, Order, TypeChar};
use tempfile::NamedTempFile;

const NPY_MAGIC: &[u8] = b"\x93NUMPY";

/// A shape and a type, such as `4x64xf32`.
struct Stated {
    shape: Vec<u64>,
    is_float: bool,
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
        let is_float = matches!(kind, "f" | "bf");
        (is_float || matches!(kind, "i" | "si" | "ui")).then_some(Self {
            shape,
            is_float,
            bits: bits.max(8),
        })
    }

    fn bytes(&self) -> u64 {
        self.shape.iter().fold(self.bits / 8, |bytes, &size| bytes.saturating_mul(size))
    }

    fn describes(&self, header: &NpyHeader) -> bool {
        let DType::Plain(plain) = header.dtype() else { return false };
        let is_float = plain.type_char() == TypeChar::Float;
        (header.shape(), is_float, 8 * plain.size_field())
            == (&self.shape, self.is_float, self.bits)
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
    let (mut file, mut magic) = (fs::File::open(path)?, Vec::new());
    (&mut file).take(NPY_MAGIC.len() as u64).read_to_end(&mut magic)?;
    let is_named_npy = name.to_ascii_lowercase().ends_with(b".npy");
    if magic != NPY_MAGIC {
        ensure!(!is_named_npy, "it is not a NumPy array; save it with numpy.save");
        let needed = stated.map_or(size, |it| it.bytes());
        ensure!(size == needed || has_more, "it has {size} bytes, and that shape has {needed}");
        return unchanged;
    }

    let mut file = NPY_MAGIC.chain(file);
    let header = NpyHeader::from_reader(&mut file).context("its header is damaged")?;
    let (shape, kind) = (header.shape(), header.dtype().descr());
    ensure!(
        at == 0 || stated.is_some_and(|it| it.describes(&header)),
        "it has the shape {shape:?} and the type {kind}"
    );
    let DType::Plain(plain) = header.dtype() else { return unchanged };
    let (is_swapped, is_by_columns) =
        (plain.endianness() == Endianness::Big, header.order() == Order::Fortran);
    if is_named_npy && (has_more || !(is_swapped || is_by_columns)) {
        return Ok((input[at..].into(), None));
    }

    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    let width = plain.size_field() as usize;
    let needed = Stated { shape: shape.into(), is_float: false, bits: 8 * width as u64 }.bytes();
    ensure!(bytes.len() as u64 == needed, "it has {} bytes of elements, not {needed}", bytes.len());
    if is_swapped {
        let part = if plain.type_char() == TypeChar::Complex { width / 2 } else { width };
        bytes.chunks_mut(part.max(1)).for_each(<[u8]>::reverse);
    }
    if is_by_columns {
        bytes = by_rows(&bytes, shape, width);
    }
    let sizes = String::from_iter(shape.iter().map(|size| format!("{size}, ")));
    let text = format!(
        "{{'descr': {}, 'fortran_order': False, 'shape': ({}), }}\n",
        kind.replace('>', "<"),
        sizes.trim_end()
    );
    let mut copy = NamedTempFile::with_suffix(".npy")?;
    let length = u16::try_from(text.len())?.to_le_bytes();
    [NPY_MAGIC, &[1, 0], &length, text.as_bytes(), &bytes]
        .iter()
        .try_for_each(|it| copy.write_all(it))?;
    Ok(([b"@", copy.path().as_os_str().as_bytes()].concat(), Some(copy)))
}

fn by_rows(by_columns: &[u8], shape: &[u64], width: usize) -> Vec<u8> {
    let source = |mut place: usize| {
        shape.iter().rev().fold(0, |source, &size| {
            let at = place % size as usize;
            place /= size as usize;
            source * size as usize + at
        })
    };
    let places = (0..by_columns.len() / width.max(1)).map(source);
    places.flat_map(|place| &by_columns[place * width..][..width]).copied().collect()
}
