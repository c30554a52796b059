//! Writes a subgraph as an ONNX model of its own.
//!
//! Values are numbered and not named, so that equal subgraphs share one entry of the cache.

use std::collections::HashMap;

use prost::Message;

use super::groups::Subgraph;
use super::support::known_indices;
use crate::graph::{Attribute, Element, Graph, Node, onnx};

/// The function of a subgraph's module.
pub const FUNCTION: &str = "main";
/// For compiling a subgraph. Without it, dynamic sizes that must agree are assumed to, and a
/// mismatch gives a wrong answer.
pub const CHECK_SIZES: &str = "--iree-torch-use-strict-symbolic-shapes=false";
const IR_VERSION: i64 = 10;

/// IREE checks neither indices nor all sizes, so more outputs may follow the subgraph's own, for
/// [`verify`](super::verify):
///
/// - two for each `Gather` whose indices are not yet known: those, and the size of their axis;
/// - last, one number: how many elements have been lost or made up where they should only move.
pub fn export(graph: &Graph, subgraph: &Subgraph) -> Vec<u8> {
    let mut writer = Writer { graph, names: HashMap::new(), out: onnx::Graph::default() };
    writer.out.name = FUNCTION.to_owned();
    writer.out.inputs = subgraph.inputs.iter().map(|&value| writer.port(value, true)).collect();
    writer.out.outputs = subgraph.outputs.iter().map(|&value| writer.port(value, false)).collect();
    let nodes = subgraph.nodes.iter().map(|&node| &graph.nodes[node]);
    nodes.clone().for_each(|node| writer.node(node));
    let is_unchecked =
        |node: &&Node| node.operator == "Gather" && known_indices(graph, node).is_none();
    nodes.clone().filter(is_unchecked).for_each(|gather| writer.show_indices(gather));
    writer.show_lost_elements(nodes.filter(|node| graph.is_dynamic(node)));
    let opset = onnx::Opset { version: graph.opset };
    onnx::Model { ir_version: IR_VERSION, graph: writer.out, opset }.encode_to_vec()
}

struct Writer<'a> {
    graph: &'a Graph<'a>,
    names: HashMap<usize, String>,
    out: onnx::Graph,
}

fn port(
    name: String,
    element: Element,
    sizes: impl IntoIterator<Item = Option<i64>>,
) -> onnx::Port {
    let shape =
        onnx::Shape { sizes: sizes.into_iter().map(|fixed| onnx::Size { fixed }).collect() };
    onnx::Port { name, kind: onnx::Type { tensor: onnx::TensorType { element: element.0, shape } } }
}

/// The inputs come first, and then the outputs.
pub fn value_name(number: usize) -> String {
    format!("v{number}")
}

