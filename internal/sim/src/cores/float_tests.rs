//! Holds the arithmetic against `rustc_apfloat`, a port of LLVM's soft-float library.

use muon::FloatOp::{self, *};
use muon::{Format, Rounding};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rustc_apfloat::ieee::{BFloat, Quad, Single};
use rustc_apfloat::{Float, FloatConvert, Round, Status, StatusAnd};

use super::super::rounding::*;
use super::{compute, pack, unpack};

fn direction(mode: Rounding) -> Round {
    match mode {
        Rounding::NearestEven => Round::NearestTiesToEven,
        Rounding::TowardZero => Round::TowardZero,
        Rounding::Down => Round::TowardNegative,
        Rounding::Up => Round::TowardPositive,
        Rounding::NearestAway => Round::NearestTiesToAway,
    }
}

fn flags(status: Status) -> u32 {
    let pairs = [
        (Status::INEXACT, INEXACT),
        (Status::UNDERFLOW, UNDERFLOW),
        (Status::OVERFLOW, OVERFLOW),
        (Status::DIV_BY_ZERO, DIVIDE_BY_ZERO),
        (Status::INVALID_OP, INVALID),
    ];
    pairs.iter().filter(|(bit, _)| status.contains(*bit)).map(|(_, flag)| flag).sum()
}

fn arithmetic<F: Float>(
    op: FloatOp,
    round: Round,
    [a, b, c]: [F; 3],
    integer: u32,
) -> StatusAnd<F> {
    match op {
        Add => a.add_r(b, round),
        Sub => a.sub_r(b, round),
        Mul => a.mul_r(b, round),
        Div => a.div_r(b, round),
        Madd => a.mul_add_r(b, c, round),
        Msub => a.mul_add_r(b, -c, round),
        Nmsub => (-a).mul_add_r(b, c, round),
        Nmadd => (-a).mul_add_r(b, -c, round),
        FromSigned => F::from_i128_r((integer as i32).into(), round),
        FromUnsigned => F::from_u128_r(integer.into(), round),
        _ => unreachable!(),
    }
}

/// The library leaves out the overflow flag when it rounds to the largest number, and decides
/// underflow by the delivered result. So those two come from the same operation with a wide range.
fn range_flags<F: Float + FloatConvert<Quad>>(
    op: FloatOp,
    round: Round,
    operands: [F; 3],
    integer: u32,
) -> (bool, bool)
where
    Quad: FloatConvert<F>,
{
    let widen = |value: F| -> Quad { value.convert(&mut false).value };
    let mut wide = arithmetic(op, Round::TowardZero, operands.map(widen), integer);
    if !wide.value.is_finite_non_zero() {
        return (false, false);
    }
    if wide.status.contains(Status::INEXACT) {
        wide.value = Quad::from_bits(wide.value.to_bits() | 1);
    }
    let exponent = wide.value.ilogb();
    let scaled: F = wide.value.scalbn(-exponent).convert_r(round, &mut false).value;
    let rounded_exponent = exponent + scaled.ilogb();
    (rounded_exponent > 127, rounded_exponent < -126)
}

fn expected<F: Float + FloatConvert<Quad>>(
    op: FloatOp,
    mode: Rounding,
    registers: [u32; 3],
) -> (u32, u32)
where
    Quad: FloatConvert<F>,
{
    let (round, shift) = (direction(mode), 32 - F::BITS as u32);
    let operands = registers.map(|register| F::from_bits((register << shift >> shift).into()));
    let StatusAnd { status, value } = arithmetic(op, round, operands, registers[0]);
    let (overflows, is_tiny) = range_flags(op, round, operands, registers[0]);

    let mut raised = flags(status) & !(OVERFLOW | UNDERFLOW);
    raised |= if overflows { OVERFLOW } else { 0 };
    raised |= if is_tiny && raised & INEXACT != 0 { UNDERFLOW } else { 0 };
    let top_aligned = if value.is_nan() { 0x7fc0_0000 } else { (value.to_bits() as u32) << shift };
    ((top_aligned as i32 >> shift) as u32, raised)
}

/// Numbers at the edges of the range, and numbers close enough to cancel or tie.
fn number() -> impl Strategy<Value = f32> {
    let exponent =
        prop_oneof![0..3_u32, 60..66_u32, 100..155_u32, 126..129_u32, 252..256_u32, 0..256_u32];
    let fraction = prop_oneof![
        Just(0),
        (0..23_u32).prop_map(|bit| 1 << bit),
        (0..23_u32).prop_map(|bit| 0x7f_ffff << bit),
        any::<u32>(),
    ];
    (0..2_u32, exponent, fraction).prop_map(|(sign, exponent, fraction)| {
        f32::from_bits(sign << 31 | exponent << 23 | fraction & 0x7f_ffff)
    })
}

fn number_but_no_nan() -> impl Strategy<Value = f32> {
    number().prop_filter("NaN", |number| !number.is_nan())
}

fn format() -> impl Strategy<Value = Format> {
    prop::sample::select(&[Format::F32, Format::Bf16][..])
}

