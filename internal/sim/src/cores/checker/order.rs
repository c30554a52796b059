//! What each core can know of what the others have done.
//!
//! Caches belong to cores, so these are vector clocks with one entry a core. A clock passes
//! through barriers and through shared memory, which has no cache. Where this is not exact it
//! assumes an order, so that a finding is always real.

use muon::chip::BARRIERS;
use rustc_hash::FxHashMap;

/// The most that the emulator has.
pub const CORES: usize = 8;

/// It goes up at each fence and whenever a clock is passed on. 0 is never.
pub type Time = u32;

/// A cluster, and a number within it.
pub type InCluster = (u32, u32);

#[derive(Clone, Copy, Default)]
struct Progress {
    /// The core's accesses from before this time are over.
    ran: Time,
    /// Its writes from before this time have left its cache.
    fenced: Time,
}

type VectorClock = [Progress; CORES];

fn merge(known: &mut VectorClock, other: &VectorClock) {
    for (known, other) in known.iter_mut().zip(other) {
        *known = Progress { ran: known.ran.max(other.ran), fenced: known.fenced.max(other.fenced) };
    }
}

#[derive(Default)]
pub struct Order {
    ticks: Time,
    known: [VectorClock; CORES],
    /// What each core knew at its latest store to shared memory.
    released: [VectorClock; CORES],
    /// A bit for each core that has written a word there, or a part of it.
    writers: FxHashMap<InCluster, u8>,
    /// What those that wait at a barrier know, and a bit for each of their cores.
    barriers: FxHashMap<InCluster, (VectorClock, u8)>,
}

impl Order {
    /// `None` once it has run out.
    pub fn now(&self) -> Option<Time> {
        self.ticks.checked_add(1)
    }

    fn tick(&mut self) -> Time {
        self.ticks = self.ticks.saturating_add(1);
        self.ticks.saturating_add(1)
    }

    pub fn fence(&mut self, core: usize) {
        self.known[core][core].fenced = self.tick();
    }

    fn release(&mut self, core: usize) -> VectorClock {
        self.known[core][core].ran = self.tick();
        self.known[core]
    }

    pub fn arrive(&mut self, core: usize, (cluster, barrier): InCluster, is_last: bool) {
        let (barrier, other) = ((cluster, barrier % BARRIERS as u32), self.release(core));
        let (pooled, cores) = self.barriers.entry(barrier).or_default();
        merge(pooled, &other);
        *cores |= 1 << core;
        if is_last && let Some((pooled, cores)) = self.barriers.remove(&barrier) {
            for core in (0..CORES).filter(|core| cores & (1 << core) != 0) {
                merge(&mut self.known[core], &pooled);
            }
        }
    }

    pub fn store_shared(&mut self, core: usize, words: impl Iterator<Item = InCluster>) {
        self.released[core] = self.release(core);
        words.for_each(|word| *self.writers.entry(word).or_default() |= 1 << core);
    }

    pub fn load_shared(&mut self, core: usize, words: impl Iterator<Item = InCluster>) {
        let writers =
            words.filter_map(|word| self.writers.get(&word)).fold(0, |all, one| all | one);
        for writer in (0..CORES).filter(|&writer| writer != core && writers & (1 << writer) != 0) {
            merge(&mut self.known[core], &self.released[writer]);
        }
    }

    /// Whether `core` can rely on it that what `other` did at that time is over.
    pub fn is_over(&self, core: usize, other: usize, time: Time) -> bool {
        time < self.known[core][other].ran
    }

    /// The same for its having passed a fence.
    pub fn is_fenced(&self, core: usize, other: usize, time: Time) -> bool {
        time < self.known[core][other].fenced
    }
}
