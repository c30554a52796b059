//! Reads ONNX Runtime's graphs, and makes the one kind of node that goes back.
//!
//! Every pointer here comes from a graph that is lent for `'a`.

use std::collections::HashMap;
use std::ffi::{CStr, CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::ptr::{null, null_mut};

use anyhow::{Context, Result, bail};
use compile::graph::{Attribute, Body, Element, Graph, Node, Value};
use zerocopy::{FromBytes, IntoBytes};

use super::*;

/// A graph that ONNX Runtime lends.
pub struct Lent<'a> {
    pub graph: Graph<'a>,
    /// ONNX Runtime's own object for each of its nodes.
    pub objects: Vec<*const OrtNode>,
    /// The model's file, unless it came from memory.
    pub path: Option<PathBuf>,
    pub nesting: Nesting,
    /// For a graph within a node, a graph of that node alone.
    pub parent: Option<Graph<'a>>,
}

/// For a graph within a node: that node's operator, and the name of the graph's first value.
pub type Nesting = Option<(String, String)>;

/// # Safety
///
/// `graph` must be live for `'a`.
pub unsafe fn read<'a>(graph: *const OrtGraph) -> Result<Lent<'a>> {
    let mut reader = Reader::default();
    // SAFETY: the interface's contract.
    unsafe {
        let objects = list!(Graph_GetNumNodes, Graph_GetNodes(graph))?;
        let nodes = objects.iter().map(|&node| reader.node(node)).collect::<Result<Vec<_>>>()?;

        let path = get!(Graph_GetModelPath(graph))?;
        let path = (!path.is_null()).then(|| OsStr::from_bytes(CStr::from_ptr(path).to_bytes()));
        let (parent, opset) = (get!(Graph_GetParentNode(graph))?, opset(graph)?);
        let alone = |mut reader: Reader<'a>| {
            let nodes = vec![reader.node(parent)?];
            anyhow::Ok(Graph { opset, values: reader.values, nodes })
        };
        let parent = (!parent.is_null()).then(|| alone(Reader::default())).transpose()?;
        let operator = parent.as_ref().map(|parent| parent.nodes[0].operator.clone());
        let first = nodes.first().and_then(|node| node.makes().next());
        Ok(Lent {
            nesting: operator.zip(first.map(|first| reader.values[first].name.clone())),
            path: path.filter(|path| !path.is_empty()).map(Into::into),
            graph: Graph { opset, values: reader.values, nodes },
            objects,
            parent,
        })
    }
}

/// A node that no provider has taken, if there is one.
///
/// # Safety
///
/// `graph` must be live.
pub unsafe fn free_node(graph: *const OrtGraph) -> Result<Option<*const OrtNode>> {
    // SAFETY: the interface's contract.
    unsafe {
        let is_free =
            |&node: &_| get!(Node_GetEpName(node)).is_ok_and(|name| text(name).is_empty());
        Ok(list!(Graph_GetNumNodes, Graph_GetNodes(graph))?.into_iter().find(is_free))
    }
}

/// The names of a node's inputs, and of its outputs.
///
/// # Safety
///
/// `node` must be live.
pub unsafe fn ports(node: *const OrtNode) -> Result<[Vec<String>; 2]> {
    // SAFETY: the interface's contract.
    unsafe {
        let names = |values: Vec<*const OrtValueInfo>| -> Result<_> {
            let values = values.into_iter().filter(|value| !value.is_null());
            values.map(|value| Ok(text(get!(GetValueInfoName(value))?))).collect()
        };
        let inputs = names(list!(Node_GetNumInputs, Node_GetInputs(node))?)?;
        Ok([inputs, names(list!(Node_GetNumOutputs, Node_GetOutputs(node))?)?])
    }
}

unsafe fn opset(graph: *const OrtGraph) -> Result<i64> {
    // SAFETY: the interface's contract.
    unsafe {
        let count = get!(Graph_GetNumOperatorSets(graph))?;
        let (mut domains, mut versions) = (vec![null(); count], vec![0; count]);
        call!(Graph_GetOperatorSets(graph, domains.as_mut_ptr(), versions.as_mut_ptr(), count))?;
        let standard = domains.into_iter().position(|domain| text(domain).is_empty());
        Ok(standard.map_or(0, |index| versions[index]))
    }
}

#[derive(Default)]
struct Reader<'a> {
    values: Vec<Value<'a>>,
    by_name: HashMap<String, usize>,
}

