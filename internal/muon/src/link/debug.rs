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

/// Only for the kinds that names, ranges and line tables have.
fn apply(bytes: &mut [u8], relocation: &Relocation, value: u32) -> Option<()> {
    let rest = bytes.get_mut(relocation.offset as usize..)?;
    let leb_length = || rest.iter().take(5).position(|byte| byte & 0x80 == 0).map(|last| last + 1);
    let (length, bits, keeps, step) = match relocation.kind {
        elf::R_RISCV_32 => (4, 8, false, value),
        elf::R_RISCV_ADD32 => (4, 8, true, value),
        elf::R_RISCV_SUB32 => (4, 8, true, value.wrapping_neg()),
        elf::R_RISCV_ADD16 => (2, 8, true, value),
        elf::R_RISCV_SUB16 => (2, 8, true, value.wrapping_neg()),
        elf::R_RISCV_SET_ULEB128 => (leb_length()?, 7, false, value),
        elf::R_RISCV_SUB_ULEB128 => (leb_length()?, 7, true, value.wrapping_neg()),
        _ => return None,
    };
    let (field, mask) = (rest.get_mut(..length)?, u8::MAX >> (8 - bits));
    let old = field.iter().rev().fold(0, |old: u32, byte| old << bits | u32::from(byte & mask));
    let mut new = if keeps { old.wrapping_add(step) } else { step };
    for byte in field {
        *byte = *byte & !mask | new as u8 & mask;
        new >>= bits;
    }
    Some(())
}
