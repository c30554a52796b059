"""How far each element of a result may be from ONNX Runtime's, if only rounding differs.

Each node runs alone on the CPU. Its bound is its own rounding error, which depends on the kind of
operator, plus the change that is seen when its operands are moved within their bounds. Where such
a move changes an integer, a shape or a NaN, the graph has no one right answer, and is `Unstable`.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper

import provider
from common import Array

IR_VERSION = 10
# A bound above this share of a value (or of 1, for a small value) would let a fault through.
LOOSEST = 0.05
RANDOM_MOVES = 4


class Unstable(Exception):
    """Two right implementations may disagree."""


@dataclass(frozen=True)
class Known:
    array: Array
    bound: Array
    is_given: bool = False
    """If not, the sign of a zero is uncertain."""

    @staticmethod
    def given(array: Array) -> "Known":
        return Known(array, np.zeros(array.shape), is_given=True)


@dataclass(frozen=True)
class Rounding:
    ulps: float
    of: str = "result"
    """What the error is proportional to; see `_magnitude`."""
    jitter: float = 0
    """The operands are also moved by this many ulps, which shows how well conditioned it is."""
    is_single: bool = False
    """It may use floats on the way, even for doubles."""


EXACT = Rounding(0)
JUMPS = ["Ceil", "Floor", "Hardmax", "Mod", "Round", "Shrink", "Sign", "ThresholdedRelu"]
_KINDS = {
    EXACT: """Abs ArgMax ArgMin BitCast Cast CastLike Ceil CenterCropPad Clip Compress Concat
        Constant ConstantOfShape DepthToSpace Dropout Expand EyeLike Flatten Floor Gather
        GatherElements GatherND GlobalMaxPool Hardmax Identity Max MaxPool MaxUnpool Min Neg OneHot
        Pad ReduceMax ReduceMin Relu Reshape ReverseSequence Round Scatter Sign Slice SpaceToDepth
        Split Squeeze TensorScatter ThresholdedRelu Tile TopK Transpose Trilu Unique Unsqueeze
        Where""",
    Rounding(2): "Add DequantizeLinear Div Mul PRelu Reciprocal Sqrt Sub",
    Rounding(2, "operand", is_single=True): "Shrink",
    Rounding(2, "last operand"): "Mod",
    Rounding(4, is_single=True): "LeakyRelu Softsign",
    Rounding(32, "exponential"): "Cosh CumProd Exp Pow ReduceL2 ReduceProd",
    Rounding(32, "at least one"): """Acos Acosh Asin Asinh Atan Atanh Cos Log ReduceLogSum
        ReduceLogSumExp Sigmoid Sin Sinh Softplus Tan Tanh""",
    Rounding(32, "at least one", is_single=True): """Celu Elu Erf Gelu HardSigmoid HardSwish Mish
        Selu Swish FastGelu QuickGelu BiasGelu""",
    Rounding(16, "terms"): """AveragePool Col2Im Conv ConvTranspose CumSum Einsum FusedMatMul Gemm
        GlobalAveragePool MatMul Mean ReduceL1 ReduceMean ReduceSum ReduceSumSquare ScatterElements
        ScatterND Sum""",
    Rounding(64, "largest", jitter=4, is_single=True): """AffineGrid GridSample LogSoftmax RoiAlign
        RotaryEmbedding Softmax""",
    # Their floats decide a shape, so they take no jitter.
    Rounding(64, "largest", is_single=True): "Range Resize Upsample",
    # A variance may be computed from the mean of the squares, which cancels.
    Rounding(512, "largest", jitter=16, is_single=True): """BatchNormalization
        EmbedLayerNormalization GroupNormalization InstanceNormalization LayerNormalization
        MeanVarianceNormalization SkipLayerNormalization""",
    Rounding(128, "largest"): "If Loop Scan",
    Rounding(4, jitter=2): "DynamicQuantizeLinear",
}
ROUNDINGS = {name: kind for kind, names in _KINDS.items() for name in names.split()}
COMPOSITE = Rounding(128, "largest", jitter=4, is_single=True)
REQUANTIZING = Rounding(0, jitter=128)


def _rounding(
    node: onnx.NodeProto, operands: Mapping[str, Known], results: list[Array]
) -> Rounding:
    if node.op_type == "QuantizeLinear":
        # Dividing by a power of two is exact, so ties are decided.
        is_exact = (np.frexp(operands[node.input[1]].array)[0] == 0.5).all()
        return EXACT if is_exact else Rounding(0, jitter=2)
    if node.op_type.startswith(("QLinear", "QGemm")) and results[0].dtype.kind != "f":
        return REQUANTIZING
    has_floats = any(result.dtype.kind == "f" for result in results)
    return ROUNDINGS.get(node.op_type, COMPOSITE if has_floats else EXACT)


def reads(node: onnx.NodeProto) -> list[str]:
    """Its inputs, and what its bodies use of the outer graph."""
    names = [name for name in node.input if name]
    for body in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        own = {value.name for value in [*body.input, *body.initializer]}
        own.update(name for inner in body.node for name in inner.output)
        names += [name for inner in body.node for name in reads(inner) if name not in own]
    return list(dict.fromkeys(names))


def declare(name: str, array: Array, shape: Sequence[int | str | None]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)


Call = Callable[[Mapping[str, Array]], list[Array]]


def _alone(node: onnx.NodeProto, opsets: Sequence[Any], operands: Mapping[str, Known]) -> Call:
    inputs = [declare(name, x.array, x.array.shape) for name, x in operands.items()]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    graph = helper.make_graph([node], "alone", inputs, outputs)
    model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
    session = provider.reference(model.SerializeToString())
    return lambda feeds: list(session.run(None, feeds))


def _size(array: Array) -> Array:
    return np.asarray(np.where(np.isfinite(array), np.abs(array.astype(np.float64)), 0))


def _magnitude(of: str, result: Array, floats: Sequence[Array]) -> Array:
    size = _size(result)
    if of == "exponential":
        return np.asarray(size * (1 + np.abs(np.log(np.where(size > 0, size, 1))) / 8))
    if of == "at least one":
        return np.asarray(np.maximum(size, 1))
    if of == "largest":
        return np.full(size.shape, max(_size(x).max(initial=1) for x in [result, *floats[:1]]))
    if of == "operand":
        return np.asarray(np.maximum(size, _size(floats[0])))
    if of == "last operand":
        return np.asarray(np.maximum(size, np.minimum(_size(floats[-1]), _size(floats[0]))))
    return size


def _terms(node: onnx.NodeProto, opsets: Sequence[Any], operands: Mapping[str, Known]) -> Array:
    """A sum's error is proportional to the sum of the sizes of its terms."""
    positive = onnx.NodeProto()
    positive.CopyFrom(node)
    for attribute in positive.attribute:
        if attribute.HasField("f"):
            attribute.f = abs(attribute.f)
    feeds = {
        name: np.asarray(np.abs(x.array)) if x.array.dtype.kind == "f" else x.array
        for name, x in operands.items()
    }
    return _alone(positive, opsets, operands)(feeds)[0]


