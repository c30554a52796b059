//! Numbers a function's blocks so that nearly every edge leads to a higher one.
//!
//! Each loop's blocks are together, and all its ways back go through a new, last one: its *latch*.
//! So no lane starts another round before the others have finished this one.
//!
//! Barriers come last of all, but for the exit. So a lane waits at one until every other lane has
//! come too, or cannot come, whatever shape the compiler has given the loops around it.

use std::collections::{BTreeMap, HashMap};

use crate::link::ir::{Action, Exit, Function, Label, flow};

/// A block with only an instruction that all lanes should run together. Those that some lanes can
/// do without come first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Meeting {
    /// It may lead to a barrier, or it may not.
    Call,
    /// It always does.
    CallToBarrier,
    Barrier,
}

/// Arranges the blocks by number. It gives the order in which they should lie, and the meetings.
pub fn number(
    function: &mut Function,
    meeting: impl Fn(Action) -> Option<Meeting>,
) -> (Vec<Label>, BTreeMap<Label, Meeting>) {
    function.change_blocks(|function, mut label| {
        while let Some(index) =
            function.blocks[label].steps.iter().position(|step| meeting(step.action).is_some())
        {
            let alone = function.split(label, index);
            label = function.split(alone, 1);
        }
    });
    let count = function.blocks.len();
    let meetings =
        BTreeMap::from_iter((0..count).filter_map(|label| {
            Some((label, meeting(function.blocks[label].steps.first()?.action)?))
        }));
    let exit = (0..count).find(|&label| function.blocks[label].exit == Exit::Return);
    let others = (0..count).filter(|&label| !meetings.contains_key(&label) && Some(label) != exit);

    let mut sorter = Sorter::new(function);
    let mut order = sorter.sort(function, others.collect());
    let mut last = Vec::from_iter(meetings.keys().copied());
    last.sort_by_key(|label| meetings[label]);
    order.extend(last.into_iter().chain(exit));
    let renamed = function.arrange(&order);

    // A latch lies behind the last block that leads to it.
    let mut layout = Vec::from_iter((0..count).map(|label| (label, label)));
    layout.extend(sorter.latches);
    layout.sort_unstable();
    let layout = layout.into_iter().filter_map(|(_, label)| renamed[label]).collect();
    (layout, meetings.into_iter().filter_map(|(old, it)| Some((renamed[old]?, it))).collect())
}

struct Sorter {
    predecessors: Vec<Vec<Label>>,
    /// Each behind a block that leads to it.
    latches: Vec<(Label, Label)>,
}

enum Work {
    Place(Label),
    Sort(Vec<Label>),
    Loop(Vec<Label>),
}

impl Sorter {
    fn new(function: &Function) -> Self {
        let edges = (0..function.blocks.len()).map(|label| function.successors(label).collect());
        Self { predecessors: flow::reverse(&Vec::from_iter(edges)), latches: Vec::new() }
    }

    fn sort(&mut self, function: &mut Function, labels: Vec<Label>) -> Vec<Label> {
        let (mut order, mut pending) = (Vec::new(), vec![Work::Sort(labels)]);
        while let Some(work) = pending.pop() {
            match work {
                Work::Place(label) => order.push(label),
                Work::Sort(labels) => pending.extend(parts(function, &labels).into_iter().rev()),
                Work::Loop(labels) => {
                    let latch = self.add_latch(function, &labels);
                    pending.extend([Work::Place(latch), Work::Sort(labels)]);
                }
            }
        }
        order
    }

    /// If the loop has several entries, the ways back to the others make smaller loops within it.
    fn add_latch(&mut self, function: &mut Function, labels: &[Label]) -> Label {
        let is_inside = |label: &Label| labels.binary_search(label).is_ok();
        let is_entry = |&&label: &&Label| !self.predecessors[label].iter().all(is_inside);
        let head = *labels.iter().find(is_entry).unwrap_or(&labels[0]);
        let latch = function.add(function.blocks[head].first_site(), [], Exit::Jump(head));
        let mut last = head;
        for &label in labels {
            for to in function.blocks[label].exit.labels_mut().iter_mut().filter(|to| **to == head)
            {
                (*to, last) = (latch, label);
            }
        }
        function.blocks[latch].site = function.blocks[last].site;
        self.latches.push((last, latch));
        latch
    }
}

/// The loops and the single blocks among sorted `labels`, in order.
fn parts(function: &Function, labels: &[Label]) -> Vec<Work> {
    let indices = HashMap::<_, _>::from_iter(labels.iter().copied().zip(0..));
    let edges = labels.iter().map(|&label| {
        function.successors(label).filter_map(|next| indices.get(&next).copied()).collect()
    });
    let edges: Vec<Vec<usize>> = edges.collect();
    let work = |part: Vec<usize>| match flow::is_cycle(&part, &edges) {
        true => Work::Loop(part.into_iter().map(|index| labels[index]).collect()),
        false => Work::Place(labels[part[0]]),
    };
    flow::components(&edges).into_iter().map(work).collect()
}
