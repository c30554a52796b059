//! One RV32 instruction as one Muon instruction.
//!
//! RV32 cannot spell Muon's own instructions, so `muon.h` writes them in the custom opcodes:
//!
//! | Opcode | Format | Meaning |
//! |---|---|---|
//! | 0x0b | R | Warp control, with Muon's own funct3 |
//! | 0x2b | I | Loads from shared memory |
//! | 0x7b | S | Stores to shared memory |
//! | 0x5b | R | funct3 0 to 4: `tohost`, `barrier`, `fence.s`, `fexp.h`, `fnexp.h` |

use crate::encoding::{FUNCT3, FUNCT7, OPCODE, OPEXT, RD, RS1, RS2, RS3, SHAMT};
use crate::instruction::{FloatOp, Format, Instruction, IntegerOp, Op, Rounding};

pub const BYTES: u32 = 4;

const ECALL: u32 = 0x0000_0073;
const EBREAK: u32 = 0x0010_0073;
const UNIMP: u32 = 0xc000_1073;

/// Whether it is one of the compiler's ways to stop a program.
pub fn is_trap(word: u32) -> bool {
    matches!(word, 0 | EBREAK | UNIMP)
}

/// Zicond's `czero.eqz` or `czero.nez`, as three instructions that need a `spare` register.
///
/// Muon lacks them, but with them the compiler makes no branch for a choice between integers.
pub fn conditional_zero(word: u32, spare: u8) -> Option<[Instruction; 3]> {
    use IntegerOp::{Add, And, Sltu};
    let [rd, value, condition] = [7, 15, 20].map(|low| (word >> low & 31) as u8);
    let spared = |op| Instruction { rd: spare, ..Instruction::new(op) };
    let drops = match word & 0xfe00_707f {
        0x0e00_5033 => Instruction { rs1: condition, imm: 1, ..spared(Op::IntegerImmediate(Sltu)) },
        0x0e00_7033 => Instruction { rs2: condition, ..spared(Op::Integer(Sltu)) },
        _ => return None,
    };
    let mask = Instruction { rs1: spare, imm: u32::MAX, ..spared(Op::IntegerImmediate(Add)) };
    Some([drops, mask, Instruction { rd, rs1: value, rs2: spare, ..spared(Op::Integer(And)) }])
}

/// An offset in the result is still in RV32's bytes. The error says what Muon lacks.
pub fn decode(word: u32) -> Result<Instruction, &'static str> {
    const UNKNOWN: &str = "is not in rv32im_zfinx";
    let bits = |low: u32, count: u32| word >> low & ((1 << count) - 1);
    // The top bit, spread from `place` upwards.
    let sign = |place: u32| ((word as i32 >> 31) as u32) << place;
    let (opcode, funct3) = (bits(0, 7), bits(12, 3));
    let (rd, rs1, rs2) = (RD.put(bits(7, 5)), RS1.put(bits(15, 5)), RS2.put(bits(20, 5)));
    let (i_type, s_type) = (sign(11) | bits(20, 11), sign(11) | bits(25, 6) << 5 | bits(7, 5));
    let operation = |opcode: u32| OPCODE.put(opcode) | FUNCT3.put(funct3) | rs1;
    let shared = OPEXT.put(1_u8);

    let (muon, imm) = match opcode {
        0x33 | 0x53 | 0x0b => (operation(opcode) | rd | rs2 | FUNCT7.put(bits(25, 7)), 0),
        0x43 | 0x47 | 0x4b | 0x4f => {
            (operation(opcode) | rd | rs2 | RS3.put(bits(27, 5)) | FUNCT7.put(bits(25, 2)), 0)
        }
        0x13 if funct3 & 3 == 1 => {
            (operation(opcode) | rd | SHAMT.put(bits(20, 5)) | FUNCT7.put(bits(25, 7)), bits(20, 5))
        }
        0x13 | 0x03 | 0x67 => (operation(opcode) | rd, i_type),
        0x2b => (operation(0x03) | rd | shared, i_type),
        0x23 => (operation(opcode) | rs2, s_type),
        0x7b => (operation(0x23) | rs2 | shared, s_type),
        0x63 => (
            operation(opcode) | rs2,
            sign(12) | bits(7, 1) << 11 | bits(25, 6) << 5 | bits(8, 4) << 1,
        ),
        0x6f => (
            OPCODE.put(opcode) | rd,
            sign(20) | bits(12, 8) << 12 | bits(20, 1) << 11 | bits(21, 10) << 1,
        ),
        0x37 => (OPCODE.put(opcode) | rd, bits(12, 20)),
        0x17 => (OPCODE.put(opcode) | rd, bits(12, 20) << 12),
        0x0f if funct3 < 2 => (operation(opcode), 0),
        0x73 if word == ECALL => return Err("is a system call, and the device has no system"),
        0x73 if funct3 != 0 => (operation(opcode) | rd, bits(20, 12)),
        0x5b => return extension(funct3, [7, 15, 20].map(|low| bits(low, 5) as u8)).ok_or(UNKNOWN),
        0x2f => return Err("is atomic, and Muon has no atomics"),
        _ => return Err(UNKNOWN),
    };
    let instruction = Instruction { imm, ..Instruction::decode(muon).ok_or(UNKNOWN)? };
    if matches!(instruction.op, Op::Csr(_) | Op::CsrImmediate(_)) && !crate::csr::exists(imm) {
        return Err("uses a control register that Muon lacks");
    }
    Ok(instruction)
}

fn extension(funct3: u32, [rd, rs1, rs2]: [u8; 3]) -> Option<Instruction> {
    let exponential = |op| Instruction {
        rd,
        rs1,
        rounding: Some(Rounding::NearestEven),
        ..Instruction::new(Op::Float(op, Format::Bf16))
    };
    Some(match funct3 {
        0 => Instruction { rs1, ..Instruction::new(Op::ToHost) },
        1 => Instruction { rs1, rs2, ..Instruction::new(Op::Barrier) },
        2 => Instruction::new(Op::FenceShared),
        3 => exponential(FloatOp::Exp),
        4 => exponential(FloatOp::NegativeExp),
        _ => return None,
    })
}
