//! Radiance's Muon cores, as an interpreter.
//!
//! Radiance's own programs contain races that only near-lockstep timing hides, so the cores take
//! turns at every instruction, and so do the warps of a core. The result is deterministic. Caches
//! are not modelled: every access is visible at once.

mod cluster;
mod csr;
mod execute;
mod float;
mod integer;
mod rounding;
mod warp;

use std::task::Poll;

use muon::Instruction;
use muon::chip::{INSTRUCTION_BYTES, WARPS};
use sequencer::{AccessError, Launch, Position, Tally};
use uapi::hw::{FAULT_DEADLOCK, FAULT_INSTRUCTION, FAULT_MISALIGNED, Fault};

use self::cluster::Cluster;
use self::execute::{Execution, Trap};
use crate::Config;
use crate::mmu::{Access, AddressSpace};
use crate::region::Span;

/// Instructions between looks at the rings and the driver's commands.
const SLICE_INSTRUCTIONS: u64 = 2048;
const DECODED_ENTRIES: usize = 8192;

pub struct Gpu {
    clusters: Vec<Cluster>,
    /// Words and their meaning, by address. Every fetch compares the word, so code may change.
    decoded: Vec<(u64, Option<Instruction>)>,
    tally: Tally,
    /// Rounds since the dispatch began, which stand in for cycles.
    rounds: u64,
}

impl Gpu {
    pub fn new(config: Config) -> Self {
        Self {
            clusters: (0..config.clusters).map(|id| Cluster::new(id, config.cores)).collect(),
            decoded: vec![(0, Instruction::decode(0)); DECODED_ENTRIES],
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
        (self.tally, self.rounds) = (Tally::default(), 0);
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

    /// Runs one instruction on each core that has a runnable warp.
    fn run_round(&mut self, space: &mut AddressSpace) -> Result<(), Fault> {
        self.rounds += 1;
        for cluster in &mut self.clusters {
            for core in 0..cluster.cores.len() {
                let Some(warp) = cluster.cores[core].schedule() else {
                    continue;
                };
                let pc = cluster.cores[core].warps[warp].pc;
                let (tally, cycle) = (&mut self.tally, self.rounds);
                let outcome =
                    fetch(&mut self.decoded, space, pc).and_then(|(word, instruction)| {
                        Execution { cluster, core, warp, space, tally, cycle, word, instruction }
                            .run()
                    });
                outcome.map_err(|trap| {
                    let core = (cluster.id as usize * cluster.cores.len() + core) as u16;
                    trap.at(Position { pc, core, warp: warp as u16 })
                })?;
            }
        }
        Ok(())
    }
}

#[inline]
fn fetch(
    decoded: &mut [(u64, Option<Instruction>)],
    space: &mut AddressSpace,
    pc: u32,
) -> Result<(u64, Instruction), Trap> {
    if !pc.is_multiple_of(INSTRUCTION_BYTES) {
        return Err(AccessError { kind: FAULT_MISALIGNED, address: pc.into() }.into());
    }
    let word = space.access(pc.into(), Access::Fetch, Span::load)?;
    let entry = &mut decoded[(pc / INSTRUCTION_BYTES) as usize % DECODED_ENTRIES];
    if entry.0 != word {
        *entry = (word, Instruction::decode(word));
    }
    Ok((word, entry.1.ok_or(Trap::new(FAULT_INSTRUCTION, word))?))
}
