//! The `SYMBOL=FILE` of `--set` and `--get`.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use libnpu::{Buffer, Executable};

use super::array::Element;

#[derive(PartialEq, Eq)]
pub enum Place {
    Symbol(String),
    Range { address: u64, size: usize },
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Symbol(name) => write!(f, "{name:?}"),
            Self::Range { address, .. } => write!(f, "the range at {address:#x}"),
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

        let place = if name.starts_with(|first: char| first.is_ascii_digit()) {
            let range =
                name.split_once('+').and_then(|(address, size)| number(address).zip(number(size)));
            let (address, size) =
                range.context("write a range as ADDRESS+BYTES, such as 0x10003000+4096")?;
            Place::Range { address, size: size as usize }
        } else {
            Place::Symbol(name.to_owned())
        };
        Ok(Self { place, element, path: OsStr::from_bytes(&bytes[equals + 1..]).into() })
    }

    pub fn find(&self, program: &Executable) -> libnpu::Result<Buffer> {
        match &self.place {
            Place::Symbol(name) => program.symbol(name),
            Place::Range { address, size } => program.memory(*address, *size),
        }
    }

    pub fn is_named_npy(&self) -> bool {
        self.path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npy"))
    }
}

fn number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(hexadecimal) => u64::from_str_radix(hexadecimal, 16).ok(),
        None => text.parse().ok(),
    }
}
