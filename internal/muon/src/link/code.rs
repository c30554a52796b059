//! Re-encodes sections of code, and relocates them.
//!
//! Muon's immediates hold 32 bits, so one instruction of an RV32 pair takes the whole value.

use std::collections::BTreeMap;

use object::elf;

use super::graph::Graph;
use super::input::{Inputs, Kind, Relocation, SectionId};
use super::layout::{Layout, Target};
use super::{Result, TRAP_VERDICT, data, rv32};
use crate::chip::INSTRUCTION_BYTES;
use crate::image::Segment;
use crate::instruction::{Instruction, IntegerOp, Op};

const ADD: Op = Op::IntegerImmediate(IntegerOp::Add);
const NOP: Instruction = Instruction::new(ADD);
const SCRATCH: u8 = 5;

/// Muon has no traps, so the code of a section that needs one is followed by this.
const TRAP: [Instruction; 2] = [
    Instruction { rd: SCRATCH, imm: TRAP_VERDICT, ..NOP },
    Instruction { rs1: SCRATCH, ..Instruction::new(Op::ToHost) },
];

pub const TRAP_BYTES: u32 = TRAP.len() as u32 * INSTRUCTION_BYTES;
/// The first of Muon's registers that RV32 code cannot name.
const SPARE: u8 = 32;

/// A section of code, complete but for its relocations.
pub struct Code {
    pub instructions: Vec<Instruction>,
    pub has_trap: bool,
}

impl Code {
    pub fn bytes(&self) -> u64 {
        self.instructions.len() as u64 * u64::from(INSTRUCTION_BYTES)
    }
}

/// The offset in Muon code of an offset in RV32 code.
pub fn widen(offset: u32) -> u32 {
    offset.wrapping_mul(INSTRUCTION_BYTES / rv32::BYTES)
}

pub fn is_call(relocation: &Relocation) -> bool {
    matches!(relocation.kind, elf::R_RISCV_CALL | elf::R_RISCV_CALL_PLT)
}

pub fn decode_all(inputs: &Inputs, graph: &Graph) -> Result<BTreeMap<SectionId, Code>> {
    let sections = graph.live().filter(|&section| inputs.sections[section].kind == Kind::Code);
    sections.map(|section| Ok((section, decode(inputs, section)?))).collect()
}

fn decode(inputs: &Inputs, section: SectionId) -> Result<Code> {
    let error =
        |index: usize, problem: &str| inputs.error(section, index as u32 * rv32::BYTES, problem);
    let (words, rest) = inputs.sections[section].data.as_chunks();
    if !rest.is_empty() {
        return Err(error(words.len(), "the code is not whole 32-bit instructions"));
    }
    let mut instructions = Vec::with_capacity(words.len() + TRAP.len());
    let (mut has_trap, mut stubs) = (false, Vec::new());
    let jump = |from: usize, to: usize| Instruction {
        imm: (to as u32).wrapping_sub(from as u32).wrapping_mul(INSTRUCTION_BYTES),
        ..Instruction::new(Op::Jal)
    };
    for (index, word) in words.iter().map(|word| u32::from_le_bytes(*word)).enumerate() {
        instructions.push(if rv32::is_trap(word) {
            has_trap = true;
            jump(index, words.len())
        } else if let Some(pair) = rv32::conditional_zero(word, SPARE) {
            let stub = words.len() + TRAP.len() + stubs.len();
            stubs.extend(pair.into_iter().chain([jump(stub + pair.len(), index + 1)]));
            jump(index, stub)
        } else {
            let old = rv32::decode(word)
                .map_err(|why| error(index, &format!("instruction {word:#010x} {why}")))?;
            let is_relative = matches!(old.op, Op::Branch(_) | Op::Jal);
            Instruction { imm: if is_relative { widen(old.imm) } else { old.imm }, ..old }
        });
    }

    let relocations = &inputs.sections[section].relocations;
    for index in 0..instructions.len() {
        let found = relocations.binary_search_by_key(&(index as u32 * rv32::BYTES), |r| r.offset);
        let relocation = found.ok().map(|found| &relocations[found]);
        if instructions[index].op == Op::Auipc && relocation.is_none_or(is_call) {
            join_pair(&mut instructions[index..], relocation.is_some())
                .ok_or_else(|| error(index, "`auipc` is not followed by the use of its result"))?;
        }
    }

    // The compiler lets a function end in the middle of nowhere if it cannot get there.
    let leaves = |last: &Instruction| matches!(last.op, Op::Jal | Op::Jalr) && last.rd == 0;
    has_trap |= !stubs.is_empty() || !instructions.last().is_some_and(leaves);
    if has_trap {
        instructions.extend(TRAP.into_iter().chain(stubs));
    }
    Ok(Code { instructions, has_trap })
}