def _moves(operand: Known, jitter: float) -> Iterator[Array]:
    array = operand.array
    if array.dtype.kind != "f":
        return
    precision = min(float(np.finfo(array.dtype).eps), float(np.finfo(np.float32).eps))
    reach = operand.bound + jitter * precision * _size(array)
    if not reach.any() and (operand.is_given or array.all()):
        return
    random = np.random.default_rng(0)
    patterns = [np.ones(array.shape), -np.ones(array.shape)]
    for signs in patterns + [random.choice([1.0, -1.0], array.shape) for _ in range(RANDOM_MOVES)]:
        still = array if operand.is_given else np.where(array == 0, signs * 0.0, array)
        yield np.asarray(np.where(reach > 0, array + signs * reach, still), array.dtype)


def _distance(found: Array, expected: Array) -> Array:
    """Infinite where the two differ in kind."""
    if expected.dtype.kind != "f":
        return np.where(found == expected, 0, np.inf)
    same = (found == expected) | (np.isnan(found) & np.isnan(expected))
    gap = np.abs(found.astype(np.float64) - expected.astype(np.float64))
    return np.where(same, 0, np.where(np.isnan(gap), np.inf, gap))


def _own_error(rounding: Rounding, magnitude: Array, dtype: Any) -> Array:
    limits, single = np.finfo(dtype), float(np.finfo(np.float32).eps)
    if dtype == np.float16:
        # It is computed in float32, and may be rounded once on each side.
        share = rounding.ulps * single + float(limits.eps) * (1 if rounding.ulps <= 16 else 2)
        return np.asarray(share * magnitude + float(limits.smallest_subnormal))
    unit = single if rounding.is_single else float(limits.eps)
    return np.asarray(rounding.ulps * unit * magnitude + float(limits.smallest_normal))


