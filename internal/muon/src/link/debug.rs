//! An object's debug information, as if it were linked.

use gimli::DwarfSections;
use object::elf;

use super::input::{Inputs, Relocation, Section, SectionId};

/// `place` gives the address that each section is to have.
pub fn sections(
    inputs: &Inputs,
    object: usize,
    place: impl Fn(SectionId) -> u32,
) -> gimli::Result<DwarfSections<Vec<u8>>> {
    DwarfSections::load(|id| {
        let is_it =
            |section: &&Section| section.object == object && section.name == id.name().as_bytes();
        let Some(section) = inputs.sections.iter().find(is_it) else { return Ok(Vec::new()) };
        let mut bytes = section.data.to_vec();
        for relocation @ &Relocation { symbol, addend, .. } in &section.relocations {
            let start = inputs.section_of(symbol).map_or(0, &place);
            let value = start.wrapping_add(inputs.symbols[symbol].value).wrapping_add(addend);
            apply(&mut bytes, relocation, value);
        }
        Ok(bytes)
    })
}

/// Only for the kinds that names and line tables have.
fn apply(bytes: &mut [u8], relocation: &Relocation, value: u32) -> Option<()> {
    let rest = bytes.get_mut(relocation.offset as usize..)?;
    let step = match relocation.kind {
        elf::R_RISCV_32 => return rest.first_chunk_mut().map(|word| *word = value.to_le_bytes()),
        elf::R_RISCV_ADD16 => value,
        elf::R_RISCV_SUB16 => value.wrapping_neg(),
        _ => return None,
    };
    rest.first_chunk_mut()
        .map(|half| *half = u16::from_le_bytes(*half).wrapping_add(step as u16).to_le_bytes())
}
