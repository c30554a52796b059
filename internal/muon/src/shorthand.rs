//! Instructions for the short routines that the linker and the loaders write.

use crate::chip::INSTRUCTION_BYTES;
use crate::instruction::{Condition, CsrOp, Extension, Instruction, IntegerOp, Op, Space, Width};

/// Any operation with those operands.
pub fn with(op: Op, rd: u8, rs1: u8, imm: u32) -> Instruction {
    Instruction { rd, rs1, imm, ..Instruction::new(op) }
}

/// `rd = rs1 op rs2`.
pub fn integer(op: IntegerOp, rd: u8, rs1: u8, rs2: u8) -> Instruction {
    Instruction { rs2, ..with(Op::Integer(op), rd, rs1, 0) }
}

/// `rd = rs1 op imm`.
pub fn immediate(op: IntegerOp, rd: u8, rs1: u8, imm: u32) -> Instruction {
    with(Op::IntegerImmediate(op), rd, rs1, imm)
}

/// `rd = value`.
pub fn constant(rd: u8, value: u32) -> Instruction {
    immediate(IntegerOp::Add, rd, 0, value)
}

/// `rd` gets a control register.
pub fn read_csr(rd: u8, number: u32) -> Instruction {
    with(Op::Csr(CsrOp::Set), rd, 0, number)
}

/// Of a word.
pub fn load(space: Space, register: u8, base: u8, offset: u32) -> Instruction {
    with(Op::Load(space, Width::Word, Extension::Sign), register, base, offset)
}

/// Of a word.
pub fn store(space: Space, register: u8, base: u8, offset: u32) -> Instruction {
    Instruction { rs2: register, ..with(Op::Store(space, Width::Word), 0, base, offset) }
}

/// A jump or an `auipc` at `from`.
pub fn relative(op: Op, rd: u8, from: u32, to: u32) -> Instruction {
    with(op, rd, 0, to.wrapping_sub(from))
}

/// To a fixed address, from anywhere.
pub fn jump(address: u32) -> Instruction {
    with(Op::Jalr, 0, 0, address)
}

/// Goes that many instructions on, or back, if `register` and zero meet the condition.
pub fn branch(condition: Condition, register: u8, instructions: isize) -> Instruction {
    with(Op::Branch(condition), 0, register, (instructions as u32).wrapping_mul(INSTRUCTION_BYTES))
}

/// Their bytes, unless an operand is out of range.
pub fn encode(code: &[Instruction]) -> Option<Vec<u8>> {
    let words = code.iter().map(|instruction| instruction.encode().map(u64::to_le_bytes));
    words.collect::<Option<Vec<_>>>().map(Vec::into_flattened)
}
