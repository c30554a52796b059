//! What each core can know of what the others have done.
//!
//! Caches belong to cores, so these are vector clocks with one entry a core. Knowledge passes
//! through barriers and through shared memory, which has no cache. Where this is not exact it
//! assumes an order, so that a finding is always real.

use muon::chip::BARRIERS;
use rustc_hash::FxHashMap;

/// The most that the model has.
pub const CORES: usize = 8;

/// It goes up at each fence and whenever knowledge is passed on. 0 is never.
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

type Knowledge = [Progress; CORES];

fn merge(known: &mut Knowledge, news: &Knowledge) {
    for (known, news) in known.iter_mut().zip(news) {
        *known = Progress { ran: known.ran.max(news.ran), fenced: known.fenced.max(news.fenced) };
    }
}

#[derive(Default)]
pub struct Order {
    ticks: Time,
    known: [Knowledge; CORES],
    /// What each core knew at its latest store to shared memory.
    offered: [Knowledge; CORES],
    /// A bit for each core that has written a word there, or a part of it.
    authors: FxHashMap<InCluster, u8>,
    /// What those that wait at a barrier know, and a bit for each of their cores.
    barriers: FxHashMap<InCluster, (Knowledge, u8)>,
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

    fn offer(&mut self, core: usize) -> Knowledge {
        self.known[core][core].ran = self.tick();
        self.known[core]
    }

    pub fn arrive(&mut self, core: usize, (cluster, barrier): InCluster, is_last: bool) {
        let (barrier, news) = ((cluster, barrier % BARRIERS as u32), self.offer(core));
        let (pooled, cores) = self.barriers.entry(barrier).or_default();
        merge(pooled, &news);
        *cores |= 1 << core;
        if is_last && let Some((pooled, cores)) = self.barriers.remove(&barrier) {
            for core in (0..CORES).filter(|core| cores & (1 << core) != 0) {
                merge(&mut self.known[core], &pooled);
            }
        }
    }

    pub fn store_shared(&mut self, core: usize, words: impl Iterator<Item = InCluster>) {
        self.offered[core] = self.offer(core);
        words.for_each(|word| *self.authors.entry(word).or_default() |= 1 << core);
    }

    pub fn load_shared(&mut self, core: usize, words: impl Iterator<Item = InCluster>) {
        let authors =
            words.filter_map(|word| self.authors.get(&word)).fold(0, |all, one| all | one);
        for author in (0..CORES).filter(|&author| author != core && authors & (1 << author) != 0) {
            merge(&mut self.known[core], &self.offered[author]);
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
