//! Host code for single-precision arithmetic, where the host rounds as the instruction asks.

use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::{InstBuilder, Value};
use cranelift_frontend::FunctionBuilder;
use muon::FloatOp::{self, *};
use muon::Rounding;

use super::lanes::{Lanes, Quarters};
use super::registers::{Outcome, canonical, is_nan};
use crate::cores::translator::float::{ALMOST_HALF, SIGN};

pub fn compute(
    code: &mut FunctionBuilder,
    op: FloatOp,
    mode: Rounding,
    operands: [Quarters; 3],
) -> Outcome {
    let result = code.each(operands, |code, [a, b, c]| match op {
        Add => code.ins().fadd(a, b),
        Sub => code.ins().fsub(a, b),
        Mul => code.ins().fmul(a, b),
        Div => code.ins().fdiv(a, b),
        Sqrt => code.ins().sqrt(a),
        Madd | Msub | Nmsub | Nmadd => {
            let a = if matches!(op, Nmsub | Nmadd) { code.ins().fneg(a) } else { a };
            let c = if matches!(op, Msub | Nmadd) { code.ins().fneg(c) } else { c };
            code.ins().fma(a, b, c)
        }
        Sgnj | Sgnjn | Sgnjx => inject_sign(code, op, a, b),
        Min | Max => extreme(code, op, a, b),
        FromSigned | FromUnsigned => {
            let floats = code.as_float(a);
            let floats = code.type_of(floats);
            if op == FromSigned {
                code.ins().fcvt_from_sint(floats, a)
            } else {
                code.ins().fcvt_from_uint(floats, a)
            }
        }
        ToSigned | ToUnsigned => to_integer(code, op, mode, a),
        _ => {
            let condition = match op {
                Eq => FloatCC::Equal,
                Lt => FloatCC::LessThan,
                _ => FloatCC::LessThanOrEqual,
            };
            let holds = code.ins().fcmp(condition, a, b);
            code.truth(holds)
        }
    });
    match op {
        Add | Sub | Mul | Div | Sqrt | Madd | Msub | Nmsub | Nmadd => Outcome::Computed(result),
        FromSigned | FromUnsigned => Outcome::Float(result),
        _ => Outcome::Bits(result),
    }
}

fn inject_sign(code: &mut FunctionBuilder, op: FloatOp, a: Value, b: Value) -> Value {
    let differs = code.ins().bxor(a, b);
    let flips = match op {
        Sgnj => differs,
        Sgnjn => code.ins().bnot(differs),
        _ => b,
    };
    let sign = code.constant_like(a, SIGN);
    let flip = code.ins().band(flips, sign);
    code.ins().bxor(a, flip)
}

/// Unlike the host's, this prefers a number to a NaN.
fn extreme(code: &mut FunctionBuilder, op: FloatOp, a: Value, b: Value) -> Value {
    let (first, second) = (canonical(code, a), code.as_bits(b));
    let order = if op == Min { FloatCC::LessThan } else { FloatCC::GreaterThan };
    let first_wins = code.ins().fcmp(order, a, b);
    let winner = code.choose(first_wins, first, second);
    // Equal numbers differ only if they are the two zeros.
    let are_equal = code.ins().fcmp(FloatCC::Equal, a, b);
    let of_equals =
        if op == Min { code.ins().bor(first, second) } else { code.ins().band(first, second) };
    let winner = code.choose(are_equal, of_equals, winner);
    let second_is_nan = is_nan(code, b);
    code.choose(second_is_nan, first, winner)
}

fn to_integer(code: &mut FunctionBuilder, op: FloatOp, mode: Rounding, value: Value) -> Value {
    let bits = code.as_bits(value);
    // The conversion itself cuts towards zero.
    let rounded = match mode {
        Rounding::TowardZero => value,
        Rounding::NearestEven => code.ins().nearest(value),
        Rounding::Down => code.ins().floor(value),
        Rounding::Up => code.ins().ceil(value),
        Rounding::NearestAway => {
            let almost_half = code.constant_like(bits, ALMOST_HALF);
            let nudge = inject_sign(code, Sgnj, almost_half, bits);
            let nudge = code.as_float(nudge);
            code.ins().fadd(value, nudge)
        }
    };
    let integers = code.type_of(bits);
    let (converted, largest) = match op {
        ToSigned => (code.ins().fcvt_to_sint_sat(integers, rounded), i32::MAX as u32),
        _ => (code.ins().fcvt_to_uint_sat(integers, rounded), u32::MAX),
    };
    let (is_nan, largest) = (is_nan(code, value), code.constant(integers, largest));
    code.choose(is_nan, largest, converted)
}
