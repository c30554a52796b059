//! Finds the hot code of one context, and keeps its translations for as long as they are right.

use std::collections::VecDeque;
use std::time::Instant;

use muon::chip::INSTRUCTION_BYTES;
use muon::{FloatOp, Rounding};
use rustc_hash::{FxHashMap, FxHashSet};
use uapi::hw::PAGE_SIZE;
use zerocopy::IntoBytes;

use super::block::{Block, Key};
use super::compiler::Compiler;
use super::native::Native;
use super::patterns::Patterns;
use super::windows::Windows;
use crate::mmu::{Access, AddressSpace, pieces};
use crate::region::Span;

/// The weight at which a region takes no more blocks. This bounds how long the device is deaf to
/// its driver.
const MAX_REGION: usize = 1500;
/// How much of that may have a translation already. A copy of a short inner loop saves leaving the
/// region and coming back.
const MAX_REPEATED: usize = 400;
/// A region takes a neighbour that has run this many times less than a hot block.
const WARM_RATIO: u32 = 16;

/// Past this, everything is dropped and the hot code is found anew. A region takes at least a
/// page, so this also bounds the number of mappings.
const MAX_BYTES: usize = 32 << 20;
/// About what a hash table spends on a record or a pattern.
const ENTRY_BYTES: usize = 100;

/// A block within a region.
#[derive(Clone, Copy)]
pub struct Entry {
    region: u32,
    pub block: u32,
}

#[derive(Clone, Copy, Default)]
struct Record {
    /// Times that it has been interpreted.
    heat: u32,
    entry: Option<Entry>,
}

/// Blocks that were translated together, and jump to one another directly.
pub struct Region {
    pub native: Native,
    /// What the number in a frame's `float` stands for.
    pub floats: Vec<(FloatOp, Rounding)>,
    /// The address and the words of each run of blocks.
    sources: Vec<(u32, Vec<u64>)>,
    /// The attachment and the generation in which memory was last seen to hold them.
    confirmed: Option<(u64, u64)>,
}

#[derive(Default)]
pub struct Translations {
    pub patterns: Patterns,
    pub windows: Windows,
    /// The code has been patched to end a turn, and will soon be as it was.
    pub is_patched: bool,
    records: FxHashMap<Key, Record>,
    regions: Vec<Option<Region>>,
    code_bytes: usize,
    /// Counts the address spaces that it has been used with.
    attachment: u64,
}

impl Translations {
    pub fn detach(&mut self) {
        self.windows.close_all();
        self.attachment += 1;
    }

    /// Notes that a block is about to run, and finds its translation if it deserves one.
    #[inline]
    pub fn visit(
        &mut self,
        key: Key,
        space: &mut AddressSpace,
        compiler: &mut Compiler,
    ) -> Option<Entry> {
        let record = self.records.entry(key).or_default();
        let entry = match record.entry {
            Some(entry) => entry,
            None => {
                // A block that cannot be translated goes past the threshold, and is left alone.
                let is_due = record.heat == compiler.threshold(key.class) - 1;
                if is_due && !compiler.may_work {
                    compiler.has_worked = true;
                    return None;
                }
                record.heat = record.heat.saturating_add(1);
                self.stay_within_limits();
                is_due.then(|| self.translate(key, space, compiler))??
            }
        };
        let now = Some((self.attachment, space.code_generation));
        let region = self.regions.get(entry.region as usize)?;
        if region.as_ref().is_some_and(|region| region.confirmed == now) {
            return Some(entry);
        }
        self.revalidate(key, entry, space)
    }

    pub fn region(&mut self, entry: Entry) -> Option<(&Region, &mut Windows)> {
        Some((self.regions.get(entry.region as usize)?.as_ref()?, &mut self.windows))
    }

    pub fn bytes(&self) -> usize {
        self.code_bytes + (self.records.len() + self.patterns.count()) * ENTRY_BYTES
    }

    fn stay_within_limits(&mut self) {
        if self.bytes() > MAX_BYTES {
            *self = Self::default();
        }
    }

