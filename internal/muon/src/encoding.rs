//! The table of encodings, and conversion between words and instructions.
//!
//! Opcodes, funct3 and funct7 have their RV32 values, at other places in a 64-bit word.

use std::sync::LazyLock;

use crate::chip::REGISTERS;
use crate::instruction::*;

#[derive(Clone, Copy)]
pub(crate) struct Field {
    shift: u32,
    width: u32,
}

pub(crate) const OPCODE: Field = Field { shift: 0, width: 7 };
pub(crate) const OPEXT: Field = Field { shift: 7, width: 2 };
pub(crate) const RD: Field = Field { shift: 9, width: 8 };
pub(crate) const FUNCT3: Field = Field { shift: 17, width: 3 };
pub(crate) const RS1: Field = Field { shift: 20, width: 8 };
pub(crate) const RS2: Field = Field { shift: 28, width: 8 };
pub(crate) const RS3: Field = Field { shift: 36, width: 8 };
pub(crate) const SHAMT: Field = Field { shift: 36, width: 5 };
const IMM_LOW: Field = Field { shift: 36, width: 24 };
pub(crate) const FUNCT7: Field = Field { shift: 52, width: 7 };
/// Specified, but no core implements it.
const PREDICATE: Field = Field { shift: 60, width: 4 };

const DYNAMIC_ROUNDING: u32 = 7;

impl Field {
    fn get(self, word: u64) -> u32 {
        ((word >> self.shift) & ((1 << self.width) - 1)) as u32
    }

    pub fn put(self, value: impl Into<u32>) -> u64 {
        (u64::from(value.into()) & ((1 << self.width) - 1)) << self.shift
    }
}

/// An operand as assembly text writes it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Operand {
    Rd,
    Rs1,
    Rs2,
    Rs3,
    Immediate,
    ShiftAmount,
    /// An address, encoded relative to the instruction.
    Target,
    /// `imm(rs1)`.
    Address,
    Csr,
    /// A number in the `rs1` field.
    SmallNumber,
    Rounding,
}

pub(crate) struct Encoding {
    pub name: String,
    pub op: Op,
    pub operands: &'static [Operand],
    /// The bits that identify the operation.
    mask: u64,
    bits: u64,
}

impl Encoding {
    fn new(name: impl Into<String>, op: Op, opcode: u32, operands: &'static [Operand]) -> Self {
        Self { name: name.into(), op, operands, mask: 0, bits: 0 }
            .with(PREDICATE, 0)
            .with(OPEXT, 0)
            .with(OPCODE, opcode)
    }

    fn with(mut self, field: Field, value: u32) -> Self {
        self.mask |= field.put(u32::MAX);
        self.bits |= field.put(value);
        self
    }

    /// Sets bits when encoding, and accepts any value of them when decoding.
    fn emitting(mut self, bits: u64) -> Self {
        self.bits |= bits;
        self
    }

    pub fn of(op: Op) -> Option<&'static Self> {
        TABLE.iter().find(|encoding| encoding.op == op)
    }

    /// The immediate's top byte takes the place of whichever register is unused.
    fn immediate_top(&self) -> Field {
        if self.operands.contains(&Operand::Rs2) { RD } else { RS2 }
    }
}

/// The first entry that matches a word decodes it.
pub(crate) static TABLE: LazyLock<Vec<Encoding>> = LazyLock::new(|| {
    let mut table = Vec::new();
    add_integer(&mut table);
    add_memory(&mut table);
    add_control(&mut table);
    add_warp_control(&mut table);
    add_float(&mut table, Format::F32);
    add_float(&mut table, Format::Bf16);
    table
});

