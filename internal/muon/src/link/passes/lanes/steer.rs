//! The instructions that turn lanes off and on.
//!
//! A waiting lane has 0 in `TEST`. So after `pred` either all active lanes have 1 there or all have
//! 0, and a plain branch can ask whether any lane is left.

use fixedbitset::FixedBitSet;

use super::is_barrier;
use super::waiting::{Waiting, detour, with, without};
use crate::instruction::{Condition, Instruction, IntegerOp, Op};
use crate::link::ir::{
    Action, Exit, Function, GROUP, GROUP_LANES, Label, MASK, PLACE, Site, TEST, Test,
};
use crate::note::TrapCause;

const NONE_IS_LEFT: Test = Test(Condition::Eq, TEST, 0);

/// A lane that gets there ends the dispatch, so it goes at once and the others need not wait.
pub fn is_doomed(function: &Function, label: Label) -> bool {
    matches!(function.blocks[label].exit, Exit::Trap(_))
}

/// Whether lanes that disagree on the branch which ends this block have to meet again.
pub fn parts_lanes(function: &Function, label: Label) -> bool {
    matches!(function.blocks[label].exit, Exit::Branch(_, [first, second])
        if first != second && !is_doomed(function, first) && !is_doomed(function, second))
}

struct Steering<'a> {
    function: &'a mut Function,
    /// The gather in front of each block, if it has one.
    gathers: Vec<Option<Label>>,
    /// The blocks whose lanes some gather has to tell from others.
    ambiguous: FixedBitSet,
    doomed: FixedBitSet,
}

/// `layout` has the blocks in the order in which they are to lie.
pub fn emit(
    function: &mut Function,
    layout: &[Label],
    waiting: &Waiting,
    divergent: &FixedBitSet,
    is_called: bool,
) {
    let count = function.blocks.len();
    let mut ambiguous = FixedBitSet::new();
    let mixed = waiting.at_gather.iter().filter(|set| set.ones().nth(1).is_some());
    mixed.for_each(|set| ambiguous.union_with(set));
    let doomed = (0..count).filter(|&label| is_doomed(function, label)).collect();
    let mut add_gather = |label: Label| {
        let site = function.blocks[label].first_site();
        waiting.at_gather[label].contains(label).then(|| function.add(site, [], Exit::Jump(label)))
    };
    let gathers = (0..count).map(&mut add_gather).collect();
    let mut steering = Steering { function, gathers, ambiguous, doomed };

    let mut order = Vec::new();
    for &label in layout {
        if let Some(gather) = steering.gathers[label] {
            steering.fill_gather(gather, label, &waiting.at_gather[label]);
            order.push(gather);
        }
        let first_new = steering.function.blocks.len();
        let (waiting, none) = (&waiting.during[label], FixedBitSet::new());
        let steps = &steering.function.blocks[label].steps;
        let has_barrier = steps.iter().any(|step| is_barrier(step.action));
        steering.steer(label, if has_barrier { &none } else { waiting }, divergent[label]);
        let last_new = steering.function.blocks.len();
        if has_barrier && (is_called || !waiting.is_clear() || steering.doomed[label]) {
            check_barriers(steering.function, label);
        }
        let added = (last_new..steering.function.blocks.len()).chain(first_new..last_new);
        order.extend([label].into_iter().chain(added));
    }
    function.arrange(&order);
}

