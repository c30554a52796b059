"""Quantizers, QDQ groups and QOperator nodes. A draw that rounding could tip is redrawn."""

from collections.abc import Sequence

import numpy as np

from . import layers, windows
from .draft import Draft, Size, Value, fixed, table
from .values import F16, F32, I8, I16, I32, U8, U16, Type

BYTES = (U8, I8)


def _scale(g: Draft, around: float, shape: Sequence[Size] = (), dtype: Type = F32) -> Value:
    sizes = [fixed(size) for size in shape]
    return g.setting(around * g.numbers.uniform(0.5, 2, sizes), dtype, 0.85)


def _zero(g: Draft, dtype: Type, shape: Sequence[Size] = ()) -> Value:
    middle = 0 if dtype.kind == "i" else 128
    reach = g.one((middle, middle), (middle - 20, middle + 20), (middle - 128, middle + 127))
    return g.tensor(dtype, shape, reach, constant=0.85)


def _pair(g: Draft, dtype: Type, around: float = 0.03) -> tuple[Value, Value]:
    return _scale(g, around), _zero(g, dtype)


def _bytes(g: Draft, dtype: Type, shape: Sequence[Size], constant: float = 0) -> Value:
    return g.tensor(dtype, shape, (np.iinfo(dtype).min, np.iinfo(dtype).max), constant=constant)


def _weights(g: Draft, dtype: Type, shape: Sequence[Size]) -> Value:
    """Signed ones have 7 bits, as ONNX Runtime saturates sums of two products on some processors."""
    return g.tensor(dtype, shape, (-63, 63) if dtype == I8 else (0, 255), constant=0.8)


def _activations(g: Draft, shape: Sequence[Size]) -> Value:
    """An earlier result of that rank, or a new input of that shape."""
    found = g.earlier(lambda x: x.dtype in BYTES and x.rank == len(shape) and x.all(np.size))
    return found or _bytes(g, g.one(*BYTES), shape)