fn add_integer(table: &mut Vec<Encoding>) {
    use {IntegerOp::*, Operand::*};

    let base = [
        ("add", Add),
        ("sll", Sll),
        ("slt", Slt),
        ("sltu", Sltu),
        ("xor", Xor),
        ("srl", Srl),
        ("or", Or),
        ("and", And),
    ];
    let multiply = [
        ("mul", Mul),
        ("mulh", Mulh),
        ("mulhsu", Mulhsu),
        ("mulhu", Mulhu),
        ("div", Div),
        ("divu", Divu),
        ("rem", Rem),
        ("remu", Remu),
    ];
    let on_registers = |(name, op), funct3, funct7| {
        Encoding::new(name, Op::Integer(op), 0x33, &[Rd, Rs1, Rs2])
            .with(FUNCT3, funct3)
            .with(FUNCT7, funct7)
    };
    table.extend(base.into_iter().zip(0..).map(|(op, funct3)| on_registers(op, funct3, 0)));
    table.extend(multiply.into_iter().zip(0..).map(|(op, funct3)| on_registers(op, funct3, 1)));
    table.extend([on_registers(("sub", Sub), 0, 0x20), on_registers(("sra", Sra), 5, 0x20)]);

    for (name, op, funct3) in [
        ("addi", Add, 0),
        ("slti", Slt, 2),
        ("sltiu", Sltu, 3),
        ("xori", Xor, 4),
        ("ori", Or, 6),
        ("andi", And, 7),
    ] {
        let op = Op::IntegerImmediate(op);
        table.push(Encoding::new(name, op, 0x13, &[Rd, Rs1, Immediate]).with(FUNCT3, funct3));
    }
    for (name, op, funct3, funct7) in
        [("slli", Sll, 1, 0), ("srli", Srl, 5, 0), ("srai", Sra, 5, 0x20)]
    {
        let shift = Encoding::new(name, Op::IntegerImmediate(op), 0x13, &[Rd, Rs1, ShiftAmount]);
        table.push(shift.with(FUNCT3, funct3).with(FUNCT7, funct7));
    }
    table.push(Encoding::new("lui", Op::Lui, 0x37, &[Rd, Immediate]));
    table.push(Encoding::new("auipc", Op::Auipc, 0x17, &[Rd, Immediate]));
}

fn add_memory(table: &mut Vec<Encoding>) {
    use {Extension::*, Operand::*, Width::*};

    for (suffix, space, opext) in [("", Space::Global, 0), (".shared", Space::Shared, 1)] {
        let mut add = |name, op, opcode, operands, funct3| {
            let access = Encoding::new(format!("{name}{suffix}"), op, opcode, operands);
            table.push(access.with(OPEXT, opext).with(FUNCT3, funct3));
        };
        for (name, width, extension, funct3) in [
            ("lb", Byte, Sign, 0),
            ("lh", Half, Sign, 1),
            ("lw", Word, Sign, 2),
            ("lbu", Byte, Zero, 4),
            ("lhu", Half, Zero, 5),
        ] {
            add(name, Op::Load(space, width, extension), 0x03, &[Rd, Address], funct3);
        }
        for (name, width, funct3) in [("sb", Byte, 0), ("sh", Half, 1), ("sw", Word, 2)] {
            add(name, Op::Store(space, width), 0x23, &[Rs2, Address], funct3);
        }
    }
    // The RV32 toolchain's "all reads and writes" operand, which the cores ignore.
    let fence = Encoding::new("fence", Op::Fence, 0x0f, &[]).emitting(IMM_LOW.put(0xff_u32));
    table.push(fence.with(FUNCT3, 0));
    table.push(Encoding::new("fence.i", Op::FenceInstructions, 0x0f, &[]).with(FUNCT3, 1));
    table.push(Encoding::new("fence.s", Op::FenceShared, 0x0f, &[]).with(FUNCT3, 2));
}

