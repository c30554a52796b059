//! Which counters a queue has, and what a dispatch adds to them.

use uapi::init;
use uapi::packet::*;

use crate::hardware::DispatchStats;

/// What the sequencer counts by itself.
const OWN: [usize; 4] =
    [COUNTER_DISPATCHES, COUNTER_TRANSFER_BYTES, COUNTER_CORES_NS, COUNTER_COPY_NS];
const ESTIMATED: [usize; 2] = [COUNTER_WARP_SLOTS, COUNTER_TLB_HITS];

/// All at zero.
pub fn new(keeps_tally: bool) -> Counters {
    let mask = |counters: &[usize]| counters.iter().map(|counter| 1 << counter).sum::<u32>();
    let tallied = of_stats(&DispatchStats::default()).map(|(counter, _)| counter);
    let present = mask(&OWN) | if keeps_tally { mask(&tallied) } else { 0 };
    init!(Counters { present, estimated: present & mask(&ESTIMATED) })
}

/// Counters, each with its increase.
#[inline]
pub fn of_stats(stats: &DispatchStats) -> [(usize, u64); 10] {
    [
        (COUNTER_WARP_INSTRUCTIONS, stats.warp_instructions),
        (COUNTER_LANE_INSTRUCTIONS, stats.lane_instructions),
        (COUNTER_PASSES, stats.passes),
        (COUNTER_WARP_SLOTS, stats.warp_slots),
        (COUNTER_GLOBAL_READ, stats.global.read),
        (COUNTER_GLOBAL_WRITTEN, stats.global.written),
        (COUNTER_SHARED_READ, stats.shared.read),
        (COUNTER_SHARED_WRITTEN, stats.shared.written),
        (COUNTER_TLB_HITS, stats.global.accesses.saturating_sub(stats.tlb_misses)),
        (COUNTER_TLB_MISSES, stats.tlb_misses),
    ]
}
