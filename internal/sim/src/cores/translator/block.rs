//! Straight runs of instructions that can all be translated.

use std::hash::{Hash, Hasher};

use muon::chip::INSTRUCTION_BYTES;
use muon::{Instruction, IntegerOp, Op, csr};

use super::compiler::BackEnd;
use super::float;
use super::native::STEADY_CSRS;

use crate::cores::warp::Mask;
use crate::mmu::{Access, AddressSpace};
use crate::region::Span;

/// The [`weight`] at which a block ends.
pub const MAX_BLOCK: usize = 600;

/// Which lanes are active. A block is translated separately for each, and a region has either
/// scalar code or vector code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Scalar code.
    One,
    /// Vector code.
    Full,
    /// Vector code that keeps the registers of the other lanes.
    Partial,
}

impl Class {
    pub fn of(mask: Mask) -> Self {
        match mask {
            Mask::MAX => Self::Full,
            _ if mask.is_power_of_two() => Self::One,
            _ => Self::Partial,
        }
    }

    /// The lanes that its code works on, active or not.
    pub fn usual_lanes(self) -> u32 {
        if self == Self::One { 1 } else { Mask::BITS }
    }

    /// About how much host code an instruction takes, as a power of two.
    pub fn effort_shift(self) -> u32 {
        if self == Self::One { 0 } else { 2 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key {
    pub pc: u32,
    pub class: Class,
    /// The rest of a block whose accesses failed their common check. Here each has its own.
    pub is_careful: bool,
}

impl Hash for Key {
    /// In one step, since every return from translated code looks one up.
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u32(self.pc ^ (self.class as u32) << 1 ^ u32::from(self.is_careful));
    }
}

impl Key {
    pub fn at(self, pc: u32) -> Self {
        Self { pc, is_careful: false, ..self }
    }
}

#[derive(Clone, Copy)]
pub enum End {
    /// The last instruction is a jump, a branch or a change of the mask.
    Jump,
    /// This block follows.
    Next(Key),
    /// The interpreter has to take the instruction that follows, if there is one.
    Interpret(Option<Op>),
}

pub struct Block {
    pub key: Key,
    pub words: Vec<u64>,
    pub instructions: Vec<Instruction>,
    pub end: End,
    pub weight: usize,
}

impl Block {
    /// Reads up to the first jump, or to where another block `is_known` to start.
    pub fn read(
        key: Key,
        back_end: BackEnd,
        space: &mut AddressSpace,
        is_known: impl Fn(Key) -> bool,
    ) -> Self {
        let mut block =
            Self { key, words: Vec::new(), instructions: Vec::new(), end: End::Jump, weight: 2 };
        block.end = loop {
            let pc = block.next_pc();
            let word = space.access(pc.into(), Access::Fetch, Span::load).ok();
            let Some((word, instruction)) = word.zip(word.and_then(Instruction::decode)) else {
                break End::Interpret(None);
            };
            if !can_translate(instruction) {
                break End::Interpret(Some(instruction.op));
            }
            block.weight +=
                if back_end == BackEnd::Cranelift { weight(instruction.op, key.class) } else { 1 };
            block.words.push(word);
            block.instructions.push(instruction);

            let next = key.at(block.next_pc());
            if !falls_through(instruction.op) {
                break End::Jump;
            } else if is_known(next) || block.weight >= MAX_BLOCK {
                break End::Next(next);
            } else if key.is_careful && matches!(instruction.op, Op::Load(..) | Op::Store(..)) {
                break End::Next(Key { is_careful: true, ..next });
            }
        };
        block
    }

    pub fn pc_of(&self, index: usize) -> u32 {
        self.key.pc.wrapping_add(index as u32 * INSTRUCTION_BYTES)
    }

    pub fn next_pc(&self) -> u32 {
        self.pc_of(self.words.len())
    }

    /// Blocks that can follow, and whether they always do.
    pub fn successors(&self) -> Vec<(Key, bool)> {
        let next = self.key.at(self.next_pc());
        match (self.end, self.instructions.last()) {
            (End::Next(next), _) => vec![(next, true)],
            (End::Interpret(Some(op)), _) if falls_through(op) => {
                vec![(next.at(next.pc.wrapping_add(INSTRUCTION_BYTES)), true)]
            }
            (End::Jump, Some(Instruction { op: Op::SetMask | Op::Predicate { .. }, .. })) => {
                let classes: &[_] = if next.class == Class::One {
                    &[Class::One]
                } else {
                    &[Class::Full, Class::Partial]
                };
                classes.iter().map(|&class| (Key { class, ..next }, false)).collect()
            }
            (End::Jump, Some(&Instruction { op, rd, imm, .. })) => {
                let target = next.at(next.pc.wrapping_sub(INSTRUCTION_BYTES).wrapping_add(imm));
                let target = (op != Op::Jalr).then_some(target);
                // A call comes back to the next instruction.
                let next = (rd != 0 || matches!(op, Op::Branch(_))).then_some(next);
                target.into_iter().chain(next).map(|key| (key, false)).collect()
            }
            _ => Vec::new(),
        }
    }
}

/// Whether the same lanes go straight on to the next instruction.
#[inline]
pub fn falls_through(op: Op) -> bool {
    use Op::*;
    !matches!(
        op,
        Jal | Jalr
            | Branch(_)
            | ToHost
            | SetMask
            | Split { .. }
            | Join
            | Predicate { .. }
            | Barrier
    )
}

/// About how long an instruction takes Cranelift to translate, where a scalar addition takes 1.
fn weight(op: Op, class: Class) -> usize {
    use IntegerOp::*;
    let (scalar, vector) = match op {
        Op::Integer(Div | Divu | Rem | Remu) => (4, 80),
        Op::Integer(Sll | Srl | Sra | Mulh | Mulhsu | Mulhu) => (2, 40),
        Op::Load(..) | Op::Store(..) => (2, 20),
        Op::Float(..) | Op::Branch(_) => (2, 10),
        Op::SetMask | Op::Predicate { .. } => (6, 30),
        _ => (1, 4),
    };
    if class == Class::One { scalar } else { vector }
}

fn can_translate(instruction: Instruction) -> bool {
    match instruction.op {
        Op::Lui | Op::Auipc | Op::Jal | Op::Jalr | Op::Branch(_) => true,
        Op::Integer(_) | Op::IntegerImmediate(_) | Op::Fence | Op::FenceShared => true,
        Op::Load(..) | Op::Store(..) | Op::SetMask | Op::Predicate { .. } => true,
        Op::Float(op, format) => float::can_translate(op, format, instruction.rounding),
        // Writes to these are ignored.
        Op::Csr(_) | Op::CsrImmediate(_) => {
            matches!(instruction.imm, csr::LANE | csr::LANE_MASK)
                || STEADY_CSRS.contains(&instruction.imm)
        }
        _ => false,
    }
}
