//! Chooses what makes the host's code for a region.

use muon::{FloatOp, Rounding};

use super::block::{Block, Class};
use super::native::{Code, Native, executable};
use super::patterns::Patterns;
use super::plan::Plan;
use super::portable::Cranelift;
#[cfg(target_arch = "x86_64")]
use super::x86;

/// What writes the host's code, from the narrowest vectors to the widest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum BackEnd {
    /// It also writes all scalar code.
    Cranelift,
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
    Avx2,
    Avx512,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Policy {
    /// Runs that make a block hot.
    pub threshold: u32,
    /// The host may lack it.
    pub widest: BackEnd,
}

/// Our own back ends translate so much faster than Cranelift that this many runs pay for it.
const QUICK_THRESHOLD: u32 = 24;

pub struct Compiler {
    policy: Policy,
    /// Set by each translation, which takes longer than many turns, and by one that has to wait.
    pub has_worked: bool,
    pub may_work: bool,
    cranelift: Cranelift,
}

impl Compiler {
    /// `None` if this host cannot run translated code.
    pub fn new(policy: Policy) -> Option<Self> {
        let start = |widest: BackEnd| {
            let policy = Policy { widest: widest.min(policy.widest), ..policy };
            Ok(Self { policy, has_worked: false, may_work: true, cranelift: Cranelift::new()? })
        };
        let compiler: Result<_, String> = check_host().and_then(start);
        compiler.inspect_err(|why| log::info!("the emulator will interpret all code: {why}")).ok()
    }

    pub fn back_end(&self, class: Class) -> BackEnd {
        if class == Class::One { BackEnd::Cranelift } else { self.policy.widest }
    }

    /// Runs that make a block hot.
    pub fn threshold(&self, class: Class) -> u32 {
        match self.back_end(class) {
            BackEnd::Cranelift => self.policy.threshold,
            _ => self.policy.threshold.min(QUICK_THRESHOLD),
        }
    }

    /// The code of a region, and its floating-point operations by number.
    pub fn compile(
        &mut self,
        blocks: &[Block],
        patterns: &Patterns,
    ) -> Option<(Native, Vec<(FloatOp, Rounding)>)> {
        let first = blocks.first()?.key;
        let plans = Vec::from_iter(blocks.iter().map(|block| Plan::of(block, patterns)));
        self.has_worked = true;
        let code = match self.back_end(first.class) {
            #[cfg(target_arch = "x86_64")]
            BackEnd::Avx2 => x86::compile::<x86::Avx2>(blocks, &plans),
            #[cfg(target_arch = "x86_64")]
            BackEnd::Avx512 => x86::compile::<x86::Avx512>(blocks, &plans),
            _ => self.cranelift.compile(blocks, &plans),
        };
        debug_assert_eq!(code.as_ref().err(), None, "cannot translate the code at {:#x}", first.pc);
        let Code { bytes, floats } = code.ok()?;
        let native = Native::new(&bytes, first.class).inspect_err(|error| {
            log::warn!("no memory to translate the code at {:#x}: {error}", first.pc);
        });
        Some((native.ok()?, floats))
    }
}

/// Gives the widest that it can run.
fn check_host() -> Result<BackEnd, String> {
    #[cfg(target_arch = "x86_64")]
    let widest = (is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("fma")
        && is_x86_feature_detected!("popcnt"))
    .then(|| if is_x86_feature_detected!("avx512f") { BackEnd::Avx512 } else { BackEnd::Avx2 });
    #[cfg(not(target_arch = "x86_64"))]
    let widest =
        cfg!(all(target_arch = "aarch64", target_endian = "little")).then_some(BackEnd::Cranelift);
    let widest = widest.ok_or("translation needs x86-64 with AVX2 and FMA, or arm64")?;
    executable(&[0]).map_err(|error| format!("no memory may be made executable: {error}"))?;
    Ok(widest)
}