def _granularity(g: Draft, x: Value) -> tuple[list[Size], dict[str, int]]:
    """The shape of the scales, and the attributes that go with it."""
    if not x.rank or g.opset < 13 or g.chance():
        return [], {}
    axis = g.axis(x.rank)
    if g.opset < 21 or x.rank < 2 or g.chance():
        return [x.shape[axis]], {"axis": axis}
    shape, block = x.shape, g.between(2, 4)
    shape[axis] = -(-fixed(shape[axis]) // block)
    return shape, {"axis": axis, "block_size": block}


def _quantize(g: Draft, operator: str) -> None:
    x, dtype = g.pick([F32], empty=True), g.one(*BYTES, *BYTES, *[I16, U16] * (g.opset >= 21))
    shape, settings = _granularity(g, x)
    # A power of two makes ties.
    powers = 2.0 ** g.numbers.integers(-7, 2, [fixed(size) for size in shape])
    scale = g.setting(powers, F32) if g.chance() else _scale(g, 0.02, shape)
    zero = _zero(g, dtype, shape) if g.chance(0.8) else None
    y = g.node(operator, x, scale, zero, **settings)
    if g.chance(0.4):
        g.node("DequantizeLinear", y, scale, zero, **settings)


def _dequantize(g: Draft, operator: str) -> None:
    x = g.pick([*BYTES, *[I16, U16] * (g.opset >= 21), I32], wild=True, empty=True)
    shape, settings = _granularity(g, x)
    scale = _scale(
        g, 0.05, shape, g.one(F32, F32, F16) if g.opset >= 19 and x.dtype in BYTES else F32
    )
    zero = _zero(g, x.dtype, shape) if x.dtype != I32 and g.chance(0.8) else None
    g.node(operator, x, scale, zero, **settings)


def _dynamic(g: Draft, operator: str) -> None:
    reach = g.one(None, None, None, (0, 0), (1, 5), (-5, -1))
    g.multiple(operator, 3, g.pick([F32], (1, 3), within=reach))


def _qdq(g: Draft, _: str) -> None:
    """A float operator between quantizers, as ONNX Runtime's tool writes it."""

    def dequantized(x: Value) -> Value:
        return g.node("DequantizeLinear", x, *_pair(g, x.dtype))

    def filters(shape: Sequence[Size], axis: int) -> Value:
        sizes = [shape[axis]] if g.opset >= 13 and g.chance() else []
        w, scale = _bytes(g, I8, shape, constant=1), _scale(g, 0.005, sizes)
        zero = g.tensor(I8, sizes, (0, 0), constant=1)
        return g.node("DequantizeLinear", w, scale, zero, axis=axis if sizes else None)

    operator = g.one("Conv", "Conv", "MatMul", "Add", "Mul", "MaxPool", "AveragePool", "Sigmoid")
    q = _activations(g, [g.size(1, 2), g.between(1, 4), g.size(1, 5), g.size(1, 5)])
    x = dequantized(q)
    if operator == "Conv":
        (group, inputs, outputs), settings = windows.groups(g, x), windows.window(g, x)
        w, bias = filters([group * outputs, inputs, *settings["kernel_shape"]], 0), None
        if g.chance():
            whole = g.tensor(I32, [group * outputs], (-5000, 5000), constant=1)
            bias = g.node("DequantizeLinear", whole, _scale(g, 1e-4))
        y = g.node(operator, x, w, bias, group=group, **settings)
    elif operator == "MatMul":
        y = g.node(operator, x, filters([fixed(x.shape[-1]), g.between(1, 5)], 1))
    elif operator in ("Add", "Mul"):
        y = g.node(operator, x, dequantized(_bytes(g, q.dtype, g.broadcast(x.shape), 0.4)))
    else:
        settings = {} if operator == "Sigmoid" else windows.pool_window(g, x, False, True)
        y = g.node(operator, x, **settings)
    g.node("QuantizeLinear", y, *_pair(g, q.dtype, 0.06))


def _weight_zero(g: Draft, w: Value, shape: Sequence[Size] = ()) -> Value:
    return g.tensor(w.dtype, shape, (0, 0) if w.dtype == I8 else (100, 150), constant=0.85)


def _matmul(g: Draft, operator: str) -> None:
    x = _activations(g, g.shape(g.between(2, 3)))
    w = _weights(g, g.one(x.dtype, I8), layers.right_shape(g, x))
    columns = w.shape[-1:] if w.rank == 2 and g.chance(0.3) else []
    zero = _weight_zero(g, w, columns)
    if operator == "MatMulInteger":
        g.node(operator, x, w, g.maybe(_zero(g, x.dtype)), g.maybe(zero))
    else:
        scale = _scale(g, 0.01, columns)
        g.node(operator, x, *_pair(g, x.dtype), w, scale, zero, *_pair(g, x.dtype, 0.1))


def _conv(g: Draft, operator: str) -> None:
    x = _activations(
        g, [g.size(1, 2), g.between(1, 4), *(g.size(1, 7) for _ in range(g.one(1, 2, 2)))]
    )
    (group, inputs, outputs), settings = windows.groups(g, x), windows.window(g, x)
    w = _weights(g, g.one(x.dtype, I8), [group * outputs, inputs, *settings["kernel_shape"]])
    if operator == "ConvInteger":
        zeroes = g.maybe(_zero(g, x.dtype)), g.maybe(_weight_zero(g, w))
        g.node(operator, x, w, *zeroes, group=group, **settings)
        return
    scale = _scale(g, 0.01, g.one([], [group * outputs]))
    bias = g.maybe(g.tensor(I32, [group * outputs], (-5000, 5000), constant=0.85))
    operands = [x, *_pair(g, x.dtype), w, scale, _weight_zero(g, w), *_pair(g, x.dtype, 0.1), bias]
    g.node(operator, *operands, group=group, **settings)


def _gemm(g: Draft, operator: str) -> None:
    x, turns, columns = _activations(g, g.shape(2)), g.flag(), g.between(1, 7)
    w = _weights(g, g.one(x.dtype, I8), [x.shape[1], columns][:: -1 if turns else 1])
    sizes = g.one([], [columns])
    bias = g.maybe(g.tensor(I32, [columns], (-5000, 5000), constant=0.85))
    result = _pair(g, x.dtype, 0.1) if g.chance(0.7) else ()
    operands = [x, *_pair(g, x.dtype), w, _scale(g, 0.01, sizes), _weight_zero(g, w, sizes), bias]
    g.node(operator, *operands, *result, transB=turns, alpha=g.maybe(0.5))


def _binary(g: Draft, operator: str) -> None:
    x = _activations(g, g.shape(g.between(1, 3)))
    other = _bytes(g, x.dtype, g.broadcast(x.shape), 0.4)
    g.node(operator, x, *_pair(g, x.dtype), other, *_pair(g, x.dtype), *_pair(g, x.dtype, 0.06))


def _unary(g: Draft, operator: str) -> None:
    x, settings = _activations(g, [g.size(1, 2), g.between(1, 3), g.size(1, 7), g.size(1, 5)]), {}
    if operator.endswith("QLinearAveragePool"):
        settings = windows.pool_window(g, x, False, False) | {"count_include_pad": g.flag()}
    elif operator.endswith("LeakyRelu"):
        settings = {"alpha": g.maybe(0.2)}
    around = 0.005 if operator.endswith("Sigmoid") else 0.03
    g.node(operator, x, *_pair(g, x.dtype), *_pair(g, x.dtype, around), **settings)


def _concat(g: Draft, operator: str) -> None:
    x = _activations(g, g.shape(g.between(1, 3)))
    axis, shape = g.axis(x.rank), x.shape
    shape[axis] = g.size(1, 4)
    parts = [x, *_pair(g, x.dtype), _bytes(g, x.dtype, shape), *_pair(g, x.dtype)]
    g.node(operator, *_pair(g, x.dtype), *parts, axis=axis)


RECIPES = [
    *table(_quantize, "QuantizeLinear", 2.5),
    *table(_dequantize, "DequantizeLinear", 2),
    *table(_dynamic, "DynamicQuantizeLinear"),
    *table(_qdq, "qdq", 4, since=10),
    *table(_matmul, "MatMulInteger QLinearMatMul", 1.2),
    *table(_conv, "ConvInteger QLinearConv", 1.2),
    *table(_gemm, "ms:QGemm", 0.6, since=10),
    *table(_binary, "ms:QLinearAdd ms:QLinearMul", 0.7, since=10),
    *table(_unary, "ms:QLinearSigmoid ms:QLinearLeakyRelu", 0.4, since=10),
    *table(_unary, "ms:QLinearAveragePool ms:QLinearGlobalAveragePool", 0.4, since=10),
    *table(_concat, "ms:QLinearConcat", 0.4, since=10),
]
