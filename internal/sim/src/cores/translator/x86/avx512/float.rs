//! Single-precision arithmetic, on 16 lanes.

use iced_x86::Code::{self, *};
use muon::FloatOp::{self, *};
use muon::Rounding;

use super::whole::*;
use crate::cores::translator::float::{ALMOST_HALF, SIGN};
use crate::cores::translator::x86::float::*;

// The truth tables of the three operands of `vpternlogd`.
const FIRST: u8 = 0xf0;
const SECOND: u8 = 0xcc;
const THIRD: u8 = 0xaa;

fn compare(code: &mut Assembler, a: Operand, b: Operand, condition: Operand) {
    code.put(EVEX_Vcmpps_kr_k1_zmm_zmmm512b32_imm8_sae, [FOUND, a, b, condition]);
}

pub fn compute(
    code: &mut Assembler,
    op: FloatOp,
    mode: Rounding,
    to: Lanes,
    operands: [Operand; 3],
) {
    let [a, b, _] = operands;
    let mut fuse = |into_sum, into_factor| fuse(code, [into_sum, into_factor], to, operands);
    match op {
        Madd => fuse(
            EVEX_Vfmadd231ps_zmm_k1z_zmm_zmmm512b32_er,
            EVEX_Vfmadd213ps_zmm_k1z_zmm_zmmm512b32_er,
        ),
        Msub => fuse(
            EVEX_Vfmsub231ps_zmm_k1z_zmm_zmmm512b32_er,
            EVEX_Vfmsub213ps_zmm_k1z_zmm_zmmm512b32_er,
        ),
        Nmsub => fuse(
            EVEX_Vfnmadd231ps_zmm_k1z_zmm_zmmm512b32_er,
            EVEX_Vfnmadd213ps_zmm_k1z_zmm_zmmm512b32_er,
        ),
        Nmadd => fuse(
            EVEX_Vfnmsub231ps_zmm_k1z_zmm_zmmm512b32_er,
            EVEX_Vfnmsub213ps_zmm_k1z_zmm_zmmm512b32_er,
        ),
        Add => to.put(code, EVEX_Vaddps_zmm_k1z_zmm_zmmm512b32_er, [a, b]),
        Sub => to.put(code, EVEX_Vsubps_zmm_k1z_zmm_zmmm512b32_er, [a, b]),
        Mul => to.put(code, EVEX_Vmulps_zmm_k1z_zmm_zmmm512b32_er, [a, b]),
        Div => to.put(code, EVEX_Vdivps_zmm_k1z_zmm_zmmm512b32_er, [a, b]),
        Sqrt => to.put(code, EVEX_Vsqrtps_zmm_k1z_zmmm512b32_er, [a]),
        Sgnj => with_sign(code, to, a, b, SECOND),
        Sgnjn => with_sign(code, to, a, b, !SECOND),
        Sgnjx => with_sign(code, to, a, b, FIRST ^ SECOND),
        Min | Max => extreme(code, op, to, a, b),
        FromSigned => to.put(code, EVEX_Vcvtdq2ps_zmm_k1z_zmmm512b32_er, [a]),
        FromUnsigned => to.put(code, EVEX_Vcvtudq2ps_zmm_k1z_zmmm512b32_er, [a]),
        ToSigned | ToUnsigned => to_integer(code, op, mode, to, a),
        _ => {
            compare(code, a, b, condition(op));
            to.fill_with_found(code);
        }
    }
}

/// The host's result replaces an operand.
fn fuse(
    code: &mut Assembler,
    [into_sum, into_factor]: [Code; 2],
    to: Lanes,
    [a, b, c]: [Operand; 3],
) {
    if to.of == a || to.of == b {
        return to.put(code, into_factor, [if to.of == a { b } else { a }, c]);
    }
    to.copy(code, c);
    to.put(code, into_sum, [a, b]);
}

/// `a`, with a sign that has that truth table of those of `a` and `b`.
fn with_sign(code: &mut Assembler, to: Lanes, a: Operand, b: Operand, sign: u8) {
    let (bit, table) = (code.constant(&[SIGN]), sign & THIRD | FIRST & !THIRD);
    Lanes::all(T0).copy(code, a);
    code.put(
        EVEX_Vpternlogd_zmm_k1z_zmm_zmmm512b32_imm8,
        [T0, b, Operand::Broadcast(bit), Operand::Byte(table)],
    );
    to.copy(code, T0);
}

/// The host gives the second operand if either is a NaN, and also for the two zeros.
fn extreme(code: &mut Assembler, op: FloatOp, to: Lanes, a: Operand, b: Operand) {
    let (choose, join) = match op {
        Min => (EVEX_Vminps_zmm_k1z_zmm_zmmm512b32_sae, EVEX_Vpord_zmm_k1z_zmm_zmmm512b32),
        _ => (EVEX_Vmaxps_zmm_k1z_zmm_zmmm512b32_sae, EVEX_Vpandd_zmm_k1z_zmm_zmmm512b32),
    };
    code.put(choose, [T0, a, b]);
    compare(code, a, b, EQUAL);
    Lanes::found(T0).put(code, join, [a, b]);
    compare(code, b, b, UNORDERED);
    Lanes::found(T0).copy(code, a);
    // What is left of two NaNs may be a signalling one.
    Lanes::all(T0).settle(code);
    to.copy(code, T0);
}

/// The host's conversion cuts towards zero, and gives one value for all that does not fit.
fn to_integer(code: &mut Assembler, op: FloatOp, mode: Rounding, to: Lanes, value: Operand) {
    let rounded = Lanes::all(T0);
    let mut round =
        |how| rounded.put(code, EVEX_Vrndscaleps_zmm_k1z_zmmm512b32_imm8_sae, [value, how]);
    match mode {
        Rounding::NearestEven => round(NEAREST_EVEN),
        Rounding::Down => round(DOWN),
        Rounding::Up => round(UP),
        Rounding::TowardZero => rounded.copy(code, value),
        Rounding::NearestAway => {
            Lanes::all(T1).fill(code, ALMOST_HALF);
            with_sign(code, rounded, T1, value, SECOND);
            compute(code, Add, mode, rounded, [T0, value, value]);
        }
    }
    let limit = code.constant(&[first_too_great(op)]);
    compare(code, T0, Operand::Broadcast(limit), NOT_LESS);
    let (convert, greatest) = if op == ToSigned {
        (EVEX_Vcvttps2dq_zmm_k1z_zmmm512b32_sae, i32::MAX as u32)
    } else {
        with(code, EVEX_Vmaxps_zmm_k1z_zmm_zmmm512b32_sae, rounded, T0, 0);
        (EVEX_Vcvttps2udq_zmm_k1z_zmmm512b32_sae, u32::MAX)
    };
    rounded.put(code, convert, [T0]);
    Lanes::found(T0).fill(code, greatest);
    to.copy(code, T0);
}
