//! One warp: its registers, its lane mask and its divergence stack.

use muon::chip::{DIVERGENCE_DEPTH, LANES, REGISTERS};

/// A bit for each lane.
pub type Mask = u16;

/// The numbers of the lanes in `mask`, from the lowest.
#[inline]
pub fn lanes(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize % LANES);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

#[derive(Clone, Copy, Default)]
struct Divergence {
    /// The mask before the split.
    restore: Mask,
    /// Lanes that have yet to run, from `resume`.
    waiting: Mask,
    resume: u32,
}

/// Each register has a cache line of the host to itself.
#[derive(Clone)]
#[repr(C, align(64))]
pub struct Registers(pub [[u32; LANES]; REGISTERS]);

#[derive(Clone)]
pub struct Warp {
    pub registers: Registers,
    pub pc: u32,
    pub mask: Mask,
    stack: [Divergence; DIVERGENCE_DEPTH],
    depth: usize,
}

impl Warp {
    pub fn new() -> Self {
        Self {
            registers: Registers([[0; LANES]; REGISTERS]),
            pc: 0,
            mask: 0,
            stack: Default::default(),
            depth: 0,
        }
    }

    /// Registers survive this, as on the chip.
    pub fn soft_reset(&mut self) {
        self.depth = 0;
    }

    #[inline]
    pub fn get(&self, register: u8, lane: usize) -> u32 {
        self.registers.0[usize::from(register) % REGISTERS][lane]
    }

    #[inline]
    pub fn set(&mut self, register: u8, lane: usize, value: u32) {
        if register != 0 {
            self.registers.0[usize::from(register) % REGISTERS][lane] = value;
        }
    }

    /// Writes `register` in every active lane.
    #[inline]
    pub fn set_active(&mut self, register: u8, mut value: impl FnMut(&Self, usize) -> u32) {
        for lane in lanes(self.mask) {
            self.set(register, lane, value(self, lane));
        }
    }

    /// Writes `register`, which is not `x0`, in all lanes.
    pub fn set_everywhere(&mut self, register: u8, value: u32) {
        self.registers.0[usize::from(register) % REGISTERS] = [value; LANES];
    }

    /// The value in the lowest active lane.
    #[inline]
    pub fn leader(&self, register: u8) -> u32 {
        self.get(register, lanes(self.mask).next().unwrap_or(0))
    }

    /// The active lanes in which bit 0 of `register` is `condition`.
    pub fn lanes_where(&self, register: u8, condition: bool) -> Mask {
        lanes(self.mask)
            .filter(|&lane| (self.get(register, lane) & 1 == 1) == condition)
            .fold(0, |mask, lane| mask | 1 << lane)
    }

    /// Runs `first` now and the other active lanes later, from the current PC. `None` means that
    /// the stack is full.
    pub fn split(&mut self, first: Mask) -> Option<()> {
        let waiting = if first == 0 { 0 } else { self.mask & !first };
        *self.stack.get_mut(self.depth)? =
            Divergence { restore: self.mask, waiting, resume: self.pc };
        self.depth += 1;
        self.mask &= !waiting;
        Some(())
    }

    /// Whether a `split` has yet to meet its `join`.
    pub fn is_split(&self) -> bool {
        self.depth != 0
    }

    /// `None` means that the stack is empty.
    pub fn join(&mut self) -> Option<()> {
        let top = &mut self.stack[self.depth.checked_sub(1)?];
        if top.waiting != 0 {
            (self.mask, self.pc) = (std::mem::take(&mut top.waiting), top.resume);
        } else {
            self.mask = top.restore;
            self.depth -= 1;
        }
        Some(())
    }
}
