//! Decodes a section of code, and joins each instruction with its relocation.
//!
//! Muon's immediates hold 32 bits, so one instruction of an RV32 pair takes the whole value.

use object::elf;

use crate::instruction::{Instruction, IntegerOp, Op};
use crate::link::input::{Inputs, Kind, Place, Relocation, SectionId};
use crate::link::ir::{Action, Origin, Pointer, SIDE, TEST, Target, Test};
use crate::link::rv32::{self, BYTES};
use crate::link::{Result, data};

const ADD: Op = Op::IntegerImmediate(IntegerOp::Add);

/// What one RV32 instruction does.
#[derive(Clone, Copy)]
pub enum Item {
    /// The next one does the work of both.
    Nothing,
    Action(Action),
    /// Zicond's choice between a register and zero.
    Choice([Instruction; 3]),
    Address(u8, Origin),
    Offset(Instruction, Origin),
    Branch(Test, Origin),
    /// With the register for the return address, or 0.
    Jump(u8, Origin),
    /// The same as a pair of instructions, which is how a compiler leaves a function.
    FarJump(u8, Origin),
    Indirect(u8, Pointer),
    Trap,
}

impl Item {
    /// Its link register, if any, and where it leads.
    pub fn jump(self) -> Option<(u8, Origin)> {
        match self {
            Self::Branch(_, to) => Some((0, to)),
            Self::Jump(link, to) | Self::FarJump(link, to) => Some((link, to)),
            _ => None,
        }
    }

    /// The place whose address it takes.
    pub fn referent(self) -> Option<Origin> {
        match self {
            Self::Address(_, place) | Self::Offset(_, place) => Some(place),
            _ => None,
        }
    }
}

pub fn decode(inputs: &Inputs, section: SectionId) -> Result<Vec<Item>> {
    let error = |index: usize, problem: &str| inputs.error(section, index as u32 * BYTES, problem);
    let (words, rest) = inputs.sections[section].data.as_chunks();
    if !rest.is_empty() {
        return Err(error(words.len(), "the code is not whole 32-bit instructions"));
    }
    let is_runtime = inputs.is_runtime(section);
    let read = |(index, word): (usize, &[u8; 4])| {
        let word = u32::from_le_bytes(*word);
        if rv32::is_trap(word) {
            return Ok(Item::Trap);
        }
        if let Some(steps) = rv32::conditional_zero(word, TEST) {
            return Ok(Item::Choice(steps));
        }
        let instruction = rv32::decode(word)
            .map_err(|why| error(index, &format!("instruction {word:#010x} {why}")))?;
        let Instruction { op, rd, rs1, rs2, imm, .. } = instruction;
        if !is_runtime && (rd == SIDE || instruction.sources().contains(&SIDE)) {
            return Err(error(index, "`gp` is the linker's own; compile it with this muon.h"));
        }
        let target = Origin { section, offset: (index as u32 * BYTES).wrapping_add(imm) };
        Ok(match op {
            Op::Branch(condition) => Item::Branch(Test(condition, rs1, rs2), target),
            Op::Jal => Item::Jump(rd, target),
            Op::Jalr => Item::Indirect(rd, Pointer(rs1, imm)),
            Op::Auipc => Item::Address(rd, target),
            _ => Item::Action(Action::Plain(instruction)),
        })
    };
    let mut items = words.iter().enumerate().map(read).collect::<Result<Vec<_>>>()?;

    let relocations = &inputs.sections[section].relocations;
    for index in 0..items.len() {
        let offset = index as u32 * BYTES;
        let is_relocated = relocations.binary_search_by_key(&offset, |it| it.offset).is_ok();
        if !is_relocated && join_pair(&mut items[index..], offset).is_none() {
            return Err(error(index, "`auipc` is not followed by the use of its result"));
        }
    }
    for relocation in relocations {
        relocate(inputs, &mut items, relocation)
            .ok_or_else(|| data::bad_relocation(inputs, section, relocation))?;
    }
    let is_code = |Origin { section, offset }| {
        let section = &inputs.sections[section];
        section.kind == Kind::Code && offset <= section.size && offset.is_multiple_of(BYTES)
    };
    match items.iter().position(|item| item.jump().is_some_and(|(_, to)| !is_code(to))) {
        Some(index) => Err(error(index, "a jump leads to no instruction")),
        None => Ok(items),
    }
}

