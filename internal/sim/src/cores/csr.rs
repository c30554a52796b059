//! A core's control and status registers.

use muon::chip::{LANES, WARPS};
use muon::csr::*;

use muon::{FloatOp, Format, Rounding};

use super::core::Core;
use super::float;
use super::warp::{Mask, lanes};

const FLAGS_MASK: u32 = 0x1f;
const MODE_MASK: u32 = 0x7;
const MODE_SHIFT: u32 = 5;

/// A floating-point operation's three operands, in every lane.
pub type Operands = [[u32; LANES]; 3];

/// Each floating-point operation replaces them, as in the RTL.
#[derive(Default)]
pub struct Flags {
    raised: u32,
    /// An operation whose flags are the ones that count. Few programs ask for them.
    deferred: Option<(FloatOp, Rounding, Mask)>,
    operands: Operands,
}

impl Flags {
    #[inline]
    pub fn set(&mut self, raised: u32) {
        (self.raised, self.deferred) = (raised, None);
    }

    /// Makes them those of a single-precision operation on the lanes in `mask`.
    pub fn defer(&mut self, op: FloatOp, mode: Rounding, mask: Mask, operands: &Operands) {
        (self.deferred, self.operands) = (Some((op, mode, mask)), *operands);
    }

    fn get(&self) -> u32 {
        let Some((op, mode, mask)) = self.deferred else { return self.raised };
        lanes(mask)
            .map(|lane| float::compute(op, Format::F32, mode, self.operands.map(|all| all[lane])).1)
            .fold(0, |flags, raised| flags | raised)
    }
}

/// They belong to the core, not to a warp or a lane.
#[derive(Default)]
pub struct Csrs {
    pub flags: Flags,
    pub rounding: u32,
    inert: [u32; INERT.len()],
}

fn inert_index(number: u32) -> Option<usize> {
    INERT.iter().position(|&inert| inert == number)
}

/// Whether the register adds the lane's number to what [`read`] gives.
pub fn counts_lanes(number: u32) -> bool {
    matches!(number, LANE | MHARTID)
}

/// What lane 0 of a warp reads, or `None` if there is no such register.
#[inline(always)]
pub fn read(state: &Core, warp: usize, cycle: u64, number: u32) -> Option<u32> {
    let (cluster, csrs, retired) = (&state.cluster, &state.csrs, state.stats.warp_instructions);
    Some(match number {
        FFLAGS => csrs.flags.get(),
        FRM => csrs.rounding,
        FCSR => csrs.rounding << MODE_SHIFT | csrs.flags.get(),
        LANE => 0,
        WARP => warp as u32,
        CORE => state.index,
        CLUSTER => cluster.id,
        WARP_MASK => state.live.into(),
        LANE_MASK => state.warps[warp].mask.into(),
        muon::csr::LANES => LANES as u32,
        muon::csr::WARPS => WARPS as u32,
        CORES => cluster.cores,
        MHARTID => ((usize::from(state.id()) * WARPS + warp) * LANES) as u32,
        MCYCLE => cycle as u32,
        MCYCLEH => (cycle >> 32) as u32,
        MINSTRET => retired as u32,
        MINSTRETH => (retired >> 32) as u32,
        MISA => 0x4080_1160,
        MARCHID => 0x6d75_6f6e,
        MIMPID => 0x2026_0408,
        // There is no pipeline to stall.
        _ if is_stall_counter(number) => 0,
        _ => csrs.inert[inert_index(number)?],
    })
}

impl Csrs {
    #[inline]
    pub fn reset(&mut self) {
        self.flags.set(0);
        (self.rounding, self.inert) = Default::default();
    }

    /// A write to a read-only register is ignored.
    pub fn write(&mut self, number: u32, value: u32) {
        match number {
            FFLAGS => self.flags.set(value & FLAGS_MASK),
            FRM => self.rounding = value & MODE_MASK,
            FCSR => {
                self.flags.set(value & FLAGS_MASK);
                self.rounding = (value >> MODE_SHIFT) & MODE_MASK;
            }
            _ => {
                if let Some(index) = inert_index(number) {
                    self.inert[index] = value;
                }
            }
        }
    }
}
