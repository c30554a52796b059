//! RV32IM's arithmetic and comparisons, on 16 lanes.

use iced_x86::Code::{self, *};
use iced_x86::Register::YMM0;
use muon::chip::LANES;
use muon::{Condition, IntegerOp};

use super::whole::Operand::Byte;
use super::whole::*;

/// No integer operation has a third operand.
const T2: Operand = OPERANDS[2];

/// For an operation that the host has as it is.
fn plain(op: IntegerOp) -> Option<Code> {
    Some(match op {
        IntegerOp::Add => EVEX_Vpaddd_zmm_k1z_zmm_zmmm512b32,
        IntegerOp::Sub => EVEX_Vpsubd_zmm_k1z_zmm_zmmm512b32,
        IntegerOp::Xor => EVEX_Vpxord_zmm_k1z_zmm_zmmm512b32,
        IntegerOp::Or => EVEX_Vpord_zmm_k1z_zmm_zmmm512b32,
        IntegerOp::And => EVEX_Vpandd_zmm_k1z_zmm_zmmm512b32,
        IntegerOp::Mul => EVEX_Vpmulld_zmm_k1z_zmm_zmmm512b32,
        _ => return None,
    })
}

fn shift(op: IntegerOp) -> Option<Code> {
    Some(match op {
        IntegerOp::Sll => EVEX_Vpsllvd_zmm_k1z_zmm_zmmm512b32,
        IntegerOp::Srl => EVEX_Vpsrlvd_zmm_k1z_zmm_zmmm512b32,
        IntegerOp::Sra => EVEX_Vpsravd_zmm_k1z_zmm_zmmm512b32,
        _ => return None,
    })
}

pub fn compute_with_constant(code: &mut Assembler, op: IntegerOp, to: Lanes, a: Operand, b: u32) {
    match plain(op).map(|how| (how, b)).or(shift(op).map(|how| (how, b % u32::BITS))) {
        Some((how, b)) => with(code, how, to, a, b),
        None => {
            Lanes::all(OPERANDS[1]).fill(code, b);
            compute(code, op, to, a, OPERANDS[1]);
        }
    }
}

pub fn compute(code: &mut Assembler, op: IntegerOp, to: Lanes, a: Operand, b: Operand) {
    use IntegerOp::*;
    if let Some(how) = plain(op) {
        return to.put(code, how, [a, b]);
    }
    if let Some(how) = shift(op) {
        compute_with_constant(code, And, Lanes::all(T0), b, u32::BITS - 1);
        return to.put(code, how, [a, T0]);
    }
    match op {
        Slt | Sltu => {
            compare(code, if op == Slt { Condition::Lt } else { Condition::Ltu }, a, b);
            to.fill_with_found(code);
        }
        Mulh | Mulhsu | Mulhu => high_product(code, op, to, a, b),
        Div | Divu => {
            divide(code, op == Div, a, b);
            to.copy(code, T0);
        }
        _ => {
            divide(code, op == Rem, a, b);
            compute(code, Mul, Lanes::all(T0), T0, b);
            compute(code, Sub, to, a, T0);
        }
    }
}

/// Finds the lanes in which the condition holds.
pub fn compare(code: &mut Assembler, condition: Condition, a: Operand, b: Operand) {
    let (signed, unsigned) =
        (EVEX_Vpcmpd_kr_k1_zmm_zmmm512b32_imm8, EVEX_Vpcmpud_kr_k1_zmm_zmmm512b32_imm8);
    let (how, test) = match condition {
        Condition::Eq => (signed, 0),
        Condition::Ne => (signed, 4),
        Condition::Lt => (signed, 1),
        Condition::Ge => (signed, 5),
        Condition::Ltu => (unsigned, 1),
        Condition::Geu => (unsigned, 5),
    };
    code.put(how, [FOUND, a, b, Byte(test)]);
}

/// The host multiplies only the even lanes to 64 bits.
fn high_product(code: &mut Assembler, op: IntegerOp, to: Lanes, a: Operand, b: Operand) {
    let multiply = match op {
        IntegerOp::Mulh => EVEX_Vpmuldq_zmm_k1z_zmm_zmmm512b64,
        _ => EVEX_Vpmuludq_zmm_k1z_zmm_zmmm512b64,
    };
    for (odd, both) in [(T0, a), (T1, b)] {
        code.put(EVEX_Vpsrlq_zmm_k1z_zmmm512b64_imm8, [odd, both, Byte(32)]);
    }
    code.put(multiply, [T1, T0, T1]);
    code.put(multiply, [T2, a, b]);
    let high_words: [u32; LANES] =
        std::array::from_fn(|lane| ((lane | 1) + lane % 2 * LANES) as u32);
    let high_words = at(POOL, code.constant(&high_words));
    Lanes::all(T0).copy(code, high_words);
    code.put(EVEX_Vpermi2d_zmm_k1z_zmm_zmmm512b32, [T0, T2, T1]);
    if op == IntegerOp::Mulhsu {
        with(code, EVEX_Vptestmd_kr_k1_zmm_zmmm512b32, Lanes::all(FOUND), a, 1 << 31);
        compute(code, IntegerOp::Sub, Lanes::found(T0), T0, b);
    }
    to.copy(code, T0);
}

/// Into `T0`. Doubles give every quotient of 32-bit integers exactly, once it is cut towards zero.
/// The one that overflows converts to what RISC-V wants.
fn divide(code: &mut Assembler, is_signed: bool, a: Operand, b: Operand) {
    let (widen, narrow) = match is_signed {
        true => (EVEX_Vcvtdq2pd_zmm_k1z_ymmm256b32_er, EVEX_Vcvttpd2dq_ymm_k1z_zmmm512b64_sae),
        false => (EVEX_Vcvtudq2pd_zmm_k1z_ymmm256b32_er, EVEX_Vcvttpd2udq_ymm_k1z_zmmm512b64_sae),
    };
    for (half, quotients) in [(0, T2), (1, T1)] {
        for (doubles, integers) in [(T0, a), (T1, b)] {
            code.put(
                EVEX_Vextracti64x4_ymmm256_k1z_zmm_imm8,
                [doubles.low(YMM0), integers, Byte(half)],
            );
            code.put(widen, [doubles, doubles.low(YMM0)]);
        }
        code.put(EVEX_Vdivpd_zmm_k1z_zmm_zmmm512b64_er, [T0, T0, T1]);
        code.put(narrow, [quotients.low(YMM0), T0]);
    }
    code.put(EVEX_Vinserti64x4_zmm_k1z_zmm_ymmm256_imm8, [T0, T2, T1.low(YMM0), Byte(1)]);
    code.put(EVEX_Vptestnmd_kr_k1_zmm_zmmm512b32, [FOUND, b, b]);
    Lanes::found(T0).fill(code, u32::MAX);
}
