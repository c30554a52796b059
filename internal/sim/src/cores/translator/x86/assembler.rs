//! Instructions, labels and constants, on top of iced's encoder.

use iced_x86::Code::{self, *};
use iced_x86::{Encoder, Instruction, OpKind, Register};
use rustc_hash::FxHashMap;

/// Of the widest constant.
const POOL_ALIGN: usize = 64;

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

#[derive(Clone, Copy, PartialEq)]
pub enum Operand {
    Register(Register),
    /// A base, an index, its scale and a displacement.
    Memory(Register, Register, u32, i32),
    /// The word at that offset of the pool, in every lane. Only AVX-512 has this.
    Broadcast(i32),
    Byte(u8),
    Word(u32),
    /// For an instruction on 64 bits.
    Extended(i32),
    Wide(i64),
}

pub fn at(base: Register, offset: i32) -> Operand {
    Operand::Memory(base, Register::None, 1, offset)
}

pub fn field(offset: usize) -> Operand {
    at(FRAME, offset as i32)
}

impl Operand {
    /// The low part of a vector, of the width of `first`, which is `XMM0` or `YMM0`.
    pub fn low(self, first: Register) -> Self {
        match self {
            Self::Register(it) => {
                let own = if it >= Register::ZMM0 { Register::ZMM0 } else { Register::YMM0 };
                Self::Register(first + (it as u32 - own as u32))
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
    pool: Vec<u32>,
    /// Where each constant is in it.
    constants: FxHashMap<Vec<u32>, i32>,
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
            pool: Vec::new(),
            constants: FxHashMap::default(),
            error: None,
        }
    }

    pub fn put<const N: usize>(&mut self, code: Code, operands: [Operand; N]) {
        self.put_masked(code, Register::None, operands);
    }

    /// It changes only the lanes that have a bit in `mask`, if there is one.
    pub fn put_masked(
        &mut self,
        code: Code,
        mask: Register,
        operands: impl IntoIterator<Item = Operand>,
    ) {
        let mut instruction = Instruction::default();
        instruction.set_code(code);
        instruction.set_op_mask(mask);
        for (index, mut operand) in (0..).zip(operands) {
            if let Operand::Broadcast(offset) = operand {
                instruction.set_is_broadcast(true);
                operand = at(POOL, offset);
            }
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
                Operand::Broadcast(_) => continue,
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

    /// The offset of these words in the pool. Their number is a power of two.
    pub fn constant(&mut self, words: &[u32]) -> i32 {
        if let Some(&offset) = self.constants.get(words) {
            return offset;
        }
        let start = self.pool.len().next_multiple_of(words.len());
        self.pool.resize(start, 0);
        self.pool.extend(words);
        *self.constants.entry(words.to_vec()).or_insert((start * size_of::<u32>()) as i32)
    }

    pub fn finish(mut self) -> Result<Vec<u8>, String> {
        self.error.take().map_or(Ok(()), Err)?;
        let mut bytes = self.encoder.take_buffer();
        self.length = bytes.len().next_multiple_of(POOL_ALIGN);
        self.bind(Self::POOL);
        bytes.resize(self.length, 0);
        bytes.extend(self.pool.iter().flat_map(|word| word.to_le_bytes()));
        for (end, label) in self.uses {
            let distance = self.places[label.0].wrapping_sub(end) as u32;
            bytes[end - size_of::<u32>()..end].copy_from_slice(&distance.to_le_bytes());
        }
        Ok(bytes)
    }
}
