//! Which nodes went where, and why: in the log, and in the file of the option `report`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use crate::cache::write_whole;
use crate::graph::Graph;
use crate::ort::{Logger, ORT_LOGGING_LEVEL_INFO, ORT_LOGGING_LEVEL_WARNING};

const VERSION: u32 = 1;
/// In the one warning.
const REASONS_SHOWN: usize = 5;

struct Entry {
    /// [`Graph::nested`].
    graph: Option<(String, String)>,
    name: String,
    operator: String,
    /// A subgraph's number, or the reason.
    place: Result<usize, String>,
}

#[derive(Default)]
pub struct Report {
    entries: Vec<Entry>,
    subgraphs: usize,
}

impl Report {
    /// ONNX Runtime offers a graph again after it has expanded functions, without what is taken.
    pub fn add(
        &mut self,
        graph: &Graph,
        subgraphs: &[&[usize]],
        reasons: &[Option<String>],
        logger: Logger,
    ) {
        self.entries.retain(|entry| entry.graph != graph.nested || entry.place.is_ok());
        let mut places: Vec<_> =
            reasons.iter().map(|reason| Err(reason.clone().unwrap_or_default())).collect();
        for nodes in subgraphs {
            nodes.iter().for_each(|&node| places[node] = Ok(self.subgraphs));
            self.subgraphs += 1;
        }

        let (first, mut left) = (self.entries.len(), BTreeMap::<_, usize>::new());
        for (node, place) in graph.nodes.iter().zip(places).filter(|(node, _)| !node.is_taken) {
            let output = node.makes().next().map(|value| &graph.values[value].name);
            let name = output.filter(|_| node.name.is_empty()).unwrap_or(&node.name).clone();
            if let Err(why) = &place {
                logger.say(
                    ORT_LOGGING_LEVEL_INFO,
                    format_args!("{} {name:?} stays on the CPU: {why}", node.operator),
                );
                *left.entry((&node.operator, why.clone())).or_default() += 1;
            }
            self.entries.push(Entry {
                graph: graph.nested.clone(),
                name,
                operator: node.operator.clone(),
                place,
            });
        }

        let (all, mut lines) = (self.entries.len() - first, String::new());
        let taken = all - left.values().sum::<usize>();
        for ((operator, why), count) in left.iter().take(REASONS_SHOWN) {
            lines += &format!("\n  {count} {} on the CPU: {why}", operator.escape_debug());
        }
        if left.len() > REASONS_SHOWN {
            lines += "\n  The option `report` lists the rest.";
        }
        let level =
            if left.is_empty() { ORT_LOGGING_LEVEL_INFO } else { ORT_LOGGING_LEVEL_WARNING };
        logger.say(
            level,
            format_args!(
                "{taken} of {all} nodes run on the device, in {} subgraph{}{lines}",
                subgraphs.len(),
                if subgraphs.len() == 1 { "" } else { "s" }
            ),
        );
    }

    pub fn write(&self, path: &Path, uri: &str) -> Result<()> {
        let nodes = self.entries.iter().map(|Entry { name, operator, place, .. }| {
            json!({ "name": name, "operator": operator, "subgraph": place.as_ref().ok(), "reason": place.as_ref().err() })
        });
        let report = json!({ "version": VERSION, "device": uri, "nodes": Value::from_iter(nodes) });
        write_whole(path, format!("{report:#}\n").as_bytes())
    }
}
