//! What a queue has done.

use libnpu::Buffer;

use crate::error::{Status, guard};
use crate::handle::Shared;
use crate::pointer::SizedOut;

constants! {
    HAS_DISPATCHES: u64 = 0x1;
    HAS_WARP_INSTRUCTIONS: u64 = 0x2;
    HAS_LANE_INSTRUCTIONS: u64 = 0x4;
    HAS_PASSES: u64 = 0x8;
    HAS_TRANSFER_BYTES: u64 = 0x10;
}

structs! {
    Counters = npu_counters_t, first 56 bytes {
        struct_size: usize,
        present: u64,
        dispatches: u64,
        warp_instructions: u64,
        lane_instructions: u64,
        passes: u64,
        transfer_bytes: u64,
    }
}

#[unsafe(no_mangle)]
extern "C" fn npu_counters_read(buffer: Shared<Buffer>, counters: SizedOut<Counters>) -> Status {
    guard(|| {
        let (sample, mut present) = (libnpu::Counters::read(buffer.get("buffer")?)?, 0);
        let mut take = |counter: Option<u64>, bit| counter.inspect(|_| present |= bit).unwrap_or(0);
        let found = Counters {
            struct_size: 0,
            dispatches: take(sample.dispatches(), HAS_DISPATCHES),
            warp_instructions: take(sample.warp_instructions(), HAS_WARP_INSTRUCTIONS),
            lane_instructions: take(sample.lane_instructions(), HAS_LANE_INSTRUCTIONS),
            passes: take(sample.passes(), HAS_PASSES),
            transfer_bytes: take(sample.transfer_bytes(), HAS_TRANSFER_BYTES),
            present,
        };
        counters.set("counters", found)
    })
}

#[test]
fn a_sample_is_as_long_as_listed() {
    crate::mirror::is_listed(format!("constant NPU_SAMPLE_BYTES = {}", libnpu::Counters::SIZE));
}
