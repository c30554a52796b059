//! Works out from the code how much stack and how many registers an export needs.

use super::emit::Text;
use super::ir::{FunctionId, Module, TEST, flow};
use super::passes::stack::{self, Depth};
use crate::instruction::{Format, Op};

pub struct Usage<'a> {
    text: &'a Text<'a>,
    start_up: FunctionId,
    calls: Vec<Vec<FunctionId>>,
    depths: Vec<Depth>,
    /// For each function, a bit for each register that it writes.
    written: Vec<u128>,
}

impl<'a> Usage<'a> {
    pub fn new(module: &Module, text: &'a Text<'a>, start_up: FunctionId) -> Self {
        let written = (0..module.functions.len())
            .map(|id| text.instructions(id).fold(0, |set, instruction| set | 1 << instruction.rd));
        let (calls, depths) = (module.call_graph(), stack::depths(module));
        Self { text, start_up, calls, depths, written: written.collect() }
    }

    /// The deepest chain of calls to a function and from it, and `reserve` if that is no bound.
    pub fn stack(&self, root: FunctionId, reserve: u32) -> u64 {
        let Depth { bytes, is_open, .. } = self.depths[root];
        self.depths[self.start_up].bytes + bytes + if is_open { reserve.into() } else { 0 }
    }

    /// A core spends one physical register on each that a warp writes.
    pub fn registers(&self, root: FunctionId, pauses_on_lanes: bool) -> u32 {
        let roots = [self.start_up, root];
        let reached = flow::reach(self.calls.len(), roots, |id| self.calls[id].clone());
        let for_pause = u128::from(pauses_on_lanes) << TEST;
        (reached.ones().fold(for_pause, |set, id| set | self.written[id]) >> 1).count_ones()
    }

    /// Whether there are instructions for single precision, and for bfloat16.
    pub fn formats(&self) -> (bool, bool) {
        let uses = |wanted| {
            let mut instructions = (0..self.calls.len()).flat_map(|id| self.text.instructions(id));
            instructions.any(|it| matches!(it.op, Op::Float(_, format) if format == wanted))
        };
        (uses(Format::F32), uses(Format::Bf16))
    }
}
