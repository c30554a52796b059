//! MLIR's numbers, strings, lists and tensors, as ONNX's attributes.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use half::{bf16, f16};

use super::text::Cursor;
use super::{Element, onnx, tensor};

/// A blob starts with its alignment.
const BLOB_HEADER: usize = 4;
/// A few words can stand for any number of equal elements.
const MAX_REPEATED_BYTES: u64 = 1 << 31;
/// What `kind` is for a list, less what it is for one of the list's items.
const LIST_KINDS: i32 = 5;

/// The contents of the tensors that the code only names.
pub struct Resources<'t> {
    digits: HashMap<String, &'t str>,
    admit: &'t dyn Fn(u64) -> Result<()>,
    bytes_read: u64,
    bytes_repeated: u64,
}

impl<'t> Resources<'t> {
    /// `section` is the text that follows `{-#`, if there is any.
    pub fn index(section: &'t str, admit: &'t dyn Fn(u64) -> Result<()>) -> Result<Self> {
        let mut cursor = Cursor::new(section.split_once("builtin:").map_or("{}", |it| it.1));
        let entries = cursor.list("{", "}", |cursor| {
            let name = cursor.name()?;
            cursor.expect(":")?;
            Ok((name, cursor.raw_string()?))
        });
        let digits = entries.context("its weights are damaged or cut short")?.into_iter().collect();
        Ok(Self { digits, admit, bytes_read: 0, bytes_repeated: 0 })
    }
}

pub fn element(name: &str) -> Result<Element> {
    Ok(match name {
        "i1" => Element::BOOL,
        "si8" => Element::I8,
        "si16" => Element::I16,
        "si32" => Element::I32,
        "si64" => Element::I64,
        "ui8" => Element::U8,
        "ui16" => Element::U16,
        "ui32" => Element::U32,
        "ui64" => Element::U64,
        "f16" => Element::F16,
        "bf16" => Element::BF16,
        "f32" => Element::F32,
        "f64" => Element::F64,
        _ => bail!("the type {name} is not supported"),
    })
}

/// A float that has no short decimal form is written as its bits.
fn bits(word: &str, element: Element) -> Result<u64> {
    if let Some(digits) = word.strip_prefix("0x") {
        return Ok(u64::from_str_radix(digits, 16)?);
    }
    Ok(match element {
        Element::BOOL => word.parse::<bool>()?.into(),
        Element::F16 => f16::from_f64(word.parse()?).to_bits().into(),
        Element::BF16 => bf16::from_f64(word.parse()?).to_bits().into(),
        Element::F32 => word.parse::<f32>()?.to_bits().into(),
        Element::F64 => word.parse::<f64>()?.to_bits(),
        _ if element.is_signed() => word.parse::<i64>()?.cast_unsigned(),
        _ => word.parse()?,
    })
}

/// A number with its type, or a string.
pub fn scalar(cursor: &mut Cursor) -> Result<onnx::Attribute> {
    let plain = onnx::Attribute::default();
    if cursor.starts_with("\"") {
        return Ok(onnx::Attribute { kind: 3, text: cursor.string()?, ..plain });
    }
    let word = cursor.word()?;
    cursor.expect(":")?;
    Ok(match element(cursor.word()?)? {
        Element::F32 => {
            let float = f32::from_bits(bits(word, Element::F32)?.try_into()?);
            onnx::Attribute { kind: 1, float, ..plain }
        }
        _ => onnx::Attribute { kind: 2, int: word.parse()?, ..plain },
    })
}

pub fn attribute(cursor: &mut Cursor, resources: &mut Resources) -> Result<onnx::Attribute> {
    let mut list = onnx::Attribute::default();
    if cursor.starts_with("dense") {
        return Ok(onnx::Attribute { kind: 4, tensor: Some(dense(cursor, resources)?), ..list });
    }
    if !cursor.starts_with("[") {
        return scalar(cursor);
    }
    let items = cursor.list("[", "]", scalar)?;
    ensure!(items.iter().all(|it| it.kind == items[0].kind), "a list has items of two kinds");
    list.kind = LIST_KINDS + items.first().map_or(2, |it| it.kind);
    for item in items {
        list.floats.push(item.float);
        list.ints.push(item.int);
        list.texts.push(item.text);
    }
    Ok(list)
}

enum Contents<'t> {
    Resource(String),
    Digits(&'t str),
    Words(Vec<&'t str>),
}

fn contents<'t>(cursor: &mut Cursor<'t>) -> Result<Contents<'t>> {
    if cursor.eat("dense_resource<") {
        return cursor.name().map(Contents::Resource);
    }
    cursor.expect("dense<")?;
    if cursor.starts_with("\"") {
        return cursor.raw_string().map(Contents::Digits);
    }
    let mut words = Vec::new();
    while !cursor.starts_with(">") {
        if !["[", "]", ","].iter().any(|mark| cursor.eat(mark)) {
            words.push(cursor.word()?);
        }
    }
    Ok(Contents::Words(words))
}

fn dense(cursor: &mut Cursor, resources: &mut Resources) -> Result<onnx::Tensor> {
    let contents = contents(cursor)?;
    [">", ":", "tensor<"].into_iter().try_for_each(|mark| cursor.expect(mark))?;
    let mut parts = cursor.word()?.split('x');
    cursor.expect(">")?;
    let element = element(parts.next_back().unwrap_or_default())?;
    let shape = parts.map(|size| size.parse::<u32>().map(i64::from)).collect::<Result<_, _>>()?;
    let empty = onnx::Tensor { shape, element: element.0, ..Default::default() };

    let (size, width) = (tensor::size(&empty), element.bytes());
    resources.bytes_read = resources.bytes_read.saturating_add(size);
    (resources.admit)(resources.bytes_read)?;
    let decode = |digits: &str| hex::decode(digits.trim_start_matches("0x"));
    let mut bytes = match contents {
        Contents::Resource(name) => {
            let digits = resources.digits.get(&name);
            let mut blob =
                decode(digits.with_context(|| format!("it lacks the weights {name:?}"))?)?;
            blob.drain(..BLOB_HEADER.min(blob.len()));
            blob
        }
        Contents::Digits(digits) => decode(digits)?,
        Contents::Words(words) => {
            let all = words.iter().map(|word| bits(word, element)).collect::<Result<Vec<_>>>()?;
            resources.bytes_repeated += size.min(MAX_REPEATED_BYTES + 1);
            ensure!(
                resources.bytes_repeated <= MAX_REPEATED_BYTES,
                "its constants pass the limit of {MAX_REPEATED_BYTES} bytes"
            );
            // One element stands for all.
            let copies = if all.len() == 1 { usize::try_from(size)? / width } else { 1 };
            Vec::from_iter(all.iter().flat_map(|it| it.to_le_bytes().into_iter().take(width)))
                .repeat(copies)
        }
    };
    if element == Element::BOOL && size > 1 && bytes.len() as u64 == size.div_ceil(8) {
        // Older versions of MLIR write eight in a byte.
        bytes = (0..size as usize).map(|at| bytes[at / 8] >> (at % 8) & 1).collect();
    }
    ensure!(bytes.len() as u64 == size, "a tensor of {size} bytes has {}", bytes.len());
    Ok(onnx::Tensor { bytes: bytes.into(), ..empty })
}
