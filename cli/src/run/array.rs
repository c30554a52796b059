//! An array's bytes, from and to raw and `.npy` files.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use half::{bf16, f16};
use muon::Number;
use npyz::{DType, TypeChar, TypeStr, WriterBuilder};

use super::variable::Variable;
use crate::input::{self, Contents};

/// The widest conversion is from float64 to bfloat16.
const MAX_SHRINKAGE: usize = 4;

/// An element type: its name here, NumPy's letter for it, and its bytes on the device.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Element(&'static str, char, usize);

const U8: Element = Element("u8", 'u', 1);
const F16: Element = Element("f16", 'f', 2);
const BF16: Element = Element("bf16", 'f', 2);
const F32: Element = Element("f32", 'f', 4);
const F64: Element = Element("f64", 'f', 8);
/// `BF16` is last, so that a file's two-byte floats are taken for IEEE ones.
const ELEMENTS: [Element; 12] = [
    U8,
    Element("i8", 'i', 1),
    Element("u16", 'u', 2),
    Element("i16", 'i', 2),
    Element("u32", 'u', 4),
    Element("i32", 'i', 4),
    Element("u64", 'u', 8),
    Element("i64", 'i', 8),
    F16,
    F32,
    F64,
    BF16,
];

impl Element {
    pub fn named(name: &str) -> Result<Self> {
        let known = || ELEMENTS.map(|element| element.0).join(", ");
        // IREE also writes signed and unsigned integers as si8 and ui8.
        let short = name.replacen("si", "i", 1).replacen("ui", "u", 1);
        let element = ELEMENTS.into_iter().find(|element| element.0 == short);
        element.ok_or_else(|| anyhow!("unknown type {name:?}; use one of {}", known()))
    }

    pub fn of_number(Number { is_float, bytes }: Number) -> Option<Self> {
        let letter = if is_float { 'f' } else { 'i' };
        ELEMENTS.into_iter().find(|element| (element.1, element.2) == (letter, bytes.into()))
    }

    pub fn name(self) -> &'static str {
        self.0
    }

    pub fn is_float(self) -> bool {
        self.1 == 'f'
    }

    pub fn bytes(self) -> usize {
        self.2
    }

    /// The bytes of a number. As in IREE, an `i8` may also be written without its sign, up to 255.
    pub fn encode(self, text: &str) -> Result<Vec<u8>> {
        let float = || text.parse::<f64>().ok();
        let bytes = match self {
            F16 => float().map(|value| f16::from_f64(value).to_le_bytes().into()),
            BF16 => float().map(|value| bf16::from_f64(value).to_le_bytes().into()),
            F32 => text.parse::<f32>().ok().map(|value| value.to_le_bytes().into()),
            F64 => float().map(|value| value.to_le_bytes().into()),
            Element(_, letter, width) => {
                let end = 1_i128 << (8 * width);
                let range = if letter == 'u' { 0 } else { -end / 2 }..end;
                let hexadecimal = text.strip_prefix("0x").map(|it| i128::from_str_radix(it, 16));
                let value = hexadecimal.unwrap_or_else(|| text.parse()).ok();
                value.filter(|it| range.contains(it)).map(|it| it.to_le_bytes()[..width].into())
            }
        };
        bytes.ok_or_else(|| anyhow!("{text:?} is not a value of type {}", self.0))
    }

    /// The type of a file's elements.
    fn of(stored: &TypeStr) -> Option<Self> {
        match (stored.type_char(), stored.size_field() as usize) {
            (TypeChar::Bool, 1) => Some(U8),
            // How NumPy saves the bfloat16 of the ml_dtypes package.
            (TypeChar::RawData, 2) => Some(BF16),
            (letter, size) => ELEMENTS
                .into_iter()
                .find(|element| letter.to_str().starts_with(element.1) && element.2 == size),
        }
    }
}

/// How a variable's bytes make an array.
#[derive(Clone)]
pub struct Layout {
    element: Element,
    shape: Vec<u64>,
}

