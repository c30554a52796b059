//! A small assembler, for the self-test and for tests.

use std::collections::HashMap;
use std::sync::LazyLock;

use crate::chip::{IMAGE, REGISTERS, RESET_PC};
use crate::encoding::{Operand, TABLE};
use crate::image::{Image, ImageKind, Segment, Symbol, SymbolKind, Symbols};
use crate::instruction::{Instruction, Rounding};
use crate::{csr, text};

const DATA_ALIGNMENT: u32 = 0x1000;

/// Shorthands, and what they stand for; `$1` is the first operand.
const SHORTHANDS: &[(&str, &str)] = &[
    ("nop", "addi zero, zero, 0"),
    ("li", "addi $1, zero, $2"),
    ("mv", "addi $1, $2, 0"),
    ("j", "jal zero, $1"),
    ("call", "jal ra, $1"),
    ("ret", "jalr zero, 0(ra)"),
    ("beqz", "beq $1, zero, $2"),
    ("bnez", "bne $1, zero, $2"),
    ("csrr", "csrrs $1, $2, zero"),
    ("csrw", "csrrw zero, $1, $2"),
];

static REGISTER_NUMBERS: LazyLock<HashMap<String, u8>> = LazyLock::new(|| {
    (0..REGISTERS as u8).flat_map(|n| [(text::register_name(n), n), (format!("x{n}"), n)]).collect()
});

/// A mistake in assembly text.
#[derive(Debug, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct AssemblyError {
    /// Counted from 1.
    pub line: usize,
    /// What is wrong.
    pub problem: String,
}

/// Assembles a program that starts at the reset address.
///
/// The syntax is what [`Instruction::at`] prints, plus labels (those that start with `.` give no
/// symbol), `#` comments, `;` between statements, sums such as `table+4`, the usual shorthands
/// (`li`, `mv`, `j`, `call`, `ret`, `beqz`, `bnez`, `csrr`, `csrw`, `nop`), and the directives
/// `.data`, `.byte`, `.half`, `.word`, `.quad` and `.zero`.
pub fn assemble(source: &str) -> Result<Image, AssemblyError> {
    // No size depends on a label, so one pass places them and a second fills them in.
    let placed = Assembler::run(source, None)?;
    Ok(Assembler::run(source, Some(&placed.labels))?.finish())
}

/// One instruction that names no label.
#[cfg(all(test, feature = "link"))]
pub(crate) fn instruction(text: &str) -> Result<Instruction, String> {
    let (name, operands) = split_statement(text);
    let labels = HashMap::new();
    let assembler = Assembler::run("", Some(&labels)).map_err(|error| error.problem)?;
    Instruction::decode(assembler.instruction(name, &operands)?).ok_or(format!("`{text}` is none"))
}

struct Assembler<'a> {
    /// From the first pass; during it, every label counts as zero.
    known_labels: Option<&'a HashMap<&'a str, u32>>,
    labels: HashMap<&'a str, u32>,
    code: Option<Segment>,
    current: Segment,
}

impl<'a> Assembler<'a> {
    fn run(
        source: &'a str,
        known_labels: Option<&'a HashMap<&'a str, u32>>,
    ) -> Result<Self, AssemblyError> {
        let current = Segment::new(RESET_PC, Vec::new(), true);
        let mut assembler = Self { known_labels, labels: HashMap::new(), code: None, current };
        for (text, line) in source.lines().zip(1..) {
            for statement in text.split('#').next().unwrap_or_default().split(';') {
                assembler
                    .statement(statement)
                    .map_err(|problem| AssemblyError { line, problem })?;
            }
        }
        Ok(assembler)
    }

    fn here(&self) -> u32 {
        self.current.address + self.current.data.len() as u32
    }

    fn statement(&mut self, mut text: &'a str) -> Result<(), String> {
        while let Some((label, rest)) = text.split_once(':') {
            if self.labels.insert(label.trim(), self.here()).is_some() {
                return Err(format!("label `{}` is defined twice", label.trim()));
            }
            text = rest;
        }
        let (name, operands) = split_statement(text);
        match name {
            "" => Ok(()),
            ".data" if self.code.is_none() => {
                let data =
                    Segment::new(self.here().next_multiple_of(DATA_ALIGNMENT), vec![], false);
                self.code = Some(std::mem::replace(&mut self.current, data));
                Ok(())
            }
            ".byte" => self.values(&operands, 1),
            ".half" => self.values(&operands, 2),
            ".word" => self.values(&operands, 4),
            ".quad" => self.values(&operands, 8),
            ".zero" => {
                let size = parse_number(&operands.concat()).ok_or("`.zero` needs a number")?;
                self.append(std::iter::repeat_n(0, size as usize))
            }
            _ => {
                let word = self.instruction(name, &operands)?;
                self.append(word.to_le_bytes().into_iter())
            }
        }
    }

    fn append(&mut self, bytes: impl ExactSizeIterator<Item = u8>) -> Result<(), String> {
        if bytes.len() > (IMAGE.end - self.here()) as usize {
            return Err("the program is too large".to_owned());
        }
        self.current.data.extend(bytes);
        self.current.memory_size = self.current.data.len() as u32;
        Ok(())
    }

    fn values(&mut self, operands: &[&str], size: usize) -> Result<(), String> {
        for operand in operands {
            self.append(self.value(operand)?.to_le_bytes().into_iter().take(size))?;
        }
        Ok(())
    }

