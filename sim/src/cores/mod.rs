//! Radiance's Muon cores, as an interpreter.
//!
//! Radiance's own programs contain races that only near-lockstep timing hides, so the cores take
//! turns at every instruction, and so do the warps of a core. Only in a race-free dispatch does
//! a warp get a long turn. Either way the result is deterministic. Caches are not modelled: every
//! access is visible at once.

mod cluster;
mod csr;
mod decoder;
mod execute;
mod float;
mod integer;
mod rounding;
mod scalar;
mod warp;

use std::task::Poll;

use muon::Instruction;
use muon::chip::{INSTRUCTION_BYTES, WARPS};
use sequencer::{AccessError, Launch, Position, Tally};
use uapi::hw::{FAULT_DEADLOCK, FAULT_INSTRUCTION, FAULT_MISALIGNED, Fault};

use self::cluster::Cluster;
use self::decoder::Decoder;
use self::execute::{Execution, Trap};
use crate::Config;
use crate::mmu::{Access, AddressSpace};
use crate::region::Span;

/// Instructions between looks at the rings and the driver's commands.
const SLICE_INSTRUCTIONS: u64 = 2048;
/// The same for a race-free dispatch, whose instructions are several times quicker.
const TURN_INSTRUCTIONS: u64 = 16384;

pub struct Gpu {
    clusters: Vec<Cluster>,
    decoder: Decoder,
    race_free: bool,
    tally: Tally,
    /// Rounds since the dispatch began, which stand in for cycles.
    rounds: u64,
}

impl Gpu {
    pub fn new(config: Config) -> Self {
        Self {
            clusters: (0..config.clusters).map(|id| Cluster::new(id, config.cores)).collect(),
            decoder: Decoder::new(),
            race_free: false,
            tally: Tally::default(),
            rounds: 0,
        }
    }

    /// Clears all that one context could read of another's.
    pub fn scrub(&mut self) {
        self.clusters.iter_mut().for_each(Cluster::scrub);
    }

    pub fn start(&mut self, launch: Launch) {
        for cluster in &mut self.clusters {
            cluster.start(launch.entry, launch.argument);
        }
        (self.tally, self.rounds, self.race_free) = (Tally::default(), 0, launch.race_free);
    }

    pub fn run_slice(&mut self, space: &mut AddressSpace) -> Poll<Result<Tally, Fault>> {
        let slice_end = self.tally.warp_instructions + SLICE_INSTRUCTIONS;
        while self.tally.warp_instructions < slice_end {
            let before = self.tally.warp_instructions;
            self.run_round(space)?;
            if self.tally.warp_instructions == before {
                return Poll::Ready(match self.live_warps().next() {
                    None => Ok(self.tally),
                    Some((stuck, _)) => Err(stuck.fault(FAULT_DEADLOCK, 0)),
                });
            }
        }
        Poll::Pending
    }

    /// Where a live warp stands; by preference one that is running rather than waiting for it.
    pub fn position(&self) -> Position {
        let warp = self.live_warps().min_by_key(|(_, is_waiting)| *is_waiting);
        warp.map(|(position, _)| position).unwrap_or_default()
    }

    fn live_warps(&self) -> impl Iterator<Item = (Position, bool)> {
        let cores = self.clusters.iter().flat_map(|cluster| &cluster.cores);
        cores.zip(0..).flat_map(|(state, core)| {
            (0..WARPS).filter(|warp| state.live & (1 << warp) != 0).map(move |warp| {
                let is_waiting = state.waiting & (1 << warp) != 0;
                // A waiting warp has already moved past its barrier.
                let back = if is_waiting { INSTRUCTION_BYTES } else { 0 };
                let pc = state.warps[warp].pc.wrapping_sub(back);
                (Position { pc, core, warp: warp as u16 }, is_waiting)
            })
        })
    }

    /// Gives a turn to one warp of each core that has a runnable one.
    fn run_round(&mut self, space: &mut AddressSpace) -> Result<(), Fault> {
        let cores = self.clusters.iter().map(|cluster| cluster.cores.len() as u64).sum::<u64>();
        let turn = if self.race_free { TURN_INSTRUCTIONS / cores } else { 1 };
        let start = self.rounds;
        for cluster in &mut self.clusters {
            for core in 0..cluster.cores.len() {
                let Some(warp) = cluster.cores[core].schedule() else {
                    continue;
                };
                let mut done = 0;
                while done < turn && cluster.cores[core].is_runnable(warp) {
                    let (decoder, tally) = (&mut self.decoder, &mut self.tally);
                    if self.race_free {
                        let quick = scalar::run(
                            &mut cluster.cores[core],
                            warp,
                            decoder,
                            space,
                            turn - done - 1,
                        );
                        tally.warp_instructions += quick;
                        tally.lane_instructions += quick;
                        done += quick;
                    }
                    done += 1;
                    let (pc, cycle) = (cluster.cores[core].warps[warp].pc, start + done);
                    let outcome = fetch(decoder, space, pc).and_then(|(word, instruction)| {
                        Execution { cluster, core, warp, space, tally, cycle, word, instruction }
                            .run()
                    });
                    outcome.map_err(|trap| {
                        let core = (cluster.id as usize * cluster.cores.len() + core) as u16;
                        trap.at(Position { pc, core, warp: warp as u16 })
                    })?;
                }
                self.rounds = self.rounds.max(start + done);
            }
        }
        Ok(())
    }
}

#[inline]
fn fetch(
    decoder: &mut Decoder,
    space: &mut AddressSpace,
    pc: u32,
) -> Result<(u64, Instruction), Trap> {
    if !pc.is_multiple_of(INSTRUCTION_BYTES) {
        return Err(AccessError { kind: FAULT_MISALIGNED, address: pc.into() }.into());
    }
    let word = space.access(pc.into(), Access::Fetch, Span::load)?;
    Ok((word, decoder.decode(pc, word).instruction.ok_or(Trap::new(FAULT_INSTRUCTION, word))?))
}