/// Mends an `auipc` that is a call, or that the assembler has already pointed into its own section.
fn join_pair(instructions: &mut [Instruction], is_call: bool) -> Option<()> {
    let [upper, lower, ..] = instructions else { return None };
    let offset = widen(upper.imm.wrapping_add(lower.imm));
    match lower.op {
        _ if lower.rs1 != upper.rd => return (upper.imm == 0 && !is_call).then_some(()),
        Op::Jalr => {
            let imm = offset.wrapping_sub(INSTRUCTION_BYTES);
            (*upper, *lower) =
                (NOP, Instruction { rd: lower.rd, imm, ..Instruction::new(Op::Jal) });
        }
        ADD if !is_call => (upper.imm, lower.imm) = (offset, 0),
        _ => return None,
    }
    Some(())
}

pub fn emit(inputs: &Inputs, code: &BTreeMap<SectionId, Code>, layout: &Layout) -> Result<Segment> {
    let mut bytes = vec![0; layout.text.len()];
    for (&section, Code { instructions, .. }) in code {
        let mut patch = Patch { inputs, layout, section, instructions: instructions.clone() };
        for relocation in &inputs.sections[section].relocations {
            patch
                .apply(relocation)
                .ok_or_else(|| data::bad_relocation(inputs, section, relocation))?;
        }
        let start = (layout.address(section) - layout.text.start) as usize;
        for (word, instruction) in
            bytes[start..].as_chunks_mut().0.iter_mut().zip(&patch.instructions)
        {
            let encoded = instruction.encode();
            *word = encoded
                .ok_or_else(|| inputs.error(section, 0, "an operand is out of range"))?
                .to_le_bytes();
        }
    }
    Ok(Segment::new(layout.text.start, bytes, true))
}

struct Patch<'a> {
    inputs: &'a Inputs<'a>,
    layout: &'a Layout<'a>,
    section: SectionId,
    instructions: Vec<Instruction>,
}

impl Patch<'_> {
    /// `None` means that the relocation is unknown, or does not suit its instruction.
    fn apply(&mut self, relocation: &Relocation) -> Option<()> {
        let offset =
            relocation.offset.checked_add(if is_call(relocation) { rv32::BYTES } else { 0 })?;
        if !offset.is_multiple_of(rv32::BYTES) || offset >= self.inputs.sections[self.section].size
        {
            return None;
        }
        let (index, base) = ((offset / rv32::BYTES) as usize, self.layout.text.start);
        let pc = self.layout.address(self.section) + widen(offset);
        let old = *self.instructions.get(index)?;
        let new = |op, imm| Instruction { rd: old.rd, imm, ..Instruction::new(op) };
        let takes_low_bits = matches!(old.op, Op::Load(..) | Op::Store(..) | Op::Jalr | ADD);
        let target = self.layout.target(relocation.symbol, relocation.addend);

        self.instructions[index] = match (relocation.kind, old.op, target) {
            (elf::R_RISCV_BRANCH, Op::Branch(_), Target::Image(address)) => {
                Instruction { imm: address.wrapping_sub(pc), ..old }
            }
            (elf::R_RISCV_JAL | elf::R_RISCV_CALL | elf::R_RISCV_CALL_PLT, Op::Jal, _) => {
                match target {
                    Target::Image(address) => new(Op::Jal, address.wrapping_sub(pc)),
                    Target::Fixed(address) => new(Op::Jalr, address),
                }
            }
            // A pair may share its upper half with others, so that half only finds the image.
            (elf::R_RISCV_HI20, Op::Lui, Target::Image(_)) => new(Op::Auipc, base.wrapping_sub(pc)),
            (elf::R_RISCV_HI20, Op::Lui, Target::Fixed(_)) => new(Op::Lui, 0),
            (elf::R_RISCV_LO12_I | elf::R_RISCV_LO12_S, _, _) if takes_low_bits => match target {
                Target::Image(address) => Instruction { imm: address.wrapping_sub(base), ..old },
                Target::Fixed(address) => Instruction { imm: address, ..old },
            },
            (elf::R_RISCV_PCREL_HI20 | elf::R_RISCV_GOT_HI20, Op::Auipc, _) => match target {
                Target::Image(address) => new(Op::Auipc, address.wrapping_sub(pc)),
                Target::Fixed(address) => new(ADD, address),
            },
            (elf::R_RISCV_PCREL_LO12_I | elf::R_RISCV_PCREL_LO12_S, _, _) if takes_low_bits => {
                match (self.upper_half(relocation)?.kind, old.op) {
                    (elf::R_RISCV_PCREL_HI20, _) => Instruction { imm: 0, ..old },
                    // There is no table of addresses: the upper half has the address itself.
                    (elf::R_RISCV_GOT_HI20, Op::Load(..)) => {
                        Instruction { rs1: old.rs1, ..new(ADD, 0) }
                    }
                    _ => return None,
                }
            }
            _ => return None,
        };
        Some(())
    }

    fn upper_half(&self, lower: &Relocation) -> Option<&Relocation> {
        let relocations = &self.inputs.sections[self.inputs.section_of(lower.symbol)?].relocations;
        let offset = self.inputs.symbols[lower.symbol].value.wrapping_add(lower.addend);
        relocations.get(relocations.binary_search_by_key(&offset, |upper| upper.offset).ok()?)
    }
}
