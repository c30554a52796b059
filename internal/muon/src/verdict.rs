//! How a verdict reaches the host of Radiance as built, where `tohost` only ends its warp.
//!
//! A loader replaces each `tohost` with a jump to code that first leaves a record in page zero. So
//! it works for any file, whoever linked it. The last store of a warp is read back, since the chip
//! would end the warp without waiting for it. A load from the same set then pushes the record out of
//! the cache, so that the host sees a failure while other warps still wait for this one.

use crate::chip::{DATA_CACHE_LINES, INSTRUCTION_BYTES, LANES, LINE_BYTES};
use crate::csr;
use crate::image::{Image, ImageKind, Segment, SymbolKind};
use crate::instruction::IntegerOp::{Add, And, Sll, Srl, Sub};
use crate::instruction::Space::Global;
use crate::instruction::{Condition, Instruction, Op};
use crate::shorthand::*;

/// The first warp's record. Two warps of a core share a cache line, and two cores do not.
pub const RECORDS: u32 = 0xc00;
/// From one warp's to the next.
pub const RECORD_BYTES: u32 = 32;

/// `t0`, `t1`, `a0` and `a1`. Nearly every warp has written them, so they cost its core no more.
const SPARE: [u8; 4] = [5, 6, 10, 11];

/// What a warp has left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    /// Its first verdict other than zero, or else zero.
    pub verdict: u32,
    /// Of the `tohost`.
    pub pc: u32,
    /// The `mhartid` of the leader.
    pub hart: u32,
    /// The leader's `x1`, `x2`, `x3` and `x8`.
    pub registers: [u32; 4],
}

impl Record {
    /// `None` if the words are still the zeroes that the host wrote.
    pub fn read(words: [u32; 8]) -> Option<Self> {
        let [verdict, pc, hart, registers @ .., _] = words;
        (pc != 0).then_some(Self { verdict, pc, hart, registers })
    }
}

/// The `tohost` instructions of an image: each one's address and register.
pub struct Reports(Vec<(u32, u8)>);

impl Reports {
    /// Finds them. A word that only looks like one is left alone if the word before it is no
    /// instruction, or if it lies in a variable.
    pub fn new(image: &Image) -> Self {
        let is_data = |address| {
            image
                .symbols
                .containing(address)
                .is_some_and(|it| it.kind == SymbolKind::Data && it.size > 0)
        };
        let mut found = Vec::new();
        for segment in code(image) {
            let mut follows_code = true;
            for (address, word) in segment.words() {
                let instruction = Instruction::decode(word);
                let report = instruction
                    .filter(|it| it.op == Op::ToHost && follows_code && !is_data(address));
                found.extend(report.map(|it| (address, it.rs1)));
                follows_code = instruction.is_some();
            }
        }
        Self(found)
    }

    /// Whether there is none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The code that goes to `address`, whose size does not depend on that, and the jump that
    /// replaces each instruction. The segments lie `shift` bytes above their own addresses.
    pub fn record(&self, address: u32, shift: u32) -> (Vec<Instruction>, Vec<(u32, Instruction)>) {
        let ([verdict, pc, ..], mut code, mut jumps) = (SPARE, leave_record(), Vec::new());
        for &(place, register) in &self.0 {
            let (place, start) = (place + shift, address + code.len() as u32 * INSTRUCTION_BYTES);
            code.extend([immediate(Add, verdict, register, 0), constant(pc, place), jump(address)]);
            jumps.push((place, jump(start)));
        }
        (code, jumps)
    }
}

/// A fused file does not say which segments are code, so there it takes a jump from the first one.
fn code(image: &Image) -> Vec<&Segment> {
    let mut others = Vec::from_iter(image.segments.iter().filter(|segment| segment.is_code));
    if image.kind != ImageKind::Fused || others.is_empty() {
        return others;
    }
    let (mut reached, mut done) = (vec![others.remove(0)], 0);
    while let Some(&segment) = reached.get(done) {
        for (address, word) in segment.words() {
            if let Some(Instruction { op: Op::Jal, imm, .. }) = Instruction::decode(word) {
                reached.extend(
                    others.extract_if(.., |it| it.range().contains(&address.wrapping_add(imm))),
                );
            }
        }
        done += 1;
    }
    reached
}

fn leave_record() -> Vec<Instruction> {
    let [verdict, pc, record, spare] = SPARE;
    let fields = [verdict, pc, spare, 1, 2, 3, 8];
    let stores = fields.iter().zip((RECORDS..).step_by(4).take(fields.len()));
    let mut code = vec![
        read_csr(record, csr::LANE_MASK),
        integer(Sub, spare, 0, record),
        integer(And, record, record, spare),
        with(Op::SetMask, 0, record, 0),
        read_csr(record, csr::MHARTID),
        immediate(Srl, record, record, LANES.ilog2()),
        immediate(Sll, record, record, RECORD_BYTES.ilog2()),
        load(Global, spare, record, RECORDS),
        branch(Condition::Ne, spare, fields.len() as isize + 2),
        read_csr(spare, csr::MHARTID),
    ];
    // The verdict goes last, so that a host which finds it finds the rest too.
    let stores = Vec::from_iter(stores.map(|(&field, at)| store(Global, field, record, at)));
    code.extend(stores.into_iter().rev());
    code.extend([
        load(Global, verdict, record, RECORDS),
        // This makes the next load wait for that one.
        integer(And, spare, verdict, 0),
        integer(Add, spare, spare, record),
        load(Global, spare, spare, RECORDS + DATA_CACHE_LINES as u32 * LINE_BYTES),
        with(Op::ToHost, 0, verdict, 0),
    ]);
    code
}

#[cfg(all(test, feature = "write"))]
mod tests {
    use super::*;

    #[test]
    fn data_that_looks_like_a_report_is_left_alone() {
        let mut image = crate::assemble("tohost t0; .quad 0, 0x73; .data; .quad 0x73").unwrap();
        (image.kind, image.segments[1].is_code) = (ImageKind::Fused, true);
        assert_eq!(Reports::new(&image).0, [(crate::chip::RESET_PC, 5)]);
    }
}
