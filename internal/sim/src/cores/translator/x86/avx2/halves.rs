//! A warp's register as two of the host's, and the instructions that are needed all over.

use iced_x86::Code::{self, *};
use iced_x86::Register;

pub use crate::cores::translator::x86::assembler::*;

/// Lanes in a host vector.
pub const HALF: usize = 8;
const HALF_BYTES: i32 = 32;

// Scratch, within one instruction of the device's.
pub const T0: Operand = Operand::Register(Register::YMM12);
pub const T1: Operand = Operand::Register(Register::YMM13);
/// A constant operand, which serves both halves.
pub const T2: Operand = Operand::Register(Register::YMM14);
/// The device's, in every lane.
pub const NAN: Operand = Operand::Register(Register::YMM15);

/// A warp's 16 lanes.
pub type Halves = [Operand; 2];

pub fn halves(base: Register, offset: usize) -> Halves {
    [0, HALF_BYTES].map(|half| at(base, offset as i32 + half))
}

impl Assembler {
    pub fn vector(&mut self, lanes: [u32; HALF]) -> Operand {
        at(POOL, self.constant(&lanes))
    }

    pub fn splat(&mut self, value: u32) -> Operand {
        self.vector([value; HALF])
    }

    /// A constant for each lane.
    pub fn by_lane(&mut self, value: impl Fn(usize) -> u32) -> Halves {
        [0, HALF].map(|first| self.vector(std::array::from_fn(|lane| value(first + lane))))
    }

    /// An instruction whose last operand is the same constant in every lane.
    pub fn with(&mut self, code: Code, to: Operand, from: Operand, constant: u32) {
        let constant = self.splat(constant);
        self.put(code, [to, from, constant]);
    }

    pub fn copy(&mut self, to: Operand, from: Operand) {
        let is_store = matches!(to, Operand::Memory(..));
        self.put(
            if is_store { VEX_Vmovups_ymmm256_ymm } else { VEX_Vmovups_ymm_ymmm256 },
            [to, from],
        );
    }

    pub fn copy_both(&mut self, to: Halves, from: Halves) {
        to.into_iter().zip(from).for_each(|(to, from)| self.copy(to, from));
    }

    /// Replaces the lanes of `to` in which `mask` is negative.
    pub fn replace(&mut self, to: Operand, from: Operand, mask: Operand) {
        self.put(VEX_Vblendvps_ymm_ymm_ymmm256_ymm, [to, to, from, mask]);
    }

    /// Gives `EAX` a bit for each lane in which `half` has left a negative value in `T0`.
    pub fn collect_signs(&mut self, mut half: impl FnMut(&mut Self, usize)) {
        for (index, bits) in [EAX, ECX].into_iter().enumerate() {
            half(self, index);
            self.put(VEX_Vmovmskps_r32_ymm, [bits, T0]);
        }
        self.put(Shl_rm32_imm8, [ECX, Operand::Byte(HALF as u8)]);
        self.put(Or_r32_rm32, [EAX, ECX]);
    }
}
