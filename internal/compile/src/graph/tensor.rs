//! The elements of a tensor in an ONNX file, wherever and however the file keeps them.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Component, Path};

use anyhow::{Context, Result, ensure};
use zerocopy::IntoBytes;

use super::{Element, onnx};

/// Dense and little-endian. `folder` is that of the model's file.
pub fn contents(tensor: &onnx::Tensor, folder: Option<&Path>) -> Result<Vec<u8>> {
    let element = Element(tensor.element);
    let bytes = match element {
        _ if tensor.is_external => {
            return external(tensor, folder)
                .with_context(|| format!("cannot read the external data of {:?}", tensor.name));
        }
        _ if !tensor.bytes.is_empty() => &tensor.bytes[..],
        Element::F32 => tensor.floats.as_bytes(),
        Element::F64 => tensor.doubles.as_bytes(),
        Element::I64 => tensor.longs.as_bytes(),
        Element::U64 => tensor.unsigned.as_bytes(),
        Element::U32 => return Ok(narrowed(tensor.unsigned.as_bytes(), 8, 4)),
        _ => return Ok(narrowed(tensor.words.as_bytes(), 4, element.bytes())),
    };
    Ok(bytes.to_vec())
}

/// In bytes, by its shape and its type.
pub fn size(tensor: &onnx::Tensor) -> u64 {
    let bits = Element(tensor.element).bits().unwrap_or(0).into();
    let sizes = tensor.shape.iter().map(|size| size.unsigned_abs());
    sizes.fold(bits, u64::saturating_mul).div_ceil(8)
}

fn narrowed(bytes: &[u8], from: usize, to: usize) -> Vec<u8> {
    bytes.chunks(from).flat_map(|item| item.iter().take(to)).copied().collect()
}

fn external(tensor: &onnx::Tensor, folder: Option<&Path>) -> Result<Vec<u8>> {
    let entry = |key| tensor.external.iter().find(|entry| entry.key == key).map(|it| &it.value);
    let number = |key| entry(key).map(|text| text.parse::<u64>()).transpose().context(key);
    let name = Path::new(entry("location").context("it names no file")?);
    let stays_inside =
        name.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    ensure!(stays_inside, "{name:?} is not within the model's folder");
    let path = folder.context("the model is not from a file")?.join(name);

    // To open a FIFO would wait for ever.
    let found = path.metadata().with_context(|| format!("{path:?}"))?;
    ensure!(found.is_file(), "{path:?} is not a file");
    let (size, start) = (found.len(), number("offset")?.unwrap_or(0));
    let length = number("length")?.unwrap_or(self::size(tensor));
    let end = start.saturating_add(length);
    ensure!(end <= size, "it ends at byte {end}, and {path:?} has {size}");
    let mut bytes = vec![0; length.try_into()?];
    let read = File::open(&path).and_then(|file| file.read_exact_at(&mut bytes, start));
    read.with_context(|| format!("{path:?}")).map(|()| bytes)
}
