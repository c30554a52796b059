//! Instructions as assembly text.

use std::fmt;

use crate::csr;
use crate::encoding::{Encoding, Operand};
use crate::instruction::{Instruction, Op};

/// In the order of [`Rounding::ALL`](crate::Rounding::ALL).
pub(crate) const ROUNDING_NAMES: [&str; 5] = ["rne", "rtz", "rdn", "rup", "rmm"];

/// A register's name in Radiance's ABI, which extends RISC-V's past `x31`.
pub(crate) fn register_name(number: u8) -> String {
    let (prefix, index) = match number {
        0..=4 => return ["zero", "ra", "sp", "gp", "tp"][usize::from(number)].to_owned(),
        5..=7 => ('t', number - 5),
        8..=9 => ('s', number - 8),
        10..=17 => ('a', number - 10),
        18..=27 => ('s', number - 16),
        28..=31 => ('t', number - 25),
        32..=47 => ('a', number - 24),
        48..=95 => ('s', number - 36),
        96..=127 => ('t', number - 89),
        _ => ('x', number),
    };
    format!("{prefix}{index}")
}

/// Small numbers read best in decimal, and addresses and masks in hexadecimal.
fn number(value: u32) -> String {
    let signed = value as i32;
    if (-4096..4096).contains(&signed) { signed.to_string() } else { format!("{value:#x}") }
}

impl Instruction {
    /// Where a jump or a branch at `pc` leads, if the instruction alone says so.
    pub fn target(&self, pc: u32) -> Option<u32> {
        matches!(self.op, Op::Jal | Op::Branch(_)).then(|| pc.wrapping_add(self.imm))
    }

    /// The assembly text of this instruction when it stands at `pc`.
    pub fn at(&self, pc: u32) -> impl fmt::Display {
        fmt::from_fn(move |f| {
            let Some(encoding) = Encoding::of(self.op) else {
                return write!(f, "{:?}", self.op);
            };
            f.write_str(&encoding.name)?;
            let operands = encoding.operands.iter().filter_map(|&kind| self.operand(kind, pc));
            for (index, text) in operands.enumerate() {
                write!(f, "{} {text}", if index == 0 { "" } else { "," })?;
            }
            Ok(())
        })
    }

    fn operand(&self, kind: Operand, pc: u32) -> Option<String> {
        Some(match kind {
            Operand::Rd => register_name(self.rd),
            Operand::Rs1 => register_name(self.rs1),
            Operand::Rs2 => register_name(self.rs2),
            Operand::Rs3 => register_name(self.rs3),
            Operand::Immediate | Operand::ShiftAmount => number(self.imm),
            Operand::Target => format!("{:#x}", pc.wrapping_add(self.imm)),
            Operand::Address => format!("{}({})", number(self.imm), register_name(self.rs1)),
            Operand::Csr => match csr::NAMES.iter().find(|(_, number)| *number == self.imm) {
                Some((name, _)) => (*name).to_owned(),
                None => format!("{:#x}", self.imm),
            },
            Operand::SmallNumber => self.rs1.to_string(),
            Operand::Rounding => ROUNDING_NAMES[self.rounding? as usize].to_owned(),
        })
    }
}
