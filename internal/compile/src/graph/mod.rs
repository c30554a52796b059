//! A framework's graph as plain data, with ONNX's operators and types. Each framework makes one of
//! these for the partitioner.

pub(crate) mod onnx;

use std::fmt;

/// ONNX's number for a type of element.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Element(pub u32);

#[expect(missing_docs, reason = "the names say it")]
impl Element {
    pub const F32: Self = Self(1);
    pub const U8: Self = Self(2);
    pub const I8: Self = Self(3);
    pub const I16: Self = Self(5);
    pub const I32: Self = Self(6);
    pub const I64: Self = Self(7);
    pub const STRING: Self = Self(8);
    pub const BOOL: Self = Self(9);
    pub const F64: Self = Self(11);

    /// The values of a tensor of indices.
    pub fn integers(self, bytes: &[u8]) -> Option<Vec<i64>> {
        Some(match self {
            Self::I32 => {
                bytes.as_chunks().0.iter().map(|&at| i32::from_le_bytes(at).into()).collect()
            }
            Self::I64 => bytes.as_chunks().0.iter().map(|&at| i64::from_le_bytes(at)).collect(),
            _ => return None,
        })
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const NAMES: &str = "non-tensor float uint8 int8 uint16 int16 int32 int64 string bool \
                             float16 double uint32 uint64 complex64 complex128 bfloat16";
        match NAMES.split(' ').nth(self.0 as usize) {
            Some(name) => f.write_str(name),
            None => write!(f, "type {}", self.0),
        }
    }
}

/// An edge of the graph.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Value<'a> {
    /// The framework's name for it.
    pub name: String,
    /// The default if it is no tensor.
    pub element: Element,
    /// A dynamic size is `None`, and so is the whole if not even the rank is known.
    pub shape: Option<Vec<Option<i64>>>,
    /// Its elements, if no run can change them.
    pub constant: Option<&'a [u8]>,
    /// Whether it is a result of the whole graph.
    pub is_output: bool,
}

/// The value of one of a node's attributes.
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Attribute {
    Int(i64),
    Ints(Vec<i64>),
    Float(f32),
    Floats(Vec<f32>),
    Text(Vec<u8>),
    Tensor(Element, Vec<i64>, Vec<u8>),
    /// Of a kind that no operator of ours has.
    Other,
}

/// Values are indices into the graph's. An optional one that is left out is `None`.
#[derive(Clone, Debug, Default)]
pub struct Node {
    /// The framework's, which lasts beyond this view of the graph.
    pub id: usize,
    /// It may be empty.
    pub name: String,
    /// Empty for ONNX's standard operators.
    pub domain: String,
    /// Such as `MatMul`.
    pub operator: String,
    /// In the operator's order.
    pub inputs: Vec<Option<usize>>,
    /// What the graphs nested in it use.
    pub implicit_inputs: Vec<usize>,
    /// In the operator's order.
    pub outputs: Vec<Option<usize>>,
    /// By name.
    pub attributes: Vec<(String, Attribute)>,
    /// Another of the framework's back ends already has it.
    pub is_taken: bool,
}

impl Node {
    /// Every value that it reads.
    pub fn uses(&self) -> impl Iterator<Item = usize> {
        self.inputs.iter().flatten().chain(&self.implicit_inputs).copied()
    }

    /// Every value that it defines.
    pub fn makes(&self) -> impl Iterator<Item = usize> {
        self.outputs.iter().flatten().copied()
    }

    /// The input at that place, if it is given.
    pub fn input(&self, index: usize) -> Option<usize> {
        *self.inputs.get(index)?
    }

    fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|(own, _)| own == name).map(|(_, value)| value)
    }

    /// The attribute of that name, if it is an integer.
    pub fn int(&self, name: &str) -> Option<i64> {
        if let Attribute::Int(value) = self.attribute(name)? { Some(*value) } else { None }
    }

    /// The attribute of that name, if it is text.
    pub fn text(&self, name: &str) -> Option<&[u8]> {
        if let Attribute::Text(text) = self.attribute(name)? { Some(text) } else { None }
    }
}

/// It borrows its constants from the framework.
#[derive(Debug, Default)]
pub struct Graph<'a> {
    /// Each comes after those whose values it uses.
    pub nodes: Vec<Node>,
    /// In any order.
    pub values: Vec<Value<'a>>,
    /// The version of ONNX's standard operators.
    pub opset: i64,
}

impl Graph<'_> {
    /// Whether only a run decides the size of one of its values, whatever the model declares.
    pub fn is_dynamic(&self, node: &Node) -> bool {
        let first_size = match &*node.operator {
            "ConstantOfShape" | "Range" => 0,
            "Expand" | "Reshape" | "Slice" => 1,
            _ => usize::MAX,
        };
        let mut shapes = node.uses().chain(node.makes()).map(|value| &self.values[value].shape);
        shapes.any(|shape| shape.as_ref().is_none_or(|shape| shape.contains(&None)))
            || node.uses().skip(first_size).any(|value| self.values[value].constant.is_none())
    }

    /// How often each value is used.
    pub fn uses(&self) -> Vec<usize> {
        let mut uses: Vec<_> =
            self.values.iter().map(|value| usize::from(value.is_output)).collect();
        self.nodes.iter().flat_map(Node::uses).for_each(|value| uses[value] += 1);
        uses
    }
}
