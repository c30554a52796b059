//! Host code for the instructions that turn lanes on and off.

use std::mem::offset_of;

use cranelift_codegen::ir::types::{I32, I32X4, I64};
use cranelift_codegen::ir::{InstBuilder, Value};
use cranelift_frontend::FunctionBuilder;
use muon::{Instruction, IntegerOp, Op};

use super::integer::compute_with_constant;
use super::lanes::{Lanes, QUARTER, Quarters};
use super::registers::{Registers, no_trap};
use crate::cores::translator::block::Class;
use crate::cores::translator::native::Frame;
use crate::cores::warp::Mask;

pub fn current(code: &mut FunctionBuilder, registers: &Registers) -> Value {
    match registers.class {
        Class::Full => code.constant(I32, Mask::MAX.into()),
        _ => code.ins().load(I32, no_trap(), registers.frame, offset_of!(Frame, mask) as i32),
    }
}

/// A register's value in the lowest active lane.
pub fn leader(code: &mut FunctionBuilder, registers: &mut Registers, register: u8) -> Value {
    let bits = registers.bits(code, register);
    match registers.class {
        Class::One => bits[0],
        Class::Full => code.ins().extractlane(bits[0], 0),
        Class::Partial => {
            registers.store(code, bits, registers.frame, offset_of!(Frame, values));
            let mask = current(code, registers);
            let lane = lowest_lane(code, registers.frame, mask);
            code.ins().load(I32, no_trap(), lane, offset_of!(Frame, values) as i32)
        }
    }
}

/// The frame, moved on so that each array of lanes seems to start at the lowest in `mask`.
pub fn lowest_lane(code: &mut FunctionBuilder, frame: Value, mask: Value) -> Value {
    let lane = code.ins().ctz(mask);
    let lane = code.ins().uextend(I64, lane);
    let offset = code.ins().ishl_imm_u(lane, i64::from(size_of::<u32>().ilog2()));
    code.ins().iadd(frame, offset)
}

/// The mask that an instruction asks for.
pub fn next(
    code: &mut FunctionBuilder,
    registers: &mut Registers,
    Instruction { op, rs1, rs2, .. }: Instruction,
) -> Value {
    let wanted = match op {
        Op::Predicate { keep } => {
            let (condition, mask) = (registers.bits(code, rs1), current(code, registers));
            let odd = odd_lanes(code, condition);
            let kept =
                if keep { code.ins().band(mask, odd) } else { code.ins().band_not(mask, odd) };
            let otherwise = leader(code, registers, rs2);
            code.ins().select(kept, kept, otherwise)
        }
        _ => leader(code, registers, rs1),
    };
    code.ins().band_imm_u(wanted, i64::from(Mask::MAX))
}

/// A bit for each lane whose value is odd. A lone lane gives its answer in every bit.
fn odd_lanes(code: &mut FunctionBuilder, value: Quarters) -> Value {
    let signs =
        code.each([value], |code, [value]| compute_with_constant(code, IntegerOp::Sll, value, 31));
    if !code.type_of(signs[0]).is_vector() {
        return compute_with_constant(code, IntegerOp::Sra, signs[0], 31);
    }
    let [first, rest @ ..] = code.each([signs], |code, [signs]| code.ins().vhigh_bits(I32, signs));
    rest.into_iter().zip(1..).fold(first, |all, (bits, quarter)| {
        let bits = code.ins().ishl_imm_u(bits, quarter * QUARTER as i64);
        code.ins().bor(all, bits)
    })
}

/// Writes the frame's `active`, as [`Frame::prepare`] would.
pub fn spread(code: &mut FunctionBuilder, registers: &Registers, mask: Value) {
    let everywhere = code.ins().splat(I32X4, mask);
    let active = std::array::from_fn(|quarter| {
        let bits = code.vector(std::array::from_fn(|lane| 1 << (quarter * QUARTER + lane)));
        let missing = code.ins().band_not(bits, everywhere);
        code.equals(missing, 0)
    });
    registers.store(code, active, registers.frame, offset_of!(Frame, active));
}
