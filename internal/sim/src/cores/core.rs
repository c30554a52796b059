//! One core: its warps, and the choice among them.

use std::sync::Arc;

use muon::chip::{INSTRUCTION_BYTES, WARPS};
use muon::{Op, Rounding, Space};
use sequencer::{DispatchStats, Launch, Position, Traffic};

use super::cluster::Cluster;
use super::csr::Csrs;
use super::warp::{Mask, Warp, lanes};

/// `a0`.
const ARGUMENT_REGISTER: u8 = 10;
/// Those of a fault's record.
const CALLER_REGISTERS: [u8; 4] = [1, 2, 3, 8];
/// How many turns in a row a warp gets in a race-free dispatch, for the sake of the host's caches.
const TURNS_IN_A_ROW: u32 = 16;

pub struct Core {
    pub cluster: Arc<Cluster>,
    /// Within the cluster.
    pub index: u32,
    /// Its divider is the chip's, which ignores `frm` and raises no flags.
    pub is_as_built: bool,
    pub warps: Vec<Warp>,
    /// A bit for each warp that has not ended.
    pub live: u8,
    /// The warp to try first.
    next: u32,
    /// What the warp before that one has left.
    turns: u32,
    pub csrs: Csrs,
    pub stats: DispatchStats,
    /// Each warp's share of the instructions in `stats`.
    pub issued: [u64; WARPS],
}

/// What an instruction moves for each lane, if it is a load or a store.
#[inline]
pub fn traffic_of(op: Op) -> Option<(Space, Traffic)> {
    let (space, read, written) = match op {
        Op::Load(space, width, _) => (space, width as u64, 0),
        Op::Store(space, width) => (space, 0, width as u64),
        _ => return None,
    };
    Some((space, Traffic { accesses: 1, read, written }))
}

impl Core {
    fn new(cluster: Arc<Cluster>, index: u32) -> Self {
        Self {
            cluster,
            index,
            is_as_built: false,
            warps: vec![Warp::new(); WARPS],
            live: 0,
            next: 0,
            turns: 0,
            csrs: Csrs::default(),
            stats: DispatchStats::default(),
            issued: [0; WARPS],
        }
    }

    /// The cores of all clusters, in order.
    pub fn all(clusters: &[Arc<Cluster>]) -> impl Iterator<Item = Self> {
        clusters.iter().flat_map(|it| (0..it.cores).map(|index| Self::new(it.clone(), index)))
    }

    /// Its index among the cores of all clusters.
    pub fn id(&self) -> u16 {
        (self.cluster.id * self.cluster.cores + self.index) as u16
    }

    /// Leaves soft reset: warp 0 starts with all lanes on.
    pub fn start(&mut self, launch: Launch) {
        (self.live, self.next, self.turns) = (0, 0, 0);
        (self.stats, self.issued) = Default::default();
        self.csrs.reset();
        self.warps.iter_mut().for_each(Warp::soft_reset);
        self.spawn(1, launch.entry);
        self.warps[0].set_everywhere(ARGUMENT_REGISTER, launch.argument);
    }

    /// A bit for each warp that can run.
    #[inline]
    pub fn runnable(&self) -> u8 {
        self.live & !self.cluster.waiting(self.index)
    }

    #[inline]
    pub fn is_runnable(&self, warp: usize) -> bool {
        self.runnable() & (1 << warp) != 0
    }

    /// Picks the runnable warps in turn.
    #[inline]
    pub fn schedule(&mut self) -> Option<usize> {
        self.schedule_among(self.runnable())
    }

    /// The same for the warps that have a bit.
    #[inline]
    pub fn schedule_among(&mut self, runnable: u8) -> Option<usize> {
        (runnable != 0).then(|| {
            let warp =
                (self.next + runnable.rotate_right(self.next).trailing_zeros()) % WARPS as u32;
            self.next = (warp + 1) % WARPS as u32;
            warp as usize
        })
    }

    /// The same, but a warp gets several turns in a row.
    pub fn schedule_in_runs(&mut self) -> Option<usize> {
        let last = (self.next as usize + WARPS - 1) % WARPS;
        if self.turns != 0 && self.is_runnable(last) {
            self.turns -= 1;
            return Some(last);
        }
        self.turns = TURNS_IN_A_ROW - 1;
        self.schedule()
    }

    /// Counts instructions that ran on that many lanes.
    #[inline]
    pub fn count(&mut self, warp: usize, instructions: u64, lanes: u32) {
        self.issued[warp % WARPS] += instructions;
        self.stats.warp_instructions += instructions;
        self.stats.lane_instructions += instructions * u64::from(lanes);
    }

    #[inline]
    pub fn traffic(&mut self, space: Space) -> &mut Traffic {
        match space {
            Space::Global => &mut self.stats.global,
            Space::Shared => &mut self.stats.shared,
        }
    }

    /// What `mcycle` reads next, where no lockstep gives the cores one clock.
    #[inline]
    pub fn own_cycle(&self) -> u64 {
        self.stats.warp_instructions + 1
    }

    /// Whether `frm` asks for what the host's arithmetic does.
    #[inline]
    pub fn rounds_to_nearest(&self) -> bool {
        self.csrs.rounding == Rounding::NearestEven as u32
    }

    /// Starts each idle warp below `count`.
    pub fn spawn(&mut self, count: u32, pc: u32) {
        for (index, warp) in self.warps.iter_mut().enumerate().take(count as usize) {
            if self.live & (1 << index) == 0 {
                (warp.pc, warp.mask) = (pc, Mask::MAX);
                self.live |= 1 << index;
            }
        }
    }

    /// An empty mask ends the warp.
    pub fn set_mask(&mut self, warp: usize, mask: Mask) {
        self.warps[warp].mask = mask;
        if mask == 0 {
            self.live &= !(1 << warp);
        }
    }

    /// Of a lane, or else of the warp's leader.
    #[cold]
    pub fn position(&self, warp: usize, pc: u32, lane: Option<usize>) -> Position {
        let lane = lane.or(lanes(self.warps[warp].mask).next()).unwrap_or(0);
        let registers = CALLER_REGISTERS.map(|register| self.warps[warp].get(register, lane));
        Position { pc, core: self.id(), warp: warp as u16, lane: lane as u16, registers }
    }

    /// Where each live warp stands, and whether it waits at a barrier.
    pub fn live_warps(&self) -> impl Iterator<Item = (Position, bool)> {
        (0..WARPS).filter(|warp| self.live & (1 << warp) != 0).map(|warp| {
            let is_waiting = !self.is_runnable(warp);
            // A waiting warp has already moved past its barrier.
            let back = if is_waiting { INSTRUCTION_BYTES } else { 0 };
            let pc = self.warps[warp].pc.wrapping_sub(back);
            (self.position(warp, pc, None), is_waiting)
        })
    }
}
