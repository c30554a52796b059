//! Host code for RV32IM's arithmetic and comparisons.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{InstBuilder, Value};
use cranelift_frontend::FunctionBuilder;
use muon::{Condition, IntegerOp};

use super::lanes::Lanes;

pub fn compute(code: &mut FunctionBuilder, op: IntegerOp, a: Value, b: Value) -> Value {
    use IntegerOp::*;
    match op {
        Add => code.ins().iadd(a, b),
        Sub => code.ins().isub(a, b),
        Xor => code.ins().bxor(a, b),
        Or => code.ins().bor(a, b),
        And => code.ins().band(a, b),
        Mul => code.ins().imul(a, b),
        Slt | Sltu => {
            let is_less =
                compare(code, if op == Slt { Condition::Lt } else { Condition::Ltu }, a, b);
            code.truth(is_less)
        }
        Sll | Srl | Sra => code.lane_by_lane(a, b, |code, a, b| shift(code, op, a, b)),
        Mulh | Mulhsu | Mulhu => code.lane_by_lane(a, b, |code, a, b| high_product(code, op, a, b)),
        Div | Divu | Rem | Remu => code.lane_by_lane(a, b, |code, a, b| divide(code, op, a, b)),
    }
}

pub fn compute_with_constant(code: &mut FunctionBuilder, op: IntegerOp, a: Value, b: u32) -> Value {
    match op {
        IntegerOp::Add if b == 0 => a,
        IntegerOp::Sll | IntegerOp::Srl | IntegerOp::Sra => {
            let amount = code.constant(I32, b % u32::BITS);
            shift(code, op, a, amount)
        }
        _ => {
            let b = code.constant_like(a, b);
            compute(code, op, a, b)
        }
    }
}

pub fn compare(code: &mut FunctionBuilder, condition: Condition, a: Value, b: Value) -> Value {
    let condition = match condition {
        Condition::Eq => IntCC::Equal,
        Condition::Ne => IntCC::NotEqual,
        Condition::Lt => IntCC::SignedLessThan,
        Condition::Ge => IntCC::SignedGreaterThanOrEqual,
        Condition::Ltu => IntCC::UnsignedLessThan,
        Condition::Geu => IntCC::UnsignedGreaterThanOrEqual,
    };
    code.ins().icmp(condition, a, b)
}

/// The amount is a scalar.
fn shift(code: &mut FunctionBuilder, op: IntegerOp, value: Value, amount: Value) -> Value {
    match op {
        IntegerOp::Sll => code.ins().ishl(value, amount),
        IntegerOp::Srl => code.ins().ushr(value, amount),
        _ => code.ins().sshr(value, amount),
    }
}

fn high_product(code: &mut FunctionBuilder, op: IntegerOp, a: Value, b: Value) -> Value {
    let [a, b] =
        [(a, op != IntegerOp::Mulhu), (b, op == IntegerOp::Mulh)].map(|(value, is_signed)| {
            if is_signed { code.ins().sextend(I64, value) } else { code.ins().uextend(I64, value) }
        });
    let product = code.ins().imul(a, b);
    let high = code.ins().ushr_imm_u(product, 32);
    code.ins().ireduce(I32, high)
}

/// The host would trap on a divisor of 0, and on an overflow. A divisor of 1 gives the result
/// that RISC-V wants for the latter.
fn divide(code: &mut FunctionBuilder, op: IntegerOp, a: Value, b: Value) -> Value {
    let (by_zero, one) = (code.equals(b, 0), code.constant(I32, 1));
    let mut divisor = code.choose(by_zero, one, b);
    if matches!(op, IntegerOp::Div | IntegerOp::Rem) {
        let (is_least, by_minus_one) = (code.equals(a, i32::MIN as u32), code.equals(b, u32::MAX));
        let overflows = code.ins().band(is_least, by_minus_one);
        divisor = code.choose(overflows, one, divisor);
    }
    let all_ones = code.constant(I32, u32::MAX);
    let (for_zero, result) = match op {
        IntegerOp::Div => (all_ones, code.ins().sdiv(a, divisor)),
        IntegerOp::Divu => (all_ones, code.ins().udiv(a, divisor)),
        IntegerOp::Rem => (a, code.ins().srem(a, divisor)),
        _ => (a, code.ins().urem(a, divisor)),
    };
    code.choose(by_zero, for_zero, result)
}