    fn value(&self, sum: &str) -> Result<u64, String> {
        sum.split('+').map(str::trim).try_fold(0_u64, |total, term| {
            let value = parse_number(term).or_else(|| match self.known_labels {
                Some(labels) => labels.get(term).copied().map(u64::from),
                None => Some(0),
            });
            Ok(total.wrapping_add(value.ok_or(format!("`{term}` is no number and no label"))?))
        })
    }

    fn immediate(&self, text: &str) -> Result<u32, String> {
        let value = self.value(text)? as i64;
        let fits = (i64::from(i32::MIN)..=i64::from(u32::MAX)).contains(&value);
        fits.then_some(value as u32).ok_or(format!("`{text}` does not fit 32 bits"))
    }

    fn instruction(&self, name: &str, operands: &[&str]) -> Result<u64, String> {
        let miscounted = || format!("`{name}` does not take {} operands", operands.len());
        if let Some((_, template)) = SHORTHANDS.iter().find(|(short, _)| *short == name) {
            if template.matches('$').count() != operands.len() {
                return Err(miscounted());
            }
            let expanded =
                (1..).zip(operands).fold((*template).to_owned(), |text, (n, operand)| {
                    text.replace(&format!("${n}"), operand)
                });
            let (name, operands) = split_statement(&expanded);
            return self.instruction(name, &operands);
        }

        let encoding = TABLE.iter().find(|encoding| encoding.name == name);
        let encoding = encoding.ok_or(format!("unknown instruction `{name}`"))?;
        let required = encoding.operands.iter().filter(|&&kind| kind != Operand::Rounding).count();
        if !(required..=encoding.operands.len()).contains(&operands.len()) {
            return Err(miscounted());
        }
        let mut instruction = Instruction::new(encoding.op);
        for (&kind, text) in encoding.operands.iter().zip(operands) {
            self.operand(&mut instruction, kind, text)?;
        }
        instruction.encode().ok_or(format!("an operand of `{name}` is out of range"))
    }

    fn operand(&self, into: &mut Instruction, kind: Operand, text: &str) -> Result<(), String> {
        match kind {
            Operand::Rd => into.rd = register(text)?,
            Operand::Rs1 => into.rs1 = register(text)?,
            Operand::Rs2 => into.rs2 = register(text)?,
            Operand::Rs3 => into.rs3 = register(text)?,
            Operand::Immediate | Operand::ShiftAmount => into.imm = self.immediate(text)?,
            Operand::Target => into.imm = self.immediate(text)?.wrapping_sub(self.here()),
            Operand::Address => {
                let parts = text.strip_suffix(')').and_then(|text| text.split_once('('));
                let (offset, base) = parts.ok_or(format!("`{text}` is not `offset(register)`"))?;
                (into.imm, into.rs1) = (self.immediate(offset)?, register(base)?);
            }
            Operand::Csr => {
                into.imm = match csr::NAMES.iter().find(|(name, _)| *name == text) {
                    Some((_, number)) => *number,
                    None => self.immediate(text)?,
                }
            }
            Operand::SmallNumber => {
                into.rs1 = u8::try_from(self.immediate(text)?)
                    .map_err(|_| format!("`{text}` does not fit 8 bits"))?;
            }
            Operand::Rounding => {
                let mode = text::ROUNDING_NAMES.iter().position(|name| *name == text);
                into.rounding =
                    Some(Rounding::ALL[mode.ok_or(format!("`{text}` is no rounding mode"))?]);
            }
        }
        Ok(())
    }

    fn finish(self) -> Image {
        let mut labels: Vec<_> = self.labels.into_iter().map(|(name, at)| (at, name)).collect();
        labels.retain(|(_, name)| !name.starts_with('.'));
        labels.sort_unstable();

        let segments: Vec<_> = self.code.into_iter().chain([self.current]).collect();
        let symbols = labels.iter().filter_map(|&(address, name)| {
            let segment = segments.iter().find(|segment| segment.range().contains(&address))?;
            let next = labels.iter().map(|(at, _)| *at).find(|&at| at > address);
            let end = next.unwrap_or(u32::MAX).min(segment.range().end);
            let kind = if segment.is_code { SymbolKind::Code } else { SymbolKind::Data };
            Some(Symbol { name: name.to_owned(), address, size: end - address, kind })
        });
        let symbols = Symbols::new(symbols.collect());
        Image { kind: ImageKind::GpuOnly, segments, symbols, note: None }
    }
}

fn split_statement(text: &str) -> (&str, Vec<&str>) {
    match text.trim().split_once(char::is_whitespace) {
        Some((name, operands)) => (name, operands.split(',').map(str::trim).collect()),
        None => (text.trim(), Vec::new()),
    }
}

fn register(name: &str) -> Result<u8, String> {
    REGISTER_NUMBERS.get(name).copied().ok_or(format!("`{name}` is no register"))
}

fn parse_number(text: &str) -> Option<u64> {
    let digits = text.strip_prefix('-').unwrap_or(text);
    let magnitude = match digits.strip_prefix("0x") {
        Some(hexadecimal) => u64::from_str_radix(hexadecimal, 16).ok()?,
        None => digits.parse().ok()?,
    };
    Some(if digits.len() < text.len() { magnitude.wrapping_neg() } else { magnitude })
}