    /// Compares a region with memory, and drops it if the code has changed for good.
    fn revalidate(&mut self, key: Key, entry: Entry, space: &mut AddressSpace) -> Option<Entry> {
        let slot = self.regions.get_mut(entry.region as usize)?;
        let mut is_there =
            |(pc, words): &(u32, Vec<u64>)| watch(*pc, words, space, &mut self.windows);
        if let Some(region) =
            slot.as_mut().filter(|region| region.sources.iter().all(&mut is_there))
        {
            region.confirmed = Some((self.attachment, space.code_generation));
            return Some(entry);
        }
        if self.is_patched && slot.is_some() {
            return None;
        }
        for (start, words) in slot.take().into_iter().flat_map(|region| region.sources) {
            let pcs = (start..).step_by(INSTRUCTION_BYTES as usize).take(words.len());
            pcs.for_each(|pc| self.patterns.forget(pc));
        }
        self.records.remove(&key);
        None
    }

    #[cold]
    fn translate(
        &mut self,
        key: Key,
        space: &mut AddressSpace,
        compiler: &mut Compiler,
    ) -> Option<Entry> {
        let blocks = self.gather(key, space, compiler);
        let start = Instant::now();
        let (native, floats) = compiler.compile(&blocks, &self.patterns)?;
        let (words, time) =
            (blocks.iter().map(|block| block.words.len()).sum::<usize>(), start.elapsed());
        log::debug!("translated {words} instructions in {} us, from {key:x?}", time.as_micros());
        let region = self.regions.len() as u32;
        for (Block { key, .. }, block) in blocks.iter().zip(0..) {
            self.records.entry(*key).or_default().entry = Some(Entry { region, block });
        }
        self.code_bytes +=
            native.size().next_multiple_of(PAGE_SIZE as usize) + words * size_of::<u64>();
        self.regions.push(Some(Region {
            native,
            floats,
            sources: sources(blocks),
            confirmed: None,
        }));
        Some(Entry { region, block: 0 })
    }

    /// A hot block, and the warm ones that it leads to, the nearest first.
    fn gather(&self, first: Key, space: &mut AddressSpace, compiler: &Compiler) -> Vec<Block> {
        let (back_end, warm) =
            (compiler.back_end(first.class), compiler.threshold(first.class).div_ceil(WARM_RATIO));
        let (mut queue, mut seen) = (VecDeque::from([first]), FxHashSet::from_iter([first]));
        let (mut blocks, mut total, mut repeated) = (Vec::new(), 0, 0);
        while let Some(key) = queue.pop_front().filter(|_| total < MAX_REGION) {
            let block = Block::read(key, back_end, space, |key| self.records.contains_key(&key));
            if self.records.get(&key).is_some_and(|record| record.entry.is_some()) {
                if repeated + block.weight > MAX_REPEATED {
                    continue;
                }
                repeated += block.weight;
            }
            total += block.weight;
            for (next, always_follows) in block.successors() {
                let is_warm = |record: &Record| record.heat >= warm || record.entry.is_some();
                if (always_follows || self.records.get(&next).is_some_and(is_warm))
                    && seen.insert(next)
                {
                    queue.push_back(next);
                }
            }
            blocks.push(block);
        }
        blocks
    }

    #[cfg(test)]
    pub fn count(&self) -> usize {
        self.regions.len()
    }
}

/// Joins neighbours, so that they take one comparison.
fn sources(mut blocks: Vec<Block>) -> Vec<(u32, Vec<u64>)> {
    blocks.retain(|block| !block.words.is_empty());
    blocks.sort_by_key(|block| block.key.pc);
    let runs = blocks.chunk_by(|first, second| first.next_pc() == second.key.pc);
    runs.map(|run| (run[0].key.pc, run.iter().flat_map(|block| &block.words).copied().collect()))
        .collect()
}

/// Whether memory holds `words` at `pc`. If so, a store there will not go unnoticed.
fn watch(pc: u32, words: &[u64], space: &mut AddressSpace, windows: &mut Windows) -> bool {
    let bytes = words.as_bytes();
    pieces(pc.into(), bytes.len()).all(|(address, range)| {
        let compare = |page: &Span, offset| page.holds(offset, &bytes[range]);
        let is_there = space.access(address, Access::Fetch, compare) == Ok(true);
        if is_there && space.watch(address) {
            windows.forbid_writing(address);
        }
        is_there
    })
}
