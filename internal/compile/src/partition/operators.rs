//! What IREE's compiler is trusted with.
//!
//! It ignores some attributes and gets some cases wrong, both in silence. So this lists what is known
//! to be right, and anything else stays on the CPU. `scripts/onnxruntime nodes` checks a change.

use crate::graph::Element;

const FLOAT: &[Element] = &[Element::F32, Element::F64];
const SINGLE: &[Element] = &[Element::F32];
const SIGNED: &[Element] = &[Element::I8, Element::I16, Element::I32, Element::I64];
const BYTE: &[Element] = &[Element::I8, Element::U8];
const BOOL: &[Element] = &[Element::BOOL];
const NUMBER: &[Element] =
    &[Element::F32, Element::F64, Element::I8, Element::I16, Element::I32, Element::I64];
const WIDE: &[Element] = &[Element::F32, Element::F64, Element::I32, Element::I64];
/// All that a value on the device may have. The CPU keeps float16 values as floats from one node to
/// the next, and even moving one to the device would round it.
pub const ANY: &[Element] = &[
    Element::F32,
    Element::F64,
    Element::I8,
    Element::I16,
    Element::I32,
    Element::I64,
    Element::U8,
    Element::BOOL,
];

pub struct Rule {
    operators: &'static str,
    /// Of the first input.
    pub elements: &'static [Element],
    /// Each is `NAME` for any value, or `NAME=THIS|THAT`.
    pub attributes: &'static str,
    /// Inputs that must be constants, if they are given.
    pub constants: &'static [usize],
    pub most_outputs: usize,
}

const fn rule(
    operators: &'static str,
    elements: &'static [Element],
    attributes: &'static str,
) -> Rule {
    Rule { operators, elements, attributes, constants: &[], most_outputs: 1 }
}

impl Rule {
    pub fn find(operator: &str) -> Option<&'static Self> {
        RULES.iter().find(|rule| rule.operators.split_whitespace().any(|name| name == operator))
    }

    const fn constant(self, constants: &'static [usize]) -> Self {
        Self { constants, ..self }
    }

    const fn outputs(self, most_outputs: usize) -> Self {
        Self { most_outputs, ..self }
    }
}

#[rustfmt::skip]
const RULES: &[Rule] = &[
    rule("Identity Size Expand", ANY, ""),
    rule("Shape", ANY, "start end"),
    rule("Cast", ANY, "to saturate round_mode"),
    rule("ConstantOfShape", ANY, "value"),
    rule("Range", SIGNED, "stash_type"),
    rule("Reshape", ANY, "allowzero"),
    rule("Concat Flatten Gather", ANY, "axis"),
    rule("Transpose", ANY, "perm"),
    rule("Squeeze Unsqueeze", ANY, "axes").constant(&[1]),
    rule("Split", ANY, "axis split num_outputs").constant(&[1]).outputs(usize::MAX),
    rule("Slice", ANY, "starts ends axes").constant(&[3, 4]),
    rule("Tile", ANY, "").constant(&[1]),
    rule("Pad", NUMBER, "mode=constant pads value").constant(&[1, 2, 3]),
    rule("Trilu", WIDE, "upper").constant(&[1]),
    rule("DepthToSpace", SINGLE, "blocksize mode"),
    rule("SpaceToDepth", SINGLE, "blocksize mode=DCR"),

    rule("Abs Relu", NUMBER, ""),
    rule("Clip", NUMBER, "min max"),
    // It would negate an integer as a float.
    rule("Neg Ceil Floor Round Sqrt Reciprocal IsNaN", FLOAT, ""),
    rule("Exp Log Erf Tanh Sigmoid HardSwish", SINGLE, ""),
    rule("LeakyRelu Elu ThresholdedRelu HardSigmoid Selu", SINGLE, "alpha beta gamma"),
    rule("Gelu", SINGLE, "approximate=none"),
    rule("Not", BOOL, ""),
    rule("BitwiseNot Sign", SIGNED, ""),

    rule("Add Sub Mul Div Max Min Sum Mean", NUMBER, ""),
    rule("Equal Less LessOrEqual Greater GreaterOrEqual", NUMBER, ""),
    rule("And Or Xor Where", BOOL, ""),
    rule("BitwiseAnd BitwiseOr BitwiseXor", SIGNED, ""),
    rule("Pow", SINGLE, "").constant(&[1]),
    rule("PRelu", SINGLE, ""),

    rule("MatMul", WIDE, ""),
    rule("Gemm", SINGLE, "alpha beta transA transB"),
    rule("Conv", SINGLE, "auto_pad dilations group kernel_shape pads strides"),
    rule("MaxPool", SINGLE, "auto_pad ceil_mode=0 dilations kernel_shape pads strides storage_order=0"),
    rule("AveragePool", SINGLE, "auto_pad ceil_mode=0 count_include_pad dilations=1 kernel_shape pads strides"),
    rule("GlobalAveragePool GlobalMaxPool", SINGLE, ""),
    rule("BatchNormalization", SINGLE, "epsilon momentum spatial=1 training_mode=0"),
    rule("InstanceNormalization", SINGLE, "epsilon"),
    rule("LayerNormalization", SINGLE, "axis epsilon stash_type=1").outputs(3),
    rule("Softmax LogSoftmax", SINGLE, "axis"),
    rule("ReduceSum ReduceMax ReduceMin", WIDE, "axes keepdims noop_with_empty_axes=0").constant(&[1]),
    rule("ReduceMean ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum", SINGLE, "axes keepdims noop_with_empty_axes=0").constant(&[1]),
    rule("ArgMax ArgMin", WIDE, "axis keepdims select_last_index=0"),
    rule("CumSum", WIDE, "exclusive=0 reverse=0").constant(&[1]),

    rule("DynamicQuantizeLinear", SINGLE, "").outputs(3),
    rule("QuantizeLinear", SINGLE, "axis block_size=0 output_dtype=0 precision=0 saturate"),
    rule("DequantizeLinear", BYTE, "axis block_size=0 output_dtype=0"),
    rule("MatMulInteger", BYTE, ""),
];
