//! RV32IM arithmetic and comparisons.

use muon::{Condition, Extension, IntegerOp, Width};

#[inline]
pub fn compute(op: IntegerOp, a: u32, b: u32) -> u32 {
    let (signed_a, signed_b) = (a as i32, b as i32);
    match op {
        IntegerOp::Add => a.wrapping_add(b),
        IntegerOp::Sub => a.wrapping_sub(b),
        IntegerOp::Sll => a.wrapping_shl(b),
        IntegerOp::Slt => (signed_a < signed_b).into(),
        IntegerOp::Sltu => (a < b).into(),
        IntegerOp::Xor => a ^ b,
        IntegerOp::Srl => a.wrapping_shr(b),
        IntegerOp::Sra => signed_a.wrapping_shr(b) as u32,
        IntegerOp::Or => a | b,
        IntegerOp::And => a & b,
        IntegerOp::Mul => a.wrapping_mul(b),
        IntegerOp::Mulh => ((i64::from(signed_a) * i64::from(signed_b)) >> 32) as u32,
        IntegerOp::Mulhsu => ((i64::from(signed_a) * i64::from(b)) >> 32) as u32,
        IntegerOp::Mulhu => ((u64::from(a) * u64::from(b)) >> 32) as u32,
        IntegerOp::Div | IntegerOp::Divu if b == 0 => u32::MAX,
        IntegerOp::Rem | IntegerOp::Remu if b == 0 => a,
        IntegerOp::Div => signed_a.wrapping_div(signed_b) as u32,
        IntegerOp::Divu => a / b,
        IntegerOp::Rem => signed_a.wrapping_rem(signed_b) as u32,
        IntegerOp::Remu => a % b,
    }
}

#[inline]
pub fn holds(condition: Condition, a: u32, b: u32) -> bool {
    match condition {
        Condition::Eq => a == b,
        Condition::Ne => a != b,
        Condition::Lt => (a as i32) < (b as i32),
        Condition::Ge => (a as i32) >= (b as i32),
        Condition::Ltu => a < b,
        Condition::Geu => a >= b,
    }
}

/// Fills a register from a narrow load.
#[inline]
pub fn extend(value: u32, width: Width, extension: Extension) -> u32 {
    match (extension, width) {
        (Extension::Sign, Width::Byte) => value as i8 as u32,
        (Extension::Sign, Width::Half) => value as i16 as u32,
        _ => value,
    }
}
