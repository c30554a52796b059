//! RV32IM's arithmetic and comparisons, on eight lanes. A result's register is never an operand's.

use iced_x86::Code::*;
use iced_x86::Register::XMM0;
use muon::{Condition, IntegerOp};

use super::halves::Operand::Byte;
use super::halves::*;
use crate::cores::translator::float::SIGN;
use crate::cores::translator::x86::float::TOWARD_ZERO;

pub fn compute(code: &mut Assembler, op: IntegerOp, to: Operand, a: Operand, b: Operand) {
    use IntegerOp::*;
    let mut shift = |how| {
        code.with(VEX_Vpand_ymm_ymm_ymmm256, to, b, u32::BITS - 1);
        code.put(how, [to, a, to]);
    };
    match op {
        Sll => shift(VEX_Vpsllvd_ymm_ymm_ymmm256),
        Srl => shift(VEX_Vpsrlvd_ymm_ymm_ymmm256),
        Sra => shift(VEX_Vpsravd_ymm_ymm_ymmm256),
        Add => code.put(VEX_Vpaddd_ymm_ymm_ymmm256, [to, a, b]),
        Sub => code.put(VEX_Vpsubd_ymm_ymm_ymmm256, [to, a, b]),
        Xor => code.put(VEX_Vpxor_ymm_ymm_ymmm256, [to, a, b]),
        Or => code.put(VEX_Vpor_ymm_ymm_ymmm256, [to, a, b]),
        And => code.put(VEX_Vpand_ymm_ymm_ymmm256, [to, a, b]),
        Mul => code.put(VEX_Vpmulld_ymm_ymm_ymmm256, [to, a, b]),
        Slt | Sltu => {
            let is_inverted =
                compare(code, if op == Slt { Condition::Lt } else { Condition::Ltu }, to, a, b);
            code.with(
                if is_inverted { VEX_Vpandn_ymm_ymm_ymmm256 } else { VEX_Vpand_ymm_ymm_ymmm256 },
                to,
                to,
                1,
            );
        }
        Mulh | Mulhsu | Mulhu => high_product(code, op, to, a, b),
        Div | Divu | Rem | Remu => {
            divide(code, matches!(op, Div | Rem), to, a, b);
            if matches!(op, Rem | Remu) {
                compute(code, Mul, to, to, b);
                compute(code, Sub, to, a, to);
            }
        }
    }
}

/// All ones where the condition holds or, if this gives `true`, where it does not.
pub fn compare(
    code: &mut Assembler,
    condition: Condition,
    to: Operand,
    a: Operand,
    b: Operand,
) -> bool {
    use Condition::*;
    match condition {
        Eq | Ne => code.put(VEX_Vpcmpeqd_ymm_ymm_ymmm256, [to, a, b]),
        Lt | Ge => code.put(VEX_Vpcmpgtd_ymm_ymm_ymmm256, [to, b, a]),
        Geu | Ltu => {
            code.put(VEX_Vpmaxud_ymm_ymm_ymmm256, [to, a, b]);
            code.put(VEX_Vpcmpeqd_ymm_ymm_ymmm256, [to, to, a]);
        }
    }
    matches!(condition, Ne | Ge | Ltu)
}

/// The host multiplies only the even lanes to 64 bits.
fn high_product(code: &mut Assembler, op: IntegerOp, to: Operand, a: Operand, b: Operand) {
    let multiply = if op == IntegerOp::Mulh {
        VEX_Vpmuldq_ymm_ymm_ymmm256
    } else {
        VEX_Vpmuludq_ymm_ymm_ymmm256
    };
    code.put(multiply, [T0, a, b]);
    for (odd, both) in [(T0, T0), (T1, a), (to, b)] {
        code.put(VEX_Vpsrlq_ymm_ymm_imm8, [odd, both, Byte(32)]);
    }
    code.put(multiply, [to, to, T1]);
    code.put(VEX_Vpblendd_ymm_ymm_ymmm256_imm8, [to, T0, to, Byte(0xaa)]);
    if op == IntegerOp::Mulhsu {
        code.put(VEX_Vpsrad_ymm_ymm_imm8, [T0, a, Byte(31)]);
        compute(code, IntegerOp::And, T0, T0, b);
        compute(code, IntegerOp::Sub, to, to, T0);
    }
}

/// Doubles give every quotient of 32-bit integers exactly, once it is cut towards zero. The one that
/// overflows converts to what RISC-V wants. Unsigned numbers are converted with 2^31 taken off.
fn divide(code: &mut Assembler, is_signed: bool, to: Operand, a: Operand, b: Operand) {
    let bias = f64::from(SIGN).to_bits();
    let bias = code.vector(std::array::from_fn(|word| (bias >> (word % 2 * 32)) as u32));
    for quarter in 0..2 {
        for (double, integers) in [(T0, a), (T1, b)] {
            code.put(
                VEX_Vextracti128_xmmm128_ymm_imm8,
                [double.low(XMM0), integers, Byte(quarter)],
            );
            if !is_signed {
                code.with(VEX_Vpxor_ymm_ymm_ymmm256, double, double, SIGN);
            }
            code.put(VEX_Vcvtdq2pd_ymm_xmmm128, [double, double.low(XMM0)]);
            if !is_signed {
                code.put(VEX_Vaddpd_ymm_ymm_ymmm256, [double, double, bias]);
            }
        }
        code.put(VEX_Vdivpd_ymm_ymm_ymmm256, [T0, T0, T1]);
        if !is_signed {
            code.put(VEX_Vroundpd_ymm_ymmm256_imm8, [T0, T0, TOWARD_ZERO]);
            code.put(VEX_Vsubpd_ymm_ymm_ymmm256, [T0, T0, bias]);
        }
        code.put(VEX_Vcvttpd2dq_xmm_ymmm256, [T0.low(XMM0), T0]);
        code.put(VEX_Vinserti128_ymm_ymm_xmmm128_imm8, [to, to, T0.low(XMM0), Byte(quarter)]);
    }
    if !is_signed {
        code.with(VEX_Vpxor_ymm_ymm_ymmm256, to, to, SIGN);
    }
    code.with(VEX_Vpcmpeqd_ymm_ymm_ymmm256, T0, b, 0);
    compute(code, IntegerOp::Or, to, to, T0);
}