fn add_control(table: &mut Vec<Encoding>) {
    use {Condition::*, Operand::*};

    table.push(Encoding::new("jal", Op::Jal, 0x6f, &[Rd, Target]));
    table.push(Encoding::new("jalr", Op::Jalr, 0x67, &[Rd, Address]).with(FUNCT3, 0));
    for (name, condition, funct3) in [
        ("beq", Eq, 0),
        ("bne", Ne, 1),
        ("blt", Lt, 4),
        ("bge", Ge, 5),
        ("bltu", Ltu, 6),
        ("bgeu", Geu, 7),
    ] {
        let branch = Encoding::new(name, Op::Branch(condition), 0x63, &[Rs1, Rs2, Target]);
        table.push(branch.with(FUNCT3, funct3));
    }
    table.push(Encoding::new("tohost", Op::ToHost, 0x73, &[Rs1]).with(FUNCT3, 0));
    for (name, op, funct3) in
        [("csrrw", CsrOp::Write, 1), ("csrrs", CsrOp::Set, 2), ("csrrc", CsrOp::Clear, 3)]
    {
        table.push(Encoding::new(name, Op::Csr(op), 0x73, &[Rd, Csr, Rs1]).with(FUNCT3, funct3));
        let immediate =
            Encoding::new(format!("{name}i"), Op::CsrImmediate(op), 0x73, &[Rd, Csr, SmallNumber]);
        table.push(immediate.with(FUNCT3, funct3 + 4));
    }
}

fn add_warp_control(table: &mut Vec<Encoding>) {
    use Operand::*;

    let control =
        |name, op, funct3, operands| Encoding::new(name, op, 0x0b, operands).with(FUNCT3, funct3);
    table.extend([
        control("tmc", Op::SetMask, 0, &[Rs1]),
        control("wspawn", Op::Spawn, 1, &[Rs1, Rs2]),
        // Any other value in the field selects the negated form.
        control("split", Op::Split { first: true }, 2, &[Rs1]).with(RS2, 0),
        control("split.n", Op::Split { first: false }, 2, &[Rs1]).emitting(RS2.put(1_u8)),
        control("join", Op::Join, 3, &[]),
        control("pred", Op::Predicate { keep: true }, 5, &[Rs1, Rs2]).with(RD, 0),
        control("pred.n", Op::Predicate { keep: false }, 5, &[Rs1, Rs2]).emitting(RD.put(1_u8)),
        // The one form of `nu.invoke` that the RTL implements.
        Encoding::new("barrier", Op::Barrier, 0x5b, &[Rs1, Rs2])
            .with(FUNCT3, 1)
            .emitting(0x0fd0_0000_0000_0000),
    ]);
}

fn add_float(table: &mut Vec<Encoding>, format: Format) {
    use {FloatOp::*, Operand::*};

    let (this, code, other, other_code) = match format {
        Format::F32 => ("s", 0, "h", 2),
        Format::Bf16 => ("h", 2, "s", 0),
    };
    let encoding = |name: &str, op, opcode, funct5: u32, operands| {
        let name = name.replace('$', this).replace('%', other);
        Encoding::new(name, Op::Float(op, format), opcode, operands)
            .with(FUNCT7, funct5 << 2 | code)
    };
    for (name, op, funct5) in
        [("fadd.$", Add, 0), ("fsub.$", Sub, 1), ("fmul.$", Mul, 2), ("fdiv.$", Div, 3)]
    {
        table.push(encoding(name, op, 0x53, funct5, &[Rd, Rs1, Rs2, Rounding]));
    }
    for (name, op, opcode) in [
        ("fmadd.$", Madd, 0x43),
        ("fmsub.$", Msub, 0x47),
        ("fnmsub.$", Nmsub, 0x4b),
        ("fnmadd.$", Nmadd, 0x4f),
    ] {
        table.push(encoding(name, op, opcode, 0, &[Rd, Rs1, Rs2, Rs3, Rounding]));
    }
    for (name, op, funct5, funct3) in [
        ("fsgnj.$", Sgnj, 4, 0),
        ("fsgnjn.$", Sgnjn, 4, 1),
        ("fsgnjx.$", Sgnjx, 4, 2),
        ("fmin.$", Min, 5, 0),
        ("fmax.$", Max, 5, 1),
        ("fle.$", Le, 0x14, 0),
        ("flt.$", Lt, 0x14, 1),
        ("feq.$", Eq, 0x14, 2),
    ] {
        table.push(encoding(name, op, 0x53, funct5, &[Rd, Rs1, Rs2]).with(FUNCT3, funct3));
    }
    for (name, op, funct5, selector) in [
        ("fsqrt.$", Sqrt, 0x0b, 0),
        ("fcvt.$.%", FromOtherFormat, 0x08, other_code),
        ("fcvt.w.$", ToSigned, 0x18, 0),
        ("fcvt.wu.$", ToUnsigned, 0x18, 1),
        ("fcvt.$.w", FromSigned, 0x1a, 0),
        ("fcvt.$.wu", FromUnsigned, 0x1a, 1),
    ] {
        table.push(encoding(name, op, 0x53, funct5, &[Rd, Rs1, Rounding]).with(RS2, selector));
    }
    table.push(encoding("fclass.$", Class, 0x53, 0x1c, &[Rd, Rs1]).with(FUNCT3, 1).with(RS2, 0));
    if format == Format::Bf16 {
        for (name, op, selector) in [("fexp.$", Exp, 1), ("fnexp.$", NegativeExp, 2)] {
            let exponential = encoding(name, op, 0x7b, 0x0b, &[Rd, Rs1, Rounding]);
            table.push(exponential.with(OPEXT, 1).with(RS2, selector));
        }
    }
}

