//! A core's control and status registers.

use muon::chip::{LANES, WARPS};
use muon::csr::*;

use super::cluster::Cluster;

const FLAGS_MASK: u32 = 0x1f;
const MODE_MASK: u32 = 0x7;
const MODE_SHIFT: u32 = 5;

/// They belong to the core, not to a warp or a lane.
#[derive(Default)]
pub struct Csrs {
    /// Each floating-point operation replaces them, as in the RTL.
    pub flags: u32,
    pub rounding: u32,
    pub retired: u64,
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
pub fn read(cluster: &Cluster, core: usize, warp: usize, cycle: u64, number: u32) -> Option<u32> {
    let (cores, state) = (cluster.cores.len(), &cluster.cores[core]);
    let csrs = &state.csrs;
    Some(match number {
        FFLAGS => csrs.flags,
        FRM => csrs.rounding,
        FCSR => csrs.rounding << MODE_SHIFT | csrs.flags,
        LANE => 0,
        WARP => warp as u32,
        CORE => core as u32,
        CLUSTER => cluster.id,
        WARP_MASK => state.live.into(),
        LANE_MASK => state.warps[warp].mask.into(),
        muon::csr::LANES => LANES as u32,
        muon::csr::WARPS => WARPS as u32,
        CORES => cores as u32,
        MHARTID => (((cluster.id as usize * cores + core) * WARPS + warp) * LANES) as u32,
        MCYCLE => cycle as u32,
        MCYCLEH => (cycle >> 32) as u32,
        MINSTRET => csrs.retired as u32,
        MINSTRETH => (csrs.retired >> 32) as u32,
        MISA => 0x4080_1160,
        MARCHID => 0x6d75_6f6e,
        MIMPID => 0x2026_0408,
        // There is no pipeline to stall.
        _ if is_stall_counter(number) => 0,
        _ => csrs.inert[inert_index(number)?],
    })
}

impl Csrs {
    /// A write to a read-only register is ignored.
    pub fn write(&mut self, number: u32, value: u32) {
        match number {
            FFLAGS => self.flags = value & FLAGS_MASK,
            FRM => self.rounding = value & MODE_MASK,
            FCSR => {
                (self.flags, self.rounding) =
                    (value & FLAGS_MASK, (value >> MODE_SHIFT) & MODE_MASK)
            }
            _ => {
                if let Some(index) = inert_index(number) {
                    self.inert[index] = value;
                }
            }
        }
    }
}
