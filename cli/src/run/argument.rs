//! A kernel's arguments, spelt as for `radiance-run-module`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use muon::{Number, Parameter};

use super::array::{self, Element, Layout};

/// No device has more memory.
const MAX_BYTES: usize = 2 << 30;

pub enum Value {
    Word(u32),
    Array(Vec<u8>, Layout),
}

/// Reads `@FILE`, `SHAPE=VALUES`, `SHAPE=@FILE`, `TYPE=VALUE` or a plain number.
pub fn parse(text: &OsStr, parameter: &Parameter) -> Result<Value> {
    let text = text.as_bytes();
    let (head, file) = match text.iter().position(|&byte| byte == b'@') {
        Some(at) => (&text[..at], Some(Path::new(OsStr::from_bytes(&text[at + 1..])))),
        None => (text, None),
    };
    let head = String::from_utf8_lossy(head);
    let (kind, values) = head.trim().split_once('=').unwrap_or((head.trim(), ""));
    let (bytes, layout) = match file {
        None if parameter.is_binding && ["(null)", "null"].contains(&kind) => {
            return Ok(Value::Word(0));
        }
        None if !head.contains('=') && kind.parse::<f64>().is_ok() => {
            let is_float = parameter.number.map_or(kind.parse::<i64>().is_err(), |it| it.is_float);
            fill(if is_float { "f32" } else { "i32" }, kind)?
        }
        None => fill(kind, values)?,
        Some(path) => {
            ensure!(values.is_empty(), "write a file as @FILE or as SHAPE=@FILE");
            let stated = Some(kind).filter(|it| !it.is_empty()).map(Layout::parse).transpose()?;
            array::read_argument(path, stated, MAX_BYTES)?
        }
    };

    let is_scalar = layout.is_scalar();
    match (parameter.is_binding, is_scalar) {
        (true, true) if file.is_none() => bail!("it must be an array, such as 16xf32=0 or @x.npy"),
        (false, false) => bail!("it must be a number, such as i32=16 or f32=0.5"),
        _ => check_type(layout.element(), parameter)?,
    }
    Ok(match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(word) if !parameter.is_binding => Value::Word(u32::from_le_bytes(word)),
        _ if !parameter.is_binding => bail!("it must have 32 bits"),
        _ => Value::Array(bytes, layout),
    })
}

fn check_type(given: Element, parameter: &Parameter) -> Result<()> {
    let Some(wanted @ Number { is_float, bytes }) = parameter.number else { return Ok(()) };
    // C reads any memory as bytes, and has no standard type for floats of 16 bits.
    let is_raw =
        parameter.is_binding && !is_float && (bytes == 1 || bytes == 2 && given.bytes() == 2);
    ensure!(
        is_raw || (given.is_float(), given.bytes()) == (is_float, bytes.into()),
        "it has the type {}, but the kernel takes {}",
        given.name(),
        Element::of_number(wanted).map_or("another", Element::name),
    );
    Ok(())
}

/// One value stands for all elements, and none for zeroes.
fn fill(kind: &str, values: &str) -> Result<(Vec<u8>, Layout)> {
    let layout = Layout::parse(kind)?;
    let size = layout.bytes().filter(|&size| size <= MAX_BYTES);
    let size =
        size.with_context(|| format!("it is larger than the limit of {} GiB", MAX_BYTES >> 30))?;
    let values = values.split(|it: char| it.is_whitespace() || ",[]".contains(it));
    let values = values.filter(|it| !it.is_empty()).map(|it| layout.element().encode(it));
    let values = values.collect::<Result<Vec<_>>>()?;
    let (given, wanted) = (values.len(), size / layout.element().bytes());
    let bytes = match &values[..] {
        [] if layout.is_scalar() => bail!("it has no value; write it as {kind}=1"),
        [] => vec![0; size],
        [only] => only.repeat(wanted),
        _ if given == wanted => values.concat(),
        _ => bail!("it has {given} values, and its shape has {wanted}"),
    };
    Ok((bytes, layout))
}
