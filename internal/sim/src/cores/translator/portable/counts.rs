//! Host code that keeps the counters.

use std::mem::offset_of;

use cranelift_codegen::ir::InstBuilder;
use cranelift_codegen::ir::types::I64;
use cranelift_frontend::FunctionBuilder;
use muon::Instruction;

use super::masks;
use super::registers::{Registers, no_trap};
use crate::cores::translator::block::Class;
use crate::cores::translator::native::Frame;
use crate::cores::translator::traffic;

/// Adds the traffic and the idle lanes of some instructions to the frame, or with a `sign` of -1
/// takes them off.
pub fn count(
    code: &mut FunctionBuilder,
    registers: &Registers,
    instructions: &[Instruction],
    sign: i64,
) {
    let usual = i64::from(registers.class.usual_lanes());
    let active = (registers.class == Class::Partial).then(|| {
        let mask = masks::current(code, registers);
        let lanes = code.ins().popcnt(mask);
        code.ins().uextend(I64, lanes)
    });
    let mut amounts = Vec::new();
    for (field, word) in traffic::of_one_lane(instructions) {
        amounts.push((
            field,
            match active {
                Some(active) => code.ins().imul_imm_s(active, sign * word),
                None => code.ins().iconst(I64, sign * word * usual),
            },
        ));
    }
    if let Some(active) = active {
        let minus_idle = code.ins().iadd_imm_s(active, -usual);
        let idle = code.ins().imul_imm_s(minus_idle, -sign * instructions.len() as i64);
        amounts.push((offset_of!(Frame, idle_lanes), idle));
    }
    for (field, amount) in amounts {
        let total = code.ins().load(I64, no_trap(), registers.frame, field as i32);
        let total = code.ins().iadd(total, amount);
        code.ins().store(no_trap(), total, registers.frame, field as i32);
    }
}
