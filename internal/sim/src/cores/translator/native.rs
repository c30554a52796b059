//! Host code: making it, and calling it.

use cranelift_codegen::Context;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_codegen::settings::{self, Configurable};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use memmap2::{Mmap, MmapMut};
use muon::chip::{LANES, shared};
use muon::{FloatOp, Rounding, csr};

use super::block::{Block, Class};
use super::emit;
use super::patterns::Patterns;
use super::traffic::Packed;
use super::windows::{Window, Windows};
use crate::cores::core::Core;
use crate::cores::csr::{Operands, read};
use crate::cores::warp::{Mask, Warp};
use crate::region::Span;

/// Registers that keep their values for the length of a warp's turn.
pub const STEADY_CSRS: [u32; 6] =
    [csr::WARP, csr::CORE, csr::CLUSTER, csr::LANES, csr::WARPS, csr::CORES];

/// Why translated code has returned.
#[derive(Clone, Copy)]
pub enum Exit {
    /// The next block is not in the region, or the budget is spent.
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
#[repr(C)]
pub struct Frame {
    /// Instructions. The code counts them all, but looks only when it jumps back.
    pub budget: i64,
    pub traffic: Packed,
    /// Where the warp stands afterwards.
    pub pc: u32,
    pub address: u32,
    /// The last floating-point operation, by its number within the region, and its operands.
    pub float: u32,
    pub mask: u32,
    pub steady: [u32; STEADY_CSRS.len()],
    pub operands: Operands,
    /// For [`Class::Partial`]: all ones for each active lane.
    pub active: [u32; LANES],
}

impl Frame {
    pub fn new(core: &Core, warp: usize) -> Self {
        let mut frame = Self::default();
        for (value, &number) in frame.steady.iter_mut().zip(&STEADY_CSRS) {
            *value = read(core, warp, 0, number).unwrap_or(0);
        }
        frame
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

pub struct Native {
    code: Mmap,
    class: Class,
}

impl Native {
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
        if shared.size() < shared::MEMORY_BYTES as usize || !shared.is_writable() {
            return None;
        }
        let lane = if self.class == Class::One { warp.mask.trailing_zeros() as usize } else { 0 };
        let registers = warp.registers.0.as_flattened_mut().as_mut_ptr().wrapping_add(lane % LANES);
        let table = windows.table()?.as_ptr();
        // SAFETY: `emit` wrote the code, with this signature. It reaches the frame, the registers
        // of this lane or of all, and a window at any index. It reaches other memory only at fixed
        // offsets within a range that it has checked against the size of shared memory or against
        // a window, whose memory `windows` keeps mapped. It has no instruction that traps.
        let exit = unsafe {
            let function = std::mem::transmute::<*const u8, Function>(self.code.as_ptr());
            function(frame, registers, table, shared.host_address(), block)
        };
        [Exit::Jump, Exit::Interpret, Exit::Refused, Exit::NoWindow].get(exit as usize).copied()
    }
}

pub struct Compiler {
    /// Runs that make a block hot.
    pub threshold: u32,
    /// Set by each translation, which takes longer than many turns.
    pub has_worked: bool,
    isa: OwnedTargetIsa,
    context: Context,
    scratch: FunctionBuilderContext,
}

impl Compiler {
    /// `None` if this host cannot run translated code.
    pub fn new(threshold: u32) -> Option<Self> {
        let isa = host()
            .inspect_err(|why| log::info!("the emulator will interpret all code: {why}"))
            .ok()?;
        Some(Self {
            threshold,
            has_worked: false,
            isa,
            context: Context::new(),
            scratch: FunctionBuilderContext::new(),
        })
    }

    /// The code of a region, and its floating-point operations by number.
    pub fn compile(
        &mut self,
        blocks: &[Block],
        patterns: &Patterns,
    ) -> Option<(Native, Vec<(FloatOp, Rounding)>)> {
        let class = blocks.first()?.key.class;
        let plans = blocks.iter().map(|block| super::plan::Plan::of(block, patterns));
        let plans = plans.collect::<Option<Vec<_>>>()?;
        self.has_worked = true;
        self.context.clear();
        self.context.func.signature = emit::signature(self.isa.default_call_conv());
        let mut builder = FunctionBuilder::new(&mut self.context.func, &mut self.scratch);
        let floats = emit::region(&mut builder, class, blocks, &plans);
        builder.seal_all_blocks();
        builder.finalize(self.isa.frontend_config());

        let pc = blocks[0].key.pc;
        let compiled = self.context.compile(&*self.isa, &mut ControlPlane::default());
        // A relocation would be a call to a library, for an instruction that this host lacks.
        let compiled = compiled.ok().filter(|compiled| compiled.buffer.relocs().is_empty());
        debug_assert!(compiled.is_some(), "Cranelift cannot translate the code at {pc:#x}");
        let code = executable(compiled?.code_buffer())
            .inspect_err(|error| log::warn!("no memory to translate the code at {pc:#x}: {error}"));
        Some((Native { code: code.ok()?, class }, floats))
    }
}

fn host() -> Result<OwnedTargetIsa, String> {
    #[cfg(target_arch = "x86_64")]
    let is_able = is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma");
    #[cfg(not(target_arch = "x86_64"))]
    let is_able = cfg!(all(target_arch = "aarch64", target_endian = "little"));
    if !is_able {
        return Err("translation needs x86-64 with AVX2 and FMA, or arm64".to_owned());
    }
    executable(&[0]).map_err(|error| format!("no memory may be made executable: {error}"))?;

    let mut flags = settings::builder();
    // The code is little more than a transliteration, so optimising it costs more than it saves.
    let verifies = if cfg!(debug_assertions) { "true" } else { "false" };
    for (name, value) in
        [("opt_level", "none"), ("enable_verifier", verifies), ("unwind_info", "false")]
    {
        flags.set(name, value).map_err(|error| error.to_string())?;
    }
    cranelift_native::builder()?
        .finish(settings::Flags::new(flags))
        .map_err(|error| error.to_string())
}

/// The pages are fresh, so the kernel brings the instruction cache up to date with them.
fn executable(code: &[u8]) -> std::io::Result<Mmap> {
    let mut memory = MmapMut::map_anon(code.len())?;
    memory.copy_from_slice(code);
    memory.make_exec()
}
