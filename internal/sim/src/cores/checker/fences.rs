//! Fences of two warps of a core that could overlap, which hangs it.
//!
//! A warp may fence only if it has learnt that the core's last fence is over: through a barrier,
//! through memory, or by seeing that the other warp has ended.

use muon::chip::WARPS;
use muon::{Instruction, Op, Space, csr};
use rustc_hash::FxHashSet;
use sequencer::Position;

use super::addresses;
use crate::cores::core::Core;

/// Beyond this, any load counts as learning of the fence.
const MAX_WORDS: usize = 4096;

/// A core's last `fence`, or its last `fence.i`.
struct Last {
    at: Position,
    op: Op,
    /// A bit for each warp of the device that knows it to be over.
    aware: u64,
    /// What they have stored since.
    words: FxHashSet<(bool, u32)>,
    /// One of them has come to a barrier.
    has_met: bool,
}

#[derive(Default)]
pub struct Fences {
    lasts: Vec<Last>,
    /// A bit for each warp whose last instruction was a barrier.
    at_barriers: u64,
}

impl Fences {
    /// For an instruction that is about to run. It gives the fence that it could overlap.
    pub fn follow(
        &mut self,
        core: &Core,
        at: Position,
        instruction: Instruction,
    ) -> Option<Position> {
        let (op, bit) =
            (instruction.op, 1 << (usize::from(at.core) * WARPS + usize::from(at.warp)));
        let has_left_barrier = self.at_barriers & bit != 0;
        self.at_barriers = self.at_barriers & !bit | if op == Op::Barrier { bit } else { 0 };
        let words = |space| {
            let all = addresses(&core.warps[usize::from(at.warp)], instruction);
            all.map(move |(_, address)| (space == Space::Shared, address / 4))
        };
        for last in &mut self.lasts {
            let (is_aware, is_full) = (last.aware & bit != 0, last.words.len() >= MAX_WORDS);
            let mut learns = has_left_barrier && last.has_met;
            match op {
                Op::Store(space, _) if is_aware && !is_full => last.words.extend(words(space)),
                Op::Load(space, ..) if !is_aware => {
                    learns |= is_full || words(space).any(|word| last.words.contains(&word));
                }
                Op::Barrier => last.has_met |= is_aware,
                Op::Csr(_) | Op::CsrImmediate(_) if instruction.imm == csr::WARP_MASK => {
                    learns |= last.at.core == at.core && core.live & 1 << last.at.warp == 0;
                }
                Op::Spawn if last.at.core == at.core => last.aware = u64::MAX,
                _ => {}
            }
            last.aware |= if learns { bit } else { 0 };
        }

        if !matches!(op, Op::Fence | Op::FenceInstructions) {
            return None;
        }
        let earlier = self.lasts.extract_if(.., |it| (it.at.core, it.op) == (at.core, op)).next();
        self.lasts.push(Last { at, op, aware: bit, words: FxHashSet::default(), has_met: false });
        earlier.filter(|it| it.aware & bit == 0).map(|it| it.at)
    }
}
