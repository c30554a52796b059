//! Rounds a double to single precision or to bfloat16, with IEEE 754's flags.

use muon::{Format, Rounding};

pub const INEXACT: u32 = 0x01;
pub const UNDERFLOW: u32 = 0x02;
pub const OVERFLOW: u32 = 0x04;
pub const DIVIDE_BY_ZERO: u32 = 0x08;
pub const INVALID: u32 = 0x10;

/// Both formats have the exponents of single precision.
const MIN_EXPONENT: i32 = -126;
const INFINITE_EXPONENT_FIELD: u64 = 0xff;
const DOUBLE_FRACTION_BITS: u32 = f64::MANTISSA_DIGITS - 1;
const DOUBLE_BIAS: i32 = 1023;

/// `value`, which is not a NaN, as the nearest number of `format` in the direction of `mode`.
///
/// Tininess is detected after rounding, as RISC-V asks.
#[inline]
pub fn round(value: f64, format: Format, mode: Rounding) -> (f32, u32) {
    if value == 0.0 || value.is_infinite() {
        return (value as f32, 0);
    }
    let fraction_bits = match format {
        Format::F32 => 23,
        Format::Bf16 => 7,
    };
    let (negative, magnitude) = (value.is_sign_negative(), value.abs().to_bits());
    let exponent = (magnitude >> DOUBLE_FRACTION_BITS) as i32 - DOUBLE_BIAS;
    let significand = magnitude & ((1 << DOUBLE_FRACTION_BITS) - 1) | 1 << DOUBLE_FRACTION_BITS;
    let shorten = |extra: u32| {
        let dropped = (DOUBLE_FRACTION_BITS - fraction_bits + extra).min(u64::BITS - 1);
        shift_out(significand, dropped, negative, mode)
    };

    // The leading bit, or a carry out of the fraction, adds itself to the exponent field.
    let (kept, inexact) = shorten((MIN_EXPONENT - exponent).max(0) as u32);
    let mut encoded = (((exponent - MIN_EXPONENT).max(0) as u64) << fraction_bits) + kept;
    let mut flags = if inexact { INEXACT } else { 0 };

    let infinity = INFINITE_EXPONENT_FIELD << fraction_bits;
    if encoded >= infinity {
        let saturates = mode == Rounding::TowardZero || is_toward_zero(mode, negative);
        (encoded, flags) = (infinity - u64::from(saturates), OVERFLOW | INEXACT);
    } else if inexact && exponent < MIN_EXPONENT {
        let carries = shorten(0).0 >> (fraction_bits + 1) != 0;
        if exponent + i32::from(carries) < MIN_EXPONENT {
            flags |= UNDERFLOW;
        }
    }
    let bits = u32::from(negative) << 31 | (encoded as u32) << (23 - fraction_bits);
    (f32::from_bits(bits), flags)
}

fn is_toward_zero(mode: Rounding, negative: bool) -> bool {
    mode == if negative { Rounding::Up } else { Rounding::Down }
}

/// Drops low bits, and says whether any of them was set.
#[inline]
fn shift_out(significand: u64, bits: u32, negative: bool, mode: Rounding) -> (u64, bool) {
    let (kept, rest, half) =
        (significand >> bits, significand & ((1 << bits) - 1), 1 << (bits - 1));
    let goes_up = match mode {
        Rounding::NearestEven => rest + (kept & 1) > half,
        Rounding::NearestAway => rest >= half,
        Rounding::TowardZero => false,
        Rounding::Down | Rounding::Up => rest != 0 && !is_toward_zero(mode, negative),
    };
    (kept + u64::from(goes_up), rest != 0)
}

/// `a + b` in a form that [`round`] takes to the same result as the exact sum: if the sum does not
/// fit a double, this is its neighbour whose last bit is set.
#[inline]
pub fn sum_for_rounding(a: f64, b: f64, mode: Rounding) -> f64 {
    let sum = a + b;
    if sum == 0.0 && mode == Rounding::Down {
        // Terms that cancel give -0 in this mode alone.
        return -(-a - b);
    }
    if !sum.is_finite() || sum.to_bits() & 1 == 1 {
        return sum;
    }
    // Knuth's two-sum gives the exact error.
    let part_of_b = sum - a;
    let error = (a - (sum - part_of_b)) + (b - part_of_b);
    if error > 0.0 {
        sum.next_up()
    } else if error < 0.0 {
        sum.next_down()
    } else {
        sum
    }
}

/// The integer next to `value` in the direction of `mode`.
pub fn to_integral(value: f64, mode: Rounding) -> f64 {
    match mode {
        Rounding::NearestEven => value.round_ties_even(),
        Rounding::TowardZero => value.trunc(),
        Rounding::Down => value.floor(),
        Rounding::Up => value.ceil(),
        Rounding::NearestAway => value.round(),
    }
}
