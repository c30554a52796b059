//! Vector code for x86-64, with a warp's register in two of AVX2's. Cranelift stops at 128 bits.

mod assembler;
mod control;
mod float;
mod integer;
mod memory;
mod registers;

use std::mem::offset_of;

use iced_x86::Code::*;
use iced_x86::Register;
use muon::{FloatOp, Instruction, IntegerOp, Op, Rounding, csr};
use rustc_hash::FxHashMap;

use self::assembler::Operand::{Extended, Word};
use self::assembler::*;
use self::control::SideExit;
use self::memory::{Failures, HOST};
use self::registers::Registers;
use super::block::{Block, Class, End, Key};
use super::float::{operand_count, reads_floats};
use super::native::{Code, Exit, Frame, REGISTER_BYTES};
use super::plan::{Group, Plan, Step};
use crate::cores::float::CANONICAL_NAN;

/// Those that the caller expects back.
const SAVED: [Register; 3] = [Register::RBX, Register::RBP, Register::R12];

struct Emitter<'a> {
    code: Assembler,
    registers: Registers<'a>,
    /// The block that is being written.
    key: Key,
    labels: FxHashMap<Key, Label>,
    /// Returns, given the PC in `ECX` and the [`Exit`] in `EAX`.
    out: Label,
    side_exits: Vec<SideExit<'a>>,
    floats: Vec<(FloatOp, Rounding)>,
    /// The group whose address is in [`HOST`]. The stack has those of all the block's groups.
    located: Option<usize>,
}

pub fn compile(blocks: &[Block], plans: &[Plan]) -> Result<Code, String> {
    let mut code = Assembler::new();
    let groups = plans.iter().map(|plan| plan.groups.len()).max().unwrap_or(0);
    let stack = [Operand::Register(Register::RSP), Extended((groups * size_of::<u64>()) as i32)];
    let starts = Vec::from_iter(blocks.iter().map(|_| code.label()));
    SAVED.into_iter().for_each(|it| code.put(Push_r64, [Operand::Register(it)]));
    code.put(Sub_rm64_imm32, stack);
    enter(&mut code, &starts);

    let mut emitter = Emitter {
        out: code.label(),
        code,
        registers: Registers::default(),
        key: blocks.first().ok_or("the region is empty")?.key,
        labels: blocks.iter().map(|block| block.key).zip(starts).collect(),
        side_exits: Vec::new(),
        floats: Vec::new(),
        located: None,
    };
    blocks.iter().zip(plans).for_each(|(block, plan)| emitter.block(block, plan));
    emitter.write_side_exits();

    let Emitter { mut code, out, floats, .. } = emitter;
    code.bind(out);
    code.put(Mov_rm32_r32, [field(offset_of!(Frame, pc)), ECX]);
    code.put(Mov_rm64_r64, [field(offset_of!(Frame, budget)), BUDGET]);
    code.put(Add_rm64_imm32, stack);
    SAVED.into_iter().rev().for_each(|it| code.put(Pop_r64, [Operand::Register(it)]));
    code.put(VEX_Vzeroupper, []);
    code.put(Retnq, []);
    Ok(Code { bytes: code.finish()?, floats })
}

/// Takes the arguments, and goes to the block that the last of them names.
fn enter(code: &mut Assembler, starts: &[Label]) {
    const JUMP_BYTES: u32 = 5;
    let (table, block) = (code.label(), Operand::Register(Register::R8D));
    code.put(Mov_r64_rm64, [Operand::Register(WINDOWS), RDX]);
    code.put(Mov_r64_rm64, [Operand::Register(SHARED), RCX]);
    code.put(Mov_r64_rm64, [BUDGET, field(offset_of!(Frame, budget))]);
    code.address_of(POOL, Assembler::POOL);
    let nan = code.splat(CANONICAL_NAN.to_bits());
    code.copy(NAN, nan);
    code.put(Cmp_rm32_imm32, [block, Word(starts.len() as u32)]);
    code.jump(Jae_rel32_64, table);
    code.put(Imul_r32_rm32_imm32, [ECX, block, Word(JUMP_BYTES)]);
    code.address_of(Register::RAX, table);
    code.put(Add_r64_rm64, [RAX, RCX]);
    code.put(Jmp_rm64, [RAX]);
    code.bind(table);
    starts.iter().for_each(|&start| code.jump(Jmp_rel32_64, start));
}