/// Mends an `auipc` that the assembler has already pointed into its own section.
fn join_pair(items: &mut [Item], offset: u32) -> Option<()> {
    let [upper @ Item::Address(..), rest @ ..] = items else { return Some(()) };
    let Item::Address(register, place) = *upper else { return None };
    let plus = |low: u32| Origin { offset: place.offset.wrapping_add(low), ..place };
    match rest.first_mut() {
        Some(lower @ &mut Item::Indirect(link, Pointer(base, low))) if base == register => {
            (*upper, *lower) = (Item::Nothing, Item::FarJump(link, plus(low)));
        }
        Some(Item::Action(Action::Plain(lower))) if lower.rs1 == register => {
            (lower.op == ADD).then_some(())?;
            *upper = Item::Address(register, plus(std::mem::take(&mut lower.imm)));
        }
        _ => (place.offset == offset).then_some(())?,
    }
    Some(())
}

/// `None` means that the relocation is unknown, or does not suit its instruction.
fn relocate(inputs: &Inputs, items: &mut [Item], relocation: &Relocation) -> Option<()> {
    let &Relocation { offset, kind, symbol, addend } = relocation;
    let index = offset.is_multiple_of(BYTES).then_some((offset / BYTES) as usize)?;
    let (symbol, item) = (&inputs.symbols[symbol], *items.get(index)?);
    let value = symbol.value.wrapping_add(addend);
    let place = match symbol.place {
        Place::In(section) => Some(Origin { section, offset: value }),
        _ => None,
    };
    let set = |register, number| Item::Action(Action::add(register, 0, number));
    let jump = |link, to: fn(u8, Origin) -> Item| {
        place.map_or(Item::Indirect(link, Pointer(0, value)), |place| to(link, place))
    };
    let takes_low_bits = |op| matches!(op, Op::Load(..) | Op::Store(..) | ADD);

    items[index] = match (kind, item) {
        (elf::R_RISCV_BRANCH, Item::Branch(test, _)) => Item::Branch(test, place?),
        (elf::R_RISCV_JAL, Item::Jump(link, _)) => jump(link, Item::Jump),
        (elf::R_RISCV_CALL | elf::R_RISCV_CALL_PLT, Item::Address(..)) => {
            let lower = items.get_mut(index + 1)?;
            let Item::Indirect(link, _) = *lower else { return None };
            *lower = jump(link, Item::FarJump);
            Item::Nothing
        }
        // A pair may share its upper half with others, so that half only finds the memory.
        (elf::R_RISCV_HI20, Item::Action(Action::Plain(Instruction { op: Op::Lui, rd, .. }))) => {
            match place.map(|place| inputs.sections[place.section].kind) {
                Some(Kind::Shared) => Item::Action(Action::Address(rd, Target::SharedMemory)),
                Some(_) => Item::Action(Action::Address(rd, Target::Image)),
                None => set(rd, 0),
            }
        }
        (elf::R_RISCV_LO12_I | elf::R_RISCV_LO12_S, Item::Action(Action::Plain(old)))
            if takes_low_bits(old.op) =>
        {
            match place {
                Some(place) => Item::Offset(Instruction { imm: 0, ..old }, place),
                None => Item::Action(Action::Plain(Instruction { imm: value, ..old })),
            }
        }
        (elf::R_RISCV_LO12_I, Item::Indirect(link, _)) => jump(link, Item::FarJump),
        (elf::R_RISCV_PCREL_HI20 | elf::R_RISCV_GOT_HI20, Item::Address(register, _)) => {
            place.map_or(set(register, value), |place| Item::Address(register, place))
        }
        (elf::R_RISCV_PCREL_LO12_I | elf::R_RISCV_PCREL_LO12_S, _) => {
            let others = &inputs.sections[place?.section].relocations;
            let upper = others[others.binary_search_by_key(&value, |it| it.offset).ok()?];
            match (upper.kind, item) {
                (elf::R_RISCV_PCREL_HI20, Item::Indirect(link, Pointer(base, _))) => {
                    Item::Indirect(link, Pointer(base, 0))
                }
                (elf::R_RISCV_PCREL_HI20, Item::Action(Action::Plain(old)))
                    if takes_low_bits(old.op) =>
                {
                    Item::Action(Action::Plain(Instruction { imm: 0, ..old }))
                }
                // There is no table of addresses: the upper half has the address itself.
                (elf::R_RISCV_GOT_HI20, Item::Action(Action::Plain(old)))
                    if matches!(old.op, Op::Load(..)) =>
                {
                    Item::Action(Action::add(old.rd, old.rs1, 0))
                }
                _ => return None,
            }
        }
        _ => return None,
    };
    Some(())
}
