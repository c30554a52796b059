//! The `SYMBOL=FILE` of `--set` and `--get`.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use libnpu::{Buffer, BufferOptions, Device, Executable};

use super::array::Element;

#[derive(PartialEq, Eq)]
pub enum Place {
    Symbol(String),
    Range {
        address: u64,
        size: usize,
    },
    /// A kernel's, by its position.
    Argument(usize),
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Symbol(name) => write!(f, "{name:?}"),
            Self::Range { address, .. } => write!(f, "the range at {address:#x}"),
            Self::Argument(position) => write!(f, "argument {position}"),
        }
    }
}

pub struct Variable {
    pub place: Place,
    pub element: Option<Element>,
    pub path: PathBuf,
}

impl Variable {
    pub fn parse_all(option: &str, texts: &[OsString]) -> Result<Vec<Self>> {
        texts
            .iter()
            .map(|text| Self::parse(text).with_context(|| format!("{option} {text:?}")))
            .collect()
    }

    fn parse(text: &OsStr) -> Result<Self> {
        let bytes = text.as_bytes();
        let equals = bytes
            .iter()
            .position(|&byte| byte == b'=')
            .filter(|&at| at > 0 && at + 1 < bytes.len());
        let equals = equals.context("write it as SYMBOL=FILE")?;
        let name = String::from_utf8_lossy(&bytes[..equals]);
        let (name, element) = match name.rsplit_once(':') {
            Some((name, element)) => (name, Some(Element::named(element)?)),
            None => (&*name, None),
        };

        let place = if let Ok(position) = name.parse() {
            Place::Argument(position)
        } else if name.starts_with(|first: char| first.is_ascii_digit()) {
            range(name).map(|(address, size)| Place::Range { address, size })?
        } else {
            Place::Symbol(name.to_owned())
        };
        Ok(Self { place, element, path: OsStr::from_bytes(&bytes[equals + 1..]).into() })
    }

    /// Its memory, in the program or in one of the `extras` from [`map`].
    pub fn find(&self, program: &Executable, extras: &[Buffer]) -> Result<Buffer> {
        Ok(match self.place {
            Place::Argument(_) => {
                bail!(
                    "a position names an argument of a kernel for --get; write a range as ADDRESS+BYTES"
                )
            }
            Place::Symbol(ref name) => program.symbol(name)?,
            Place::Range { address, size } => {
                let in_extra = extras.iter().find_map(|extra| {
                    let offset = address.checked_sub(extra.address())? as usize;
                    extra.slice(offset..offset.checked_add(size)?).ok()
                });
                in_extra.map_or_else(|| program.memory(address, size), Ok)?
            }
        })
    }
}

/// Allocates the `ADDRESS+BYTES` of `--map`.
pub fn map(device: &Device, text: &str) -> Result<Buffer> {
    let (address, size) = range(text)?;
    Ok(device.allocate_with(size, BufferOptions::new().at(address))?)
}

fn range(text: &str) -> Result<(u64, usize)> {
    let (address, size) = text.split_once('+').unwrap_or_default();
    let range = number(address).zip(number(size).map(|size| size as usize));
    range.context("write a range as ADDRESS+BYTES, such as 0x10003000+4096")
}

fn number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(hexadecimal) => u64::from_str_radix(hexadecimal, 16).ok(),
        None => text.parse().ok(),
    }
}
