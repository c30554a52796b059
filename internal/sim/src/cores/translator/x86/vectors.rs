//! What differs between the widths of the host's vectors.

use muon::{Condition, Extension, FloatOp, Instruction, IntegerOp, Rounding, Width};

use super::assembler::{Assembler, Label, Operand};
use crate::cores::translator::block::Block;
use crate::cores::translator::patterns::Pattern;

/// The register that an instruction writes, in the lanes that are active.
#[derive(Clone, Copy)]
pub struct Target {
    pub register: u8,
    /// The code may return before it is written again.
    pub may_be_seen: bool,
}

/// The second operand of an integer operation.
#[derive(Clone, Copy)]
pub enum Second {
    Register(u8),
    Constant(u32),
}

/// Keeps a warp's registers, and computes on them.
///
/// The host's NaNs are not the device's. They may stand for those until a register is *settled*.
pub trait Vectors<'a> {
    /// Writes what follows the entry to a region.
    fn enter(code: &mut Assembler, blocks: &[Block]) -> Self;
    /// Brings the warp up to date. This leaves the integer registers alone.
    fn leave(&mut self, code: &mut Assembler);

    fn start_block(&mut self, is_partial: bool);
    /// It is the first of `ahead`, which go to the block's end.
    fn start_instruction(&mut self, _ahead: &'a [Instruction]) {}
    /// Comes before a block's last instruction if that is a jump, and otherwise after it.
    fn settle(&mut self, _code: &mut Assembler) {}
    /// What a return from here would have to settle.
    fn unsettled(&self) -> u32 {
        0
    }
    /// Given that in `EDX`. This leaves the integer registers alone.
    fn settle_some(&mut self, _code: &mut Assembler) {}
    /// Follows a change of the frame's mask, and leaves the integer registers alone.
    fn follow_mask(&mut self, code: &mut Assembler);

    fn constant(&mut self, code: &mut Assembler, to: Target, by_lane: impl Fn(usize) -> u32);
    /// From the word at that offset of the frame, to which each lane may add its number.
    fn broadcast(&mut self, code: &mut Assembler, to: Target, offset: usize, adds_lane: bool);
    /// From the frame's `values`.
    fn take_values(&mut self, code: &mut Assembler, to: Target);
    /// To the array at that offset of the frame.
    fn spill(&mut self, code: &mut Assembler, register: u8, offset: usize);
    fn first_lane(&mut self, code: &mut Assembler, to: Operand, register: u8);

    fn integer(&mut self, code: &mut Assembler, op: IntegerOp, to: Target, a: u8, b: Second);
    /// If it `keeps_operands`, they go to the frame.
    fn float(
        &mut self,
        code: &mut Assembler,
        how: (FloatOp, Rounding),
        to: Target,
        operands: &[u8],
        keeps_operands: bool,
    );
    /// Gives `EAX` a bit for each lane in which it holds or, if this gives `true`, in which it does not.
    fn compare(&mut self, code: &mut Assembler, condition: Condition, operands: [u8; 2]) -> bool;
    /// Gives `EAX` the lowest bit of each lane.
    fn lowest_bits(&mut self, code: &mut Assembler, register: u8);

    /// Goes to `refused` unless the lanes of a full warp keep to the pattern.
    fn check_pattern(&mut self, code: &mut Assembler, base: u8, pattern: Pattern, refused: Label);
    /// For a full warp. `offsets` count from [`HOST`](super::memory::HOST).
    fn load(&mut self, code: &mut Assembler, to: Target, offsets: Pattern, how: (Width, Extension));
    /// Likewise. Where lanes meet, the last one wins.
    fn store(&mut self, code: &mut Assembler, value: u8, offsets: Pattern, width: Width);
}
