//! Writes a region as one function, which can start at any of its blocks.

use std::mem::offset_of;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{self, AbiParam, InstBuilder, JumpTableData, Signature, Value};
use cranelift_codegen::isa::CallConv;
use cranelift_frontend::{FunctionBuilder, Variable};
use muon::chip::INSTRUCTION_BYTES;
use muon::{FloatOp, Instruction, Op, Rounding, Space, Width, csr};
use rustc_hash::FxHashMap;

use super::lanes::{Lanes, QUARTER, Quarters};
use super::memory::{self, Access};
use super::registers::{Outcome, Registers, no_trap};
use super::scattered::{self, LaneLoop};
use super::{counts, float, integer, masks};
use crate::cores::translator::block::{Block, Class, End, Key};
use crate::cores::translator::float::{operand_count, reads_floats};
use crate::cores::translator::native::{Exit, Frame, REGISTER_BYTES};
use crate::cores::translator::plan::{Group, Plan, Step};
use crate::cores::warp::Mask;

/// That which `Native` calls.
pub fn signature(call_conv: CallConv) -> Signature {
    let params = [I64, I64, I64, I64, I32].map(AbiParam::new).into();
    Signature { params, returns: vec![AbiParam::new(I32)], call_conv }
}

/// Gives the floating-point operations whose flags the code may report, by number.
pub fn region(
    code: &mut FunctionBuilder,
    blocks: &[Block],
    plans: &[Plan],
) -> Vec<(FloatOp, Rounding)> {
    let start = code.create_block();
    code.append_block_params_for_function_params(start);
    code.switch_to_block(start);
    let [frame, registers, windows, shared, first] =
        std::array::from_fn(|index| code.block_params(start)[index]);
    let budget = code.declare_var(I64);
    let given = code.ins().load(I64, no_trap(), frame, offset_of!(Frame, budget) as i32);
    code.def_var(budget, given);

    let labels: Vec<_> = blocks.iter().map(|_| code.create_block()).collect();
    let calls: Vec<_> = labels.iter().map(|&label| code.func.dfg.block_call(label, &[])).collect();
    let otherwise = code.func.dfg.block_call(labels[0], &[]);
    let table = code.create_jump_table(JumpTableData::new(otherwise, &calls));
    code.ins().br_table(first, table);

    let mut emitter = Emitter {
        registers: Registers::new(blocks[0].key.class, frame, registers),
        labels: blocks.iter().map(|block| block.key).zip(labels).collect(),
        out: code.create_block(),
        code,
        frame,
        windows,
        shared,
        budget,
        side_exits: Vec::new(),
        floats: Vec::new(),
    };
    for (block, plan) in blocks.iter().zip(plans) {
        emitter.block(block, plan);
    }
    emitter.finish()
}

/// A way out of the region, which is written after all that usually runs.
struct SideExit<'a> {
    label: ir::Block,
    class: Class,
    exit: Exit,
    pc: u32,
    /// Instructions of the block that have been counted but have not run.
    unspent: &'a [Instruction],
    address: Option<Value>,
}

struct Emitter<'a, 'b> {
    code: &'a mut FunctionBuilder<'b>,
    registers: Registers,
    frame: Value,
    windows: Value,
    shared: Value,
    budget: Variable,
    labels: FxHashMap<Key, ir::Block>,
    /// Returns, given the PC and the [`Exit`].
    out: ir::Block,
    side_exits: Vec<SideExit<'a>>,
    floats: Vec<(FloatOp, Rounding)>,
}