/// Exactly `size` bytes for a variable, and their layout if the file has one.
pub fn read(variable: &Variable, size: usize) -> Result<(Vec<u8>, Option<Layout>)> {
    let Variable { place, path, .. } = variable;
    let mismatch = |has: String, remedy: &str| {
        anyhow!("{path:?} has {has}, but {place} has {size} bytes; {remedy}")
    };
    let file = match read_file(path, size)? {
        Contents::Whole(file) => file,
        Contents::TooLong(length) => {
            let has =
                length.map_or("too many bytes".to_owned(), |length| format!("{length} bytes"));
            return Err(mismatch(has, "make them match"));
        }
    };
    if !file.starts_with(npy::MAGIC) {
        ensure!(file.len() == size, mismatch(format!("{} bytes", file.len()), "make them match"));
        return Ok((file, None));
    }

    let (bytes, layout) = from_npy(&file, variable.element).with_context(|| format!("{path:?}"))?;
    // It has the size of bfloat16, so the mistake would pass in silence.
    ensure!(
        layout.element != F16 || variable.element.is_some(),
        "{path:?} holds float16, in which Muon does not compute; add :bf16 to the symbol to \
         convert it, or :f16 to keep its bits"
    );
    if bytes.len() != size {
        let Layout { element, shape } = layout;
        let suits_bf16 = matches!(element, F32 | F64) && bytes.len() / element.2 * BF16.2 == size;
        let remedy = if suits_bf16 {
            "if that holds bfloat16, add :bf16 to it"
        } else {
            "change the shape or the type"
        };
        return Err(mismatch(
            format!("{} bytes ({}, shape {shape:?})", bytes.len(), element.0),
            remedy,
        ));
    }
    Ok((bytes, Some(layout)))
}

/// A kernel's argument of at most `limit` bytes, which must have the `stated` layout.
pub fn read_argument(
    path: &Path,
    stated: Option<Layout>,
    limit: usize,
) -> Result<(Vec<u8>, Layout)> {
    let needed = stated.as_ref().map(|layout| layout.bytes().unwrap_or(usize::MAX));
    let file = match read_file(path, needed.unwrap_or(limit / MAX_SHRINKAGE).min(limit))? {
        Contents::Whole(file) => file,
        Contents::TooLong(_) if needed.is_some() => bail!("{path:?} is larger than that shape"),
        Contents::TooLong(_) => bail!("{path:?} is larger than the limit of {} GiB", limit >> 30),
    };
    if !file.starts_with(npy::MAGIC) {
        let (layout, needed) = stated.zip(needed).with_context(|| {
            format!("{path:?} is not a NumPy array; give its shape first, as in 16xf32=@FILE")
        })?;
        ensure!(file.len() == needed, "it has {} bytes, and that shape has {needed}", file.len());
        return Ok((file, layout));
    }
    let (bytes, layout) = from_npy(&file, stated.as_ref().map(|it| it.element))?;
    ensure!(
        stated.is_none_or(|it| it.shape == layout.shape),
        "it has the shape {:?}",
        layout.shape
    );
    Ok((bytes, layout))
}

/// A file that gives `size` bytes on the device, unless it is far too long for that.
fn read_file(path: &Path, size: usize) -> Result<Contents> {
    ensure!(
        path.extension().is_none_or(|extension| extension != "npz"),
        "{path:?} is an archive of arrays; save one of them with numpy.save"
    );
    let contents = input::read(path, (MAX_SHRINKAGE * size + npy::MAX_HEADER) as u64)?;
    let is_raw = matches!(&contents, Contents::Whole(file) if !file.starts_with(npy::MAGIC));
    ensure!(
        !is_raw || !is_named_npy(path),
        "{path:?} is not a NumPy array; save it with numpy.save"
    );
    Ok(contents)
}

fn is_named_npy(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npy"))
}

