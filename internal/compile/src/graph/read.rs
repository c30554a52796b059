//! Reads an ONNX file: resolves its names, inlines its functions and puts its nodes in order.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use prost::Message;

use super::{Attribute, Body, Element, Graph, Node, Subgraph, Value, dialect, onnx, tensor};

/// Functions can call each other, so that a small file stands for a vast graph.
const MAX_NODES: usize = 1 << 20;
const MAX_NESTING: usize = 32;
/// Before this, every initializer had to be listed as an input, and none could be given.
const FIRST_IR_WITH_DEFAULTS: i64 = 4;

/// A whole model.
pub struct Onnx {
    pub name: String,
    pub graph: Graph<'static>,
    pub whole: Subgraph,
    /// Those of its opsets.
    pub domains: Vec<String>,
}

/// `folder` has the model's external data. `admit` hears how many bytes of weights there are, before
/// they are read.
pub fn read_onnx(
    bytes: &[u8],
    folder: Option<&Path>,
    admit: impl Fn(u64) -> Result<()>,
) -> Result<Onnx> {
    let not_onnx = || match bytes.starts_with(b"version https://git-lfs") {
        true => "it is a pointer of Git LFS, and not the model itself",
        false => "it is not an ONNX model, or is cut short",
    };
    let model = onnx::Model::decode(bytes).with_context(not_onnx)?;
    let main = model.graph.as_ref().with_context(not_onnx)?;
    admit(main.constants.iter().map(tensor::size).fold(0, u64::saturating_add))?;
    read(&model, folder)
}

/// The same for the MLIR that IREE's importer makes of a model. Its nodes have no domains.
pub fn read_onnx_dialect(bytes: &[u8], admit: impl Fn(u64) -> Result<()>) -> Result<Onnx> {
    read(&dialect::parse(bytes, &admit)?, None)
}

fn read(model: &onnx::Model, folder: Option<&Path>) -> Result<Onnx> {
    let main = model.graph.as_ref().context("it has no graph")?;
    let opsets = model.opsets.iter().chain(model.functions.iter().flat_map(|it| &it.opsets));
    let opset = opsets.filter(|opset| is_standard(&opset.domain)).map(|it| it.version).next();
    ensure!(!model.opsets.is_empty(), "it names no opset, so it may be cut short");

    let mut reader = Reader { model, folder, values: Vec::new(), nodes: 0 };
    let Body { nodes, inputs, outputs } = reader.body(main, &Scope::default())?;
    let mut values = reader.values;
    outputs.iter().for_each(|&output| values[output].is_output = true);
    // A run may leave out the last of its arguments, so those with a default go there.
    let (optional, mut inputs): (Vec<_>, _) =
        inputs.into_iter().partition(|&input| values[input].constant.is_some());
    inputs.extend(optional.into_iter().filter(|_| model.ir_version >= FIRST_IR_WITH_DEFAULTS));
    let whole = Subgraph { nodes: (0..nodes.len()).collect(), inputs, outputs };
    let graph = Graph { nodes, values, opset: opset.unwrap_or(1) };
    let domains = model.opsets.iter().map(|opset| opset.domain.clone()).collect();
    Ok(Onnx { name: main.name.clone(), graph, whole, domains })
}

fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

/// What the names mean in one graph, or in one call of a function.
#[derive(Default)]
struct Scope<'a> {
    /// `None` for an input that a function's caller has left out.
    values: HashMap<&'a str, Option<usize>>,
    /// Those of the function's caller.
    attributes: &'a [(String, Attribute)],
    outer: Option<&'a Self>,
    depth: usize,
}

impl Scope<'_> {
    fn find(&self, name: &str) -> Result<Option<usize>> {
        let mut scopes = std::iter::successors(Some(self), |scope| scope.outer);
        let found = scopes.find_map(|scope| scope.values.get(name).copied());
        found.or(name.is_empty().then_some(None)).with_context(|| format!("nothing makes {name:?}"))
    }

    fn find_all(&self, names: &[String]) -> Result<Vec<Option<usize>>> {
        names.iter().map(|name| self.find(name)).collect()
    }
}

