//! Single-precision and bfloat16 arithmetic, with every rounding mode and flag.
//!
//! Each operation is done in double precision and then rounded once. A product is exact there, a
//! sum is made safe for a second rounding, and a quotient or a root of such short numbers cannot
//! land on a rounding boundary that it does not lie on. The tests hold the results against LLVM's
//! soft-float library, which has no square root, misses some overflows and is several times slower.

use std::num::FpCategory;

use muon::{FloatOp, Format, Rounding};

use super::rounding::{DIVIDE_BY_ZERO, INEXACT, INVALID, round, sum_for_rounding, to_integral};

pub const CANONICAL_NAN: f32 = f32::from_bits(0x7fc0_0000);
const QUIET_BIT: u32 = 0x0040_0000;

/// Whether the operation has a rounding mode.
pub fn rounds(op: FloatOp) -> bool {
    use FloatOp::*;
    !matches!(op, Sgnj | Sgnjn | Sgnjx | Min | Max | Eq | Lt | Le | Class)
}

/// The register that an operation writes, and the flags that it raises.
#[inline]
pub fn compute(op: FloatOp, format: Format, mode: Rounding, registers: [u32; 3]) -> (u32, u32) {
    use FloatOp::*;

    let [a, b, c] = registers.map(|register| unpack(register, format));
    let [x, y, z] = [a, b, c].map(f64::from);
    let finish = |exact: f64, operands: &[f32]| {
        if !exact.is_nan() {
            return round(exact, format, mode);
        }
        let passes_on_a_nan = operands.iter().any(|operand| operand.is_nan());
        (CANONICAL_NAN, if passes_on_a_nan { signalling(operands) } else { INVALID })
    };
    let fused = |product: f64, addend: f64| {
        // Zero times infinity is invalid even if the addend is a quiet NaN.
        let (value, flags) = finish(sum_for_rounding(product, addend, mode), &[a, b, c]);
        (value, flags | if product.is_nan() { finish(product, &[a, b]).1 } else { 0 })
    };

    let (value, flags) = match op {
        Add => finish(sum_for_rounding(x, y, mode), &[a, b]),
        Sub => finish(sum_for_rounding(x, -y, mode), &[a, b]),
        Mul => finish(x * y, &[a, b]),
        Div if y == 0.0 && x != 0.0 && x.is_finite() => ((x / y) as f32, DIVIDE_BY_ZERO),
        Div => finish(x / y, &[a, b]),
        Sqrt => finish(x.sqrt(), &[a]),
        Madd => fused(x * y, z),
        Msub => fused(x * y, -z),
        Nmsub => fused(-(x * y), z),
        Nmadd => fused(-(x * y), -z),
        Exp => finish(x.exp(), &[a]),
        NegativeExp => finish((-x).exp(), &[a]),
        Sgnj => (a.copysign(b), 0),
        Sgnjn => (a.copysign(-b), 0),
        Sgnjx => (if b.is_sign_negative() { -a } else { a }, 0),
        Min | Max => (extreme(a, b, op == Max), signalling(&[a, b])),
        FromSigned => round(f64::from(registers[0] as i32), format, mode),
        FromUnsigned => round(f64::from(registers[0]), format, mode),
        FromOtherFormat => {
            let other = if format == Format::F32 { Format::Bf16 } else { Format::F32 };
            let source = unpack(registers[0], other);
            finish(source.into(), &[source])
        }
        Eq => return ((a == b).into(), signalling(&[a, b])),
        Lt | Le if a.is_nan() || b.is_nan() => return (0, INVALID),
        Lt => return ((a < b).into(), 0),
        Le => return ((a <= b).into(), 0),
        Class => return (1 << class(a), 0),
        ToSigned => return to_integer(x, mode, i32::MIN.into(), i32::MAX.into()),
        ToUnsigned => return to_integer(x, mode, 0, u32::MAX.into()),
    };
    (pack(value, format), flags)
}

/// The register for a result that the host computed, whose NaNs are not the device's.
#[inline]
pub fn canonical(value: f32) -> u32 {
    if value.is_nan() { CANONICAL_NAN } else { value }.to_bits()
}

/// A bfloat16 number is the top half of a single.
#[inline]
fn unpack(register: u32, format: Format) -> f32 {
    f32::from_bits(if format == Format::Bf16 { register << 16 } else { register })
}

#[inline]
fn pack(value: f32, format: Format) -> u32 {
    let bits = value.to_bits();
    if format == Format::Bf16 { (bits as i32 >> 16) as u32 } else { bits }
}

fn is_signalling(value: f32) -> bool {
    value.is_nan() && value.to_bits() & QUIET_BIT == 0
}

fn signalling(operands: &[f32]) -> u32 {
    if operands.iter().copied().any(is_signalling) { INVALID } else { 0 }
}

/// A NaN loses to a number, and -0 is below +0.
fn extreme(a: f32, b: f32, largest: bool) -> f32 {
    match (a.is_nan(), b.is_nan()) {
        (true, true) => CANONICAL_NAN,
        (true, false) => b,
        (false, true) => a,
        (false, false) if a.total_cmp(&b).is_gt() == largest => a,
        (false, false) => b,
    }
}

fn class(value: f32) -> u32 {
    let distance_from_zero = match value.classify() {
        FpCategory::Nan => return if is_signalling(value) { 8 } else { 9 },
        FpCategory::Zero => 0,
        FpCategory::Subnormal => 1,
        FpCategory::Normal => 2,
        FpCategory::Infinite => 3,
    };
    if value.is_sign_negative() { 3 - distance_from_zero } else { 4 + distance_from_zero }
}

/// Saturates, and takes a NaN to the maximum.
fn to_integer(value: f64, mode: Rounding, min: i64, max: i64) -> (u32, u32) {
    let integral = to_integral(value, mode);
    let wanted = if value.is_nan() { i64::MAX } else { integral as i64 };
    if !(min..=max).contains(&wanted) {
        return (wanted.clamp(min, max) as u32, INVALID);
    }
    (wanted as u32, if integral == value { 0 } else { INEXACT })
}

#[cfg(test)]
#[path = "float_tests.rs"]
mod tests;
