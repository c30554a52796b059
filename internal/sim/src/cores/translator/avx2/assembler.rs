//! Instructions, labels and constants, on top of iced's encoder.

use iced_x86::Code::{self, *};
use iced_x86::{Encoder, Instruction, OpKind, Register};

/// Lanes in a host vector.
pub const HALF: usize = 8;
pub const HALF_BYTES: i32 = 32;

// What the code keeps in the host's registers. The first two are there on entry.
pub const FRAME: Register = Register::RDI;
pub const WARP: Register = Register::RSI;
pub const WINDOWS: Register = Register::R10;
pub const SHARED: Register = Register::R11;
pub const POOL: Register = Register::RBP;
pub const BUDGET: Operand = Operand::Register(Register::R9);

// Scratch, within one instruction of the device's.
pub const EAX: Operand = Operand::Register(Register::EAX);
pub const RAX: Operand = Operand::Register(Register::RAX);
pub const ECX: Operand = Operand::Register(Register::ECX);
pub const RCX: Operand = Operand::Register(Register::RCX);
pub const EDX: Operand = Operand::Register(Register::EDX);
pub const RDX: Operand = Operand::Register(Register::RDX);
pub const T0: Operand = Operand::Register(Register::YMM12);
pub const T1: Operand = Operand::Register(Register::YMM13);
/// A constant operand, which serves both halves.
pub const T2: Operand = Operand::Register(Register::YMM14);
/// The device's, in every lane.
pub const NAN: Operand = Operand::Register(Register::YMM15);

#[derive(Clone, Copy)]
pub enum Operand {
    Register(Register),
    /// A base, an index, its scale and a displacement.
    Memory(Register, Register, u32, i32),
    Byte(u8),
    Word(u32),
    /// For an instruction on 64 bits.
    Extended(i32),
    Wide(i64),
}

/// A warp's 16 lanes.
pub type Halves = [Operand; 2];

pub fn at(base: Register, offset: i32) -> Operand {
    Operand::Memory(base, Register::None, 1, offset)
}

pub fn field(offset: usize) -> Operand {
    at(FRAME, offset as i32)
}

pub fn halves(base: Register, offset: usize) -> Halves {
    [0, HALF_BYTES].map(|half| at(base, offset as i32 + half))
}