struct Reader<'m> {
    model: &'m onnx::Model,
    folder: Option<&'m Path>,
    values: Vec<Value<'static>>,
    nodes: usize,
}

impl<'m> Reader<'m> {
    fn define<'a>(&mut self, name: &'a str, scope: &mut Scope<'a>) -> usize {
        *scope.values.entry(name).or_default().get_or_insert_with(|| {
            self.values.push(Value { name: name.to_owned(), ..Value::default() });
            self.values.len() - 1
        })
    }

    fn body(&mut self, graph: &'m onnx::Graph, outer: &Scope) -> Result<Body> {
        ensure!(graph.sparse_constants.is_empty(), "a sparse initializer is not supported");
        let (attributes, depth) = (outer.attributes, outer.depth + 1);
        let mut scope = Scope { values: HashMap::new(), attributes, outer: Some(outer), depth };
        let inputs = Vec::from_iter(graph.inputs.iter().map(|port| {
            let (input, kind) = (self.define(&port.name, &mut scope), &port.kind.tensor);
            let size = |size: &onnx::Size| size.fixed.filter(|&size| size >= 0);
            self.values[input].element = Element(kind.element);
            self.values[input].shape =
                kind.shape.as_ref().map(|shape| shape.sizes.iter().map(size).collect());
            input
        }));
        for constant in &graph.constants {
            let index = self.define(&constant.name, &mut scope);
            let value = &mut self.values[index];
            value.element = Element(constant.element);
            value.shape = Some(constant.shape.iter().copied().map(Some).collect());
            value.constant = Some(tensor::contents(constant, self.folder)?.into());
        }
        let nodes = self.nodes(&graph.nodes, &mut scope)?;
        let outputs = graph.outputs.iter().map(|port| {
            let output = scope.find(&port.name)?.context("an output has no name")?;
            if self.values[output].element == Element::default() {
                self.values[output].element = Element(port.kind.tensor.element);
            }
            Ok(output)
        });
        let outputs = outputs.collect::<Result<Vec<_>>>()?;
        Ok(Body { nodes: in_order(nodes, &outputs)?, inputs, outputs })
    }

    fn nodes<'a>(&mut self, all: &'m [onnx::Node], scope: &mut Scope<'a>) -> Result<Vec<Node>>
    where
        'm: 'a,
    {
        self.nodes += all.len() + 1;
        ensure!(self.nodes <= MAX_NODES, "it has more than the limit of {MAX_NODES} nodes");
        ensure!(scope.depth <= MAX_NESTING, "it nests more than the limit of {MAX_NESTING} deep");
        for name in all.iter().flat_map(|node| &node.outputs).filter(|name| !name.is_empty()) {
            ensure!(!scope.values.contains_key(&**name), "it makes {name:?} twice");
            self.define(name, scope);
        }
        let mut nodes = Vec::new();
        for source in all {
            let node = self.node(source, scope)?;
            let function = self.model.functions.iter().find(|it| {
                (&it.name, &it.domain, &it.overload)
                    == (&source.operator, &source.domain, &source.overload)
            });
            match function {
                Some(function) => nodes.extend(self.inline(function, node, scope.depth + 1)?),
                None => nodes.push(node),
            }
        }
        Ok(nodes)
    }

    fn node(&mut self, node: &'m onnx::Node, scope: &Scope) -> Result<Node> {
        let attributes = self.attributes(&node.attributes, scope)?;
        let bodies = attributes.iter().filter_map(|(_, attribute)| match attribute {
            Attribute::Body(body) => Some(body),
            _ => None,
        });
        Ok(Node {
            name: node.name.clone(),
            domain: if is_standard(&node.domain) { String::new() } else { node.domain.clone() },
            operator: node.operator.clone(),
            inputs: scope.find_all(&node.inputs)?,
            implicit_inputs: bodies.flat_map(Body::captures).collect(),
            outputs: scope.find_all(&node.outputs)?,
            attributes,
            ..Node::default()
        })
    }

    fn attributes(
        &mut self,
        all: &'m [onnx::Attribute],
        scope: &Scope,
    ) -> Result<Vec<(String, Attribute)>> {
        let mut attributes = Vec::new();
        for source in all {
            let value = match (source.kind, &source.tensor, &source.graph) {
                _ if !source.reference.is_empty() => {
                    match scope.attributes.iter().find(|(name, _)| *name == source.reference) {
                        Some((_, value)) => value.clone(),
                        None => continue,
                    }
                }
                (1, ..) => Attribute::Float(source.float),
                (2, ..) => Attribute::Int(source.int),
                (3, ..) => Attribute::Text(source.text.clone()),
                (4, Some(it), _) => {
                    let bytes = tensor::contents(it, self.folder)?;
                    Attribute::Tensor(Element(it.element), it.shape.clone(), bytes)
                }
                (5, _, Some(graph)) => Attribute::Body(self.body(graph, scope)?),
                (6, ..) => Attribute::Floats(source.floats.clone()),
                (7, ..) => Attribute::Ints(source.ints.clone()),
                (8, ..) => Attribute::Texts(source.texts.clone()),
                _ => Attribute::Other,
            };
            attributes.push((source.name.clone(), value));
        }
        Ok(attributes)
    }

    fn inline(
        &mut self,
        function: &'m onnx::Function,
        mut call: Node,
        depth: usize,
    ) -> Result<Vec<Node>> {
        // The first of a name counts.
        call.attributes.extend(self.attributes(&function.defaults, &Scope::default())?);
        let given = call.inputs.iter().copied().chain(std::iter::repeat(None));
        let values = function.inputs.iter().map(String::as_str).zip(given).collect();
        let mut scope = Scope { values, attributes: &call.attributes, outer: None, depth };
        let mut nodes = self.nodes(&function.nodes, &mut scope)?;
        for (result, &output) in scope.find_all(&function.outputs)?.into_iter().zip(&call.outputs) {
            let (operator, inputs, outputs) = ("Identity".to_owned(), vec![result], vec![output]);
            nodes.push(Node { operator, inputs, outputs, ..Node::default() });
        }
        Ok(nodes)
    }
}

