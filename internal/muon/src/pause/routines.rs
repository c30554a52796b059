//! The instructions that save a warp and restore it. They work wherever the image is loaded.

use std::collections::BTreeMap;

use super::{RECORD_BYTES, REGISTERS, RESUME, Records, SHARED, WORKGROUP};
use crate::chip::{INSTRUCTION_BYTES, LANES, LINE_BYTES};
use crate::instruction::{Condition, Instruction, IntegerOp, Op, Space};
use crate::launch::{self, GROUP_SHARED, RESERVED_SHARED_BYTES, SHARED_WINDOW, TEST};

use crate::shorthand::{self, immediate, integer, read_csr, relative, with};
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

/// A pause on all lanes keeps its mask and its way back there instead.
const SAVED_MASK: u32 = SPILLS[0].1;
const WAY_BACK: u32 = SPILLS[1].1;

/// Where a warp pauses, and so what it has to keep.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// In code for one lane, where any register may be live.
    Anywhere,
    /// At the top of a loop, with any lanes active. Only `TEST` is free there.
    OnLanes { shared_lines: u32 },
    /// At the first instruction of a function, where the temporaries are free.
    OnEntry,
    /// At one that sets a function's result, which becomes a function that pauses.
    Offered,
}

pub struct Routines {
    /// Of the first instruction, which starts the routine that saves.
    offset: u32,
    records: Records,
    must_fence: bool,
    code: Vec<Instruction>,
    /// Those for all lanes, by the lines of shared memory that they keep.
    saves: BTreeMap<u32, u32>,
    /// By the lanes and the registers that they restore.
    resumes: BTreeMap<(Kind, u32, u64), u32>,
}

impl Routines {
    pub fn new(offset: u32, records: Records, must_fence: bool) -> Self {
        let mut routines = Self {
            offset,
            records,
            must_fence,
            code: Vec::new(),
            saves: BTreeMap::new(),
            resumes: BTreeMap::new(),
        };
        routines.save();
        routines
    }

    pub fn finish(self) -> Option<Vec<u8>> {
        shorthand::encode(&self.code)
    }

    /// Gives what replaces the instruction at `place`.
    pub fn pause(&mut self, kind: Kind, place: u32) -> Option<u64> {
        let save = match kind {
            Kind::OnLanes { shared_lines } => self.save_lanes(shared_lines),
            _ => self.offset,
        };
        let start = self.here();
        match kind {
            Kind::Anywhere => {
                self.code.extend(SPILLS.map(|(register, offset)| store(register, GROUP, offset)));
                self.jump(LINK, save);
                self.code.extend(SPILLS.map(|(register, offset)| load(register, GROUP, offset)));
            }
            Kind::OnLanes { .. } => self.jump(TEST, save),
            Kind::OnEntry => self.jump(LINK, save),
            Kind::Offered => {
                self.jump(LINK, save);
                self.code.push(with(Op::Jalr, 0, RA, 0));
                return relative(Op::Auipc, A0, place, start).encode();
            }
        }
        self.jump(0, place);
        relative(Op::Jal, 0, place, start).encode()
    }

