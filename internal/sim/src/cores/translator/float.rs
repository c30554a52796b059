//! Which floating-point operations are translated, and what they read.

use muon::FloatOp::{self, *};
use muon::{Format, Rounding};

use crate::cores::float::rounds;

pub const SIGN: u32 = 1 << 31;

/// Added before cutting towards zero, it rounds ties away from zero. A whole half would carry the
/// number just below it up to 1.
pub const ALMOST_HALF: u32 = 0.5_f32.next_down().to_bits();

/// Translated code runs only while `frm` is "to nearest, ties to even".
pub fn can_translate(op: FloatOp, format: Format, rounding: Option<Rounding>) -> bool {
    match op {
        _ if format != Format::F32 => false,
        Class | FromOtherFormat | Exp | NegativeExp => false,
        ToSigned | ToUnsigned => true,
        _ => !rounds(op) || matches!(rounding, None | Some(Rounding::NearestEven)),
    }
}

/// Otherwise it works on bits.
pub fn reads_floats(op: FloatOp) -> bool {
    !matches!(op, Sgnj | Sgnjn | Sgnjx | FromSigned | FromUnsigned)
}

pub fn operand_count(op: FloatOp) -> usize {
    match op {
        Sqrt | ToSigned | ToUnsigned | FromSigned | FromUnsigned => 1,
        Madd | Msub | Nmsub | Nmadd => 3,
        _ => 2,
    }
}
