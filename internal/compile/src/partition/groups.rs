//! Groups nodes so that no path leaves a group and comes back.

use std::collections::{BTreeMap, HashMap};

use crate::graph::{Graph, Subgraph};

impl Subgraph {
    /// `uses` is from [`Graph::uses`].
    pub(super) fn new(graph: &Graph, uses: &[usize], nodes: Vec<usize>) -> Self {
        let members = || nodes.iter().map(|&node| &graph.nodes[node]);
        let made = || members().flat_map(|node| node.makes());
        let mut own_uses: HashMap<_, _> = made().map(|value| (value, 0)).collect();
        let mut inputs = Vec::new();
        for value in members().flat_map(|node| node.uses()) {
            *own_uses.entry(value).or_insert_with(|| {
                inputs.extend(graph.values[value].constant.is_none().then_some(value));
                0
            }) += 1;
        }
        let outputs = made().filter(|value| own_uses[value] < uses[*value]).collect();
        Self { nodes, inputs, outputs }
    }
}

/// As few groups as there can be. The device and the CPU take turns, and each node goes into the
/// earliest turn of its side.
pub fn group(graph: &Graph, is_ours: impl Fn(usize) -> bool) -> Vec<Subgraph> {
    // Ours are the even turns.
    let (mut ready, mut turns) = (vec![0; graph.values.len()], BTreeMap::<_, Vec<_>>::new());
    for (index, node) in graph.nodes.iter().enumerate() {
        let earliest: usize = node.uses().map(|value| ready[value]).max().unwrap_or(0);
        let turn = earliest + usize::from(earliest.is_multiple_of(2) != is_ours(index));
        node.makes().for_each(|value| ready[value] = turn);
        turns.entry(turn).or_default().push(index);
    }
    let (ours, uses) = (turns.into_iter().filter(|(turn, _)| turn.is_multiple_of(2)), graph.uses());
    ours.map(|(_, nodes)| Subgraph::new(graph, &uses, nodes)).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::graph::{Node, Value};

    #[test]
    fn every_node_is_in_one_group_and_no_path_returns_to_a_group() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            // Node n makes value n + 1.
            let node = |n: usize| Node {
                inputs: vec![Some(random.usize(n.saturating_sub(3)..=n)), Some(random.usize(..=n))],
                outputs: vec![Some(n + 1)],
                ..Node::default()
            };
            let nodes = (0..20).map(node).collect();
            let graph = Graph { nodes, values: vec![Value::default(); 21], ..Graph::default() };
            let ours: Vec<_> = (0..20).filter(|_| random.u8(..4) != 0).collect();
            let groups = group(&graph, |node| ours.contains(&node));

            let mut grouped: Vec<_> = groups.iter().flat_map(|group| group.nodes.clone()).collect();
            grouped.sort();
            assert_eq!(grouped, ours);
            assert!(groups.len() <= 20 - ours.len() + 1);
            for group in groups {
                let mut downstream: HashSet<_> = group.outputs.iter().copied().collect();
                for (n, node) in graph.nodes.iter().enumerate() {
                    if node.uses().any(|value| downstream.contains(&value)) {
                        downstream.insert(n + 1);
                    }
                }
                assert!(group.inputs.iter().all(|input| !downstream.contains(input)), "{group:?}");
            }
        }
    }
}