fn mode() -> impl Strategy<Value = Rounding> {
    prop::sample::select(&Rounding::ALL[..])
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 30_000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn arithmetic_matches_the_library(numbers in [number(), number(), number()], format in format(), mode in mode()) {
        let registers = numbers.map(|number| pack(number, format));
        // The library's flags for a NaN operand are not RISC-V's; `special_cases` has those.
        let has_nan = registers.iter().any(|&register| unpack(register, format).is_nan());
        for op in [Add, Sub, Mul, Div, Madd, Msub, Nmsub, Nmadd, FromSigned, FromUnsigned] {
            let wanted = match format {
                Format::F32 => expected::<Single>(op, mode, registers),
                Format::Bf16 => expected::<BFloat>(op, mode, registers),
            };
            let got = compute(op, format, mode, registers);
            prop_assert!(got.0 == wanted.0 && (has_nan || got.1 == wanted.1), "{op:?}: {got:x?}, not {wanted:x?}");
        }
    }

    #[test]
    fn conversions_match_the_library(number in number_but_no_nan(), mode in mode()) {
        let (source, round) = (Single::from_bits(number.to_bits().into()), direction(mode));
        let registers = [number.to_bits(), 0, 0];

        let narrow: BFloat = source.convert_r(round, &mut false).value;
        prop_assert_eq!(compute(FromOtherFormat, Format::Bf16, mode, registers).0, narrow.to_bits() as i16 as u32);
        let signed = source.to_i128_r(32, round, &mut false);
        prop_assert_eq!(compute(ToSigned, Format::F32, mode, registers), (signed.value as u32, flags(signed.status)));
        let unsigned = source.to_u128_r(32, round, &mut false);
        prop_assert_eq!(compute(ToUnsigned, Format::F32, mode, registers).0, unsigned.value as u32);
    }

    /// Squares of these numbers, and of the midpoints between them, are exact in a double.
    #[test]
    fn square_roots_bracket_the_operand(number in number_but_no_nan(), format in format()) {
        let register = pack(number.abs().min(f32::MAX), format);
        let x = f64::from(unpack(register, format));
        let root = |mode| compute(Sqrt, format, mode, [register, 0, 0]);
        let value = |register| f64::from(unpack(register, format));

        let ((down, raised), (up, _)) = (root(Rounding::Down), root(Rounding::Up));
        let is_exact = value(down) * value(down) == x;
        prop_assert!(value(down) * value(down) <= x && x <= value(up) * value(up));
        prop_assert_eq!((up - down, raised), if is_exact { (0, 0) } else { (1, INEXACT) });
        let middle = (value(down) + value(up)) / 2.0;
        prop_assert_eq!(root(Rounding::NearestEven).0, if x < middle * middle { down } else { up });
    }
}

#[test]
fn special_cases() {
    const QUIET: u32 = 0x7fc0_0000;
    const SIGNALLING: u32 = 0x7f80_0001;
    const INFINITY: u32 = 0x7f80_0000;
    const ONE: u32 = 0x3f80_0000;
    const MINUS_ZERO: u32 = 0x8000_0000;

    for (op, operands, wanted) in [
        (Add, [0xffc1_2345, ONE, 0], (QUIET, 0)),
        (Add, [ONE, SIGNALLING, 0], (QUIET, INVALID)),
        (Add, [ONE, ONE, SIGNALLING], (0x4000_0000, 0)),
        (Madd, [INFINITY, 0, QUIET], (QUIET, INVALID)),
        (Madd, [QUIET, ONE, SIGNALLING], (QUIET, INVALID)),
        (Madd, [ONE, ONE, QUIET], (QUIET, 0)),
        (Sqrt, [MINUS_ZERO, 0, 0], (MINUS_ZERO, 0)),
        (Sqrt, [ONE | MINUS_ZERO, 0, 0], (QUIET, INVALID)),
        (Max, [QUIET, ONE, 0], (ONE, 0)),
        (Max, [ONE, SIGNALLING, 0], (ONE, INVALID)),
        (Min, [0xffc1_2345, QUIET, 0], (QUIET, 0)),
        (Min, [0, MINUS_ZERO, 0], (MINUS_ZERO, 0)),
        (Max, [MINUS_ZERO, 0, 0], (0, 0)),
        (Eq, [QUIET, QUIET, 0], (0, 0)),
        (Eq, [SIGNALLING, ONE, 0], (0, INVALID)),
        (Eq, [0, MINUS_ZERO, 0], (1, 0)),
        (Lt, [QUIET, ONE, 0], (0, INVALID)),
        (Le, [ONE, ONE, 0], (1, 0)),
        (Sgnj, [SIGNALLING, MINUS_ZERO, 0], (SIGNALLING | MINUS_ZERO, 0)),
        (Sgnjn, [ONE, ONE, 0], (ONE | MINUS_ZERO, 0)),
        (Sgnjx, [ONE | MINUS_ZERO, MINUS_ZERO, 0], (ONE, 0)),
        (ToSigned, [0xffc0_0000, 0, 0], (i32::MAX as u32, INVALID)),
        (ToUnsigned, [ONE | MINUS_ZERO, 0, 0], (0, INVALID)),
        (ToUnsigned, [0xbe80_0000, 0, 0], (0, INEXACT)),
        (FromOtherFormat, [0x7f81, 0, 0], (QUIET, INVALID)),
    ] {
        let got = compute(op, Format::F32, Rounding::NearestEven, operands);
        assert_eq!(got, wanted, "{op:?} {operands:x?}");
    }

    let classes = [0xff80, 0xbf80, 0x8001, 0x8000, 0, 1, 0x3f80, 0x7f80, 0x7f81, 0x7fc0];
    for (bit, register) in classes.into_iter().enumerate() {
        assert_eq!(compute(Class, Format::Bf16, Rounding::Up, [register, 0, 0]), (1 << bit, 0));
    }
}
