//! Walks over graphs. None recurses, since the input chooses their depth.

use std::collections::{BTreeMap, BTreeSet};

use fixedbitset::FixedBitSet;

use super::{Function, Label};

/// The nodes, out of `count`, to which `roots` lead.
pub fn reach(
    count: usize,
    roots: impl IntoIterator<Item = usize>,
    next: impl Fn(usize) -> Vec<usize>,
) -> FixedBitSet {
    let (mut reached, mut pending) = (FixedBitSet::with_capacity(count), Vec::from_iter(roots));
    while let Some(node) = pending.pop() {
        if !reached.put(node) {
            pending.extend(next(node));
        }
    }
    reached
}

pub fn reverse(edges: &[Vec<usize>]) -> Vec<Vec<usize>> {
    let mut reversed = vec![Vec::new(); edges.len()];
    for (from, targets) in edges.iter().enumerate() {
        targets.iter().for_each(|&to| reversed[to].push(from));
    }
    reversed
}

/// The strongly connected components of a graph, each sorted. One comes before those to which it
/// leads, and otherwise that with the lowest node is first.
pub fn components(edges: &[Vec<usize>]) -> Vec<Vec<usize>> {
    let (reversed, mut lowest) = (reverse(edges), vec![None; edges.len()]);
    let mut members = BTreeMap::new();
    for root in postorder(edges).into_iter().rev() {
        let (mut found, mut pending) = (Vec::new(), vec![root]);
        while let Some(node) = pending.pop() {
            if lowest[node].is_none() {
                lowest[node] = Some(root);
                found.push(node);
                pending.extend(&reversed[node]);
            }
        }
        found.sort_unstable();
        if let Some(&first) = found.first() {
            found.iter().for_each(|&node| lowest[node] = Some(first));
            members.insert(first, found);
        }
    }

    let lowest = &lowest;
    let leaving = |node: usize| {
        edges[node].iter().filter_map(move |&to| lowest[to].filter(|_| lowest[to] != lowest[node]))
    };
    let mut awaited = vec![0_usize; edges.len()];
    (0..edges.len()).flat_map(leaving).for_each(|component| awaited[component] += 1);
    let mut ready = BTreeSet::from_iter(members.keys().copied().filter(|&it| awaited[it] == 0));
    let mut sorted = Vec::new();
    while let Some(nodes) = ready.pop_first().and_then(|first| members.remove(&first)) {
        for component in nodes.iter().copied().flat_map(leaving) {
            awaited[component] -= 1;
            ready.extend((awaited[component] == 0).then_some(component));
        }
        sorted.push(nodes);
    }
    sorted
}

pub fn is_cycle(component: &[usize], edges: &[Vec<usize>]) -> bool {
    !matches!(component, [only] if !edges[*only].contains(only))
}

fn postorder(edges: &[Vec<usize>]) -> Vec<usize> {
    let (mut seen, mut order) = (FixedBitSet::with_capacity(edges.len()), Vec::new());
    let mut path = Vec::new();
    for root in 0..edges.len() {
        path.extend((!seen.put(root)).then(|| (root, edges[root].iter())));
        while let Some((node, rest)) = path.last_mut() {
            match rest.find(|&&next| !seen.put(next)) {
                Some(&next) => path.push((next, edges[next].iter())),
                None => {
                    order.push(*node);
                    path.pop();
                }
            }
        }
    }
    order
}

/// What is known at some point of a function.
pub trait Knowledge: Clone {
    /// Keeps only what holds on the `other` path too, and says whether that is a change.
    fn merge(&mut self, other: &Self) -> bool;
}

/// What is known at the start of each block, if `run` takes it from a block's start to its end.
pub fn solve<K: Knowledge>(
    function: &Function,
    entry: K,
    mut run: impl FnMut(Label, &mut K),
) -> Vec<Option<K>> {
    let mut known = vec![None; function.blocks.len()];
    known[0] = Some(entry);
    let (mut pending, mut last) = (BTreeSet::from([0]), 0);
    // Going on to the end before going back takes far fewer visits.
    while let Some(&label) = pending.range(last..).next().or(pending.first()) {
        pending.remove(&label);
        last = label + 1;
        let Some(mut state) = known[label].clone() else { continue };
        run(label, &mut state);
        for next in function.successors(label) {
            let has_changed = match &mut known[next] {
                Some(old) => old.merge(&state),
                empty => empty.replace(state.clone()).is_none(),
            };
            pending.extend(has_changed.then_some(next));
        }
    }
    known
}

/// For knowledge that is one value for each register or slot.
pub fn merge_each<V: Copy + PartialEq>(values: &mut [V], others: &[V], unknown: V) -> bool {
    let mut has_changed = false;
    for (value, other) in values.iter_mut().zip(others) {
        if value != other && *value != unknown {
            (*value, has_changed) = (unknown, true);
        }
    }
    has_changed
}
