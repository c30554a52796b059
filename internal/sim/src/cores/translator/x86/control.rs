//! The ways out of a block, and the counting that goes with them.

use std::mem::offset_of;

use iced_x86::Code::*;
use iced_x86::Register;
use muon::chip::{INSTRUCTION_BYTES, LANES};
use muon::{Instruction, Op};

use super::Emitter;
use super::assembler::Operand::{Extended, Memory, Wide, Word};
use super::assembler::*;
use super::vectors::{Target, Vectors};
use crate::cores::translator::block::{Class, Key};
use crate::cores::translator::native::{Exit, Frame};
use crate::cores::translator::traffic;
use crate::cores::warp::Mask;

const ALL_LANES: Operand = Word(Mask::MAX as u32);
const MASK: Operand = Memory(FRAME, Register::None, 1, offset_of!(Frame, mask) as i32);

/// A way out of the region, which is written after all that usually runs.
pub struct SideExit<'a> {
    label: Label,
    from: Key,
    exit: Exit,
    pc: u32,
    /// Instructions of the block that have been counted but have not run.
    unspent: &'a [Instruction],
    unsettled: u32,
}

impl<'a, V: Vectors<'a>> Emitter<'a, V> {
    pub(super) fn jump(&mut self, Instruction { op, rd, rs1, rs2, imm, .. }: Instruction, pc: u32) {
        let [target, next] =
            [imm, INSTRUCTION_BYTES].map(|offset| self.key.at(pc.wrapping_add(offset)));
        if op == Op::Jalr {
            self.leader(rs1);
        }
        if rd != 0 {
            let link = Target { register: rd, may_be_seen: true };
            self.vectors.constant(&mut self.code, link, |_| next.pc);
        }
        match op {
            Op::Branch(condition) => {
                let is_inverted = self.vectors.compare(&mut self.code, condition, [rs1, rs2]);
                self.keep_active(is_inverted);
                self.unless(Je_rel32_64, |this| this.go_to(target));
                self.go_to(next);
            }
            Op::Jal => self.go_to(target),
            _ => {
                self.code.put(Lea_r32_m, [ECX, at(Register::RDX, imm as i32)]);
                self.leave(Exit::Jump);
            }
        }
    }

    /// The instruction is all that is `unspent`. The interpreter takes it if it ends the warp.
    pub(super) fn change_mask(&mut self, pc: u32, unspent: &'a [Instruction]) {
        let (Instruction { op, rs1, rs2, .. }, next) =
            (unspent[0], self.key.at(pc.wrapping_add(INSTRUCTION_BYTES)));
        if let Op::Predicate { keep } = op {
            self.leader(rs2);
            self.vectors.lowest_bits(&mut self.code, rs1);
            self.keep_active(!keep);
            self.code.put(Cmovne_r32_rm32, [EDX, EAX]);
        } else {
            self.leader(rs1);
        }
        let ends = self.side_exit(Exit::Interpret, pc, unspent);
        self.code.put(And_rm32_imm32, [EDX, ALL_LANES]);
        self.code.jump(Je_rel32_64, ends);
        self.code.put(Cmp_r32_rm32, [EDX, MASK]);
        self.unless(Jne_rel32_64, |this| this.go_to(next));
        self.code.put(Mov_rm32_r32, [MASK, EDX]);
        self.vectors.follow_mask(&mut self.code);
        self.code.put(Cmp_rm32_imm32, [EDX, ALL_LANES]);
        self.unless(Jne_rel32_64, |this| this.go_to(Key { class: Class::Full, ..next }));
        self.code.put(Lea_r32_m, [EAX, at(Register::RDX, -1)]);
        self.code.put(Test_rm32_r32, [EAX, EDX]);
        self.unless(Jne_rel32_64, |this| this.leave_at(Exit::Jump, next.pc));
        self.go_to(Key { class: Class::Partial, ..next });
    }

    /// Gives `EDX` a register's value in the lowest active lane.
    fn leader(&mut self, register: u8) {
        if self.key.class == Class::Full {
            return self.vectors.first_lane(&mut self.code, EDX, register);
        }
        let values = offset_of!(Frame, values);
        self.vectors.spill(&mut self.code, register, values);
        self.code.put(Tzcnt_r32_rm32, [EDX, MASK]);
        self.code.put(
            Mov_r32_rm32,
            [EDX, Memory(FRAME, Register::RDX, size_of::<u32>() as u32, values as i32)],
        );
    }

    /// Leaves the bits of the active lanes in `EAX`, and the zero flag set if there are none.
    fn keep_active(&mut self, inverts: bool) {
        if inverts {
            self.code.put(Not_rm32, [EAX]);
        }
        self.code.put(And_r32_rm32, [EAX, MASK]);
    }

    /// `then` ends with a jump.
    fn unless(&mut self, skip: iced_x86::Code, then: impl FnOnce(&mut Self)) {
        let after = self.code.label();
        self.code.jump(skip, after);
        then(self);
        self.code.bind(after);
    }

    pub(super) fn go_to(&mut self, to: Key) {
        match self.labels.get(&to) {
            Some(&label) if to.pc > self.key.pc => return self.code.jump(Jmp_rel32_64, label),
            // Every loop has a jump that does not go forward.
            Some(&label) => {
                self.code.put(Test_rm64_r64, [BUDGET, BUDGET]);
                self.code.jump(Jg_rel32_64, label);
            }
            None => {}
        }
        self.leave_at(Exit::Jump, to.pc);
    }

    /// Counts instructions as run or, with a `sign` of -1, takes that back.
    pub(super) fn count(&mut self, instructions: &[Instruction], sign: i32) {
        let (count, is_partial) =
            (sign * instructions.len() as i32, self.key.class == Class::Partial);
        let code = &mut self.code;
        code.put(Sub_rm64_imm32, [BUDGET, Extended(count)]);
        if is_partial {
            code.put(Popcnt_r32_rm32, [ECX, MASK]);
            code.put(Lea_r64_m, [RAX, at(Register::RCX, -(LANES as i32))]);
            code.put(Imul_r64_rm64_imm32, [RAX, RAX, Extended(-count)]);
            code.put(Add_rm64_r64, [field(offset_of!(Frame, idle_lanes)), RAX]);
        }
        for (place, word) in traffic::of_one_lane(instructions) {
            let lanes = if is_partial { 1 } else { LANES as i64 };
            code.put(Mov_r64_imm64, [RAX, Wide(word * lanes * i64::from(sign))]);
            if is_partial {
                code.put(Imul_r64_rm64, [RAX, RCX]);
            }
            code.put(Add_rm64_r64, [field(place), RAX]);
        }
    }

    pub(super) fn side_exit(&mut self, exit: Exit, pc: u32, unspent: &'a [Instruction]) -> Label {
        let (label, unsettled) = (self.code.label(), self.vectors.unsettled());
        self.side_exits.push(SideExit { label, from: self.key, exit, pc, unspent, unsettled });
        label
    }

    /// The way out follows them.
    pub(super) fn write_side_exits(&mut self) {
        let common = self.code.label();
        for it in std::mem::take(&mut self.side_exits) {
            self.key = it.from;
            self.code.bind(it.label);
            self.code.put(Mov_rm32_r32, [field(offset_of!(Frame, address)), EAX]);
            self.count(it.unspent, -1);
            for (register, value) in [(EAX, it.exit as u32), (ECX, it.pc), (EDX, it.unsettled)] {
                self.code.put(Mov_r32_imm32, [register, Word(value)]);
            }
            self.code.jump(Jmp_rel32_64, common);
        }
        self.code.bind(common);
        self.vectors.settle_some(&mut self.code);
    }

    pub(super) fn leave_at(&mut self, exit: Exit, pc: u32) {
        self.code.put(Mov_r32_imm32, [ECX, Word(pc)]);
        self.leave(exit);
    }

    /// The PC is in `ECX`.
    fn leave(&mut self, exit: Exit) {
        self.code.put(Mov_r32_imm32, [EAX, Word(exit as u32)]);
        self.code.jump(Jmp_rel32_64, self.out);
    }
}
