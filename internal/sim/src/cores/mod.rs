//! Radiance's Muon cores.
//!
//! Radiance's own programs contain races that only near-lockstep timing hides, so the cores take
//! turns at every instruction, and so do the warps of a core. Only in a race-free dispatch does a
//! warp get a long turn, its hot code a translation, and its core another thread. Every access is
//! visible to all cores at once.

mod checker;
mod cluster;
mod core;
mod csr;
mod decoder;
mod execute;
mod float;
mod helpers;
mod integer;
mod rounding;
mod runner;
mod scalar;
mod translator;
mod warp;

use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use muon::chip::WARPS;
use sequencer::{ContextId, Launch, Position, Tally};
use uapi::hw::{FAULT_DEADLOCK, Fault};

use self::checker::Checker;
use self::cluster::Cluster;
use self::core::Core;
pub use self::float::reset_float_environment;
use self::helpers::{Helpers, Loan};
use self::runner::{Runner, Workspace};
use self::warp::Warp;
use crate::Config;
use crate::mmu::AddressSpace;
use crate::registers::CONTEXTS;

/// Runs of a block that take the interpreter about as long as translating it takes.
const HOT: u32 = 200;
/// A dispatch that is shorter would be over before a helper woke.
const SLICES_BEFORE_LENDING: u32 = 1;
/// How long the device's thread waits for a helper when it has nothing to run itself.
const HELPER_PATIENCE: Duration = Duration::from_micros(100);
/// Translations that are kept for all the contexts that are not running.
const MAX_IDLE_BYTES: usize = 256 << 20;

pub struct Gpu {
    clusters: Vec<Arc<Cluster>>,
    /// Those that no helper has, in order.
    cores: Vec<Core>,
    runner: Runner,
    helpers: Helpers,
    threads: usize,
    /// For each context, this thread's and then each helper's, except while that one is lent.
    workspaces: Vec<Vec<Option<Box<Workspace>>>>,
    dispatch: Dispatch,
}

#[derive(Default)]
struct Dispatch {
    context: usize,
    is_race_free: bool,
    /// Rounds of lockstep, which stand in for cycles.
    rounds: u64,
    /// Slices since the cores were last together on this thread.
    slices: u32,
    /// Loans that ended at a barrier. Each makes the next less likely to pay.
    setbacks: u32,
    tlb_misses: u64,
    fault: Option<Fault>,
    checker: Option<Box<Checker>>,
}

impl Gpu {
    pub fn new(config: Config) -> std::io::Result<Self> {
        Self::with_threshold(config, config.translates.then_some(HOT))
    }

    fn with_threshold(config: Config, threshold: Option<u32>) -> std::io::Result<Self> {
        let clusters = (0..config.clusters).map(|id| Cluster::new(id, config.cores).map(Arc::new));
        let clusters = clusters.collect::<Result<Vec<_>, _>>()?;
        let cores = clusters
            .iter()
            .flat_map(|cluster| (0..config.cores).map(|index| Core::new(cluster.clone(), index)));
        let threads = match config.threads {
            0 => std::thread::available_parallelism().map_or(1, usize::from),
            threads => threads as usize,
        };
        Ok(Self {
            cores: cores.collect(),
            clusters,
            runner: Runner::new(threshold),
            helpers: Helpers::new(threshold),
            threads,
            workspaces: (0..CONTEXTS).map(|_| Vec::new()).collect(),
            dispatch: Dispatch::default(),
        })
    }

    /// Clears all that one context could read of another's.
    pub fn scrub(&mut self) {
        self.clusters.iter().for_each(|cluster| cluster.scrub());
        self.cores.iter_mut().for_each(|core| core.warps.fill(Warp::new()));
    }

    /// Drops every cached address of a context.
    pub fn invalidate(&mut self, context: ContextId) {
        if self.dispatch.context == usize::from(context) {
            self.recall();
        }
        self.workspaces[usize::from(context)].iter_mut().flatten().for_each(|used| used.detach());
    }

