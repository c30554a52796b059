//! Single-precision arithmetic, on eight lanes. A result's register is never an operand's.

use iced_x86::Code::*;
use muon::FloatOp::{self, *};
use muon::Rounding;

use super::halves::Operand::Byte;
use super::halves::*;
use crate::cores::translator::float::{ALMOST_HALF, SIGN};
use crate::cores::translator::x86::float::*;

pub fn compare(code: &mut Assembler, to: Operand, a: Operand, b: Operand, condition: Operand) {
    code.put(VEX_Vcmpps_ymm_ymm_ymmm256_imm8, [to, a, b, condition]);
}

pub fn compute(
    code: &mut Assembler,
    op: FloatOp,
    mode: Rounding,
    to: Operand,
    [a, b, c]: [Operand; 3],
) {
    let mut fuse = |how| {
        code.copy(to, c);
        code.put(how, [to, a, b]);
    };
    match op {
        Madd => fuse(VEX_Vfmadd231ps_ymm_ymm_ymmm256),
        Msub => fuse(VEX_Vfmsub231ps_ymm_ymm_ymmm256),
        Nmsub => fuse(VEX_Vfnmadd231ps_ymm_ymm_ymmm256),
        Nmadd => fuse(VEX_Vfnmsub231ps_ymm_ymm_ymmm256),
        Add => code.put(VEX_Vaddps_ymm_ymm_ymmm256, [to, a, b]),
        Sub => code.put(VEX_Vsubps_ymm_ymm_ymmm256, [to, a, b]),
        Mul => code.put(VEX_Vmulps_ymm_ymm_ymmm256, [to, a, b]),
        Div => code.put(VEX_Vdivps_ymm_ymm_ymmm256, [to, a, b]),
        Sqrt => code.put(VEX_Vsqrtps_ymm_ymmm256, [to, a]),
        Sgnj | Sgnjn | Sgnjx => {
            if op != Sgnjx {
                code.put(VEX_Vpxor_ymm_ymm_ymmm256, [to, a, b]);
            }
            let pick =
                if op == Sgnjn { VEX_Vpandn_ymm_ymm_ymmm256 } else { VEX_Vpand_ymm_ymm_ymmm256 };
            code.with(pick, to, if op == Sgnjx { b } else { to }, SIGN);
            code.put(VEX_Vpxor_ymm_ymm_ymmm256, [to, to, a]);
        }
        Min | Max => extreme(code, op, to, a, b),
        FromSigned => code.put(VEX_Vcvtdq2ps_ymm_ymmm256, [to, a]),
        FromUnsigned => {
            // Each half converts exactly, so their sum is rounded once.
            code.put(VEX_Vpsrld_ymm_ymm_imm8, [T0, a, Byte(16)]);
            code.with(VEX_Vpand_ymm_ymm_ymmm256, to, a, u16::MAX.into());
            for half in [T0, to] {
                code.put(VEX_Vcvtdq2ps_ymm_ymmm256, [half, half]);
            }
            code.with(VEX_Vfmadd231ps_ymm_ymm_ymmm256, to, T0, 65536_f32.to_bits());
        }
        ToSigned | ToUnsigned => to_integer(code, op, mode, to, a),
        _ => {
            compare(code, to, a, b, condition(op));
            code.put(VEX_Vpsrld_ymm_ymm_imm8, [to, to, Byte(31)]);
        }
    }
}

/// The host gives the second operand if either is a NaN, and also for the two zeros.
fn extreme(code: &mut Assembler, op: FloatOp, to: Operand, a: Operand, b: Operand) {
    let (choose, join) = match op {
        Min => (VEX_Vminps_ymm_ymm_ymmm256, VEX_Vorps_ymm_ymm_ymmm256),
        _ => (VEX_Vmaxps_ymm_ymm_ymmm256, VEX_Vandps_ymm_ymm_ymmm256),
    };
    code.put(choose, [to, a, b]);
    code.put(join, [T1, a, b]);
    compare(code, T0, a, b, EQUAL);
    code.replace(to, T1, T0);
    compare(code, T0, b, b, UNORDERED);
    code.replace(to, a, T0);
    // What is left of two NaNs may be a signalling one.
    compare(code, T0, to, to, UNORDERED);
    code.replace(to, NAN, T0);
}

/// The host's conversion cuts towards zero, and gives the least integer for all that does not fit.
fn to_integer(code: &mut Assembler, op: FloatOp, mode: Rounding, to: Operand, value: Operand) {
    let mut round = |how| code.put(VEX_Vroundps_ymm_ymmm256_imm8, [T0, value, how]);
    match mode {
        Rounding::NearestEven => round(NEAREST_EVEN),
        Rounding::Down => round(DOWN),
        Rounding::Up => round(UP),
        Rounding::TowardZero => code.copy(T0, value),
        Rounding::NearestAway => {
            code.with(VEX_Vpand_ymm_ymm_ymmm256, T0, value, SIGN);
            code.with(VEX_Vpor_ymm_ymm_ymmm256, T0, T0, ALMOST_HALF);
            code.put(VEX_Vaddps_ymm_ymm_ymmm256, [T0, T0, value]);
        }
    }
    let limit = code.splat(first_too_great(op));
    compare(code, T1, T0, limit, NOT_LESS);
    if op == ToSigned {
        code.put(VEX_Vcvttps2dq_ymm_ymmm256, [to, T0]);
        return code.put(VEX_Vpxor_ymm_ymm_ymmm256, [to, to, T1]);
    }
    code.with(VEX_Vmaxps_ymm_ymm_ymmm256, T0, T0, 0);
    code.put(VEX_Vcvttps2dq_ymm_ymmm256, [to, T0]);
    code.with(VEX_Vsubps_ymm_ymm_ymmm256, T0, T0, TWO_TO_THE_31);
    code.put(VEX_Vcvttps2dq_ymm_ymmm256, [T0, T0]);
    code.put(VEX_Vpor_ymm_ymm_ymmm256, [T0, T0, to]);
    code.replace(to, T0, to);
    code.put(VEX_Vpor_ymm_ymm_ymmm256, [to, to, T1]);
}