impl<'a> Emitter<'a> {
    fn block(&mut self, block: &'a Block, plan: &Plan) {
        self.code.bind(self.labels[&block.key]);
        (self.key, self.located) = (block.key, None);
        self.registers = Registers::new(block.key.class == Class::Partial);
        self.count(&block.instructions, 1);
        for (index, &step) in plan.steps.iter().enumerate() {
            let (pc, unspent) = (block.pc_of(index), &block.instructions[index..]);
            self.registers.start_instruction(unspent);
            match unspent[0].op {
                op @ (Op::Load(space, width, _) | Op::Store(space, width)) => match step.group {
                    Some(number) => self.access(number, &plan.groups[number], step, pc, unspent),
                    None => self.scatter(&Group::single(op, space, width), step, pc, unspent),
                },
                Op::SetMask | Op::Predicate { .. } => self.change_mask(pc, unspent),
                Op::Jal | Op::Jalr | Op::Branch(_) => self.jump(unspent[0], pc),
                _ => self.compute(unspent[0], step, pc),
            }
        }
        match block.end {
            End::Jump => {}
            End::Next(next) => self.go_to(next),
            End::Interpret(_) => self.leave_at(Exit::Interpret, block.next_pc()),
        }
    }

    /// Gives a register what `result` leaves in the pair that it is handed.
    fn set(
        &mut self,
        register: u8,
        is_computed: bool,
        must_store: bool,
        result: impl FnOnce(&mut Assembler, Halves),
    ) {
        let fresh = self.registers.fresh(&mut self.code);
        result(&mut self.code, fresh.halves());
        self.registers.write(&mut self.code, register, fresh, is_computed, must_store);
    }

    fn set_constant(&mut self, register: u8, must_store: bool, value: impl Fn(usize) -> u32) {
        if register != 0 {
            let value = self.code.by_lane(value);
            self.set(register, false, must_store, |code, to| code.copy_both(to, value));
        }
    }

    fn compute(&mut self, instruction: Instruction, step: Step, pc: u32) {
        let (Instruction { op, rd, rs1, rs2, imm, .. }, stores) = (instruction, step.stores_result);
        match op {
            Op::Lui => self.set_constant(rd, stores, |_| imm << 12),
            Op::Auipc => self.set_constant(rd, stores, |_| pc.wrapping_add(imm)),
            Op::IntegerImmediate(op) if rs1 == 0 => {
                self.set_constant(rd, stores, |_| crate::cores::integer::compute(op, 0, imm));
            }
            Op::IntegerImmediate(op) => self.integer(op, rd, stores, rs1, Err(imm)),
            Op::Integer(op) => self.integer(op, rd, stores, rs1, Ok(rs2)),
            Op::Float(op, _) => self.float(op, instruction, step),
            Op::Csr(_) | Op::CsrImmediate(_) if imm == csr::LANE => {
                self.set_constant(rd, stores, |lane| lane as u32);
            }
            Op::Csr(_) | Op::CsrImmediate(_) => self.set(rd, false, stores, |code, to| {
                code.put(VEX_Vpbroadcastd_ymm_xmmm32, [to[0], field(Frame::place_of_csr(imm))]);
                code.copy(to[1], to[0]);
            }),
            Op::Fence => self.code.put(Mfence, []),
            _ => {}
        }
    }

    /// The second operand is a register, or else a constant.
    fn integer(&mut self, op: IntegerOp, rd: u8, stores: bool, a: u8, b: Result<u8, u32>) {
        let a = self.registers.bits(&mut self.code, a);
        let b = match b {
            Ok(register) => self.registers.bits(&mut self.code, register),
            Err(constant) => {
                let constant = self.code.splat(constant);
                self.code.copy(T2, constant);
                [T2; 2]
            }
        };
        self.set(rd, false, stores, |code, to| {
            (0..to.len()).for_each(|half| integer::compute(code, op, to[half], a[half], b[half]));
        });
    }

