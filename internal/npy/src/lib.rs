//! Reads NumPy's files as users save them: in either order of dimensions, and of bytes.
//!
//! This crate is internal: its interface may change in any release.

#![forbid(unsafe_code)]

use anyhow::{Context, Result, anyhow, bail, ensure};
use npyz::{DType, Endianness, NpyHeader, Order, TypeChar, TypeStr};

/// How every such file starts.
pub const MAGIC: &[u8] = b"\x93NUMPY";
/// The most bytes in front of the elements, by NumPy's own limit.
pub const MAX_HEADER: usize = 10_016;

/// What a file says of its array.
pub struct Header {
    /// As it is stored.
    pub element: TypeStr,
    inner: NpyHeader,
}

/// The dictionary at the start of a file, if it is whole and of a sane length.
fn dictionary(file: &[u8]) -> Option<&[u8]> {
    let ([major, _minor], rest) = file.strip_prefix(MAGIC)?.split_first_chunk()?;
    let (length, rest) = rest.split_at_checked(if *major == 1 { 2 } else { 4 })?;
    let length = length.iter().rev().fold(0, |sum, &byte| sum << 8 | usize::from(byte));
    rest.get(..length).filter(|_| length <= MAX_HEADER)
}

impl Header {
    /// Takes it off the start of `file`.
    pub fn read(file: &mut &[u8]) -> Result<Self> {
        const NOT_PLAIN: &str = "it is not an array of plain numbers; convert it with astype";
        // The parser's time grows exponentially with nesting, and it multiplies sizes unchecked.
        let text =
            dictionary(file).context("its header is cut short or too long; save it again")?;
        let text = String::from_utf8_lossy(text);
        ensure!(text.matches(['(', '[', '{']).count() <= 2, NOT_PLAIN);
        let malformed = || anyhow!("its header is malformed; save it again");
        let shape = text.split(['(', '[']).nth(1).and_then(|rest| rest.split([')', ']']).next());
        let lengths = shape.ok_or_else(malformed)?.split(',').map(str::trim);
        let lengths = lengths.filter(|it| !it.is_empty()).map(|it| it.parse::<u64>().ok());
        let magnitude: Option<f64> = lengths.map(|length| Some(length?.max(1) as f64)).product();
        let magnitude = magnitude.ok_or_else(malformed)?;
        ensure!(magnitude < 2_f64.powi(60), "its shape is impossibly large; save it again");

        let inner = NpyHeader::from_reader(file).map_err(|_| malformed())?;
        let DType::Plain(element) = inner.dtype() else { bail!(NOT_PLAIN) };
        Ok(Self { element, inner })
    }

    /// The size of each dimension.
    pub fn shape(&self) -> &[u64] {
        self.inner.shape()
    }

    /// Whether the elements are stored as [`Self::elements`] gives them.
    pub fn is_plain(&self) -> bool {
        self.inner.order() == Order::C && self.element.endianness() != Endianness::Big
    }

    /// The rest of the file, in C's order and little-endian.
    pub fn elements(&self, stored: &[u8]) -> Result<Vec<u8>> {
        let (Self { element, inner }, width) = (self, self.element.size_field() as usize);
        let (found, expected) = (stored.len() as u64, inner.len().saturating_mul(width as u64));
        ensure!(found == expected, "it holds {found} of {expected} bytes of data; save it again");

        let at = |mut index: u64| {
            let mut source = 0;
            for (length, stride) in inner.shape().iter().zip(inner.strides()).rev() {
                source += index % length * stride;
                index /= length;
            }
            &stored[source as usize * width..][..width]
        };
        let mut bytes = match inner.order() {
            Order::Fortran if width > 0 => (0..inner.len()).flat_map(at).copied().collect(),
            _ => stored.to_vec(),
        };
        if element.endianness() == Endianness::Big {
            let part = if element.type_char() == TypeChar::Complex { width / 2 } else { width };
            bytes.chunks_mut(part.max(1)).for_each(<[u8]>::reverse);
        }
        Ok(bytes)
    }
}