    /// Drops its translated code as well.
    pub fn forget(&mut self, context: ContextId) {
        self.invalidate(context);
        self.workspaces[usize::from(context)].clear();
    }

    pub fn start(&mut self, context: ContextId, launch: Launch) {
        self.clusters.iter().for_each(|cluster| cluster.soft_reset());
        self.cores.iter_mut().for_each(|core| core.start(launch));
        let context = usize::from(context);
        if context != self.dispatch.context {
            self.limit_idle_workspaces(context);
        }
        self.workspaces[context].iter_mut().flatten().for_each(|used| used.doubt_code());
        let checker = launch.findings.map(|list| Box::new(Checker::new(list)));
        let is_race_free = launch.race_free && checker.is_none();
        self.dispatch = Dispatch { context, is_race_free, checker, ..Dispatch::default() };
    }

    /// For when another engine needs this thread often.
    pub fn shorten_slices(&mut self, are_short: bool) {
        self.runner.wants_short_slices = are_short;
    }

    pub fn run_slice(&mut self, space: &AddressSpace) -> Poll<Result<Tally, Fault>> {
        // A recall may have brought one, and its warp must not go on.
        if let Some(fault) = self.dispatch.fault {
            return Poll::Ready(Err(fault));
        }
        let Dispatch { context, is_race_free, rounds, tlb_misses, checker, .. } =
            &mut self.dispatch;
        let workspace = slot(&mut self.workspaces[*context], 0).get_or_insert_default();
        workspace.attach(space);
        let outcome = if *is_race_free {
            self.runner.run_freely(&mut self.cores, workspace)
        } else {
            self.runner.run_in_lockstep(&mut self.cores, workspace, rounds, checker.as_deref_mut())
        };
        *tlb_misses += workspace.take_tlb_misses();

        let were_together = self.helpers.lent == 0;
        match outcome {
            Err(fault) => _ = self.dispatch.fault.get_or_insert(fault),
            Ok(is_busy) if !were_together => self.look_after_helpers(is_busy),
            Ok(true) => self.share_out(space),
            Ok(false) => {}
        }
        if let Some(fault) = self.dispatch.fault {
            self.recall();
            self.dispatch.checker = None;
            return Poll::Ready(Err(fault));
        }
        if !were_together || outcome == Ok(true) {
            return Poll::Pending;
        }
        Poll::Ready(self.conclude())
    }

    /// No warp can run any more.
    fn conclude(&mut self) -> Result<Tally, Fault> {
        let alive = self.cores.iter().filter(|core| core.live != 0);
        let mut stuck = alive.flat_map(Core::live_warps).map(|(at, _)| at.fault(FAULT_DEADLOCK, 0));
        let deadlock = stuck.next();
        let workspace = self.workspaces[self.dispatch.context].iter_mut().flatten().next();
        let Some((checker, space)) =
            self.dispatch.checker.take().zip(workspace.and_then(|first| first.space()))
        else {
            return deadlock.map_or_else(|| Ok(self.tally()), Err);
        };
        // Any of the other barriers may be the one that is wrong.
        let others = stuck.filter(|other| deadlock.is_some_and(|first| first.pc != other.pc));
        deadlock.or(checker.finish(others, space)?).map_or_else(|| Ok(self.tally()), Err)
    }

    /// Stops every access, and says where a live warp stands; by preference one that is running
    /// rather than waiting for it.
    pub fn abort(&mut self) -> Position {
        self.recall();
        self.dispatch.checker = None;
        let warps = self.cores.iter().flat_map(Core::live_warps);
        warps.min_by_key(|(_, is_waiting)| *is_waiting).map(|(at, _)| at).unwrap_or_default()
    }

    /// A bit for each core that has a live warp, in a dispatch that runs in lockstep.
    pub fn busy_cores(&self) -> u32 {
        self.cores.iter().map(|core| u32::from(core.live != 0) << core.id()).sum()
    }

    /// Ends the warp that has faulted, so that the others can go on.
    pub fn end_warp(&mut self, core: u16, warp: u16) {
        self.dispatch.fault = None;
        self.cores[usize::from(core)].set_mask(warp.into(), 0);
    }

