//! Keeps the registers that a region uses most in the host's, from its entry until it returns.

use iced_x86::Code::*;
use iced_x86::Register;
use muon::chip::REGISTERS;

use super::whole::*;
use crate::cores::translator::block::Block;
use crate::cores::translator::native::REGISTER_BYTES;

pub struct Registers {
    /// The warp's register that each of the host's has.
    pinned: Vec<usize>,
    /// A bit for each of those that the region writes.
    written: u32,
    /// A bit for each of those whose active lanes may have the host's NaNs.
    pub unsettled: u32,
    /// None for a full warp.
    pub mask: Register,
}

fn number(register: u8) -> usize {
    usize::from(register) % REGISTERS
}

fn home(number: usize) -> Operand {
    at(WARP, (number * REGISTER_BYTES) as i32)
}

fn host(pin: usize) -> Operand {
    Operand::Register(Register::ZMM0 + pin as u32)
}

fn pins(set: u32) -> impl Iterator<Item = usize> {
    (0..PINS).filter(move |pin| set >> pin & 1 == 1)
}

impl Registers {
    pub fn load(code: &mut Assembler, blocks: &[Block]) -> Self {
        let mut uses = [0_u32; REGISTERS];
        for it in blocks.iter().flat_map(|block| &block.instructions) {
            [it.rd, it.rs1, it.rs2, it.rs3].into_iter().for_each(|it| uses[number(it)] += 1);
        }
        let mut pinned = Vec::from_iter((0..REGISTERS).filter(|&it| uses[it] > 0));
        pinned.sort_by_key(|&it| std::cmp::Reverse(uses[it]));
        pinned.truncate(PINS);
        for (pin, &number) in pinned.iter().enumerate() {
            Lanes::all(host(pin)).copy(code, home(number));
        }
        Self { pinned, written: 0, unsettled: 0, mask: Register::None }
    }

    pub fn store(&self, code: &mut Assembler) {
        pins(self.written).for_each(|pin| Lanes::all(home(self.pinned[pin])).copy(code, host(pin)));
    }

    fn pin(&self, register: u8) -> Option<usize> {
        self.pinned.iter().position(|&it| it == number(register))
    }

    /// An instruction's operand of that index. Any quiet NaN may stand for the device's, so this is
    /// only for arithmetic.
    pub fn float(&mut self, code: &mut Assembler, register: u8, index: usize) -> Operand {
        self.pin(register).map(host).unwrap_or_else(|| {
            Lanes::all(OPERANDS[index]).copy(code, home(number(register)));
            OPERANDS[index]
        })
    }

    pub fn bits(&mut self, code: &mut Assembler, register: u8, index: usize) -> Operand {
        self.settle(code, self.pin(register).map_or(0, |pin| 1 << pin));
        self.float(code, register, index)
    }

    /// Gives a register what `result` writes.
    pub fn set(
        &mut self,
        code: &mut Assembler,
        register: u8,
        may_give_nan: bool,
        result: impl FnOnce(&mut Assembler, Lanes),
    ) {
        if number(register) == 0 {
            return;
        }
        let Some(pin) = self.pin(register) else {
            let spare = Lanes::all(OPERANDS[2]);
            result(code, spare);
            if may_give_nan {
                spare.settle(code);
            }
            return Lanes { of: home(number(register)), mask: self.mask }.copy(code, spare.of);
        };
        result(code, Lanes { of: host(pin), mask: self.mask });
        self.written |= 1 << pin;
        self.unsettled = self.unsettled & !(1 << pin) | u32::from(may_give_nan) << pin;
    }

    pub fn settle(&mut self, code: &mut Assembler, set: u32) {
        for pin in pins(self.unsettled & set) {
            Lanes { of: host(pin), mask: self.mask }.settle(code);
        }
        self.unsettled &= !set;
    }

    /// Those that have a bit in `EDX`.
    pub fn settle_some(&self, code: &mut Assembler) {
        for pin in pins(self.written) {
            let next = code.label();
            code.put(Test_rm32_imm32, [EDX, Operand::Word(1 << pin)]);
            code.jump(Je_rel32_64, next);
            Lanes { of: host(pin), mask: ACTIVE }.settle(code);
            code.bind(next);
        }
    }
}
