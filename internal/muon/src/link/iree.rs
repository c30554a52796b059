//! Finds the exports in an object from IREE's compiler.
//!
//! IREE's own loaders call a function that returns a table of them. We read the table instead, so
//! that nothing has to run when an executable is loaded.

use object::elf;

use super::input::{Inputs, SectionId, SymbolId};
use super::{LinkError, Result, Root, refuse};
use crate::chip::LANES;
use crate::chip::shared::MEMORY_BYTES;
use crate::elf::printable;
use crate::note::{Convention, Export, Parameter};

const QUERY: &str = "iree_hal_executable_library_query";
const TABLE: &[u8] = b"iree_hal_executable_library_query_v0";
/// The version whose structures the start-up code fills in.
const VERSION: u32 = 6;
const LOCAL_MEMORY_PAGE: u32 = 4096;

/// Offsets in `iree_hal_executable_library_v0_t`.
const HEADER: u32 = 0;
const IMPORT_COUNT: u32 = 4;
const IMPORT_NAMES: u32 = 8;
const EXPORT_COUNT: u32 = 12;
const FUNCTIONS: u32 = 16;
const ATTRIBUTES: u32 = 20;
const NAMES: u32 = 32;
const CONSTANT_COUNT: u32 = 52;
const ATTRIBUTE_BYTES: u32 = 64;

/// What our compiler knows of an export that it has written for all lanes of a warp. It comes in
/// place of the size of a workgroup.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traits {
    /// As in [`Export`].
    pub owning_run: Option<u32>,
    /// Likewise.
    pub shared_bytes: u32,
}

impl Traits {
    /// The third dimension, which tells them from a real size.
    const MARK: u32 = 0x4d55;

    /// No dimension may be zero.
    pub fn to_workgroup_size(self) -> [u32; 3] {
        [self.shared_bytes + 1, self.owning_run.map_or(1, |run| run + 1), Self::MARK]
    }

    fn of(size: [u32; 3]) -> Option<Self> {
        let [shared @ 1..=MEMORY_BYTES, run, Self::MARK] = size else { return None };
        Some(Self { owning_run: (run > 1).then(|| run - 1), shared_bytes: shared - 1 })
    }
}

/// A place in the data of an object.
#[derive(Clone, Copy)]
struct Cursor<'a> {
    inputs: &'a Inputs<'a>,
    section: SectionId,
    offset: u32,
}

impl<'a> Cursor<'a> {
    fn at(inputs: &'a Inputs<'a>, symbol: SymbolId) -> Option<Self> {
        Some(Self {
            inputs,
            section: inputs.section_of(symbol)?,
            offset: inputs.symbols[symbol].value,
        })
    }

    fn plus(self, offset: u32) -> Self {
        Self { offset: self.offset.saturating_add(offset), ..self }
    }

    fn bytes(self) -> Option<&'a [u8]> {
        self.inputs.sections[self.section].data.get(self.offset as usize..)
    }

    fn word(self) -> Option<u32> {
        self.bytes()?.first_chunk().map(|word| u32::from_le_bytes(*word))
    }

    fn text(self) -> Option<String> {
        self.bytes()?.split(|&byte| byte == 0).next().map(printable)
    }

    fn symbol(self) -> Option<(SymbolId, u32)> {
        let relocations = &self.inputs.sections[self.section].relocations;
        let found =
            relocations[relocations.binary_search_by_key(&self.offset, |r| r.offset).ok()?];
        (found.kind == elf::R_RISCV_32).then_some((found.symbol, found.addend))
    }

    fn follow(self) -> Option<Self> {
        let (symbol, addend) = self.symbol()?;
        Some(Self::at(self.inputs, symbol)?.plus(addend))
    }
}

/// The exports and the number of executable constants, or `None` if no object is IREE's.
pub fn library(inputs: &Inputs) -> Result<Option<(Vec<Root>, u32)>> {
    if inputs.global(QUERY).is_none() {
        return Ok(None);
    }
    let unreadable = || {
        LinkError("cannot read IREE's table of exports; use iree-compile 3.12 to 3.14".to_owned())
    };
    let table = inputs.symbols.iter().position(|symbol| symbol.name == TABLE);
    let table = table.and_then(|symbol| Cursor::at(inputs, symbol)).ok_or_else(unreadable)?;
    let word = |offset| table.plus(offset).word().ok_or_else(unreadable);

    let version = table.plus(HEADER).follow().and_then(Cursor::word).ok_or_else(unreadable)?;
    if version != VERSION {
        refuse!(
            "IREE's executable library has version {version}, not {VERSION}; use iree-compile 3.12 to 3.14"
        );
    }
    if word(IMPORT_COUNT)? != 0 {
        let name = table.plus(IMPORT_NAMES).follow().and_then(|names| names.follow()?.text());
        refuse!(
            "the executable imports `{}` from the host, which the device cannot call",
            name.unwrap_or_default()
        );
    }
    let roots = (0..word(EXPORT_COUNT)?).map(|ordinal| root(table, ordinal).ok_or_else(unreadable));
    Ok(Some((roots.collect::<Result<_>>()?, word(CONSTANT_COUNT)?)))
}

fn root(table: Cursor, ordinal: u32) -> Option<Root> {
    let entry =
        |array, bytes: u32| Some(table.plus(array).follow()?.plus(ordinal.checked_mul(bytes)?));
    let (function, _) = entry(FUNCTIONS, 4)?.symbol().filter(|&(_, addend)| addend == 0)?;
    let name = entry(NAMES, 4).and_then(|name| name.follow()?.text());

    let attributes = entry(ATTRIBUTES, ATTRIBUTE_BYTES)?;
    let [pages_low, pages_high, constants, bindings] = attributes.plus(8).word()?.to_le_bytes();
    let size = [
        attributes.plus(12).word()?,
        attributes.plus(16).word()?,
        attributes.plus(20).word()? & 0xffff,
    ];
    let parameters = |count, is_binding| {
        (0..count).map(move |_| Parameter { name: String::new(), is_binding, number: None })
    };
    let traits = Traits::of(size);
    let export = Export {
        workgroup_size: if traits.is_some() { [1; 3] } else { size.map(|size| size.max(1)) },
        owning_run: traits.unwrap_or_default().owning_run,
        lanes: if traits.is_some() { LANES as u32 } else { 1 },
        shared_bytes: traits.unwrap_or_default().shared_bytes,
        local_bytes: u32::from(u16::from_le_bytes([pages_low, pages_high])) * LOCAL_MEMORY_PAGE,
        parameters: parameters(bindings, true).chain(parameters(constants, false)).collect(),
        ..Root::blank(name.unwrap_or_else(|| table.inputs.name(function)), Convention::Iree)
    };
    Some(Root { function, export })
}
