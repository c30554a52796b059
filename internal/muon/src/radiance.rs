//! Programs that Radiance's own runtime starts.
//!
//! That runtime gives each cluster a block of work, and Radiance's kernels have data for one. With
//! a second they write past their arrays, so a loader keeps them to the first.

use crate::chip::{RESET_PC, STACK_TOP};
use crate::csr;
use crate::image::{Image, Segment};
use crate::instruction::{Condition, Instruction, Op};
use crate::shorthand::{branch, constant, jump, read_csr, with};

const SP: u8 = 2;
const T0: u8 = 5;

/// It goes by the way in which the runtime finds a lane's stack, since a fused file has no symbols.
pub fn has_runtime(image: &Image) -> bool {
    let tops = [constant(SP, STACK_TOP), with(Op::Lui, SP, 0, STACK_TOP >> 12)];
    let has_set_up = |segment: &Segment| {
        let code = || segment.words().map(|(_, word)| Instruction::decode(word));
        code().zip(code().skip(1)).any(|(first, second)| {
            first.is_some_and(|it| tops.contains(&it)) && second == Some(read_csr(T0, csr::MHARTID))
        })
    };
    image.note.is_none() && image.segments.iter().filter(|it| it.is_code).any(has_set_up)
}

/// An entry point that ends all clusters but the first, and then starts the program.
pub fn first_cluster_only() -> [Instruction; 4] {
    let end = Instruction::new(Op::SetMask);
    [read_csr(T0, csr::CLUSTER), branch(Condition::Eq, T0, 2), end, jump(RESET_PC)]
}
