//! What floating-point code has in common at either width.

use muon::FloatOp::{self, *};

use super::assembler::Operand::{self, Byte};
use crate::cores::translator::float::SIGN;

// The conditions of `vcmpps`, and the modes of `vroundps`.
pub const EQUAL: Operand = Byte(0);
const LESS: Operand = Byte(1);
const LESS_OR_EQUAL: Operand = Byte(2);
pub const UNORDERED: Operand = Byte(3);
pub const NOT_LESS: Operand = Byte(5);
pub const NEAREST_EVEN: Operand = Byte(0);
pub const DOWN: Operand = Byte(1);
pub const UP: Operand = Byte(2);
pub const TOWARD_ZERO: Operand = Byte(3);

pub const TWO_TO_THE_31: u32 = (SIGN as f32).to_bits();

/// Whether the result may be one of the host's quiet NaNs.
pub fn may_give_nan(op: FloatOp) -> bool {
    matches!(op, Add | Sub | Mul | Div | Sqrt | Madd | Msub | Nmsub | Nmadd)
}

/// That of a comparison.
pub fn condition(op: FloatOp) -> Operand {
    match op {
        Eq => EQUAL,
        Lt => LESS,
        _ => LESS_OR_EQUAL,
    }
}

/// For a conversion to an integer.
pub fn first_too_great(op: FloatOp) -> u32 {
    if op == ToSigned { TWO_TO_THE_31 } else { (2.0 * SIGN as f32).to_bits() }
}
