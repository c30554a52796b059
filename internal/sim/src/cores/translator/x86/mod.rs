//! Vector code for x86-64, at the host's full width. Cranelift stops at 128 bits.

mod assembler;
mod avx2;
mod avx512;
mod control;
mod float;
mod memory;
mod vectors;

use std::mem::offset_of;

use iced_x86::Code::*;
use iced_x86::Register;
use muon::{FloatOp, Instruction, Op, Rounding, csr};
use rustc_hash::FxHashMap;

use self::assembler::Operand::{Extended, Word};
use self::assembler::*;
pub use self::avx2::Avx2;
pub use self::avx512::Avx512;
use self::control::SideExit;
use self::memory::{Failures, HOST};
use self::vectors::{Second, Target, Vectors};
use super::block::{Block, Class, End, Key, falls_through};
use super::float::operand_count;
use super::native::{Code, Exit, Frame};
use super::plan::{Group, Plan, Step};

/// Those that the caller expects back.
const SAVED: [Register; 3] = [Register::RBX, Register::RBP, Register::R12];

struct Emitter<'a, V> {
    code: Assembler,
    vectors: V,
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

pub fn compile<'a, V: Vectors<'a>>(blocks: &'a [Block], plans: &[Plan]) -> Result<Code, String> {
    let mut code = Assembler::new();
    let groups = plans.iter().map(|plan| plan.groups.len()).max().unwrap_or(0);
    let stack = [Operand::Register(Register::RSP), Extended((groups * size_of::<u64>()) as i32)];
    let starts = Vec::from_iter(blocks.iter().map(|_| code.label()));
    SAVED.into_iter().for_each(|it| code.put(Push_r64, [Operand::Register(it)]));
    code.put(Sub_rm64_imm32, stack);
    code.put(Mov_r64_rm64, [Operand::Register(WINDOWS), RDX]);
    code.put(Mov_r64_rm64, [Operand::Register(SHARED), RCX]);
    code.put(Mov_r64_rm64, [BUDGET, field(offset_of!(Frame, budget))]);
    code.address_of(POOL, Assembler::POOL);
    let vectors = V::enter(&mut code, blocks);
    go_to_first(&mut code, &starts);

    let mut emitter = Emitter {
        out: code.label(),
        code,
        vectors,
        key: blocks.first().ok_or("the region is empty")?.key,
        labels: blocks.iter().map(|block| block.key).zip(starts).collect(),
        side_exits: Vec::new(),
        floats: Vec::new(),
        located: None,
    };
    blocks.iter().zip(plans).for_each(|(block, plan)| emitter.block(block, plan));
    emitter.write_side_exits();

    let Emitter { mut code, mut vectors, out, floats, .. } = emitter;
    code.bind(out);
    vectors.leave(&mut code);
    code.put(Mov_rm32_r32, [field(offset_of!(Frame, pc)), ECX]);
    code.put(Mov_rm64_r64, [field(offset_of!(Frame, budget)), BUDGET]);
    code.put(Add_rm64_imm32, stack);
    SAVED.into_iter().rev().for_each(|it| code.put(Pop_r64, [Operand::Register(it)]));
    code.put(VEX_Vzeroupper, []);
    code.put(Retnq, []);
    Ok(Code { bytes: code.finish()?, floats })
}

/// Goes to the block that the last argument names.
fn go_to_first(code: &mut Assembler, starts: &[Label]) {
    const JUMP_BYTES: u32 = 5;
    let (table, block) = (code.label(), Operand::Register(Register::R8D));
    code.put(Cmp_rm32_imm32, [block, Word(starts.len() as u32)]);
    code.jump(Jae_rel32_64, table);
    code.put(Imul_r32_rm32_imm32, [ECX, block, Word(JUMP_BYTES)]);
    code.address_of(Register::RAX, table);
    code.put(Add_r64_rm64, [RAX, RCX]);
    code.put(Jmp_rm64, [RAX]);
    code.bind(table);
    starts.iter().for_each(|&start| code.jump(Jmp_rel32_64, start));
}

