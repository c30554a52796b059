//! A warp's register as one of the host's, and the instructions that are needed all over.

use iced_x86::Code::{self, *};
use iced_x86::Register;

use crate::cores::float::CANONICAL_NAN;
pub use crate::cores::translator::x86::assembler::*;
use crate::cores::translator::x86::float::UNORDERED;

/// The host's first registers, which are the warp's for the length of a region.
pub const PINS: usize = 27;
/// For the operands that are not among those. The last is also for such a result.
pub const OPERANDS: [Operand; 3] =
    [zmm(Register::ZMM27), zmm(Register::ZMM28), zmm(Register::ZMM29)];
// Scratch, within one instruction of the device's.
pub const T0: Operand = zmm(Register::ZMM30);
pub const T1: Operand = zmm(Register::ZMM31);
/// The warp's mask.
pub const ACTIVE: Register = Register::K1;
/// The lanes that a comparison has found.
pub const FOUND: Operand = Operand::Register(Register::K2);

const fn zmm(register: Register) -> Operand {
    Operand::Register(register)
}

/// Where a result goes. It may be an operand, so it is written last.
#[derive(Clone, Copy)]
pub struct Lanes {
    pub of: Operand,
    pub mask: Register,
}

impl Lanes {
    pub fn all(of: Operand) -> Self {
        Self { of, mask: Register::None }
    }

    pub fn found(of: Operand) -> Self {
        Self { of, mask: Register::K2 }
    }

    pub fn put<const N: usize>(self, code: &mut Assembler, how: Code, operands: [Operand; N]) {
        code.put_masked(how, self.mask, [self.of].into_iter().chain(operands));
    }

    pub fn copy(self, code: &mut Assembler, from: Operand) {
        match self.of {
            own if own == from => {}
            Operand::Memory(..) => self.put(code, EVEX_Vmovdqu32_zmmm512_k1z_zmm, [from]),
            _ => self.put(code, EVEX_Vmovdqu32_zmm_k1z_zmmm512, [from]),
        }
    }

    pub fn fill(self, code: &mut Assembler, value: u32) {
        let value = at(POOL, code.constant(&[value]));
        self.put(code, EVEX_Vpbroadcastd_zmm_k1z_xmmm32, [value]);
    }

    /// With 1 in the lanes that have been found, and 0 in the others.
    pub fn fill_with_found(self, code: &mut Assembler) {
        code.put(EVEX_Vpxord_zmm_k1z_zmm_zmmm512b32, [T0, T0, T0]);
        Self::found(T0).fill(code, 1);
        self.copy(code, T0);
    }

    /// Replaces every NaN with the device's.
    pub fn settle(self, code: &mut Assembler) {
        Self { of: FOUND, ..self }.put(
            code,
            EVEX_Vcmpps_kr_k1_zmm_zmmm512b32_imm8_sae,
            [self.of, self.of, UNORDERED],
        );
        Self::found(self.of).fill(code, CANONICAL_NAN.to_bits());
    }
}

/// An instruction whose last operand is the same constant in every lane.
pub fn with(code: &mut Assembler, how: Code, to: Lanes, from: Operand, constant: u32) {
    let constant = Operand::Broadcast(code.constant(&[constant]));
    to.put(code, how, [from, constant]);
}
