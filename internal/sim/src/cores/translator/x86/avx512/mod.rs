//! Code for AVX-512F, whose registers and masks are those of a warp.

mod float;
mod integer;
mod memory;
mod registers;
mod whole;

use std::mem::offset_of;

use iced_x86::Code::*;
use iced_x86::Register;
use muon::chip::LANES;
use muon::{Condition, Extension, FloatOp, IntegerOp, Rounding, Width};

use self::registers::Registers;
use self::whole::*;
use super::float::may_give_nan;
use super::memory::value_of;
use super::vectors::{Second, Target, Vectors};
use crate::cores::translator::block::Block;
use crate::cores::translator::float::reads_floats;
use crate::cores::translator::native::{Frame, REGISTER_BYTES};
use crate::cores::translator::patterns::Pattern;

pub struct Avx512(Registers);

impl Vectors<'_> for Avx512 {
    fn enter(code: &mut Assembler, blocks: &[Block]) -> Self {
        let mut vectors = Self(Registers::load(code, blocks));
        vectors.follow_mask(code);
        vectors
    }

    fn leave(&mut self, code: &mut Assembler) {
        self.0.store(code);
    }

    fn start_block(&mut self, is_partial: bool) {
        self.0.mask = if is_partial { ACTIVE } else { Register::None };
    }

    fn settle(&mut self, code: &mut Assembler) {
        self.0.settle(code, u32::MAX);
    }

    fn unsettled(&self) -> u32 {
        self.0.unsettled
    }

    fn settle_some(&mut self, code: &mut Assembler) {
        self.0.settle_some(code);
    }

    fn follow_mask(&mut self, code: &mut Assembler) {
        code.put(VEX_Kmovw_kr_km16, [Operand::Register(ACTIVE), field(offset_of!(Frame, mask))]);
    }

    fn constant(&mut self, code: &mut Assembler, to: Target, by_lane: impl Fn(usize) -> u32) {
        let lanes: [u32; LANES] = std::array::from_fn(by_lane);
        self.0.set(code, to.register, false, |code, to| {
            if lanes == [lanes[0]; LANES] {
                return to.fill(code, lanes[0]);
            }
            let lanes = at(POOL, code.constant(&lanes));
            to.copy(code, lanes);
        });
    }

    fn broadcast(&mut self, code: &mut Assembler, to: Target, offset: usize, adds_lane: bool) {
        let lanes: [u32; LANES] =
            std::array::from_fn(|lane| if adds_lane { lane as u32 } else { 0 });
        let lanes = at(POOL, code.constant(&lanes));
        code.put(EVEX_Vpbroadcastd_zmm_k1z_xmmm32, [T0, field(offset)]);
        self.0.set(code, to.register, false, |code, to| {
            integer::compute(code, IntegerOp::Add, to, T0, lanes)
        });
    }

    fn take_values(&mut self, code: &mut Assembler, to: Target) {
        self.0.set(code, to.register, false, |code, to| to.copy(code, value_of(0)));
    }

    fn spill(&mut self, code: &mut Assembler, register: u8, offset: usize) {
        let value = self.0.bits(code, register, 0);
        Lanes::all(field(offset)).copy(code, value);
    }

    fn first_lane(&mut self, code: &mut Assembler, to: Operand, register: u8) {
        let value = self.0.bits(code, register, 0);
        code.put(EVEX_Vmovd_rm32_xmm, [to, value.low(Register::XMM0)]);
    }

    fn integer(&mut self, code: &mut Assembler, op: IntegerOp, to: Target, a: u8, b: Second) {
        let a = self.0.bits(code, a, 0);
        match b {
            Second::Register(b) => {
                let b = self.0.bits(code, b, 1);
                self.0
                    .set(code, to.register, false, |code, to| integer::compute(code, op, to, a, b));
            }
            Second::Constant(b) => self.0.set(code, to.register, false, |code, to| {
                integer::compute_with_constant(code, op, to, a, b);
            }),
        }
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
        let mut values = OPERANDS;
        for (index, &register) in operands.iter().enumerate() {
            values[index] = read(&mut self.0, code, register, index);
            let kept = field(offset_of!(Frame, operands) + index * REGISTER_BYTES);
            if keeps_operands {
                Lanes::all(kept).copy(code, values[index]);
            }
        }
        self.0.set(code, to.register, may_give_nan(op), |code, to| {
            float::compute(code, op, mode, to, values);
        });
    }

    fn compare(&mut self, code: &mut Assembler, condition: Condition, [a, b]: [u8; 2]) -> bool {
        let (a, b) = (self.0.bits(code, a, 0), self.0.bits(code, b, 1));
        integer::compare(code, condition, a, b);
        code.put(VEX_Kmovw_r32_kr, [EAX, FOUND]);
        false
    }

    fn lowest_bits(&mut self, code: &mut Assembler, register: u8) {
        let value = self.0.bits(code, register, 0);
        with(code, EVEX_Vptestmd_kr_k1_zmm_zmmm512b32, Lanes::all(FOUND), value, 1);
        code.put(VEX_Kmovw_r32_kr, [EAX, FOUND]);
    }

    fn check_pattern(&mut self, code: &mut Assembler, base: u8, pattern: Pattern, refused: Label) {
        let base = self.0.bits(code, base, 0);
        memory::check_pattern(code, base, pattern, refused);
    }

    fn load(
        &mut self,
        code: &mut Assembler,
        to: Target,
        offsets: Pattern,
        (width, extension): (Width, Extension),
    ) {
        self.0.set(code, to.register, false, |code, to| {
            memory::load(code, to, offsets, width, extension)
        });
    }

    fn store(&mut self, code: &mut Assembler, value: u8, offsets: Pattern, width: Width) {
        let value = self.0.bits(code, value, 0);
        memory::store(code, value, offsets, width);
    }
}
