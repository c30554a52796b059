//! Code for AVX2, with a warp's register in two of the host's.

mod float;
mod halves;
mod integer;
mod memory;
mod registers;

use std::mem::offset_of;

use iced_x86::Code::*;
use iced_x86::Register::XMM0;
use muon::{Condition, Extension, FloatOp, Instruction, IntegerOp, Rounding, Width};

use self::halves::*;
use self::registers::Registers;
use super::float::may_give_nan;
use super::vectors::{Second, Target, Vectors};
use crate::cores::float::CANONICAL_NAN;
use crate::cores::translator::block::Block;
use crate::cores::translator::float::reads_floats;
use crate::cores::translator::native::{Frame, REGISTER_BYTES};
use crate::cores::translator::patterns::Pattern;

pub struct Avx2<'a>(Registers<'a>);

impl Avx2<'_> {
    /// Gives a register what `result` leaves in the pair that it is handed.
    fn set(
        &mut self,
        code: &mut Assembler,
        to: Target,
        is_computed: bool,
        result: impl FnOnce(&mut Assembler, Halves),
    ) {
        let fresh = self.0.fresh(code);
        result(code, fresh.halves());
        self.0.write(code, to.register, fresh, is_computed, to.may_be_seen);
    }
}

impl<'a> Vectors<'a> for Avx2<'a> {
    fn enter(code: &mut Assembler, _: &[Block]) -> Self {
        let nan = code.splat(CANONICAL_NAN.to_bits());
        code.copy(NAN, nan);
        Self(Registers::default())
    }

    fn leave(&mut self, _: &mut Assembler) {}

    fn start_block(&mut self, is_partial: bool) {
        self.0 = Registers::new(is_partial);
    }

    fn start_instruction(&mut self, ahead: &'a [Instruction]) {
        self.0.start_instruction(ahead);
    }

    fn follow_mask(&mut self, code: &mut Assembler) {
        code.put(VEX_Vpbroadcastd_ymm_xmmm32, [T1, field(offset_of!(Frame, mask))]);
        let bits = code.by_lane(|lane| 1 << lane);
        for (active, bits) in halves(FRAME, offset_of!(Frame, active)).into_iter().zip(bits) {
            code.put(VEX_Vpand_ymm_ymm_ymmm256, [T0, T1, bits]);
            code.put(VEX_Vpcmpeqd_ymm_ymm_ymmm256, [T0, T0, bits]);
            code.copy(active, T0);
        }
    }

    fn constant(&mut self, code: &mut Assembler, to: Target, by_lane: impl Fn(usize) -> u32) {
        let value = code.by_lane(by_lane);
        self.set(code, to, false, |code, to| code.copy_both(to, value));
    }

    fn broadcast(&mut self, code: &mut Assembler, to: Target, offset: usize, adds_lane: bool) {
        let lanes = code.by_lane(|lane| if adds_lane { lane as u32 } else { 0 });
        self.set(code, to, false, |code, to| {
            code.put(VEX_Vpbroadcastd_ymm_xmmm32, [T0, field(offset)]);
            (0..to.len())
                .for_each(|half| integer::compute(code, IntegerOp::Add, to[half], T0, lanes[half]));
        });
    }

    fn take_values(&mut self, code: &mut Assembler, to: Target) {
        let values = halves(FRAME, offset_of!(Frame, values));
        self.set(code, to, false, |code, to| code.copy_both(to, values));
    }

    fn spill(&mut self, code: &mut Assembler, register: u8, offset: usize) {
        let value = self.0.bits(code, register);
        code.copy_both(halves(FRAME, offset), value);
    }

    fn first_lane(&mut self, code: &mut Assembler, to: Operand, register: u8) {
        let [low, _] = self.0.bits(code, register);
        code.put(VEX_Vmovd_rm32_xmm, [to, low.low(XMM0)]);
    }

    fn integer(&mut self, code: &mut Assembler, op: IntegerOp, to: Target, a: u8, b: Second) {
        let a = self.0.bits(code, a);
        let b = match b {
            Second::Register(register) => self.0.bits(code, register),
            Second::Constant(constant) => {
                let constant = code.splat(constant);
                code.copy(T2, constant);
                [T2; 2]
            }
        };
        self.set(code, to, false, |code, to| {
            (0..to.len()).for_each(|half| integer::compute(code, op, to[half], a[half], b[half]));
        });
    }

    fn float(
        &mut self,
        code: &mut Assembler,
        (op, mode): (FloatOp, Rounding),
        to: Target,
        operands: &[u8],
        keeps_operands: bool,
    ) {
        let read = if reads_floats(op) { Registers::float } else { Registers::bits };
        let mut values = [[T2; 2]; 3];
        for (index, &register) in operands.iter().enumerate() {
            values[index] = read(&mut self.0, code, register);
            if keeps_operands {
                let place = offset_of!(Frame, operands) + index * REGISTER_BYTES;
                code.copy_both(halves(FRAME, place), values[index]);
            }
        }
        self.set(code, to, may_give_nan(op), |code, to| {
            for (half, to) in to.into_iter().enumerate() {
                float::compute(code, op, mode, to, values.map(|value| value[half]));
            }
        });
    }

    fn compare(&mut self, code: &mut Assembler, condition: Condition, operands: [u8; 2]) -> bool {
        let ([a, b], mut is_inverted) = (operands.map(|it| self.0.bits(code, it)), false);
        code.collect_signs(|code, half| {
            is_inverted = integer::compare(code, condition, T0, a[half], b[half]);
        });
        is_inverted
    }

    fn lowest_bits(&mut self, code: &mut Assembler, register: u8) {
        let value = self.0.bits(code, register);
        code.collect_signs(|code, half| {
            code.put(VEX_Vpslld_ymm_ymm_imm8, [T0, value[half], Operand::Byte(31)]);
        });
    }

    fn check_pattern(&mut self, code: &mut Assembler, base: u8, pattern: Pattern, refused: Label) {
        let base = self.0.bits(code, base);
        memory::check_pattern(code, pattern, base, refused);
    }

    fn load(
        &mut self,
        code: &mut Assembler,
        to: Target,
        offsets: Pattern,
        (width, extension): (Width, Extension),
    ) {
        self.set(code, to, false, |code, to| memory::load(code, to, offsets, width, extension));
    }

    fn store(&mut self, code: &mut Assembler, value: u8, offsets: Pattern, width: Width) {
        let value = self.0.bits(code, value);
        memory::store(code, value, offsets, width);
    }
}
