//! A decoded instruction.

/// One Muon instruction. Fields that its operation does not use are zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instruction {
    /// What it does.
    pub op: Op,
    /// The register written.
    pub rd: u8,
    /// The first source, or the 8-bit operand of [`Op::CsrImmediate`].
    pub rs1: u8,
    /// The second source.
    pub rs2: u8,
    /// The addend of a fused multiply-add.
    pub rs3: u8,
    /// The rounding mode; `None` means the one in the `frm` register.
    pub rounding: Option<Rounding>,
    /// The immediate, which is a whole 32-bit value; or the CSR number.
    pub imm: u32,
}

impl Instruction {
    /// `op` with every operand zero.
    pub const fn new(op: Op) -> Self {
        Self { op, rd: 0, rs1: 0, rs2: 0, rs3: 0, rounding: None, imm: 0 }
    }
}

/// An operation. The *leader* is the lowest active lane, and a condition is bit 0 of a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    /// `rd = imm << 12`.
    Lui,
    /// `rd = pc + imm`, with no shift.
    Auipc,
    /// Jumps to `pc + imm`.
    Jal,
    /// Jumps to the leader's `rs1 + imm`.
    Jalr,
    /// The whole warp jumps to `pc + imm` if the condition holds in any active lane.
    Branch(Condition),
    /// Loads from `rs1 + imm`.
    Load(Space, Width, Extension),
    /// Stores `rs2` at `rs1 + imm`.
    Store(Space, Width),
    /// `rd = rs1 op rs2`.
    Integer(IntegerOp),
    /// `rd = rs1 op imm`.
    IntegerImmediate(IntegerOp),
    /// Floating point, on the integer registers.
    Float(FloatOp, Format),
    /// Flushes the core's data cache.
    Fence,
    /// Flushes the core's instruction cache.
    FenceInstructions,
    /// Waits for the warp's shared-memory accesses.
    FenceShared,
    /// Reads a CSR into `rd` and changes it by the leader's `rs1`.
    Csr(CsrOp),
    /// Likewise, by the `rs1` field itself.
    CsrImmediate(CsrOp),
    /// Reports the leader's `rs1` as a verdict, and ends the warp.
    ToHost,
    /// Sets the lane mask to the leader's `rs1`; an empty mask ends the warp.
    SetMask,
    /// Starts each idle warp below `rs1` at address `rs2`.
    Spawn,
    /// Pushes the mask. Lanes whose condition equals `first` go on, and the others wait.
    Split {
        /// The condition of the lanes that run first.
        first: bool,
    },
    /// Switches to the lanes that wait, or else pops the mask.
    Join,
    /// Drops lanes whose condition is not `keep`. If none is left, the mask is the leader's `rs2`.
    Predicate {
        /// The condition of the lanes that stay.
        keep: bool,
    },
    /// Waits until `rs2` warps of the cluster have reached barrier `rs1`.
    Barrier,
}

/// What a branch compares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "named as in RISC-V")]
pub enum Condition {
    Eq,
    Ne,
    Lt,
    Ge,
    Ltu,
    Geu,
}

/// An address space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    /// Device memory.
    Global,
    /// The cluster's shared memory and registers.
    Shared,
}

/// The size of an access; its value is the number of bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "named as in RISC-V")]
pub enum Width {
    Byte = 1,
    Half = 2,
    Word = 4,
}

/// How a narrow load fills the register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "named as in RISC-V")]
pub enum Extension {
    Sign,
    Zero,
}

/// An operation of RV32IM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "named as in RISC-V")]
pub enum IntegerOp {
    Add,
    Sub,
    Sll,
    Slt,
    Sltu,
    Xor,
    Srl,
    Sra,
    Or,
    And,
    Mul,
    Mulh,
    Mulhsu,
    Mulhu,
    Div,
    Divu,
    Rem,
    Remu,
}

/// An operation of Zfinx, or one of Muon's two exponentials.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "named as in RISC-V")]
pub enum FloatOp {
    Add,
    Sub,
    Mul,
    Div,
    Sqrt,
    Madd,
    Msub,
    Nmsub,
    Nmadd,
    Sgnj,
    Sgnjn,
    Sgnjx,
    Min,
    Max,
    Eq,
    Lt,
    Le,
    Class,
    ToSigned,
    ToUnsigned,
    FromSigned,
    FromUnsigned,
    /// Converts from the other [`Format`].
    FromOtherFormat,
    /// e^x, in bfloat16 only.
    Exp,
    /// e^-x, in bfloat16 only.
    NegativeExp,
}

/// A floating-point format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// IEEE single precision: the `.s` instructions.
    F32,
    /// bfloat16: the `.h` instructions. A result is sign-extended to 32 bits.
    Bf16,
}

/// A rounding mode; its value is its encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    /// To nearest, ties to even.
    NearestEven = 0,
    /// Towards zero.
    TowardZero = 1,
    /// Towards negative infinity.
    Down = 2,
    /// Towards positive infinity.
    Up = 3,
    /// To nearest, ties away from zero.
    NearestAway = 4,
}

impl Rounding {
    /// Every mode, in the order of their encodings.
    pub const ALL: [Self; 5] =
        [Self::NearestEven, Self::TowardZero, Self::Down, Self::Up, Self::NearestAway];

    /// The mode that `bits` encodes.
    pub fn from_bits(bits: u8) -> Option<Self> {
        Self::ALL.get(usize::from(bits)).copied()
    }
}

/// How a CSR instruction changes the register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CsrOp {
    /// Replaces it.
    Write,
    /// Sets bits.
    Set,
    /// Clears bits.
    Clear,
}