/// The elements in C order and little-endian, as the `wanted` type.
fn from_npy(mut file: &[u8], wanted: Option<Element>) -> Result<(Vec<u8>, Layout)> {
    let header = npy::Header::read(&mut file)?;
    let stored = Element::of(&header.element).with_context(|| {
        format!("the device has no use for type '{}'; convert it with astype", header.element)
    })?;
    let (mut bytes, shape) = (header.elements(file)?, header.shape().to_vec());
    let element = wanted.unwrap_or(stored);
    if element != stored {
        let (from, to) = (stored.0, element.0);
        let remedy = if element == BF16 { "astype('float32')" } else { "astype" };
        bytes = convert(&bytes, stored, element)
            .with_context(|| format!("it holds {from}, not {to}; convert it with {remedy}"))?;
    }
    Ok((bytes, Layout { element, shape }))
}

/// Rounds floats to the two formats in which the cores compute.
fn convert(bytes: &[u8], from: Element, to: Element) -> Option<Vec<u8>> {
    let value = |bytes: &[u8]| match from {
        F16 => Some(f16::from_le_bytes(bytes.try_into().ok()?).to_f64()),
        BF16 => Some(bf16::from_le_bytes(bytes.try_into().ok()?).to_f64()),
        F32 => Some(f32::from_le_bytes(bytes.try_into().ok()?).into()),
        F64 => Some(f64::from_le_bytes(bytes.try_into().ok()?)),
        _ => None,
    };
    let mut converted = Vec::new();
    for element in bytes.chunks(from.2) {
        match to {
            BF16 if from == F64 => converted.extend(bf16::from_f64(value(element)?).to_le_bytes()),
            BF16 => converted.extend(bf16::from_f32(value(element)? as f32).to_le_bytes()),
            F32 => converted.extend((value(element)? as f32).to_le_bytes()),
            _ => return None,
        }
    }
    Some(converted)
}

impl Layout {
    /// Reads `4x64xf32`, or `f32` for a single number.
    pub fn parse(text: &str) -> Result<Self> {
        let mut parts = text.split('x').map(str::trim);
        let element = Element::named(parts.next_back().unwrap_or_default())?;
        let shape = parts.map(|size| size.parse().ok()).collect::<Option<_>>();
        Ok(Self { element, shape: shape.context("write a shape and a type as in 4x64xf32")? })
    }

    pub fn element(&self) -> Element {
        self.element
    }

    pub fn is_scalar(&self) -> bool {
        self.shape.is_empty()
    }

    pub fn bytes(&self) -> Option<usize> {
        self.shape
            .iter()
            .try_fold(self.element.2, |bytes, &size| bytes.checked_mul(size.try_into().ok()?))
    }

    /// `None` for a raw file. An array has the layout with which its variable was set, unless it
    /// names another type; failing both, it is flat bytes.
    pub fn for_output(
        variable: &Variable,
        size: usize,
        as_set: Option<&Self>,
    ) -> Result<Option<Self>> {
        if !is_named_npy(&variable.path) {
            return Ok(None);
        }
        if let Some(layout) =
            as_set.filter(|layout| variable.element.is_none_or(|named| named == layout.element))
        {
            return Ok(Some(layout.clone()));
        }
        let element @ Element(name, _, width) = variable.element.unwrap_or(U8);
        ensure!(
            size.is_multiple_of(width),
            "{} has {size} bytes, which is no whole number of {name}",
            variable.place
        );
        Ok(Some(Self { element, shape: vec![(size / width) as u64] }))
    }

    pub fn to_npy(&self, bytes: &[u8]) -> Result<Vec<u8>> {
        let Element(_, letter, width) = if self.element == BF16 { F32 } else { self.element };
        let order = if width == 1 { '|' } else { '<' };
        let dtype = DType::new_scalar(format!("{order}{letter}{width}").parse()?);
        let mut file = Vec::new();
        npyz::WriteOptions::new_header_only()
            .dtype(dtype)
            .shape(&self.shape)
            .writer(&mut file)
            .write_header_only()?;
        if self.element == BF16 {
            file.extend(
                bytes
                    .as_chunks()
                    .0
                    .iter()
                    .flat_map(|&x| bf16::from_le_bytes(x).to_f32().to_le_bytes()),
            );
        } else {
            file.extend(bytes);
        }
        Ok(file)
    }
}
