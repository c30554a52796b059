//! Keeps a few of a warp's registers in the host's, within a block.
//!
//! A result goes to memory at once unless the block overwrites it before it can return. So memory is
//! up to date wherever the code returns.

use std::mem::offset_of;

use iced_x86::Code::*;
use iced_x86::Register;
use muon::Instruction;
use muon::chip::REGISTERS;

use super::float::compare;
use super::halves::*;
use crate::cores::translator::native::{Frame, REGISTER_BYTES};
use crate::cores::translator::x86::float::UNORDERED;

/// An instruction needs up to five: three operands, its result, and what that replaces.
const PAIRS: usize = 6;

#[derive(Clone, Copy)]
struct Held {
    register: u8,
    is_stored: bool,
    /// Its NaNs are the host's, and not yet the device's.
    is_computed: bool,
}

/// A pair that awaits an instruction's result.
pub struct Fresh(usize);

impl Fresh {
    pub fn halves(&self) -> Halves {
        pair(self.0)
    }
}

#[derive(Default)]
pub struct Registers<'a> {
    held: [Option<Held>; PAIRS],
    /// The pairs that the current instruction has.
    in_use: [bool; PAIRS],
    /// From that instruction to the end of the block.
    ahead: &'a [Instruction],
    is_partial: bool,
}

fn pair(index: usize) -> Halves {
    [0, 1].map(|half| Operand::Register(Register::YMM0 + (2 * index as u32 + half)))
}

fn home(register: u8) -> Halves {
    halves(WARP, usize::from(register) % REGISTERS * REGISTER_BYTES)
}

fn same(a: u8, b: u8) -> bool {
    usize::from(a) % REGISTERS == usize::from(b) % REGISTERS
}

impl<'a> Registers<'a> {
    pub fn new(is_partial: bool) -> Self {
        Self { is_partial, ..Self::default() }
    }

    pub fn start_instruction(&mut self, ahead: &'a [Instruction]) {
        (self.ahead, self.in_use) = (ahead, [false; PAIRS]);
    }

    /// Any quiet NaN may stand for the device's, so this is only for arithmetic.
    pub fn float(&mut self, code: &mut Assembler, register: u8) -> Halves {
        pair(self.fetch(code, register))
    }

    pub fn bits(&mut self, code: &mut Assembler, register: u8) -> Halves {
        let index = self.fetch(code, register);
        self.settle(code, index);
        pair(index)
    }

    /// It is none of the instruction's operands.
    pub fn fresh(&mut self, code: &mut Assembler) -> Fresh {
        let is_next_read = |index: &usize| {
            self.held[*index]
                .map_or(usize::MAX, |it| self.next_read(it.register).unwrap_or(usize::MAX - 1))
        };
        let index =
            (0..PAIRS).filter(|&index| !self.in_use[index]).max_by_key(is_next_read).unwrap_or(0);
        if self.held[index].is_some_and(|it| !it.is_stored && self.next_read(it.register).is_some())
        {
            self.store(code, index);
        }
        (self.held[index], self.in_use[index]) = (None, true);
        Fresh(index)
    }

    pub fn write(
        &mut self,
        code: &mut Assembler,
        register: u8,
        Fresh(index): Fresh,
        is_computed: bool,
        must_store: bool,
    ) {
        if same(register, 0) {
            return;
        }
        let old = self.is_partial.then(|| self.bits(code, register));
        self.held.iter_mut().for_each(|held| _ = held.take_if(|it| same(it.register, register)));
        self.held[index] = Some(Held { register, is_stored: false, is_computed });
        if let Some(old) = old {
            self.settle(code, index);
            let active = halves(FRAME, offset_of!(Frame, active));
            for ((new, old), active) in pair(index).into_iter().zip(old).zip(active) {
                code.copy(T0, active);
                code.put(VEX_Vblendvps_ymm_ymm_ymmm256_ymm, [new, old, new, T0]);
            }
        }
        if must_store {
            self.store(code, index);
        }
    }

    fn fetch(&mut self, code: &mut Assembler, register: u8) -> usize {
        let holds = |held: &Option<Held>| held.is_some_and(|it| same(it.register, register));
        let index = self.held.iter().position(holds).unwrap_or_else(|| {
            let Fresh(index) = self.fresh(code);
            code.copy_both(pair(index), home(register));
            self.held[index] = Some(Held { register, is_stored: true, is_computed: false });
            index
        });
        self.in_use[index] = true;
        index
    }

    /// How many instructions on, unless it is overwritten first. A partial warp reads what it writes.
    fn next_read(&self, register: u8) -> Option<usize> {
        let reads =
            |it: &Instruction| [it.rs1, it.rs2, it.rs3].into_iter().any(|it| same(it, register));
        let distance = self.ahead.iter().position(|it| reads(it) || same(it.rd, register))?;
        (self.is_partial || reads(&self.ahead[distance])).then_some(distance)
    }

    fn settle(&mut self, code: &mut Assembler, index: usize) {
        if self.held[index].as_mut().is_some_and(|it| std::mem::take(&mut it.is_computed)) {
            for half in pair(index) {
                compare(code, T0, half, half, UNORDERED);
                code.replace(half, NAN, T0);
            }
        }
    }

    fn store(&mut self, code: &mut Assembler, index: usize) {
        self.settle(code, index);
        if let Some(held) = &mut self.held[index] {
            code.copy_both(home(held.register), pair(index));
            held.is_stored = true;
        }
    }
}
