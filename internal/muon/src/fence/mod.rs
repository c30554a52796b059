//! The fences of kernels.
//!
//! A core has one slot for a fence in progress, and a second fence makes it forget the first one's
//! warp. So within a kernel they take turns, by Burns's one-bit algorithm, which needs no atomics.
//! Each has a byte of shared memory, and puts its own bit there while it wants the slot.

#[cfg(feature = "link")]
pub mod turns;

use crate::chip::{LANES, WARPS};
use crate::csr;
use crate::instruction::Condition::Ne;
use crate::instruction::IntegerOp::{Add, And, Srl};
use crate::instruction::Space::Shared;
use crate::instruction::{Instruction, Op};
use crate::shorthand::{branch, immediate, read_csr, store};

/// Where the bytes are. `runtime/start.c` has the same.
const FLAGS: u32 = 192;

/// Of a warp's number in its cluster, the bit that tells the core.
const CORE_BIT: u32 = WARPS as u32;

/// Puts those bits of the warp's number in a register.
fn find(register: u8, bits: u32) -> [Instruction; 3] {
    [
        read_csr(register, csr::MHARTID),
        immediate(Srl, register, register, LANES.ilog2()),
        immediate(And, register, register, bits),
    ]
}

/// What a core must run before it starts its other warps.
pub fn clear_flags(spare: u8) -> impl Iterator<Item = Instruction> {
    let stores = [FLAGS, FLAGS + 4].map(|flags| store(Shared, 0, spare, flags));
    find(spare, CORE_BIT).into_iter().chain(stores).chain([Instruction::new(Op::FenceShared)])
}

/// Ends a warp. The chip does that without waiting for its stores, so the core's first warp waits for
/// the others, and then fences for all.
pub fn end_warp(spare: u8) -> [Instruction; 7] {
    [
        read_csr(spare, csr::WARP),
        branch(Ne, spare, 5),
        read_csr(spare, csr::WARP_MASK),
        immediate(Add, spare, spare, u32::MAX),
        branch(Ne, spare, -2),
        Instruction::new(Op::Fence),
        Instruction::new(Op::SetMask),
    ]
}
