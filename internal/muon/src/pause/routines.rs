//! The instructions that save a warp and restore it. They work wherever the image is loaded.

use std::collections::BTreeMap;

use super::{RECORD_BYTES, REGISTERS, RESUME, Records, WORKGROUP};
use crate::chip::{INSTRUCTION_BYTES, LANES};
use crate::instruction::{Condition, Instruction, IntegerOp, Op, Space};

use crate::shorthand::{self, immediate, read_csr, relative, with};
use crate::{csr, fence};

const RA: u8 = 1;
/// `tp`, which points to the `struct muon_group_` of `muon.h`.
const GROUP: u8 = 4;
/// `t0` and `t1`, the only registers that these routines need for themselves.
const LINK: u8 = 5;
const RECORD: u8 = 6;
const A0: u8 = 10;
/// Where those two wait: in the group's `warp` and `warps`, which IREE's code never reads.
const SPILLS: [(u8, u32); 2] = [(LINK, 24), (RECORD, 28)];

pub struct Routines {
    /// Of the first instruction, which starts the routine that saves.
    offset: u32,
    records: Records,
    must_fence: bool,
    code: Vec<Instruction>,
    /// By the lanes and the registers that they restore.
    resumes: BTreeMap<(u32, u32), u32>,
}

impl Routines {
    pub fn new(offset: u32, records: Records, must_fence: bool) -> Self {
        let mut routines =
            Self { offset, records, must_fence, code: Vec::new(), resumes: BTreeMap::new() };
        routines.save();
        routines
    }

    pub fn finish(self) -> Option<Vec<u8>> {
        shorthand::encode(&self.code)
    }

    /// Gives what replaces the instruction at `place` in IREE's code, where any register may be live.
    pub fn pause_anywhere(&mut self, place: u32) -> Option<u64> {
        let start = self.here();
        self.code.extend(SPILLS.map(|(register, offset)| store(register, GROUP, offset)));
        self.jump(LINK, self.offset);
        self.code.extend(SPILLS.map(|(register, offset)| load(register, GROUP, offset)));
        self.jump(0, place);
        relative(Op::Jal, 0, place, start).encode()
    }

    /// The same for the first instruction of a function, where the temporaries are free.
    pub fn pause_on_entry(&mut self, place: u32) -> Option<u64> {
        let start = self.here();
        self.jump(LINK, self.offset);
        self.jump(0, place);
        relative(Op::Jal, 0, place, start).encode()
    }

    /// The same for one that sets a function's result, which becomes a function that pauses.
    pub fn offer(&mut self, place: u32) -> Option<u64> {
        let start = self.here();
        self.jump(LINK, self.offset);
        self.code.push(with(Op::Jalr, 0, RA, 0));
        relative(Op::Auipc, A0, place, start).encode()
    }

    /// Ends the warp, which will go on at `LINK`.
    fn save(&mut self) {
        self.find_record();
        self.code.push(store(LINK, RECORD, RESUME));
        let others = (1..32).filter(|register| ![LINK, RECORD].contains(register));
        self.code.extend(others.map(|register| store(register, RECORD, slot(register))));
        // These are only for the device, which looks for a change in them.
        let id = [0, 4, 8].map(|offset| (offset, WORKGROUP + offset));
        let spills = SPILLS.map(|(register, offset)| (offset, slot(register)));
        for (from, to) in id.into_iter().chain(spills) {
            self.code.extend([load(LINK, GROUP, from), store(LINK, RECORD, to)]);
        }
        self.end_warp();
    }

    fn end_warp(&mut self) {
        match self.must_fence {
            true => self.code.extend(fence::end_warp(LINK)),
            false => self.code.push(Instruction::new(Op::SetMask)),
        }
    }

    /// Gives the entry of a later turn. It restores only `registers`, since each one that a warp
    /// writes is one fewer for the core's other warps.
    pub fn resume(&mut self, lanes: u32, registers: u32) -> u32 {
        if let Some(&entry) = self.resumes.get(&(lanes, registers)) {
            return entry;
        }
        let has_ended = self.here();
        self.end_warp();

        let entry = self.here();
        self.code.extend(fence::clear_flags(LINK));
        self.code.extend([
            read_csr(LINK, csr::WARPS),
            with(Op::Auipc, RECORD, 0, 2 * INSTRUCTION_BYTES),
            Instruction { rs1: LINK, rs2: RECORD, ..Instruction::new(Op::Spawn) },
        ]);
        // Only the first lane's record says whether the warp has paused.
        self.set_lanes(1);
        self.find_record();
        self.code.push(load(LINK, RECORD, RESUME));
        let branch = relative(Op::Branch(Condition::Eq), 0, self.here(), has_ended);
        self.code.push(Instruction { rs1: LINK, ..branch });

        self.set_lanes(lanes);
        self.find_record();
        let restored = (1..32).filter(|&register| {
            registers & 1 << register != 0 && ![LINK, RECORD].contains(&register)
        });
        self.code.extend(restored.map(|register| load(register, RECORD, slot(register))));
        self.code.extend([
            load(LINK, RECORD, RESUME),
            store(0, RECORD, RESUME),
            with(Op::Jalr, 0, LINK, 0),
        ]);
        self.resumes.insert((lanes, registers), entry);
        entry
    }

    fn set_lanes(&mut self, lanes: u32) {
        let mask = immediate(IntegerOp::Add, LINK, 0, (1 << lanes) - 1);
        self.code.extend([mask, with(Op::SetMask, 0, LINK, 0)]);
    }

    fn find_record(&mut self) {
        let lanes_with_records = self.records.stride / RECORD_BYTES;
        self.code.extend([
            read_csr(RECORD, csr::MHARTID),
            immediate(IntegerOp::Srl, RECORD, RECORD, (LANES as u32 / lanes_with_records).ilog2()),
            immediate(IntegerOp::Sll, RECORD, RECORD, RECORD_BYTES.ilog2()),
            immediate(IntegerOp::Add, RECORD, RECORD, self.records.address),
        ]);
    }

    fn jump(&mut self, link: u8, target: u32) {
        self.code.push(relative(Op::Jal, link, self.here(), target));
    }

    fn here(&self) -> u32 {
        self.offset.wrapping_add((self.code.len() as u32).wrapping_mul(INSTRUCTION_BYTES))
    }
}

fn slot(register: u8) -> u32 {
    REGISTERS + 4 * u32::from(register)
}

fn load(register: u8, base: u8, offset: u32) -> Instruction {
    shorthand::load(Space::Global, register, base, offset)
}

fn store(register: u8, base: u8, offset: u32) -> Instruction {
    shorthand::store(Space::Global, register, base, offset)
}