impl Writer<'_> {
    /// A constant is written at its first use.
    fn name(&mut self, index: usize) -> String {
        let (value, fresh) = (&self.graph.values[index], value_name(self.names.len()));
        let name = self.names.entry(index).or_insert_with(|| {
            self.out.constants.extend(value.constant.map(|bytes| onnx::Tensor {
                shape: value.shape.iter().flatten().flatten().copied().collect(),
                element: value.element.0,
                name: fresh.clone(),
                bytes: bytes.to_vec(),
            }));
            fresh
        });
        name.clone()
    }

    /// The sizes that a model declares for an output may be stale, so the importer works those out.
    fn port(&mut self, index: usize, has_sizes: bool) -> onnx::Port {
        let value = &self.graph.values[index];
        let sizes = value.shape.iter().flatten().map(|size| size.filter(|_| has_sizes));
        port(self.name(index), value.element, sizes)
    }

    fn node(&mut self, node: &Node) {
        let [mut inputs, mut outputs]: [Vec<_>; 2] = [&node.inputs, &node.outputs].map(|values| {
            let count = values.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
            values[..count]
                .iter()
                .map(|value| value.map_or(String::new(), |value| self.name(value)))
                .collect()
        });
        // IREE would give an empty range a negative size.
        if let ("Range", [start, limit, _]) = (&*node.operator, &mut inputs[..]) {
            let is_empty = self.add("Less", [limit.clone(), start.clone()]);
            *limit = self.add("Where", [is_empty, start.clone(), limit.clone()]);
        }
        let is_quantizer = node.operator == "DynamicQuantizeLinear";
        let mended = is_quantizer.then(|| {
            let raw = outputs.iter().map(|name| format!("{name}_raw")).collect();
            (std::mem::replace(&mut outputs, raw), outputs.clone())
        });
        let attributes =
            node.attributes.iter().map(|(name, value)| attribute(name, value)).collect();
        self.out.nodes.push(onnx::Node {
            inputs,
            outputs,
            operator: node.operator.clone(),
            attributes,
        });
        if let Some((names, raw)) = mended {
            self.mend_quantizer(names, raw);
        }
    }

    /// For an input of all zeroes, IREE divides by a scale of 0. It should be 1.
    fn mend_quantizer(&mut self, names: Vec<String>, raw: Vec<String>) {
        let Some(scale) = raw.get(1).cloned() else { return };
        let [zero, one] =
            [0_f32, 1.0].map(|float| self.constant(Element::F32, &[], &float.to_le_bytes()));
        let (is_flat, byte) =
            (self.add("Equal", [scale, zero]), self.constant(Element::U8, &[], &[0]));
        for ((name, raw), flat) in names.into_iter().zip(raw).zip([byte.clone(), one, byte]) {
            self.define(name, "Where", [is_flat.clone(), flat, raw]);
        }
    }

    fn show_indices(&mut self, gather: &Node) {
        let Some((data, indices)) = gather.input(0).zip(gather.input(1)) else { return };
        let [all, axis] = [-1, gather.int("axis").unwrap_or(0)].map(|number| self.number(number));
        let (element, [data, indices]) =
            (self.graph.values[indices].element, [data, indices].map(|value| self.name(value)));
        let (flat, shape) = (self.add("Reshape", [indices, all]), self.add("Shape", [data]));
        let size = self.add("Gather", [shape, axis]);
        self.out.outputs.extend([port(flat, element, [None]), port(size, Element::I64, [None])]);
    }

    fn show_lost_elements<'n>(&mut self, nodes: impl Iterator<Item = &'n Node>) {
        let mut lost = Vec::new();
        for node in nodes {
            let moved = match &*node.operator {
                "Concat" => usize::MAX,
                "Reshape" | "Split" => 1,
                _ => continue,
            };
            let (before, after) = (self.count(node.uses().take(moved)), self.count(node.makes()));
            let difference = self.add("Sub", [before, after]);
            lost.push(self.add("Abs", [difference]));
        }
        let total = self.sum(lost);
        self.out.outputs.extend(total.map(|name| port(name, Element::I64, [])));
    }

    /// The elements of all of them.
    fn count(&mut self, values: impl Iterator<Item = usize>) -> String {
        let names: Vec<_> = values.map(|value| self.name(value)).collect();
        let sizes = names.into_iter().map(|name| self.add("Size", [name])).collect();
        self.sum(sizes).unwrap_or_default()
    }

    fn sum(&mut self, terms: Vec<String>) -> Option<String> {
        terms.into_iter().reduce(|sum, term| self.add("Add", [sum, term]))
    }

    fn number(&mut self, number: i64) -> String {
        self.constant(Element::I64, &[1], &number.to_le_bytes())
    }

    fn constant(&mut self, Element(element): Element, shape: &[i64], bytes: &[u8]) -> String {
        let name = format!("c{}", self.out.constants.len());
        let (shape, bytes) = (shape.into(), bytes.into());
        self.out.constants.push(onnx::Tensor { shape, element, name: name.clone(), bytes });
        name
    }

    fn add<const N: usize>(&mut self, operator: &str, inputs: [String; N]) -> String {
        let name = format!("n{}", self.out.nodes.len());
        self.define(name.clone(), operator, inputs);
        name
    }

    fn define<const N: usize>(&mut self, name: String, operator: &str, inputs: [String; N]) {
        self.out.nodes.push(onnx::Node {
            inputs: inputs.into(),
            outputs: vec![name],
            operator: operator.to_owned(),
            attributes: Vec::new(),
        });
    }
}

fn attribute(name: &str, value: &Attribute) -> onnx::Attribute {
    let mut out = onnx::Attribute { name: name.to_owned(), ..Default::default() };
    match value.clone() {
        Attribute::Float(float) => (out.kind, out.float) = (1, Some(float)),
        Attribute::Int(int) => (out.kind, out.int) = (2, Some(int)),
        Attribute::Text(text) => (out.kind, out.text) = (3, Some(text)),
        Attribute::Tensor(Element(element), shape, bytes) => {
            (out.kind, out.tensor) =
                (4, Some(onnx::Tensor { shape, element, name: String::new(), bytes }));
        }
        Attribute::Floats(floats) => (out.kind, out.floats) = (6, floats),
        Attribute::Ints(ints) => (out.kind, out.ints) = (7, ints),
        Attribute::Other => {}
    }
    out
}
