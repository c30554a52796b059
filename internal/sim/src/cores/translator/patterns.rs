//! How the lanes of a full warp spread over memory, as the interpreter has seen it.
//!
//! Translated code checks its pattern before each use, so a wrong one costs only time.

use muon::chip::LANES;
use muon::{Instruction, Op};
use rustc_hash::FxHashMap;

use super::block::Class;
use crate::cores::warp::Warp;

/// Lanes that are further apart are unlikely to be in one piece of host memory.
const MAX_DISTANCE: u32 = 1 << 20;

/// Each lane's address, less that of lane 0.
pub type Pattern = [i32; LANES];

/// By the address of the instruction. `None` marks one that keeps to no pattern.
#[derive(Default)]
pub struct Patterns(FxHashMap<u32, Option<Pattern>>);

impl Patterns {
    /// Notes the instruction that a warp is about to run.
    pub fn observe(&mut self, warp: &Warp, Instruction { op, rs1, .. }: Instruction) {
        let (Op::Load(_, width, _) | Op::Store(_, width)) = op else { return };
        let first = warp.get(rs1, 0);
        let pattern = std::array::from_fn(|lane| warp.get(rs1, lane).wrapping_sub(first) as i32);
        let is_usable =
            |&offset: &i32| offset % width as i32 == 0 && offset.unsigned_abs() <= MAX_DISTANCE;
        let seen = pattern.iter().all(is_usable).then_some(pattern);
        self.0.entry(warp.pc).or_insert(seen).take_if(|known| Some(*known) != seen);
    }

    pub fn get(&self, pc: u32, class: Class) -> Option<Pattern> {
        match class {
            Class::One => Some([0; LANES]),
            Class::Full => *self.0.get(&pc)?,
            Class::Partial => None,
        }
    }

    pub fn forget(&mut self, pc: u32) {
        self.0.remove(&pc);
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }
}
