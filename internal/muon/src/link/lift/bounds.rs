//! Where functions start, and which places in them have their address taken.
//!
//! A compiler gives each function a symbol with a size. Assembly code may not, so there every place
//! that is called, pointed to or entered from outside starts one.

use std::collections::{BTreeMap, BTreeSet};

use object::elf;

use super::items::Item;
use crate::link::input::{Inputs, Kind, SectionId};
use crate::link::ir::{FunctionId, Origin};
use crate::link::rv32::BYTES;
use crate::link::{Result, data};

/// Cutting a function can turn more of its jumps into ones from outside.
const MAX_CUTS: usize = 64;

/// The first instruction of each function, in order.
pub struct Starts(Vec<Origin>);

/// A use of the address of some code.
pub struct Reference {
    pub from: SectionId,
    pub to: Origin,
}

impl Starts {
    pub fn find(
        inputs: &Inputs,
        code: &BTreeMap<SectionId, Vec<Item>>,
        references: &[Reference],
    ) -> Result<Self> {
        let mut starts = BTreeSet::new();
        for &section in code.keys() {
            let symbols = inputs.sections[section].symbols.iter();
            let offsets = symbols.map(|&symbol| inputs.symbols[symbol].value).chain([0]);
            starts.extend(offsets.map(|offset| Origin { section, offset }));
        }
        starts.extend(references.iter().map(|it| it.to).filter(|&to| !is_compiled(inputs, to)));
        starts.retain(|&it| {
            code.contains_key(&it.section) && (it.offset == 0 || is_instruction(inputs, it))
        });

        let jumps = Vec::from_iter(code.iter().flat_map(|(&section, items)| {
            let places =
                (0..).step_by(BYTES as usize).map(move |offset| Origin { section, offset });
            places.zip(items).filter_map(|(from, item)| Some((from, item.jump()?)))
        }));
        for _ in 0..MAX_CUTS {
            let owner = |place| starts.range(..=place).next_back();
            let enters = |&&(from, (link, to)): &&(Origin, (u8, Origin))| {
                (link != 0 || owner(from) != owner(to))
                    && !starts.contains(&to)
                    && is_instruction(inputs, to)
            };
            let more = Vec::from_iter(jumps.iter().filter(enters).map(|(_, (_, to))| *to));
            if more.is_empty() {
                return Ok(Self(starts.into_iter().collect()));
            }
            starts.extend(more);
        }
        crate::link::refuse!("functions jump into the middle of each other in too many ways")
    }

    pub fn all(&self) -> &[Origin] {
        &self.0
    }

    /// The function that has a place in live code, and the offset in it.
    pub fn locate(&self, place: Origin) -> (FunctionId, u32) {
        // An offset is negative in an address from which the program counts upwards.
        let within = Origin { offset: place.offset.cast_signed().max(0) as u32, ..place };
        let function = self.0.partition_point(|&start| start <= within).saturating_sub(1);
        (function, place.offset.wrapping_sub(self.0[function].offset))
    }
}

pub fn references(
    inputs: &Inputs,
    code: &BTreeMap<SectionId, Vec<Item>>,
    live: impl Iterator<Item = SectionId>,
) -> Vec<Reference> {
    let mut all = Vec::new();
    for from in live {
        match code.get(&from) {
            Some(items) => {
                all.extend(
                    items.iter().filter_map(|it| Some(Reference { from, to: it.referent()? })),
                );
            }
            None => all.extend(inputs.sections[from].relocations.iter().filter_map(|it| {
                let section = inputs.section_of(it.symbol)?;
                let offset = inputs.symbols[it.symbol].value.wrapping_add(data::addend(inputs, it));
                Some(Reference { from, to: Origin { section, offset } })
            })),
        }
    }
    all
}

pub fn is_instruction(inputs: &Inputs, Origin { section, offset }: Origin) -> bool {
    let section = &inputs.sections[section];
    section.kind == Kind::Code && offset < section.size && offset.is_multiple_of(BYTES)
}

/// Whether it lies in a function whose symbol has a size.
pub fn is_compiled(inputs: &Inputs, Origin { section, offset }: Origin) -> bool {
    inputs.symbol_before(section, offset).is_some_and(|symbol| {
        let symbol = &inputs.symbols[symbol];
        symbol.kind == elf::STT_FUNC && offset - symbol.value < symbol.size
    })
}