impl<'a> Emitter<'a, '_> {
    fn block(&mut self, block: &'a Block, plan: &Plan) {
        self.code.switch_to_block(self.labels[&block.key]);
        self.registers = self.registers.afresh(block.key.class);
        self.count(&block.instructions, 1);
        let mut hosts = Vec::new();
        for (index, (&instruction, &step)) in block.instructions.iter().zip(&plan.steps).enumerate()
        {
            let (pc, unspent) = (block.pc_of(index), &block.instructions[index..]);
            match instruction.op {
                op @ (Op::Load(space, width, _) | Op::Store(space, width)) => {
                    let Some(number) = step.group else {
                        self.scatter(&Group::single(op, space, width), step, pc, unspent);
                        continue;
                    };
                    let group = &plan.groups[number];
                    if step.checks {
                        let base = self.registers.bits(self.code, instruction.rs1);
                        hosts.push(self.check(group, base, pc, unspent));
                    }
                    let offsets = group.offsets(step.distance);
                    self.access(&Access { host: hosts[number], offsets, width }, instruction, step);
                }
                Op::SetMask | Op::Predicate { .. } => self.change_mask(block.key, pc, unspent),
                Op::Jal | Op::Jalr | Op::Branch(_) => self.jump(block.key, instruction, pc),
                _ => self.compute(instruction, step, pc),
            }
        }
        match block.end {
            End::Jump => {}
            End::Next(next) => self.go_to(block.key, next),
            End::Interpret(_) => {
                let pc = self.code.constant(I32, block.next_pc());
                self.leave(Exit::Interpret, pc);
            }
        }
    }

    fn compute(&mut self, instruction: Instruction, step: Step, pc: u32) {
        let Instruction { op, rd, rs1, rs2, imm, .. } = instruction;
        let Self { code, registers, .. } = self;
        let outcome = match op {
            Op::Lui => Outcome::Bits(self.constant(imm << 12)),
            Op::Auipc => Outcome::Bits(self.constant(pc.wrapping_add(imm))),
            Op::Integer(op) => {
                let operands = [rs1, rs2].map(|register| registers.bits(code, register));
                Outcome::Bits(code.each(operands, |code, [a, b]| integer::compute(code, op, a, b)))
            }
            Op::IntegerImmediate(op) if rs1 == 0 => {
                Outcome::Bits(self.constant(crate::cores::integer::compute(op, 0, imm)))
            }
            Op::IntegerImmediate(op) => {
                let operand = [registers.bits(code, rs1)];
                Outcome::Bits(
                    code.each(operand, |code, [a]| {
                        integer::compute_with_constant(code, op, a, imm)
                    }),
                )
            }
            Op::Float(op, _) => self.float(op, instruction, step),
            Op::Csr(_) | Op::CsrImmediate(_) => Outcome::Bits(self.csr(imm)),
            Op::Fence => {
                code.ins().fence();
                return;
            }
            _ => return,
        };
        self.registers.write(self.code, rd, outcome, step.stores_result);
    }

    fn constant(&mut self, value: u32) -> Quarters {
        [self.code.constant(self.registers.integers, value); 4]
    }

    fn float(
        &mut self,
        op: FloatOp,
        Instruction { rs1, rs2, rs3, rounding, .. }: Instruction,
        step: Step,
    ) -> Outcome {
        let Self { code, registers, .. } = self;
        let read = if reads_floats(op) { Registers::float } else { Registers::bits };
        let (count, mode) = (operand_count(op), rounding.unwrap_or(Rounding::NearestEven));
        let mut operands = [read(registers, code, rs1); 3];
        for (operand, register) in operands[1..count].iter_mut().zip([rs2, rs3]) {
            *operand = read(registers, code, register);
        }
        if step.stores_flags {
            for (index, &operand) in operands[..count].iter().enumerate() {
                registers.store(
                    code,
                    operand,
                    self.frame,
                    offset_of!(Frame, operands) + index * REGISTER_BYTES,
                );
            }
            let number = code.constant(I32, self.floats.len() as u32);
            code.ins().store(no_trap(), number, self.frame, offset_of!(Frame, float) as i32);
            let mask = masks::current(code, registers);
            code.ins().store(no_trap(), mask, self.frame, offset_of!(Frame, float_mask) as i32);
            self.floats.push((op, mode));
        }
        float::compute(code, op, mode, operands)
    }

    fn csr(&mut self, number: u32) -> Quarters {
        let own = self.plain_csr(number);
        if number != csr::MHARTID {
            return own;
        }
        let lanes = self.plain_csr(csr::LANE);
        std::array::from_fn(|quarter| self.code.ins().iadd(own[quarter], lanes[quarter]))
    }

    fn plain_csr(&mut self, number: u32) -> Quarters {
        let is_scalar = self.registers.class == Class::One;
        if number == csr::LANE && !is_scalar {
            let lanes = |quarter| std::array::from_fn(|lane| (quarter * QUARTER + lane) as u32);
            return std::array::from_fn(|quarter| self.code.vector(lanes(quarter)));
        }
        let field = Frame::place_of_csr(number);
        let value = self.code.ins().load(I32, no_trap(), self.frame, field as i32);
        [match number {
            csr::LANE => self.code.ins().ctz(value),
            _ if is_scalar => value,
            _ => self.code.ins().splat(self.registers.integers, value),
        }; 4]
    }

    /// The host's address of a group's memory. Its first access is the first of `unspent`.
    fn check(
        &mut self,
        group: &Group,
        base: Quarters,
        pc: u32,
        unspent: &'a [Instruction],
    ) -> Value {
        let refused = self.side_exit(Exit::Refused, pc, unspent, None);
        let address = memory::lowest_address(self.code, group, base, unspent[0].imm, refused);
        match group.space {
            Space::Shared => memory::shared(self.code, group, address, self.shared, refused),
            Space::Global => {
                let missed = self.side_exit(Exit::NoWindow, pc, unspent, Some(address));
                memory::global(self.code, group, address, self.windows, missed)
            }
        }
    }

    fn access(
        &mut self,
        access: &Access,
        Instruction { op, rd, rs2, .. }: Instruction,
        step: Step,
    ) {
        let Self { code, registers, .. } = self;
        let is_word = access.width == Width::Word;
        let Op::Load(_, _, extension) = op else {
            let value =
                if is_word { registers.any_form(code, rs2) } else { registers.bits(code, rs2) };
            return access.store(code, value);
        };
        let outcome = if is_word && step.feeds_float {
            Outcome::Float(access.load(code, registers.floats, extension))
        } else {
            Outcome::Bits(access.load(code, registers.integers, extension))
        };
        registers.write(code, rd, outcome, step.stores_result);
    }

    /// The access is the first of `unspent`.
    fn scatter(&mut self, single: &Group, step: Step, pc: u32, unspent: &'a [Instruction]) {
        let Instruction { op, rd, rs1, rs2, .. } = unspent[0];
        let base = self.registers.bits(self.code, rs1);
        let stored = single.writes.then(|| self.registers.any_form(self.code, rs2));
        let lanes = LaneLoop::begin(self.code, &self.registers, base, stored);
        let base = lanes.base(self.code);
        let host = self.check(single, base, pc, unspent);
        let access = Access { host, offsets: single.offsets(0), width: single.width };
        let Self { code, registers, .. } = self;
        let Op::Load(_, _, extension) = op else {
            let value = lanes.stored(code);
            access.store(code, value);
            return lanes.end(code);
        };
        let value = access.load(code, I32, extension);
        lanes.keep(code, value);
        lanes.end(code);
        let outcome = Outcome::Bits(scattered::loaded(code, registers));
        registers.write(code, rd, outcome, step.stores_result);
    }

    /// The instruction is all that is `unspent`. The interpreter takes it if it ends the warp.
    fn change_mask(&mut self, from: Key, pc: u32, unspent: &'a [Instruction]) {
        let next = from.at(pc.wrapping_add(INSTRUCTION_BYTES));
        let old = masks::current(self.code, &self.registers);
        let mask = masks::next(self.code, &mut self.registers, unspent[0]);
        let is_same = self.code.ins().icmp(IntCC::Equal, mask, old);
        self.when(is_same, |this| this.go_to(from, next));
        let (ends, is_empty) =
            (self.side_exit(Exit::Interpret, pc, unspent, None), self.code.equals(mask, 0));
        memory::leave_if(self.code, is_empty, ends);
        self.code.ins().store(no_trap(), mask, self.frame, offset_of!(Frame, mask) as i32);
        if from.class != Class::One {
            let is_full = self.code.equals(mask, Mask::MAX.into());
            self.when(is_full, |this| this.go_to(from, Key { class: Class::Full, ..next }));
            let lanes = self.code.ins().popcnt(mask);
            let has_several = self.code.ins().icmp_imm_s(IntCC::SignedGreaterThan, lanes, 1);
            self.when(has_several, |this| {
                masks::spread(this.code, &this.registers, mask);
                this.go_to(from, Key { class: Class::Partial, ..next });
            });
        }
        let pc = self.code.constant(I32, next.pc);
        self.leave(Exit::Jump, pc);
    }

    /// `then` ends with a jump.
    fn when(&mut self, condition: Value, then: impl FnOnce(&mut Self)) {
        let (yes, no) = (self.code.create_block(), self.code.create_block());
        self.code.ins().brif(condition, yes, &[], no, &[]);
        self.code.switch_to_block(yes);
        then(self);
        self.code.switch_to_block(no);
    }

    fn jump(&mut self, from: Key, Instruction { op, rd, rs1, rs2, imm, .. }: Instruction, pc: u32) {
        let (target, next) =
            (from.at(pc.wrapping_add(imm)), from.at(pc.wrapping_add(INSTRUCTION_BYTES)));
        let a = self.registers.bits(self.code, rs1);
        let leader = (op == Op::Jalr).then(|| masks::leader(self.code, &mut self.registers, rs1));
        let link = Outcome::Bits(self.constant(next.pc));
        self.registers.write(self.code, rd, link, true);
        let Self { code, registers, .. } = self;
        match (op, leader) {
            (Op::Branch(condition), _) => {
                let b = registers.bits(code, rs2);
                let mut holds =
                    code.each([a, b], |code, [a, b]| integer::compare(code, condition, a, b));
                if registers.class == Class::Partial {
                    let inputs = [holds, registers.active(code)];
                    holds =
                        code.each(inputs, |code, [holds, active]| code.ins().band(holds, active));
                }
                let is_taken = code.any(holds);
                self.when(is_taken, |this| this.go_to(from, target));
                self.go_to(from, next);
            }
            (_, None) => self.go_to(from, target),
            (_, Some(leader)) => {
                let offset = code.constant(I32, imm);
                let target = code.ins().iadd(leader, offset);
                self.leave(Exit::Jump, target);
            }
        }
    }

    fn go_to(&mut self, from: Key, to: Key) {
        match self.labels.get(&to) {
            Some(&label) if to.pc > from.pc => _ = self.code.ins().jump(label, &[]),
            // Every loop has a jump that does not go forward.
            Some(&label) => {
                let (spent, budget) =
                    (self.side_exit(Exit::Jump, to.pc, &[], None), self.code.use_var(self.budget));
                let has_more = self.code.ins().icmp_imm_s(IntCC::SignedGreaterThan, budget, 0);
                self.code.ins().brif(has_more, label, &[], spent, &[]);
            }
            None => {
                let pc = self.code.constant(I32, to.pc);
                self.leave(Exit::Jump, pc);
            }
        }
    }

    /// Counts instructions as run or, with a `sign` of -1, takes that back.
    fn count(&mut self, instructions: &[Instruction], sign: i64) {
        if !instructions.is_empty() {
            let budget = self.code.use_var(self.budget);
            let budget = self.code.ins().iadd_imm_s(budget, -sign * instructions.len() as i64);
            self.code.def_var(self.budget, budget);
            counts::count(self.code, &self.registers, instructions, sign);
        }
    }

    fn side_exit(
        &mut self,
        exit: Exit,
        pc: u32,
        unspent: &'a [Instruction],
        address: Option<Value>,
    ) -> ir::Block {
        let label = self.code.create_block();
        self.code.set_cold_block(label);
        self.side_exits.push(SideExit {
            label,
            class: self.registers.class,
            exit,
            pc,
            unspent,
            address,
        });
        label
    }

    fn leave(&mut self, exit: Exit, pc: Value) {
        let exit = self.code.constant(I32, exit as u32);
        self.code.ins().jump(self.out, &[pc.into(), exit.into()]);
    }

    fn finish(mut self) -> Vec<(FloatOp, Rounding)> {
        let [pc, exit] = [I32; 2].map(|kind| self.code.append_block_param(self.out, kind));
        for SideExit { label, class, exit, pc, unspent, address } in
            std::mem::take(&mut self.side_exits)
        {
            self.code.switch_to_block(label);
            self.registers.class = class;
            self.count(unspent, -1);
            if let Some(address) = address {
                self.code.ins().store(
                    no_trap(),
                    address,
                    self.frame,
                    offset_of!(Frame, address) as i32,
                );
            }
            let pc = self.code.constant(I32, pc);
            self.leave(exit, pc);
        }
        self.code.switch_to_block(self.out);
        let budget = self.code.use_var(self.budget);
        self.code.ins().store(no_trap(), budget, self.frame, offset_of!(Frame, budget) as i32);
        self.code.ins().store(no_trap(), pc, self.frame, offset_of!(Frame, pc) as i32);
        self.code.ins().return_(&[exit]);
        self.floats
    }
}
