//! Chooses what makes the host's code for a region.

use muon::{FloatOp, Rounding};

use super::block::Block;
use super::native::{Code, Native, executable};
use super::patterns::Patterns;
use super::plan::Plan;
use super::portable::Cranelift;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Policy {
    /// Runs that make a block hot.
    pub threshold: u32,
    /// Otherwise vectors have 128 bits, as they do on arm64 in any case.
    pub uses_avx2: bool,
}

pub struct Compiler {
    pub policy: Policy,
    /// Set by each translation, which takes longer than many turns.
    pub has_worked: bool,
    cranelift: Cranelift,
}

impl Compiler {
    /// `None` if this host cannot run translated code.
    pub fn new(policy: Policy) -> Option<Self> {
        let cranelift = check_host()
            .and_then(|()| Cranelift::new())
            .inspect_err(|why| log::info!("the emulator will interpret all code: {why}"));
        Some(Self { policy, has_worked: false, cranelift: cranelift.ok()? })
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
        let code = match first.class {
            #[cfg(target_arch = "x86_64")]
            class if class.usual_lanes() > 1 && self.policy.uses_avx2 => {
                super::avx2::compile(blocks, &plans)
            }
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

fn check_host() -> Result<(), String> {
    #[cfg(target_arch = "x86_64")]
    let is_able = is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("fma")
        && is_x86_feature_detected!("popcnt");
    #[cfg(not(target_arch = "x86_64"))]
    let is_able = cfg!(all(target_arch = "aarch64", target_endian = "little"));
    if !is_able {
        return Err("translation needs x86-64 with AVX2 and FMA, or arm64".to_owned());
    }
    executable(&[0]).map(drop).map_err(|error| format!("no memory may be made executable: {error}"))
}