@np.errstate(all="ignore")
def step(
    node: onnx.NodeProto, opsets: Sequence[Any], values: Mapping[str, Known]
) -> dict[str, Known]:
    """The node's results."""
    operands = {name: values[name] for name in reads(node)}
    feeds = {name: operand.array for name, operand in operands.items()}
    call = _alone(node, opsets, operands)
    results = call(feeds)
    rounding = _rounding(node, operands, results)

    spread = [np.zeros(result.shape) for result in results]
    for name, operand in operands.items():
        worst = [np.zeros(result.shape) for result in results]
        for moved in _moves(operand, rounding.jitter):
            for index, other in enumerate(call(feeds | {name: moved})):
                if other.shape != results[index].shape:
                    raise Unstable(f"rounding decides the shape of {node.op_type}")
                worst[index] = np.maximum(worst[index], _distance(other, results[index]))
        spread = [total + part for total, part in zip(spread, worst, strict=True)]

    known = {}
    floats = [array for array in feeds.values() if array.dtype.kind == "f"]
    for name, result, bound in zip(filter(None, node.output), results, spread, strict=True):
        if node.op_type in JUMPS and bound.any():
            raise Unstable(f"rounding decides the result of {node.op_type}")
        if result.dtype.kind == "f" and rounding.ulps:
            magnitude = _magnitude(rounding.of, result, floats)
            if rounding.of == "terms":
                magnitude = np.maximum(magnitude, _size(_terms(node, opsets, operands)))
            own = _own_error(rounding, magnitude, result.dtype)
            bound = 2 * bound + np.where(np.isfinite(result), own, 0)
        if (bound > LOOSEST * np.maximum(_size(result), 1)).any():
            raise Unstable(f"rounding decides the result of {node.op_type}")
        known[name] = Known(result, np.asarray(bound), is_given=node.op_type == "Constant")
    return known


@np.errstate(all="ignore")
def compare(names: Sequence[str], expected: Sequence[Known], outputs: Sequence[Array]) -> None:
    """Raises AssertionError, which tells of the first output that is wrong."""
    for name, known, found in zip(names, expected, outputs, strict=True):
        wanted = known.array
        if (found.dtype, found.shape) != (wanted.dtype, wanted.shape):
            kinds = f"{found.dtype}{list(found.shape)}, not {wanted.dtype}{list(wanted.shape)}"
            raise AssertionError(f"{name} is {kinds}")
        wrong = np.argwhere(_distance(found, wanted) > known.bound)
        if len(wrong):
            at = tuple(wrong[0].tolist())
            raise AssertionError(
                f"{name}{list(at)} is {found[at]!s}, not {wanted[at]!s} within "
                f"{known.bound[at]:.1g}; {len(wrong)} of {found.size} differ"
            )


def expect(model: onnx.ModelProto, feeds: Mapping[str, Array]) -> list[Known]:
    """The outputs of ONNX Runtime's CPU, with its optimisations off, and their bounds."""
    graph = model.graph
    whole = provider.reference(model.SerializeToString()).run(None, dict(feeds))
    given = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    values = {name: Known.given(array) for name, array in (given | dict(feeds)).items()}
    for node in graph.node:
        values |= step(node, model.opset_import, values)
    names = [output.name for output in graph.output]
    try:
        compare(names, [values[name] for name in names], whole)
    except AssertionError as problem:
        # Between two nodes it may keep a float16 as a float32.
        raise Unstable(f"ONNX Runtime differs from itself, node by node: {problem}") from problem
    return [Known(array, values[name].bound) for name, array in zip(names, whole, strict=True)]