impl Instruction {
    /// The instruction in `word`, or `None` if it is illegal.
    pub fn decode(word: u64) -> Option<Self> {
        let encoding = TABLE.iter().find(|encoding| (word ^ encoding.bits) & encoding.mask == 0)?;
        let register = |field: Field| Some(field.get(word) as u8).filter(|&r| is_register(r));
        let immediate = encoding.immediate_top().get(word) << IMM_LOW.width | IMM_LOW.get(word);

        let mut decoded = Self::new(encoding.op);
        for operand in encoding.operands {
            match operand {
                Operand::Rd => decoded.rd = register(RD)?,
                Operand::Rs1 => decoded.rs1 = register(RS1)?,
                Operand::Rs2 => decoded.rs2 = register(RS2)?,
                Operand::Rs3 => decoded.rs3 = register(RS3)?,
                Operand::Immediate | Operand::Target | Operand::Csr => decoded.imm = immediate,
                Operand::ShiftAmount => decoded.imm = SHAMT.get(word),
                Operand::Address => (decoded.rs1, decoded.imm) = (register(RS1)?, immediate),
                Operand::SmallNumber => decoded.rs1 = RS1.get(word) as u8,
                Operand::Rounding => {
                    decoded.rounding = match FUNCT3.get(word) {
                        DYNAMIC_ROUNDING => None,
                        mode => Some(Rounding::from_bits(mode as u8)?),
                    }
                }
            }
        }
        Some(decoded)
    }

    /// The word for this instruction, or `None` if Muon has no such operation or an operand is
    /// out of range.
    pub fn encode(&self) -> Option<u64> {
        let encoding = Encoding::of(self.op)?;
        let register = |field: Field, number| is_register(number).then(|| field.put(number));
        let immediate =
            encoding.immediate_top().put(self.imm >> IMM_LOW.width) | IMM_LOW.put(self.imm);

        encoding.operands.iter().try_fold(encoding.bits, |word, operand| {
            let bits = match operand {
                Operand::Rd => register(RD, self.rd)?,
                Operand::Rs1 => register(RS1, self.rs1)?,
                Operand::Rs2 => register(RS2, self.rs2)?,
                Operand::Rs3 => register(RS3, self.rs3)?,
                Operand::Immediate | Operand::Target | Operand::Csr => immediate,
                Operand::ShiftAmount => (self.imm < u32::BITS).then(|| SHAMT.put(self.imm))?,
                Operand::Address => register(RS1, self.rs1)? | immediate,
                Operand::SmallNumber => RS1.put(self.rs1),
                Operand::Rounding => {
                    FUNCT3.put(self.rounding.map_or(DYNAMIC_ROUNDING, |mode| mode as u32))
                }
            };
            Some(word | bits)
        })
    }
}

fn is_register(number: u8) -> bool {
    usize::from(number) < REGISTERS
}
