//! Host code for an access whose lanes are checked one at a time: that of a partial warp, or of
//! lanes that keep to no pattern.
//!
//! It may give up after some lanes. Their loads have changed no register by then, and their stores
//! are those that the interpreter repeats.

use std::mem::offset_of;

use cranelift_codegen::ir::types::{I32, I32X4};
use cranelift_codegen::ir::{InstBuilder, Value};
use cranelift_frontend::FunctionBuilder;

use super::lanes::Quarters;
use super::masks;
use super::registers::{Registers, no_trap};
use crate::cores::translator::native::Frame;

/// A loop over the active lanes, whose body is being written.
pub struct LaneLoop {
    head: cranelift_codegen::ir::Block,
    lanes_left: Value,
    lane: Value,
}

impl LaneLoop {
    /// `stored` is what a store writes.
    pub fn begin(
        code: &mut FunctionBuilder,
        registers: &Registers,
        base: Quarters,
        stored: Option<Quarters>,
    ) -> Self {
        registers.store(code, base, registers.frame, offset_of!(Frame, bases));
        if let Some(stored) = stored {
            registers.store(code, stored, registers.frame, offset_of!(Frame, values));
        }
        let (head, mask) = (code.create_block(), masks::current(code, registers));
        let lanes_left = code.append_block_param(head, I32);
        code.ins().jump(head, &[mask.into()]);
        code.switch_to_block(head);
        Self { head, lanes_left, lane: masks::lowest_lane(code, registers.frame, lanes_left) }
    }

    pub fn base(&self, code: &mut FunctionBuilder) -> Quarters {
        [code.ins().load(I32, no_trap(), self.lane, offset_of!(Frame, bases) as i32); 4]
    }

    pub fn stored(&self, code: &mut FunctionBuilder) -> Quarters {
        [code.ins().load(I32, no_trap(), self.lane, offset_of!(Frame, values) as i32); 4]
    }

    pub fn keep(&self, code: &mut FunctionBuilder, loaded: Quarters) {
        code.ins().store(no_trap(), loaded[0], self.lane, offset_of!(Frame, values) as i32);
    }

    pub fn end(self, code: &mut FunctionBuilder) {
        let below = code.ins().iadd_imm_s(self.lanes_left, -1);
        let (others, after) = (code.ins().band(self.lanes_left, below), code.create_block());
        code.ins().brif(others, self.head, &[others.into()], after, &[]);
        code.switch_to_block(after);
    }
}

/// What the lanes have kept.
pub fn loaded(code: &mut FunctionBuilder, registers: &Registers) -> Quarters {
    registers.load(code, I32X4, registers.frame, offset_of!(Frame, values))
}