/// The nodes that the outputs need. ONNX asks for a sorted file, but ONNX Runtime does not, and so
/// editors of graphs leave others.
fn in_order(nodes: Vec<Node>, outputs: &[usize]) -> Result<Vec<Node>> {
    let numbered = nodes.iter().enumerate();
    let makers: HashMap<_, _> =
        numbered.flat_map(|(index, node)| node.makes().map(move |it| (it, index))).collect();
    let maker = |value| makers.get(&value).copied();
    let (mut needed, mut waiting) = (HashSet::new(), vec![0; nodes.len()]);
    let mut users = vec![Vec::new(); nodes.len()];
    let mut unseen = Vec::from_iter(outputs.iter().copied().filter_map(maker));
    while let Some(node) = unseen.pop() {
        if needed.insert(node) {
            for earlier in nodes[node].uses().filter_map(maker) {
                users[earlier].push(node);
                waiting[node] += 1;
                unseen.push(earlier);
            }
        }
    }

    let mut ready: BTreeSet<_> = needed.iter().copied().filter(|&it| waiting[it] == 0).collect();
    let (mut nodes, mut sorted) = (nodes, Vec::new());
    while let Some(node) = ready.pop_first() {
        sorted.push(std::mem::take(&mut nodes[node]));
        for &user in &users[node] {
            waiting[user] -= 1;
            ready.extend((waiting[user] == 0).then_some(user));
        }
    }
    ensure!(sorted.len() == needed.len(), "its graph has a cycle");
    Ok(sorted)
}
