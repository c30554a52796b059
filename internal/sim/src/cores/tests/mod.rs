//! Holds every quick way of running a race-free dispatch equal to the reference interpreter.

mod equivalence;
mod threads;

use std::sync::Arc;
use std::task::Poll;

use muon::chip::{RESET_PC, shared};
use sequencer::{DispatchStats, Launch};
use uapi::hw::*;

use super::{BackEnd, Gpu, Policy, csr};
use crate::Config;
use crate::bus::Bus;
use crate::mmu::AddressSpace;
use crate::region::{Region, Span};

const PAGE: usize = PAGE_SIZE as usize;
const CODE_PAGES: usize = 2;
/// Behind the code and a hole: pages 0 to 3 are one piece of host memory, pages 4 to 6 lie in
/// reverse order, page 7 is read-only, and page 8 is not mapped.
const DATA: u32 = RESET_PC + 4 * PAGE as u32;
const DATA_PAGES: [usize; 8] = [0, 1, 2, 3, 6, 5, 4, 7];
const DATA_BYTES: usize = DATA_PAGES.len() * PAGE;
/// Where the parts of a rig's memory start.
const LEAF: usize = 2 * PAGE;
const CODE: usize = 3 * PAGE;
const HOST_DATA: usize = CODE + CODE_PAGES * PAGE;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Reference,
    Quick,
    /// With this threshold.
    Translated(u32),
    /// As on a host that has no wider vectors.
    Narrow(BackEnd),
}

/// All that a dispatch leaves behind.
#[derive(PartialEq)]
struct State {
    outcome: Result<DispatchStats, Fault>,
    counts: Vec<DispatchStats>,
    flags: Vec<Option<u32>>,
    registers: Vec<[u32; 16]>,
    memory: Vec<u8>,
    shared: Vec<u8>,
}

impl State {
    fn difference(&self, other: &Self) -> Option<String> {
        fn first<T: PartialEq + std::fmt::Debug>(name: &str, a: &[T], b: &[T]) -> Option<String> {
            let index = a.iter().zip(b).position(|(a, b)| a != b)?;
            Some(format!("{name} {index}: {:x?} against {:x?}", a[index], b[index]))
        }
        first("outcome", &[self.outcome], &[other.outcome])
            .or_else(|| first("counts", &self.counts, &other.counts))
            .or_else(|| first("register", &self.registers, &other.registers))
            .or_else(|| first("flags", &self.flags, &other.flags))
            .or_else(|| first("byte", &self.memory, &other.memory))
            .or_else(|| first("shared byte", &self.shared, &other.shared))
    }
}

struct Rig {
    gpu: Gpu,
    space: AddressSpace,
    memory: Span,
    is_race_free: bool,
}

impl Rig {
    fn new(way: Way, config: Config) -> Self {
        let memory = Region::zeroed(HOST_DATA + DATA_BYTES).unwrap().into_span();
        let bus = Arc::new(Bus::new(64));
        bus.insert(0, memory.clone());
        let root_index = u64::from(RESET_PC) / PAGE_SIZE / LEAF_ENTRIES;
        memory.store(8 * root_index as usize, LEAF as u64 | PTE_VALID);
        let policy = match way {
            Way::Reference | Way::Quick => None,
            Way::Translated(threshold) => Some(Policy { threshold, widest: BackEnd::Avx512 }),
            Way::Narrow(widest) => Some(Policy { threshold: 2, widest }),
        };
        let rig = Self {
            gpu: Gpu::with_policy(config, policy).unwrap(),
            space: AddressSpace::new(bus, 0),
            memory,
            is_race_free: way != Way::Reference,
        };
        for page in 0..CODE_PAGES {
            rig.map(RESET_PC + (page * PAGE) as u32, (CODE + page * PAGE) as u64 | PTE_VALID);
        }
        for (page, place) in DATA_PAGES.into_iter().enumerate() {
            let flags = PTE_VALID | if page == 7 { PTE_READ_ONLY } else { 0 };
            rig.map(DATA + (page * PAGE) as u32, (HOST_DATA + place * PAGE) as u64 | flags);
        }
        rig
    }

    fn one_core(way: Way) -> Self {
        Self::new(way, Config { cores: 1, ..Config::default() })
    }

    fn map(&self, address: u32, entry: u64) {
        self.memory.store(LEAF + 8 * ((address - RESET_PC) as usize / PAGE), entry).unwrap();
    }

    fn load(&self, source: &str) {
        let image = muon::assemble(source).unwrap_or_else(|error| panic!("{error} in {source}"));
        let code = self.memory.part(CODE, CODE_PAGES * PAGE).unwrap();
        code.fill(0);
        code.write(0, &image.segments[0].data).unwrap();
    }

    fn fill_data(&self, words: impl Iterator<Item = u32>) {
        let bytes: Vec<_> = words.flat_map(u32::to_le_bytes).take(DATA_BYTES).collect();
        self.memory.write(HOST_DATA, &bytes).unwrap();
    }

    fn word(&self, index: usize) -> u32 {
        self.memory.read_value(HOST_DATA + 4 * index).unwrap()
    }

    fn start(&mut self) {
        self.gpu.scrub();
        let race_free = self.is_race_free;
        self.gpu
            .start(0, Launch { entry: RESET_PC, argument: DATA, race_free, ..Launch::default() });
    }

    fn finish(&mut self) -> Result<DispatchStats, Fault> {
        let ended = (0..2_000_000).find_map(|_| match self.gpu.run_slice(&self.space) {
            Poll::Ready(outcome) => Some(outcome),
            Poll::Pending => None,
        });
        // Each way caches translations differently.
        ended
            .expect("the dispatch does not end")
            .map(|stats| DispatchStats { tlb_misses: 0, ..stats })
    }

    fn run(&mut self, source: &str) -> State {
        self.load(source);
        self.start();
        let outcome = self.finish();
        let (mut memory, mut shared) =
            (vec![0; self.memory.size()], vec![0; shared::MEMORY_BYTES as usize]);
        self.memory.read(0, &mut memory).unwrap();
        self.gpu.clusters[0].memory.read(0, &mut shared).unwrap();
        let cores = &self.gpu.cores;
        State {
            outcome,
            counts: cores.iter().map(|core| core.stats).collect(),
            flags: cores.iter().map(|core| csr::read(core, 0, 0, muon::csr::FCSR)).collect(),
            registers: cores.iter().flat_map(|core| core.warps[0].registers.0).collect(),
            memory,
            shared,
        }
    }

    /// How many regions this thread has translated.
    fn regions(&self) -> usize {
        self.gpu.workspaces[0][0].as_ref().unwrap().regions()
    }
}
