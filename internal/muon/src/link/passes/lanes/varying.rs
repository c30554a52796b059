//! Which values can differ between the lanes that run an instruction together.

use std::collections::BTreeSet;

use fixedbitset::FixedBitSet;

use super::waiting::Waiting;
use crate::csr;
use crate::instruction::{Op, Width};
use crate::link::ir::flow::{self, Knowledge};
use crate::link::ir::{
    ARGUMENTS, Action, Callee, Exit, Function, GROUP, Label, Pointer, REGISTERS, Step, Test,
};

/// The registers and slots that can.
#[derive(Clone)]
struct Varying(FixedBitSet);

impl Knowledge for Varying {
    fn merge(&mut self, other: &Self) -> bool {
        let is_new = !other.0.is_subset(&self.0);
        self.0.union_with(&other.0);
        is_new
    }
}

pub struct Disagreements {
    /// The blocks on whose branch lanes can disagree.
    pub branches: FixedBitSet,
    /// The block and the step of each call whose pointer varies. A tail call follows the last step.
    pub calls: BTreeSet<(Label, usize)>,
}

impl Disagreements {
    pub fn find(function: &Function, has_uniform_arguments: bool, waiting: &Waiting) -> Self {
        let (count, cells) = (function.blocks.len(), REGISTERS + function.frame.slots);
        // Lanes that wait miss what the others write meanwhile.
        let mut missed = vec![FixedBitSet::new(); count];
        for (block, awaited) in function.blocks.iter().zip(&waiting.during) {
            let written = FixedBitSet::from_iter(block.steps.iter().flat_map(written));
            awaited.ones().for_each(|label| missed[label].union_with(&written));
        }

        let mut entry = FixedBitSet::with_capacity(cells);
        entry.insert_range(1..);
        ARGUMENTS.filter(|_| has_uniform_arguments).for_each(|it| entry.remove(it.into()));
        let mut found =
            Self { branches: FixedBitSet::with_capacity(count), calls: BTreeSet::new() };
        flow::solve(function, Varying(entry), |label, state| {
            let block = &function.blocks[label];
            state.0.union_with(&missed[label]);
            for (index, step) in block.steps.iter().enumerate() {
                if matches!(step.action, Action::Call(_, callee) if state.has_pointer(callee)) {
                    found.calls.insert((label, index));
                }
                state.run(step);
            }
            match block.exit {
                Exit::Branch(Test(_, left, right), _) if state.has(left) || state.has(right) => {
                    found.branches.insert(label);
                }
                Exit::Tail(callee) if state.has_pointer(callee) => {
                    found.calls.insert((label, block.steps.len()));
                }
                _ => {}
            }
        });
        found
    }
}

fn written(step: &Step) -> impl Iterator<Item = usize> {
    let is_store = step.action.instruction().is_some_and(|it| matches!(it.op, Op::Store(..)));
    step.action.written().map(usize::from).chain(step.slot.filter(|_| is_store))
}

impl Varying {
    fn has(&self, register: u8) -> bool {
        self.0[register.into()]
    }

    fn has_pointer(&self, callee: Callee) -> bool {
        matches!(callee, Callee::Pointer(Pointer(register, _)) if self.has(register))
    }

    fn run(&mut self, step: &Step) {
        let varies = match (step.action, step.slot) {
            (Action::Call(..), _) => true,
            (Action::Address(..), _) => false,
            (Action::Plain(it) | Action::Offset(it, _), slot) => match (it.op, slot) {
                (Op::Load(..), Some(slot)) => self.0[slot],
                (Op::Store(_, width), Some(slot)) => {
                    self.has(it.rs2) || width != Width::Word && self.0[slot]
                }
                // Each lane has its own copy of the group, but they are all alike.
                (Op::Load(..), None) if it.rs1 == GROUP => false,
                (Op::Csr(_) | Op::CsrImmediate(_), _) => {
                    [csr::LANE, csr::MHARTID].contains(&it.imm)
                }
                _ => it.sources().into_iter().any(|register| self.has(register)),
            },
        };
        written(step).for_each(|cell| self.0.set(cell, varies));
    }
}
