//! For which blocks lanes may be waiting, at each point of a numbered function.

use std::collections::BTreeMap;

use fixedbitset::FixedBitSet;

use super::order::Meeting;
use super::steer::{is_doomed, parts_lanes};
use crate::link::ir::{Function, Label};

pub struct Waiting {
    /// While each block runs. All of these are higher than it.
    pub during: Vec<FixedBitSet>,
    /// On reaching the gather in front of each block, which it has if this is not empty.
    pub at_gather: Vec<FixedBitSet>,
}

/// The gather through which lanes go to `target` while others wait for `waiting`, if any.
pub fn detour(function: &Function, target: Label, waiting: &FixedBitSet) -> Option<Label> {
    waiting.minimum().filter(|&first| first <= target && !is_doomed(function, target))
}

pub fn with(set: &FixedBitSet, label: Label) -> FixedBitSet {
    let mut set = set.clone();
    set.grow_and_insert(label);
    set
}

pub fn without(set: &FixedBitSet, label: Label) -> FixedBitSet {
    let mut set = set.clone();
    set.remove(label);
    set
}

/// Says whether that is a change.
fn add(set: &mut FixedBitSet, more: &FixedBitSet) -> bool {
    let is_new = !more.is_subset(set);
    set.union_with(more);
    is_new
}

impl Waiting {
    pub fn nowhere(function: &Function) -> Self {
        let empty = vec![FixedBitSet::new(); function.blocks.len()];
        Self { during: empty.clone(), at_gather: empty }
    }

    /// Adds what follows if lanes can disagree on the branches that end those blocks.
    pub fn extend(
        &mut self,
        function: &Function,
        divergent: &FixedBitSet,
        meetings: &BTreeMap<Label, Meeting>,
    ) {
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for label in 0..function.blocks.len() {
                if self.at_gather[label].contains(label) {
                    let others = without(&self.at_gather[label], label);
                    has_changed |= add(&mut self.during[label], &others) | self.gather(&others);
                }
                let targets = function.blocks[label].exit.labels();
                // A barrier that some lanes have missed is a fault, so none waits behind it.
                let waiting = match meetings.get(&label) {
                    Some(Meeting::Barrier) => FixedBitSet::new(),
                    _ => self.during[label].clone(),
                };
                if let &[first, second] = targets
                    && divergent[label]
                    && parts_lanes(function, label)
                {
                    let waiting = with(&waiting, first.max(second));
                    has_changed |= self.gather(&waiting);
                    has_changed |= self.go_to(function, first.min(second), &waiting);
                } else {
                    for &target in targets {
                        has_changed |= self.go_to(function, target, &waiting);
                    }
                }
            }
        }
    }

    fn go_to(&mut self, function: &Function, target: Label, waiting: &FixedBitSet) -> bool {
        match detour(function, target, waiting) {
            Some(_) => self.gather(&with(waiting, target)),
            // No lane ever comes back from there.
            None if is_doomed(function, target) => false,
            None => add(&mut self.during[target], waiting),
        }
    }

    fn gather(&mut self, waiting: &FixedBitSet) -> bool {
        waiting.minimum().is_some_and(|first| add(&mut self.at_gather[first], waiting))
    }
}