impl<'a, V: Vectors<'a>> Emitter<'a, V> {
    fn block(&mut self, block: &'a Block, plan: &Plan) {
        self.code.bind(self.labels[&block.key]);
        (self.key, self.located) = (block.key, None);
        self.vectors.start_block(block.key.class == Class::Partial);
        self.count(&block.instructions, 1);
        for (index, &step) in plan.steps.iter().enumerate() {
            let (pc, unspent) = (block.pc_of(index), &block.instructions[index..]);
            self.vectors.start_instruction(unspent);
            if !falls_through(unspent[0].op) {
                self.vectors.settle(&mut self.code);
            }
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
        self.vectors.settle(&mut self.code);
        match block.end {
            End::Jump => {}
            End::Next(next) => self.go_to(next),
            End::Interpret(_) => self.leave_at(Exit::Interpret, block.next_pc()),
        }
    }

    fn compute(&mut self, instruction: Instruction, step: Step, pc: u32) {
        let Instruction { op, rd, rs1, rs2, rs3, imm, rounding } = instruction;
        let (code, vectors, to) = (&mut self.code, &mut self.vectors, target(rd, step));
        match op {
            Op::Lui => vectors.constant(code, to, |_| imm << 12),
            Op::Auipc => vectors.constant(code, to, |_| pc.wrapping_add(imm)),
            Op::IntegerImmediate(op) if rs1 == 0 => {
                vectors.constant(code, to, |_| crate::cores::integer::compute(op, 0, imm));
            }
            Op::IntegerImmediate(op) => vectors.integer(code, op, to, rs1, Second::Constant(imm)),
            Op::Integer(op) => vectors.integer(code, op, to, rs1, Second::Register(rs2)),
            Op::Float(op, _) => {
                let how = (op, rounding.unwrap_or(Rounding::NearestEven));
                vectors.float(
                    code,
                    how,
                    to,
                    &[rs1, rs2, rs3][..operand_count(op)],
                    step.stores_flags,
                );
                if step.stores_flags {
                    let number = Word(self.floats.len() as u32);
                    code.put(Mov_rm32_imm32, [field(offset_of!(Frame, float)), number]);
                    code.put(Mov_r32_rm32, [EAX, field(offset_of!(Frame, mask))]);
                    code.put(Mov_rm32_r32, [field(offset_of!(Frame, float_mask)), EAX]);
                    self.floats.push(how);
                }
            }
            Op::Csr(_) | Op::CsrImmediate(_) if imm == csr::LANE => {
                vectors.constant(code, to, |lane| lane as u32);
            }
            Op::Csr(_) | Op::CsrImmediate(_) => {
                vectors.broadcast(code, to, Frame::place_of_csr(imm), imm == csr::MHARTID);
            }
            Op::Fence => code.put(Mfence, []),
            _ => {}
        }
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
            self.vectors.first_lane(&mut self.code, EAX, rs1);
            let failures = self.failures(pc, unspent);
            self.vectors.check_pattern(&mut self.code, rs1, group.pattern, failures.refused);
            memory::locate(&mut self.code, group, imm, failures);
            self.code.put(Mov_rm64_r64, [kept, host]);
        } else if self.located != Some(number) {
            self.code.put(Mov_r64_rm64, [host, kept]);
        }
        self.located = Some(number);
        let offsets = group.offsets(step.distance);
        match op {
            Op::Load(_, width, extension) => {
                self.vectors.load(&mut self.code, target(rd, step), offsets, (width, extension));
            }
            _ => self.vectors.store(&mut self.code, rs2, offsets, group.width),
        }
    }

    /// The same for one that is in no group.
    fn scatter(&mut self, single: &Group, step: Step, pc: u32, unspent: &'a [Instruction]) {
        let Instruction { op, rd, rs1, rs2, imm, .. } = unspent[0];
        self.vectors.spill(&mut self.code, rs1, offset_of!(Frame, bases));
        let failures = self.failures(pc, unspent);
        self.located = None;
        if let Op::Load(_, _, extension) = op {
            memory::scatter(&mut self.code, single, imm, Some(extension), failures);
            self.vectors.take_values(&mut self.code, target(rd, step));
        } else {
            self.vectors.spill(&mut self.code, rs2, offset_of!(Frame, values));
            memory::scatter(&mut self.code, single, imm, None, failures);
        }
    }
}

fn target(register: u8, step: Step) -> Target {
    Target { register, may_be_seen: step.stores_result }
}