impl Reader<'_> {
    unsafe fn node(&mut self, node: *const OrtNode) -> Result<Node> {
        // SAFETY: the interface's contract.
        unsafe {
            let mut values = |all: Vec<*const OrtValueInfo>| -> Result<Vec<_>> {
                let index =
                    |value: *const OrtValueInfo| (!value.is_null()).then(|| self.value(value));
                all.into_iter().map(index).map(Option::transpose).collect()
            };
            let implicit = values(list!(Node_GetNumImplicitInputs, Node_GetImplicitInputs(node))?)?;
            let attributes = list!(Node_GetNumAttributes, Node_GetAttributes(node))?.into_iter();
            let attributes =
                attributes.map(|one| Ok((text(get!(OpAttr_GetName(one))?), attribute(one)?)));
            let mut attributes = attributes.collect::<Result<Vec<_>>>()?;
            let inputs = values(list!(Node_GetNumInputs, Node_GetInputs(node))?)?;
            let outputs = values(list!(Node_GetNumOutputs, Node_GetOutputs(node))?)?;
            let implicit_inputs = Vec::from_iter(implicit.into_iter().flatten());

            let count = get!(Node_GetNumSubgraphs(node))?;
            let (mut graphs, mut names) = (vec![null(); count], vec![null(); count]);
            if count > 0 {
                call!(Node_GetSubgraphs(node, graphs.as_mut_ptr(), count, names.as_mut_ptr()))?;
            }
            for (graph, name) in graphs.into_iter().zip(names.into_iter().map(|it| text(it))) {
                attributes.retain(|(own, _)| *own != name);
                attributes.push((name, Attribute::Body(self.body(graph, &implicit_inputs)?)));
            }
            attributes.sort_by(|(a, _), (b, _)| a.cmp(b));
            Ok(Node {
                id: get!(Node_GetId(node))?,
                name: text(get!(Node_GetName(node))?),
                domain: text(get!(Node_GetDomain(node))?),
                operator: text(get!(Node_GetOperatorType(node))?),
                inputs,
                implicit_inputs,
                outputs,
                attributes,
                is_taken: !text(get!(Node_GetEpName(node))?).is_empty(),
            })
        }
    }

    /// Of the names outside it, it sees only those of `captured`.
    unsafe fn body(&mut self, graph: *const OrtGraph, captured: &[usize]) -> Result<Body> {
        let visible = captured.iter().map(|&value| (self.values[value].name.clone(), value));
        let outer = std::mem::replace(&mut self.by_name, visible.collect());
        // SAFETY: the interface's contract.
        unsafe {
            let inputs = list!(Graph_GetNumInputs, Graph_GetInputs(graph))?;
            for &input in &inputs {
                self.by_name.remove(&text(get!(GetValueInfoName(input))?));
            }
            let inputs = inputs.into_iter().map(|it| self.value(it)).collect::<Result<_>>()?;
            let nodes = list!(Graph_GetNumNodes, Graph_GetNodes(graph))?.into_iter();
            let nodes = nodes.map(|it| self.node(it)).collect::<Result<_>>()?;
            let outputs = list!(Graph_GetNumOutputs, Graph_GetOutputs(graph))?.into_iter();
            let outputs = outputs.map(|it| self.value(it)).collect::<Result<_>>()?;
            self.by_name = outer;
            Ok(Body { nodes, inputs, outputs })
        }
    }

    unsafe fn value(&mut self, info: *const OrtValueInfo) -> Result<usize> {
        // SAFETY: the interface's contract. A constant is in the host's memory as long as its graph.
        unsafe {
            let name = text(get!(GetValueInfoName(info))?);
            if let Some(&known) = self.by_name.get(&name) {
                return Ok(known);
            }
            let is_output = get!(ValueInfo_IsGraphOutput(info))?;
            let mut value = Value { name: name.clone(), is_output, ..Value::default() };
            if get!(ValueInfo_IsConstantInitializer(info))? {
                let Tensor { element, shape, bytes } =
                    Tensor::of(get!(ValueInfo_GetInitializerValue(info))?)?;
                (value.element, value.shape) =
                    (element, Some(shape.into_iter().map(Some).collect()));
                value.constant = Some(slice(bytes.cast(), bytes.len()).into());
            } else if let Ok(kind) = get!(GetValueInfoTypeInfo(info))
                && !kind.is_null()
                && get!(GetOnnxTypeFromTypeInfo(kind))? == ONNX_TYPE_TENSOR
            {
                let tensor = get!(CastTypeInfoToTensorInfo(kind))?;
                value.element = Element(get!(GetTensorElementType(tensor))?);
                if raw!(TensorTypeAndShape_HasShape(tensor)) {
                    let sizes = list!(GetDimensionsCount, GetDimensions(tensor))?.into_iter();
                    value.shape = Some(sizes.map(|size| (size >= 0).then_some(size)).collect());
                }
            }
            self.values.push(value);
            Ok(*self.by_name.entry(name).or_insert(self.values.len() - 1))
        }
    }
}

