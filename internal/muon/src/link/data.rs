//! Copies sections of data into the image, and relocates them.

use object::elf;

use super::input::{Inputs, Kind, Relocation, SectionId};
use super::layout::{Layout, Value};
use super::{LinkError, Result};
use crate::image::Segment;

/// The segment, and the addresses of the words in it that point into the image.
pub fn emit(inputs: &Inputs, layout: &Layout) -> Result<(Segment, Vec<u32>)> {
    let (mut bytes, mut pointers) = (Vec::new(), Vec::new());
    for (id, address) in layout.sections(Kind::Data) {
        let (section, start) = (&inputs.sections[id], (address - layout.data.start) as usize);
        bytes.resize(start, 0);
        bytes.extend(section.data);
        // A difference moves with the image unless both of its ends do, or neither.
        for group in section.relocations.chunk_by(|a, b| a.offset == b.offset) {
            let moves = group.iter().map(|relocation| {
                apply(inputs, layout, relocation, address, &mut bytes[start..])
                    .ok_or_else(|| bad_relocation(inputs, id, relocation))
            });
            match moves.sum::<Result<i32>>()? {
                0 => {}
                1 if group.iter().all(|relocation| width(relocation) == Some(4)) => {
                    pointers.push(address + group[0].offset);
                }
                _ => {
                    return Err(inputs.error(
                        id,
                        group[0].offset,
                        "a value depends on where the image is",
                    ));
                }
            }
        }
    }
    let memory_size = layout.data.len() as u32;
    Ok((Segment { memory_size, ..Segment::new(layout.data.start, bytes, false) }, pointers))
}

pub fn bad_relocation(inputs: &Inputs, section: SectionId, relocation: &Relocation) -> LinkError {
    let (kind, symbol) = (relocation.kind.0, inputs.name(relocation.symbol));
    let problem = format!("cannot apply a relocation of type {kind} against `{symbol}`");
    inputs.error(section, relocation.offset, problem)
}

/// The part of its addend that says what a relocation points to. In a table of relative pointers,
/// the addend to a named symbol is instead the field's place in that table.
pub fn addend(inputs: &Inputs, relocation: &Relocation) -> u32 {
    let is_relative = matches!(relocation.kind, elf::R_RISCV_32_PCREL | elf::R_RISCV_PLT32);
    let is_named = inputs.symbols[relocation.symbol].kind != elf::STT_SECTION;
    if is_relative && is_named { 0 } else { relocation.addend }
}

fn width(relocation: &Relocation) -> Option<usize> {
    Some(match relocation.kind {
        elf::R_RISCV_ADD8 | elf::R_RISCV_SUB8 | elf::R_RISCV_SET8 => 1,
        elf::R_RISCV_ADD16 | elf::R_RISCV_SUB16 | elf::R_RISCV_SET16 => 2,
        elf::R_RISCV_ADD32 | elf::R_RISCV_SUB32 | elf::R_RISCV_SET32 => 4,
        elf::R_RISCV_32 | elf::R_RISCV_32_PCREL | elf::R_RISCV_PLT32 => 4,
        _ => return None,
    })
}

/// Gives how many times that adds the image's address to the field.
fn apply(
    inputs: &Inputs,
    layout: &Layout,
    relocation: &Relocation,
    address: u32,
    contents: &mut [u8],
) -> Option<i32> {
    let (&Relocation { offset, kind, symbol, .. }, addend) =
        (relocation, addend(inputs, relocation));
    let field = contents.get_mut(offset as usize..)?.get_mut(..width(relocation)?)?;
    let old = field.iter().rev().fold(0, |value, &byte| value << 8 | u32::from(byte));
    let target = layout.symbol(symbol, addend);
    let moves = i32::from(matches!(target, Value::Image(_)));

    let (value, moves) = match kind {
        elf::R_RISCV_ADD8 | elf::R_RISCV_ADD16 | elf::R_RISCV_ADD32 => {
            (old.wrapping_add(target.get()), moves)
        }
        elf::R_RISCV_SUB8 | elf::R_RISCV_SUB16 | elf::R_RISCV_SUB32 => {
            (old.wrapping_sub(target.get()), -moves)
        }
        elf::R_RISCV_32_PCREL | elf::R_RISCV_PLT32 => {
            let bias = relocation.addend.wrapping_sub(addend);
            (target.get().wrapping_add(bias).wrapping_sub(address + offset), moves - 1)
        }
        _ => (target.get(), moves),
    };
    let size = field.len();
    field.copy_from_slice(&value.to_le_bytes()[..size]);
    Some(moves)
}