    fn limit_idle_workspaces(&mut self, running: usize) {
        let mut kept = 0;
        for (_, workspaces) in
            self.workspaces.iter_mut().enumerate().filter(|(id, _)| *id != running)
        {
            let bytes: usize = workspaces.iter().flatten().map(|idle| idle.bytes()).sum();
            if kept + bytes > MAX_IDLE_BYTES {
                workspaces.clear();
            } else {
                kept += bytes;
            }
        }
    }

    fn tally(&self) -> Tally {
        let busiest = self.cores.iter().flat_map(|core| core.issued).max().unwrap_or(0);
        let warp_slots = busiest * (self.cores.len() * WARPS) as u64;
        let mut sum =
            Tally { warp_slots, tlb_misses: self.dispatch.tlb_misses, ..Tally::default() };
        for Core { tally, .. } in &self.cores {
            sum.warp_instructions += tally.warp_instructions;
            sum.lane_instructions += tally.lane_instructions;
            sum.passes += tally.passes;
            sum.global.add(tally.global, 1);
            sum.shared.add(tally.shared, 1);
        }
        sum
    }

    /// Deals the cores that have work among the threads, if the dispatch is long enough.
    fn share_out(&mut self, space: &AddressSpace) {
        let dispatch = &mut self.dispatch;
        dispatch.slices += 1;
        let is_due = dispatch.slices >= SLICES_BEFORE_LENDING << dispatch.setbacks.min(10);
        if !dispatch.is_race_free || !is_due || dispatch.fault.is_some() {
            return;
        }
        dispatch.slices = 0;
        let busy = self.cores.iter().filter(|core| core.runnable() != 0).count();
        let helpers = self.helpers.muster(self.threads.min(busy).saturating_sub(1));
        for helper in 0..helpers {
            let share = (busy + helper) / (helpers + 1);
            let has_work = |core: &mut Core| core.runnable() != 0;
            let cores = self.cores.extract_if(.., has_work).take(share).collect();
            let spare = slot(&mut self.workspaces[dispatch.context], helper + 1);
            let mut workspace = spare.take().unwrap_or_default();
            workspace.attach(space);
            // A core takes with it what it has written to its code, here and on the way back.
            workspace.doubt_code();
            self.helpers.lend(Loan { helper, cores, workspace, fault: None });
        }
    }

    fn look_after_helpers(&mut self, is_busy: bool) {
        let have_ended = self.cores.iter().all(|core| core.live == 0);
        match self.helpers.collect(if have_ended { HELPER_PATIENCE } else { Duration::ZERO }) {
            Some(loan) => {
                self.dispatch.setbacks += u32::from(loan.cores.iter().any(|core| core.live != 0));
                self.take_back(loan);
            }
            // The core that ours wait for may need this processor.
            None if !is_busy && !have_ended => std::thread::yield_now(),
            None => {}
        }
    }

    fn recall(&mut self) {
        while self.helpers.lent != 0 {
            self.helpers.recall();
            if let Some(loan) = self.helpers.collect(Duration::from_secs(1)) {
                self.take_back(loan);
            }
        }
    }

    fn take_back(&mut self, Loan { helper, cores, mut workspace, fault }: Loan) {
        self.dispatch.tlb_misses += workspace.take_tlb_misses();
        self.cores.extend(cores);
        self.cores.sort_unstable_by_key(Core::id);
        let workspaces = &mut self.workspaces[self.dispatch.context];
        *slot(workspaces, helper + 1) = Some(workspace);
        slot(workspaces, 0).iter_mut().for_each(|own| own.doubt_code());
        self.dispatch.fault = self.dispatch.fault.or(fault);
    }
}

fn slot<T>(slots: &mut Vec<Option<T>>, index: usize) -> &mut Option<T> {
    if slots.len() <= index {
        slots.resize_with(index + 1, || None);
    }
    &mut slots[index]
}

#[cfg(test)]
mod tests;
