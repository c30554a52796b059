//! A cluster: its cores, and the shared memory and barriers that they have in common.

use muon::chip::{BARRIERS, WARPS, shared};
use sequencer::AccessError;
use uapi::hw::{FAULT_GEMMINI, FAULT_SHARED};

use super::csr::Csrs;
use super::warp::{Mask, Warp};

/// `a0`.
const ARGUMENT_REGISTER: u8 = 10;

pub struct Core {
    pub warps: Vec<Warp>,
    /// A bit for each warp that has not ended.
    pub live: u8,
    /// A bit for each warp that waits at a barrier.
    pub waiting: u8,
    /// The warp to try first.
    next: u32,
    pub csrs: Csrs,
}

impl Core {
    /// Picks the runnable warps in turn.
    #[inline]
    pub fn schedule(&mut self) -> Option<usize> {
        let runnable = self.live & !self.waiting;
        (runnable != 0).then(|| {
            let warp =
                (self.next + runnable.rotate_right(self.next).trailing_zeros()) % WARPS as u32;
            self.next = (warp + 1) % WARPS as u32;
            warp as usize
        })
    }

    #[inline]
    pub fn is_runnable(&self, warp: usize) -> bool {
        self.live & !self.waiting & (1 << warp) != 0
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
}

pub struct Cluster {
    pub id: u32,
    pub cores: Vec<Core>,
    memory: Vec<u8>,
    print_ram: Vec<u8>,
    /// For each barrier, the warps that are still to come; 0 while it is unused.
    missing: [u32; BARRIERS],
}

impl Cluster {
    pub fn new(id: u32, cores: u32) -> Self {
        let core = |_| Core {
            warps: vec![Warp::new(); WARPS],
            live: 0,
            waiting: 0,
            next: 0,
            csrs: Csrs::default(),
        };
        Self {
            id,
            cores: (0..cores).map(core).collect(),
            memory: vec![0; shared::MEMORY_BYTES as usize],
            print_ram: vec![0; shared::PRINT_RAM.len()],
            missing: [0; BARRIERS],
        }
    }

    pub fn scrub(&mut self) {
        self.memory.fill(0);
        self.print_ram.fill(0);
        for core in &mut self.cores {
            core.warps.fill(Warp::new());
        }
    }

    /// Leaves soft reset: warp 0 of every core starts with all lanes on.
    pub fn start(&mut self, entry: u32, argument: u32) {
        self.missing = [0; BARRIERS];
        for core in &mut self.cores {
            (core.live, core.waiting, core.next, core.csrs) = (0, 0, 0, Csrs::default());
            core.warps.iter_mut().for_each(Warp::soft_reset);
            core.spawn(1, entry);
            core.warps[0].set_active(ARGUMENT_REGISTER, |_, _| argument);
        }
    }

    /// Makes a warp wait at a barrier, and releases all that wait there if it is the last.
    pub fn arrive(&mut self, core: usize, warp: usize, barrier: u32, count: u32) {
        // As in the RTL, both numbers wrap, and the first warp to arrive sets the count.
        let (barrier, most) = (barrier as usize % BARRIERS, (self.cores.len() * WARPS) as u32);
        let missing = &mut self.missing[barrier];
        *missing = if *missing == 0 { count } else { *missing }.wrapping_sub(1) % most;

        self.cores[core].warps[warp].barrier = barrier;
        self.cores[core].waiting |= 1 << warp;
        if *missing == 0 {
            for Core { warps, waiting, .. } in &mut self.cores {
                for (index, _) in warps.iter().enumerate().filter(|(_, w)| w.barrier == barrier) {
                    *waiting &= !(1 << index);
                }
            }
        }
    }

    /// The bytes of an aligned access to the shared address space, or `None` for the cache flush
    /// registers, which have nothing to do here.
    pub fn shared(&mut self, address: u32, size: usize) -> Result<Option<&mut [u8]>, AccessError> {
        let flush_bytes = 2 * self.cores.len() as u32 * shared::FLUSH_REGISTER_BYTES;
        let (memory, start) = if address < shared::MEMORY_BYTES {
            (&mut self.memory, address)
        } else if shared::PRINT_RAM.contains(&address) {
            (&mut self.print_ram, address - shared::PRINT_RAM.start)
        } else if address.wrapping_sub(shared::FIRST_FLUSH_REGISTER) < flush_bytes {
            return Ok(None);
        } else {
            let is_gemmini = shared::GEMMINI.iter().any(|window| window.contains(&address));
            let kind = if is_gemmini { FAULT_GEMMINI } else { FAULT_SHARED };
            return Err(AccessError { kind, address: address.into() });
        };
        Ok(memory.get_mut(start as usize..start as usize + size))
    }
}
