//! What a queue has done.

use uapi::packet::{self, *};
use zerocopy::IntoBytes;

use crate::{Buffer, Result};

/// A queue's totals, as [`Command::sample`](crate::Command::sample) writes them. A counter that
/// the device lacks is `None`. A dispatch that faults adds nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counters(packet::Counters);

impl Counters {
    /// Bytes in a sample.
    pub const SIZE: usize = size_of::<packet::Counters>();

    /// Reads the sample at the start of `buffer`.
    pub fn read(buffer: &Buffer) -> Result<Self> {
        let mut sample = packet::Counters::default();
        buffer.read(0, sample.as_mut_bytes()).map(|()| Self(sample))
    }

    fn get(&self, counter: usize) -> Option<u64> {
        (self.0.present & (1 << counter) != 0).then_some(self.0.values[counter])
    }

    /// Dispatches that ran to their end.
    pub fn dispatches(&self) -> Option<u64> {
        self.get(COUNTER_DISPATCHES)
    }

    /// Instructions, counted once a warp.
    pub fn warp_instructions(&self) -> Option<u64> {
        self.get(COUNTER_WARP_INSTRUCTIONS)
    }

    /// Instructions, counted once for each active lane.
    pub fn lane_instructions(&self) -> Option<u64> {
        self.get(COUNTER_LANE_INSTRUCTIONS)
    }

    /// Warps that ended with a verdict of zero. Any other verdict is a fault.
    pub fn passes(&self) -> Option<u64> {
        self.get(COUNTER_PASSES)
    }

    /// Bytes that copies and fills have written.
    pub fn transfer_bytes(&self) -> Option<u64> {
        self.get(COUNTER_TRANSFER_BYTES)
    }
}
