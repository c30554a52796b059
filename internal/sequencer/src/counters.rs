//! Which counters a queue has, and what a dispatch adds to them.

use uapi::init;
use uapi::packet::*;

use crate::hardware::Tally;

/// What the sequencer counts by itself.
const OWN: [usize; 4] =
    [COUNTER_DISPATCHES, COUNTER_TRANSFER_BYTES, COUNTER_CORES_NS, COUNTER_COPY_NS];
const ESTIMATED: [usize; 2] = [COUNTER_WARP_SLOTS, COUNTER_TLB_HITS];

/// All at zero.
pub fn new(keeps_tally: bool) -> Counters {
    let mask = |counters: &[usize]| counters.iter().map(|counter| 1 << counter).sum::<u32>();
    let tallied = of_tally(&Tally::default()).map(|(counter, _)| counter);
    let present = mask(&OWN) | if keeps_tally { mask(&tallied) } else { 0 };
    init!(Counters { present, estimated: present & mask(&ESTIMATED) })
}

/// Counters, each with its increase.
#[inline]
pub fn of_tally(tally: &Tally) -> [(usize, u64); 10] {
    [
        (COUNTER_WARP_INSTRUCTIONS, tally.warp_instructions),
        (COUNTER_LANE_INSTRUCTIONS, tally.lane_instructions),
        (COUNTER_PASSES, tally.passes),
        (COUNTER_WARP_SLOTS, tally.warp_slots),
        (COUNTER_GLOBAL_READ, tally.global.read),
        (COUNTER_GLOBAL_WRITTEN, tally.global.written),
        (COUNTER_SHARED_READ, tally.shared.read),
        (COUNTER_SHARED_WRITTEN, tally.shared.written),
        (COUNTER_TLB_HITS, tally.global.accesses.saturating_sub(tally.tlb_misses)),
        (COUNTER_TLB_MISSES, tally.tlb_misses),
    ]
}
