//! Finds the callers of a stopped lane, from its registers and its stack.

use crate::chip::INSTRUCTION_BYTES;

/// A recursion would otherwise fill a report.
pub const MAX_CALLERS: usize = 32;

/// How to get from an instruction to the caller of its function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Rule {
    pub base: Base,
    /// How far that register is below the caller's `sp`.
    pub depth: i32,
    pub return_address: Saved,
    pub frame_pointer: Saved,
    /// What the function has put on the side stack.
    pub side_bytes: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Base {
    StackPointer,
    FramePointer,
}

/// Where the value is that a register had when the function was called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Saved {
    Register,
    /// This far below the caller's `sp`.
    Frame(i32),
    /// On top of the side stack.
    Side,
    Lost,
}

/// The registers of a lane that lead to its callers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registers {
    /// `ra`.
    pub return_address: u32,
    /// `sp`.
    pub stack: u32,
    /// `gp`.
    pub side_stack: u32,
    /// `s0`.
    pub frame: u32,
}

/// The rule for each run of instructions, by address. The start-up code has none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rules(pub(crate) Vec<(u32, Option<Rule>)>);

#[cfg(feature = "link")]
impl Rule {
    pub const AT_ENTRY: Self = Self {
        base: Base::StackPointer,
        depth: 0,
        return_address: Saved::Register,
        frame_pointer: Saved::Register,
        side_bytes: 0,
    };

    pub fn has_frame(self) -> bool {
        (self.base, self.depth) != (Base::StackPointer, 0)
    }
}

impl Rules {
    fn at(&self, address: u32) -> Option<Rule> {
        self.0[..self.0.partition_point(|&(start, _)| start <= address)].last()?.1
    }

    /// The addresses in the file of the calls that led to the instruction at `address` in it, from
    /// the latest. The image lies `shift` bytes higher, and `read` gives a word of the stack.
    pub fn calls(
        &self,
        address: u32,
        registers: Registers,
        shift: u32,
        read: impl Fn(u32) -> Option<u32>,
    ) -> Vec<u32> {
        let caller = |&(rule, _, now): &(Rule, u32, Registers)| {
            let base = if rule.base == Base::StackPointer { now.stack } else { now.frame };
            let stack = base.wrapping_add_signed(rule.depth);
            let find = |saved, register| match saved {
                Saved::Register => Some(register),
                Saved::Frame(depth) => read(stack.wrapping_sub(depth.cast_unsigned())),
                Saved::Side => read(now.side_stack.wrapping_sub(4)),
                Saved::Lost => None,
            };
            let return_address = find(rule.return_address, now.return_address)?;
            let call = return_address.checked_sub(shift)?.checked_sub(INSTRUCTION_BYTES)?;
            let frame = find(rule.frame_pointer, now.frame).unwrap_or(0);
            let side_stack = now.side_stack.wrapping_sub(rule.side_bytes);
            Some((self.at(call)?, call, Registers { return_address: 0, stack, side_stack, frame }))
        };
        let first = self.at(address).map(|rule| (rule, address, registers));
        let frames = std::iter::successors(first, caller).skip(1).take(MAX_CALLERS);
        frames.map(|(_, call, _)| call).collect()
    }
}
