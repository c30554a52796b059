//! A quick interpreter for a warp with one active lane, for when nothing is translated.
//!
//! It knows only the usual case of the usual instructions. At anything else, a fault included, it
//! stops with nothing changed, and [`super::execute`] takes that one instruction.

use muon::chip::INSTRUCTION_BYTES;
use muon::{
    Condition, Extension, FloatOp, Format, Instruction, IntegerOp, Op, Rounding, Space, Width,
};
use sequencer::Traffic;
use uapi::hw::PAGE_SIZE;

use super::core::Core;
use super::decoder::Decoder;
use super::warp::lanes;
use super::{float, integer};
use crate::mmu::{Access, AddressSpace};

/// An operation in one byte, so that one jump finds its code.
#[derive(Clone, Copy)]
pub enum Quick {
    Lui,
    Auipc,
    Add,
    AddImmediate,
    Integer,
    IntegerImmediate,
    LoadWord,
    LoadNarrow,
    StoreWord,
    StoreNarrow,
    Jump,
    Branch,
    FloatAdd,
    FloatMultiply,
    FloatMultiplyAdd,
    Float,
    Other,
}

impl Quick {
    pub fn of(instruction: Option<Instruction>) -> Self {
        let Some(Instruction { op, rounding, .. }) = instruction else { return Self::Other };
        let is_nearest = matches!(rounding, None | Some(Rounding::NearestEven));
        match op {
            Op::Lui => Self::Lui,
            Op::Auipc => Self::Auipc,
            Op::Integer(IntegerOp::Add) => Self::Add,
            Op::IntegerImmediate(IntegerOp::Add) => Self::AddImmediate,
            Op::Integer(_) => Self::Integer,
            Op::IntegerImmediate(_) => Self::IntegerImmediate,
            Op::Load(Space::Global, Width::Word, _) => Self::LoadWord,
            Op::Load(Space::Global, ..) => Self::LoadNarrow,
            Op::Store(Space::Global, Width::Word) => Self::StoreWord,
            Op::Store(Space::Global, _) => Self::StoreNarrow,
            Op::Jal | Op::Jalr => Self::Jump,
            Op::Branch(_) => Self::Branch,
            Op::Float(FloatOp::Add, Format::F32) if is_nearest => Self::FloatAdd,
            Op::Float(FloatOp::Mul, Format::F32) if is_nearest => Self::FloatMultiply,
            Op::Float(FloatOp::Madd, Format::F32) if is_nearest => Self::FloatMultiplyAdd,
            Op::Float(FloatOp::Exp | FloatOp::NegativeExp, _) => Self::Other,
            Op::Float(..) => Self::Float,
            _ => Self::Other,
        }
    }
}