impl Operand {
    /// The low 128 bits of a vector.
    pub fn low(self) -> Self {
        match self {
            Self::Register(it) => {
                Self::Register(Register::XMM0 + (it as u32 - Register::YMM0 as u32))
            }
            other => other,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Label(usize);

pub struct Assembler {
    encoder: Encoder,
    length: usize,
    places: Vec<usize>,
    /// The ends of the instructions whose last four bytes are the distance to a label.
    uses: Vec<(usize, Label)>,
    constants: Vec<[u32; HALF]>,
    error: Option<String>,
}

impl Assembler {
    /// Where the constants will be.
    pub const POOL: Label = Label(0);

    pub fn new() -> Self {
        let encoder = Encoder::new(u64::BITS);
        Self {
            encoder,
            length: 0,
            places: vec![0],
            uses: Vec::new(),
            constants: Vec::new(),
            error: None,
        }
    }

    pub fn put<const N: usize>(&mut self, code: Code, operands: [Operand; N]) {
        let mut instruction = Instruction::default();
        instruction.set_code(code);
        for (index, operand) in (0..).zip(operands) {
            let (kind, immediate) = match operand {
                Operand::Register(register) => {
                    instruction.set_op_register(index, register);
                    (OpKind::Register, None)
                }
                Operand::Memory(base, index, scale, offset) => {
                    instruction.set_memory_base(base);
                    instruction.set_memory_index(index);
                    instruction.set_memory_index_scale(scale);
                    // The encoder widens it where it has to.
                    instruction.set_memory_displ_size(1);
                    instruction.set_memory_displacement64(i64::from(offset) as u64);
                    (OpKind::Memory, None)
                }
                Operand::Byte(value) => (OpKind::Immediate8, Some(value.into())),
                Operand::Word(value) => (OpKind::Immediate32, Some(value.into())),
                Operand::Extended(value) => (OpKind::Immediate32to64, Some(value.into())),
                Operand::Wide(value) => (OpKind::Immediate64, Some(value)),
            };
            instruction.set_op_kind(index, kind);
            if let Some(value) = immediate {
                instruction.set_immediate_i64(index, value);
            }
        }
        self.encode(&instruction);
    }

    fn encode(&mut self, instruction: &Instruction) {
        match self.encoder.encode(instruction, 0) {
            Ok(length) => self.length += length,
            Err(error) => self.error = Some(format!("{:?}: {error}", instruction.code())),
        }
    }

    pub fn label(&mut self) -> Label {
        self.places.push(0);
        Label(self.places.len() - 1)
    }

    pub fn bind(&mut self, label: Label) {
        self.places[label.0] = self.length;
    }

    /// `code` is one with 32 bits for the distance.
    pub fn jump(&mut self, code: Code, label: Label) {
        let mut instruction = Instruction::default();
        instruction.set_code(code);
        instruction.set_op0_kind(OpKind::NearBranch64);
        self.encode(&instruction);
        self.uses.push((self.length, label));
    }

    pub fn address_of(&mut self, register: Register, label: Label) {
        self.put(Lea_r64_m, [Operand::Register(register), at(Register::RIP, 0)]);
        self.uses.push((self.length, label));
    }

    pub fn vector(&mut self, lanes: [u32; HALF]) -> Operand {
        let index = self.constants.iter().position(|known| *known == lanes).unwrap_or_else(|| {
            self.constants.push(lanes);
            self.constants.len() - 1
        });
        at(POOL, index as i32 * HALF_BYTES)
    }

    pub fn splat(&mut self, value: u32) -> Operand {
        self.vector([value; HALF])
    }

    /// A constant for each lane.
    pub fn by_lane(&mut self, value: impl Fn(usize) -> u32) -> Halves {
        [0, HALF].map(|first| self.vector(std::array::from_fn(|lane| value(first + lane))))
    }

    /// An instruction whose last operand is the same constant in every lane.
    pub fn with(&mut self, code: Code, to: Operand, from: Operand, constant: u32) {
        let constant = self.splat(constant);
        self.put(code, [to, from, constant]);
    }

    pub fn copy(&mut self, to: Operand, from: Operand) {
        let is_store = matches!(to, Operand::Memory(..));
        self.put(
            if is_store { VEX_Vmovups_ymmm256_ymm } else { VEX_Vmovups_ymm_ymmm256 },
            [to, from],
        );
    }

    pub fn copy_both(&mut self, to: Halves, from: Halves) {
        to.into_iter().zip(from).for_each(|(to, from)| self.copy(to, from));
    }

    /// Replaces the lanes of `to` in which `mask` is negative.
    pub fn replace(&mut self, to: Operand, from: Operand, mask: Operand) {
        self.put(VEX_Vblendvps_ymm_ymm_ymmm256_ymm, [to, to, from, mask]);
    }

    /// Gives `EAX` a bit for each lane in which `half` has left a negative value in `T0`.
    pub fn collect_signs(&mut self, mut half: impl FnMut(&mut Self, usize)) {
        for (index, bits) in [EAX, ECX].into_iter().enumerate() {
            half(self, index);
            self.put(VEX_Vmovmskps_r32_ymm, [bits, T0]);
        }
        self.put(Shl_rm32_imm8, [ECX, Operand::Byte(HALF as u8)]);
        self.put(Or_r32_rm32, [EAX, ECX]);
    }

    pub fn finish(mut self) -> Result<Vec<u8>, String> {
        self.error.take().map_or(Ok(()), Err)?;
        let mut bytes = self.encoder.take_buffer();
        self.length = bytes.len().next_multiple_of(HALF_BYTES as usize);
        self.bind(Self::POOL);
        bytes.resize(self.length, 0);
        bytes.extend(self.constants.as_flattened().iter().flat_map(|word| word.to_le_bytes()));
        for (end, label) in self.uses {
            let distance = self.places[label.0].wrapping_sub(end) as u32;
            bytes[end - size_of::<u32>()..end].copy_from_slice(&distance.to_le_bytes());
        }
        Ok(bytes)
    }
}
