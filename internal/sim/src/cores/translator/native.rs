//! Host code, and what it is told and tells when it is called.

use std::mem::offset_of;

use memmap2::{Mmap, MmapMut};
use muon::chip::{LANES, shared};
use muon::{FloatOp, Rounding, csr};

use super::block::Class;
use super::traffic::Packed;
use super::windows::{Window, Windows};
use crate::cores::core::Core;
use crate::cores::csr::{Operands, read};
use crate::cores::warp::{Mask, Warp};
use crate::region::Span;

pub const REGISTER_BYTES: usize = LANES * size_of::<u32>();

/// Registers that keep their values for the length of a warp's turn. To some, a lane adds its number.
pub const STEADY_CSRS: [u32; 7] =
    [csr::MHARTID, csr::WARP, csr::CORE, csr::CLUSTER, csr::LANES, csr::WARPS, csr::CORES];

/// Why translated code has returned.
#[derive(Clone, Copy)]
pub enum Exit {
    /// The next block is not in the region, or the budget is spent. The mask may have changed.
    Jump,
    /// The next instruction is one for the interpreter.
    Interpret,
    /// It is an access whose group is misaligned, off its pattern or outside shared memory.
    Refused,
    /// It is an access whose group does not lie within the window of the frame's `address`.
    NoWindow,
}

/// What translated code is told, and what it tells.
#[derive(Default)]
#[repr(C, align(64))]
pub struct Frame {
    pub operands: Operands,
    /// For [`Class::Partial`]: all ones for each active lane.
    pub active: [u32; LANES],
    /// Where the code takes single lanes out of a vector, and puts them in.
    pub bases: [u32; LANES],
    pub values: [u32; LANES],
    /// Instructions. The code counts them all, but looks only when it jumps back.
    pub budget: i64,
    pub traffic: Packed,
    /// Over all instructions, the lanes that vector code has left out.
    pub idle_lanes: u64,
    /// Where the warp stands afterwards.
    pub pc: u32,
    pub address: u32,
    /// The last floating-point operation, by its number within the region, its lanes and its operands.
    pub float: u32,
    pub float_mask: u32,
    /// The warp's, which is never empty.
    pub mask: u32,
    pub steady: [u32; STEADY_CSRS.len()],
}

impl Frame {
    #[inline]
    pub fn start_turn(&mut self, core: &Core, warp: usize) {
        (self.steady, self.traffic) =
            (STEADY_CSRS.map(|number| read(core, warp, 0, number).unwrap_or(0)), Packed::default());
    }

    /// That of one of the [`STEADY_CSRS`], or else of the mask.
    pub fn place_of_csr(number: u32) -> usize {
        match STEADY_CSRS.iter().position(|&steady| steady == number) {
            Some(index) => offset_of!(Self, steady) + index * size_of::<u32>(),
            None => offset_of!(Self, mask),
        }
    }

    #[inline]
    pub fn prepare(&mut self, mask: Mask, budget: i64) {
        (self.budget, self.float, self.mask) = (budget, u32::MAX, mask.into());
        if Class::of(mask) == Class::Partial {
            self.active = std::array::from_fn(|lane| (self.mask >> lane & 1).wrapping_neg());
        }
    }
}

/// Takes the frame, the registers, the windows, shared memory and the block to start at.
type Function = unsafe extern "C" fn(*mut Frame, *mut u32, *const Window, usize, u32) -> u32;

/// What a back end makes of a region.
pub struct Code {
    /// A [`Function`], at any address.
    pub bytes: Vec<u8>,
    /// The floating-point operations whose flags it may report, by number.
    pub floats: Vec<(FloatOp, Rounding)>,
}

pub struct Native {
    code: Mmap,
    class: Class,
}

impl Native {
    pub fn new(code: &[u8], class: Class) -> std::io::Result<Self> {
        Ok(Self { code: executable(code)?, class })
    }

    pub fn size(&self) -> usize {
        self.code.len()
    }

    /// Gives `None`, with nothing done, if it cannot run.
    #[inline]
    pub fn run(
        &self,
        block: u32,
        frame: &mut Frame,
        warp: &mut Warp,
        windows: &mut Windows,
        shared: &Span,
    ) -> Option<Exit> {
        if shared.size() < shared::MEMORY_BYTES as usize || !shared.is_writable() || frame.mask == 0
        {
            return None;
        }
        let lane = if self.class == Class::One { warp.mask.trailing_zeros() as usize } else { 0 };
        let registers = warp.registers.0.as_flattened_mut().as_mut_ptr().wrapping_add(lane % LANES);
        let table = windows.table()?.as_ptr();
        // SAFETY: A back end wrote the code, with this signature. It reaches the registers of this lane
        // or of all, a window at any index, and the frame, whose arrays it indexes by the bits of a
        // mask that it keeps between 1 and `Mask::MAX`. It reaches other memory only at fixed
        // offsets within a range that it has checked against the size of shared memory or against
        // a window, whose memory `windows` keeps mapped. It has no instruction that traps.
        let exit = unsafe {
            let function = std::mem::transmute::<*const u8, Function>(self.code.as_ptr());
            function(frame, registers, table, shared.host_address(), block)
        };
        [Exit::Jump, Exit::Interpret, Exit::Refused, Exit::NoWindow].get(exit as usize).copied()
    }
}

/// The pages are fresh, so the kernel brings the instruction cache up to date with them.
pub fn executable(code: &[u8]) -> std::io::Result<Mmap> {
    let mut memory = MmapMut::map_anon(code.len())?;
    memory.copy_from_slice(code);
    memory.make_exec()
}