    fn float(
        &mut self,
        op: FloatOp,
        Instruction { rd, rs1, rs2, rs3, rounding, .. }: Instruction,
        step: Step,
    ) {
        let Self { code, registers, .. } = self;
        let read = if reads_floats(op) { Registers::float } else { Registers::bits };
        let (count, mode) = (operand_count(op), rounding.unwrap_or(Rounding::NearestEven));
        let mut operands = [[T2; 2]; 3];
        for (index, register) in [rs1, rs2, rs3].into_iter().enumerate().take(count) {
            operands[index] = read(registers, code, register);
            if step.stores_flags {
                let place = offset_of!(Frame, operands) + index * REGISTER_BYTES;
                code.copy_both(halves(FRAME, place), operands[index]);
            }
        }
        if step.stores_flags {
            code.put(
                Mov_rm32_imm32,
                [field(offset_of!(Frame, float)), Word(self.floats.len() as u32)],
            );
            code.put(Mov_r32_rm32, [EAX, field(offset_of!(Frame, mask))]);
            code.put(Mov_rm32_r32, [field(offset_of!(Frame, float_mask)), EAX]);
            self.floats.push((op, mode));
        }
        self.set(rd, float::may_give_nan(op), step.stores_result, |code, to| {
            for (half, to) in to.into_iter().enumerate() {
                float::compute(code, op, mode, to, operands.map(|operand| operand[half]));
            }
        });
    }

    fn failures(&mut self, pc: u32, unspent: &'a [Instruction]) -> Failures {
        let [refused, missed] =
            [Exit::Refused, Exit::NoWindow].map(|exit| self.side_exit(exit, pc, unspent));
        Failures { refused, missed }
    }

    /// The access is the first of `unspent`.
    fn access(
        &mut self,
        number: usize,
        group: &Group,
        step: Step,
        pc: u32,
        unspent: &'a [Instruction],
    ) {
        let Instruction { op, rd, rs1, rs2, imm, .. } = unspent[0];
        let (host, kept) =
            (Operand::Register(HOST), at(Register::RSP, (number * size_of::<u64>()) as i32));
        if step.checks {
            let (base, failures) =
                (self.registers.bits(&mut self.code, rs1), self.failures(pc, unspent));
            memory::check_pattern(&mut self.code, group.pattern, base, failures.refused);
            memory::locate(&mut self.code, group, imm, failures);
            self.code.put(Mov_rm64_r64, [kept, host]);
        } else if self.located != Some(number) {
            self.code.put(Mov_r64_rm64, [host, kept]);
        }
        self.located = Some(number);
        let offsets = group.offsets(step.distance);
        if let Op::Load(_, width, extension) = op {
            self.set(rd, false, step.stores_result, |code, to| {
                memory::load(code, to, offsets, width, extension)
            });
        } else {
            let value = self.registers.bits(&mut self.code, rs2);
            memory::store(&mut self.code, value, offsets, group.width);
        }
    }

    /// The same for one that is in no group.
    fn scatter(&mut self, single: &Group, step: Step, pc: u32, unspent: &'a [Instruction]) {
        let Instruction { op, rd, rs1, rs2, imm, .. } = unspent[0];
        let (base, failures) =
            (self.registers.bits(&mut self.code, rs1), self.failures(pc, unspent));
        let values = halves(FRAME, offset_of!(Frame, values));
        self.located = None;
        if let Op::Load(_, _, extension) = op {
            memory::scatter(&mut self.code, single, base, imm, Some(extension), failures);
            self.set(rd, false, step.stores_result, |code, to| code.copy_both(to, values));
        } else {
            let value = self.registers.bits(&mut self.code, rs2);
            self.code.copy_both(values, value);
            memory::scatter(&mut self.code, single, base, imm, None, failures);
        }
    }
}