impl Steering<'_> {
    /// The gather for the lowest of these blocks.
    fn gather_for(&self, waiting: &FixedBitSet) -> Label {
        waiting.minimum().and_then(|first| self.gathers[first]).unwrap_or(0)
    }

    fn note_place(&self, target: Label) -> Option<Action> {
        self.ambiguous[target].then(|| Action::add(PLACE, 0, target as u32))
    }

    fn fill_gather(&mut self, gather: Label, label: Label, waiting: &FixedBitSet) {
        let others = without(waiting, label);
        let next = self.gather_for(&others);
        let block = &mut self.function.blocks[gather];
        block.push([Action::Plain(Instruction { rs1: MASK, ..Instruction::new(Op::SetMask) })]);
        if !others.is_clear() {
            let is_due = Action::immediate(IntegerOp::Sltu, TEST, PLACE, label as u32 + 1);
            block.push([is_due, keep_tested(MASK)]);
            block.exit = Exit::Branch(NONE_IS_LEFT, [next, label]);
        }
    }

    /// Where the running lanes jump in order to get to `target`.
    fn way_to(&mut self, target: Label, waiting: &FixedBitSet, site: Site) -> Label {
        if detour(self.function, target, waiting).is_none() {
            return target;
        }
        let gather = self.gather_for(waiting);
        match self.note_place(target) {
            Some(note) => self.function.add(site, [note], Exit::Jump(gather)),
            None => gather,
        }
    }

    fn steer(&mut self, label: Label, waiting: &FixedBitSet, is_divergent: bool) {
        let (mut exit, site) = (self.function.blocks[label].exit, self.function.blocks[label].site);
        let mut actions = Vec::new();
        match exit {
            Exit::Branch(test, [taken, other]) if is_divergent && taken != other => {
                let is_taken_first = self.doomed[taken] || !self.doomed[other] && taken < other;
                let (test, first, second) = match is_taken_first {
                    true => (test, taken, other),
                    false => (test.opposite(), other, taken),
                };
                actions.extend(evaluate(test));
                let ways = if self.doomed[first] {
                    actions.extend([Action::read_mask(PLACE), keep_tested(PLACE)]);
                    [self.way_to(second, waiting, site), first]
                } else {
                    actions.extend(self.note_place(second).into_iter().chain([keep_tested(MASK)]));
                    let waiting = with(waiting, second);
                    [self.gather_for(&waiting), self.way_to(first, &waiting, site)]
                };
                exit = Exit::Branch(NONE_IS_LEFT, ways);
            }
            _ => {
                for target in exit.labels_mut().iter_mut().rev() {
                    *target = self.way_to(*target, waiting, site);
                }
            }
        }
        self.function.blocks[label].push(actions);
        self.function.blocks[label].exit = exit;
    }
}

/// Turns off the lanes with 0 in `TEST`. If that is all of them, those in `otherwise` come on.
fn keep_tested(otherwise: u8) -> Action {
    let keep = Instruction::new(Op::Predicate { keep: true });
    Action::Plain(Instruction { rs1: TEST, rs2: otherwise, ..keep })
}

/// Sets `TEST` to 1 where the test holds, and to 0 elsewhere.
fn evaluate(Test(condition, left, right): Test) -> Vec<Action> {
    use IntegerOp::{Slt, Sltu, Xor};
    let less = |op| Action::integer(op, TEST, left, right);
    let negate = Action::immediate(Xor, TEST, TEST, 1);
    let (differ, difference) = match (left, right) {
        (register, 0) | (0, register) => (None, register),
        _ => (Some(Action::integer(Xor, TEST, left, right)), TEST),
    };
    let after_difference = |action| differ.into_iter().chain([action]).collect();
    match condition {
        Condition::Lt => vec![less(Slt)],
        Condition::Ltu => vec![less(Sltu)],
        Condition::Ge => vec![less(Slt), negate],
        Condition::Geu => vec![less(Sltu), negate],
        Condition::Eq => after_difference(Action::immediate(Sltu, TEST, difference, 1)),
        Condition::Ne => after_difference(Action::integer(Sltu, TEST, 0, difference)),
    }
}

/// Makes each barrier in a block trap unless all of the warp's lanes have come.
fn check_barriers(function: &mut Function, mut label: Label) {
    let mut checked = 0;
    while let Some(index) =
        function.blocks[label].steps.iter().skip(checked).position(|step| is_barrier(step.action))
    {
        let rest = function.split(label, checked + index);
        let site = function.blocks[label].site;
        let trap = function.add(site, [], Exit::Trap(TrapCause::PartialBarrier));
        let block = &mut function.blocks[label];
        block.push([Action::read_mask(TEST), Action::load(PLACE, GROUP, GROUP_LANES)]);
        block.exit = Exit::Branch(Test(Condition::Ne, TEST, PLACE), [trap, rest]);
        (label, checked) = (rest, 1);
    }
}
