//! Loads and stores, counted in a form that translated code can add to with one instruction.

use std::mem::offset_of;

use muon::{Instruction, Space};
use sequencer::Traffic;

use super::native::Frame;
use crate::cores::core::traffic_of;
use crate::cores::runner::SLICE_EFFORT;

/// For each count. A turn is over long before one of them could reach into the next.
const BITS: u32 = 21;
// A unit of effort moves at most 16 bytes, and a turn may overrun by a region.
const _: () = assert!(2 * 16 * SLICE_EFFORT <= 1 << BITS);

pub const SPACES: [Space; 2] = [Space::Global, Space::Shared];

/// Accesses, bytes read and bytes written, in a word for each of the [`SPACES`].
pub type Packed = [i64; SPACES.len()];

/// The places in the frame that these instructions add to, and how much.
pub fn of_one_lane(instructions: &[Instruction]) -> impl Iterator<Item = (usize, i64)> {
    let words: Packed = SPACES.map(|wanted| {
        let all = instructions.iter().filter_map(|instruction| traffic_of(instruction.op));
        all.filter(|(space, _)| *space == wanted)
            .map(|(_, each)| {
                (each.accesses | each.read << BITS | each.written << (2 * BITS)) as i64
            })
            .sum()
    });
    (offset_of!(Frame, traffic)..)
        .step_by(size_of::<i64>())
        .zip(words)
        .filter(|(_, word)| *word != 0)
}

#[inline]
pub fn unpack(word: i64) -> Traffic {
    let count = |place: u32| word as u64 >> (place * BITS) & ((1 << BITS) - 1);
    Traffic { accesses: count(0), read: count(1), written: count(2) }
}