unsafe fn attribute(attribute: *const OrtOpAttr) -> Result<Attribute> {
    // SAFETY: the interface's contract.
    unsafe {
        let Ok(kind) = get!(OpAttr_GetType(attribute)) else { return Ok(Attribute::Other) };
        Ok(match kind {
            ORT_OP_ATTR_INT => {
                Attribute::Int(*items(attribute, kind)?.first().context("no number")?)
            }
            ORT_OP_ATTR_INTS => Attribute::Ints(items(attribute, kind)?),
            ORT_OP_ATTR_FLOAT => {
                Attribute::Float(*items(attribute, kind)?.first().context("no number")?)
            }
            ORT_OP_ATTR_FLOATS => Attribute::Floats(items(attribute, kind)?),
            ORT_OP_ATTR_STRING => Attribute::Text(items(attribute, kind)?),
            ORT_OP_ATTR_STRINGS => {
                let all: Vec<u8> = items(attribute, kind)?;
                let texts = all.split_inclusive(|&byte| byte == 0);
                Attribute::Texts(texts.map(|text| text[..text.len() - 1].into()).collect())
            }
            ORT_OP_ATTR_TENSOR => {
                let value = get!(OpAttr_GetTensorAttributeAsOrtValue(attribute))?;
                let value = Owned::new(value, api().ReleaseValue);
                let Tensor { element, shape, bytes } = Tensor::of(value.as_ptr())?;
                Attribute::Tensor(element, shape, slice(bytes.cast(), bytes.len()).to_vec())
            }
            _ => Attribute::Other,
        })
    }
}

unsafe fn items<T: Clone + Default + FromBytes>(
    attribute: *const OrtOpAttr,
    kind: OrtOpAttrType,
) -> Result<Vec<T>> {
    let mut size = 0;
    // SAFETY: the first call only asks for the size, and the second has that much room.
    unsafe {
        let _ = call!(ReadOpAttr(attribute, kind, null_mut(), 0, &mut size));
        let mut items = vec![T::default(); size.div_ceil(size_of::<T>())];
        call!(ReadOpAttr(attribute, kind, items.as_mut_ptr().cast(), size, &mut size))?;
        Ok(items)
    }
}

/// ONNX Runtime's own object for `node`, whose values are named by `ports`.
pub fn write(node: &Node, ports: &[Vec<String>; 2]) -> Result<Owned<OrtNode>> {
    let attributes = node.attributes.iter().map(|(name, value)| {
        let (bytes, count, kind) = match value {
            Attribute::Int(number) => (number.as_bytes(), 1, ORT_OP_ATTR_INT),
            Attribute::Text(text) => (&text[..], text.len().try_into()?, ORT_OP_ATTR_STRING),
            _ => bail!("cannot write the attribute {name}"),
        };
        // SAFETY: it copies that many of that kind.
        unsafe {
            let made =
                get!(CreateOpAttr(c_text(name).as_ptr(), bytes.as_ptr().cast(), count, kind));
            Ok(Owned::new(made?, api().ReleaseOpAttr))
        }
    });
    let attributes = attributes.collect::<Result<Vec<_>>>()?;
    let mut attributes: Vec<_> = attributes.into_iter().map(Owned::into_raw).collect();

    let ports = ports.each_ref().map(|names| Vec::from_iter(names.iter().map(|name| c_text(name))));
    let [inputs, outputs] =
        ports.each_ref().map(|names| Vec::from_iter(names.iter().map(|name| name.as_ptr())));
    let [operator, domain, name]: [CString; 3] =
        [&node.operator, &node.domain, &node.name].map(|text| c_text(text));
    // SAFETY: it copies the texts, and takes over the attributes.
    unsafe {
        let editor =
            raw!(GetModelEditorApi()).as_ref().context("this ONNX Runtime cannot write models")?;
        let made = get!(editor => CreateNode(
            operator.as_ptr(), domain.as_ptr(), name.as_ptr(), inputs.as_ptr(), inputs.len(),
            outputs.as_ptr(), outputs.len(), attributes.as_mut_ptr(), attributes.len()
        ));
        Ok(Owned::new(made?, api().ReleaseNode))
    }
}