    /// Ends the warp, which will go on at `LINK`.
    fn save(&mut self) {
        self.find_record(RECORD);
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

    /// Gives a routine that does the same for all lanes, of which the active ones go on at `TEST`.
    fn save_lanes(&mut self, shared_lines: u32) -> u32 {
        if let Some(&entry) = self.saves.get(&shared_lines) {
            return entry;
        }
        let entry = self.here();
        self.code.extend([
            store(TEST, GROUP, WAY_BACK),
            read_csr(TEST, csr::LANE_MASK),
            store(TEST, GROUP, SAVED_MASK),
        ]);
        self.set_lanes(TEST, LANES as u32);
        self.find_record(TEST);
        let others = (1..launch::REGISTERS as u8).filter(|&register| register != TEST);
        self.code.extend(others.map(|register| store(register, TEST, slot(register))));
        // In its place goes whether the lane is active.
        self.code.extend([
            load(LINK, GROUP, SAVED_MASK),
            read_csr(RECORD, csr::LANE),
            integer(IntegerOp::Srl, LINK, LINK, RECORD),
            immediate(IntegerOp::And, LINK, LINK, 1),
            store(LINK, TEST, slot(TEST)),
        ]);
        for (from, to) in
            [(WAY_BACK, RESUME), (0, WORKGROUP), (4, WORKGROUP + 4), (8, WORKGROUP + 8)]
        {
            self.code.extend([load(LINK, GROUP, from), store(LINK, TEST, to)]);
        }
        for (from, to) in self.find_shared(shared_lines) {
            self.code.extend([
                shorthand::load(Space::Shared, LINK, RECORD, from),
                store(LINK, TEST, to),
            ]);
        }
        self.end_warp();
        self.saves.insert(shared_lines, entry);
        entry
    }

    /// Gives where the lane's word of each line is: from `RECORD` in shared memory, and in its record.
    fn find_shared(&mut self, lines: u32) -> impl Iterator<Item = (u32, u32)> + use<> {
        self.code.extend([
            load(RECORD, GROUP, GROUP_SHARED),
            read_csr(LINK, csr::LANE),
            immediate(IntegerOp::Sll, LINK, LINK, 2),
            integer(IntegerOp::Add, RECORD, RECORD, LINK),
        ]);
        let start = RESERVED_SHARED_BYTES.wrapping_sub(SHARED_WINDOW);
        (0..lines).map(move |line| (start + line * LINE_BYTES, SHARED + 4 * line))
    }

    fn end_warp(&mut self) {
        match self.must_fence {
            true => self.code.extend(fence::end_warp(LINK)),
            false => self.code.push(Instruction::new(Op::SetMask)),
        }
    }

    /// Gives the entry of a later turn. It restores only `registers`, since each one that a warp
    /// writes is one fewer for the core's other warps.
    pub fn resume(&mut self, kind: Kind, lanes: u32, registers: u64) -> u32 {
        if let Some(&entry) = self.resumes.get(&(kind, lanes, registers)) {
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
        self.set_lanes(LINK, 1);
        self.find_record(RECORD);
        self.code.push(load(LINK, RECORD, RESUME));
        let branch = relative(Op::Branch(Condition::Eq), 0, self.here(), has_ended);
        self.code.push(Instruction { rs1: LINK, ..branch });

        self.set_lanes(LINK, lanes);
        let written =
            (1..launch::REGISTERS as u8).filter(|register| registers & 1 << register != 0);
        match kind {
            Kind::OnLanes { shared_lines } => self.restore_lanes(shared_lines, written),
            _ => self.restore(written),
        }
        self.resumes.insert((kind, lanes, registers), entry);
        entry
    }

    fn restore(&mut self, written: impl Iterator<Item = u8>) {
        self.find_record(RECORD);
        let restored =
            written.filter(|&register| register < TEST && ![LINK, RECORD].contains(&register));
        self.code.extend(restored.map(|register| load(register, RECORD, slot(register))));
        self.code.extend([
            load(LINK, RECORD, RESUME),
            store(0, RECORD, RESUME),
            with(Op::Jalr, 0, LINK, 0),
        ]);
    }

    fn restore_lanes(&mut self, shared_lines: u32, written: impl Iterator<Item = u8>) {
        self.find_record(TEST);
        for (to, from) in self.find_shared(shared_lines) {
            self.code.extend([
                load(LINK, TEST, from),
                shorthand::store(Space::Shared, LINK, RECORD, to),
            ]);
        }
        self.code.extend([Instruction::new(Op::FenceShared), store(0, TEST, RESUME)]);
        let restored = written.filter(|&register| register != TEST).chain([TEST]);
        self.code.extend(restored.map(|register| load(register, TEST, slot(register))));
        self.code.extend([
            with(Op::Predicate { keep: true }, 0, TEST, 0),
            load(TEST, GROUP, WAY_BACK),
            with(Op::Jalr, 0, TEST, 0),
        ]);
    }

    fn set_lanes(&mut self, spare: u8, lanes: u32) {
        let mask = immediate(IntegerOp::Add, spare, 0, (1 << lanes) - 1);
        self.code.extend([mask, with(Op::SetMask, 0, spare, 0)]);
    }

    fn find_record(&mut self, register: u8) {
        let lanes_with_records = self.records.stride / RECORD_BYTES;
        self.code.extend([
            read_csr(register, csr::MHARTID),
            immediate(
                IntegerOp::Srl,
                register,
                register,
                (LANES as u32 / lanes_with_records).ilog2(),
            ),
            immediate(IntegerOp::Sll, register, register, RECORD_BYTES.ilog2()),
            immediate(IntegerOp::Add, register, register, self.records.address),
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