/// Runs up to `budget` instructions of a warp, and says how many it ran.
pub fn run(
    core: &mut Core,
    index: usize,
    decoder: &mut Decoder,
    space: &mut AddressSpace,
    budget: u64,
) -> u64 {
    if !core.rounds_to_nearest() {
        return 0;
    }
    let warp = &mut core.warps[index];
    let Some(lane) = lanes(warp.mask).next().filter(|_| warp.mask.is_power_of_two()) else {
        return 0;
    };
    let (mut pc, mut done, traffic) = (warp.pc, 0, &mut core.stats.global);
    // Each operation replaces the flags, so only those of the last need working out.
    let mut last_float = None;

    'pages: while pc.is_multiple_of(INSTRUCTION_BYTES) {
        let start = u64::from(pc) / PAGE_SIZE * PAGE_SIZE;
        let Ok(page) = space.span(start, PAGE_SIZE as usize, Access::Fetch) else { break };
        while let Some(word) = page.load(pc.wrapping_sub(start as u32) as usize) {
            let decoded = decoder.decode(pc, word);
            let Some(instruction) = decoded.instruction.as_ref().filter(|_| done < budget) else {
                break 'pages;
            };
            let &Instruction { rd, rs1, rs2, rs3, imm, .. } = instruction;
            let (a, b) = (warp.get(rs1, lane), warp.get(rs2, lane));
            let (address, mut next) = (a.wrapping_add(imm), pc.wrapping_add(INSTRUCTION_BYTES));
            let mut on_host = |op, compute: fn(f32, f32, f32) -> f32| {
                let operands = [a, b, warp.get(rs3, lane)];
                last_float = Some((op, Format::F32, Rounding::NearestEven, operands));
                let [a, b, c] = operands.map(f32::from_bits);
                Some(float::canonical(compute(a, b, c)))
            };

            let value = match (decoded.quick, &instruction.op) {
                (Quick::Lui, _) => Some(imm << 12),
                (Quick::Auipc, _) => Some(pc.wrapping_add(imm)),
                (Quick::Add, _) => Some(a.wrapping_add(b)),
                (Quick::AddImmediate, _) => Some(address),
                (Quick::Integer, &Op::Integer(op)) => Some(integer::compute(op, a, b)),
                (Quick::IntegerImmediate, &Op::IntegerImmediate(op)) => {
                    Some(integer::compute(op, a, imm))
                }
                (Quick::LoadWord, _) => load(space, traffic, address, Width::Word, Extension::Zero),
                (Quick::LoadNarrow, &Op::Load(_, width, extension)) => {
                    load(space, traffic, address, width, extension)
                }
                (Quick::StoreWord, _) => store(space, traffic, address, Width::Word, b),
                (Quick::StoreNarrow, &Op::Store(_, width)) => {
                    store(space, traffic, address, width, b)
                }
                (Quick::Jump, &op) => {
                    let target = if op == Op::Jal { pc.wrapping_add(imm) } else { address };
                    Some(std::mem::replace(&mut next, target))
                }
                (Quick::Branch, &Op::Branch(condition)) => {
                    branch(condition, a, b, pc.wrapping_add(imm), &mut next)
                }
                (Quick::FloatAdd, _) => on_host(FloatOp::Add, |a, b, _| a + b),
                (Quick::FloatMultiply, _) => on_host(FloatOp::Mul, |a, b, _| a * b),
                (Quick::FloatMultiplyAdd, _) => on_host(FloatOp::Madd, f32::mul_add),
                (Quick::Float, &Op::Float(op, format)) => {
                    let mode = instruction.rounding.unwrap_or(Rounding::NearestEven);
                    let operands = [a, b, warp.get(rs3, lane)];
                    last_float = Some((op, format, mode, operands));
                    Some(float::compute(op, format, mode, operands).0)
                }
                _ => None,
            };
            let Some(value) = value else { break 'pages };
            warp.set(rd, lane, value);
            (pc, done) = (next, done + 1);
        }
    }

    warp.pc = pc;
    core.count(index, done, 1);
    if let Some((op, format, mode, operands)) = last_float {
        core.csrs.flags.set(float::compute(op, format, mode, operands).1);
    }
    done
}

#[inline]
fn branch(condition: Condition, a: u32, b: u32, target: u32, next: &mut u32) -> Option<u32> {
    if integer::holds(condition, a, b) {
        *next = target;
    }
    Some(0)
}

#[inline]
fn load(
    space: &mut AddressSpace,
    traffic: &mut Traffic,
    address: u32,
    width: Width,
    extension: Extension,
) -> Option<u32> {
    let value = space.access(address.into(), Access::Read, |page, at| page.load_narrow(at, width));
    let value = integer::extend(value.ok()?, width, extension);
    traffic.add(Traffic { accesses: 1, read: width as u64, written: 0 }, 1);
    Some(value)
}

#[inline]
fn store(
    space: &mut AddressSpace,
    traffic: &mut Traffic,
    address: u32,
    width: Width,
    value: u32,
) -> Option<u32> {
    space
        .access(address.into(), Access::Write, |page, at| page.store_narrow(at, width, value))
        .ok()?;
    traffic.add(Traffic { accesses: 1, read: 0, written: width as u64 }, 1);
    Some(0)
}
