"""Matrix products, normalisation and recurrent layers."""

import math
from collections.abc import Sequence
from typing import Any

from common import Array

from .draft import Draft, Size, Value, fixed, least, require, table
from .values import F16, F32, FLOATS, I32

EQUATIONS = [
    "ij,jk->ik",
    "ij,kj->ik",
    "bij,bjk->bik",
    "ij->ji",
    "ij->",
    "ij->j",
    "ii->i",
    "ii",
    "i,i",
    "i,j->ij",
    "ij,ij->ij",
    "ij,j",
    "bhid,bhjd->bhij",
    "...ij,...jk->...ik",
    "...ii->...i",
    "ij,jk,kl->il",
    "ijk,ikl->lj",
    "ji",
]
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def right_shape(g: Draft, x: Value) -> list[Size]:
    """That of a matrix product's other operand."""
    if g.chance(0.15):
        return [x.shape[-1]]
    batch = g.broadcast(x.shape[:-2]) if g.chance() else []
    return [*batch, x.shape[-1], g.size(1, 17)]


def _matmul(g: Draft, operator: str) -> None:
    x = g.pick(g.types(operator), (1, 4), empty=g.chance(0.5))
    # ONNX Runtime leaves the product of an empty matrix and a vector unwritten.
    shape = right_shape(g, x)
    require(x.all(lambda a: a.size > 0) or (x.rank > 1 and len(shape) == 2))
    g.node(operator, x, g.tensor(x.dtype, shape))


def _gemm(g: Draft, operator: str) -> None:
    a, turns_a, turns_b = g.pick(FLOATS, (2, 2)), g.flag(), g.flag()
    (rows, depth), columns = a.shape[:: -1 if turns_a else 1], g.size(1, 17)
    b = g.tensor(a.dtype, [columns, depth] if turns_b else [depth, columns])
    c = g.tensor(a.dtype, g.broadcast([rows, columns], may_grow=False))
    settings = {"alpha": g.maybe(0.5, -2.0), "beta": g.maybe(0.0, 0.25, -1.0)}
    g.node(
        operator,
        a,
        b,
        c if g.opset < 11 else g.one(c, c, None),
        transA=turns_a,
        transB=turns_b,
        **settings,
    )


def _einsum(g: Draft, operator: str) -> None:
    equation, dtype = g.one(*EQUATIONS), g.type(g.types(operator))
    terms = equation.partition("->")[0].replace("...", "z").split(",")
    sizes = {letter: g.size(1, 5) for letter in sorted(set("".join(terms)))}
    operands = [g.tensor(dtype, [sizes[letter] for letter in term], constant=0.2) for term in terms]
    g.node(operator, *operands, equation=equation)


def _det(g: Draft, operator: str) -> None:
    side = g.between(1, 3)
    g.node(operator, g.tensor(F32, [*g.shape(g.between(0, 1)), side, side], (-1, 1), constant=0))


def epsilon(g: Draft) -> float | None:
    return g.maybe(1e-2, 0.5, 1e-6)


def require_spread(
    arrays: Sequence[Array], axes: tuple[int, ...], groups: int | None = None
) -> None:
    """A variance that is far below the square of the mean is lost to rounding."""
    for array in arrays:
        data = (array.reshape(len(array), groups, -1) if groups else array).astype(float)
        require((data.var(axes) * 100 >= data.mean(axes) ** 2).all())


def _batch_norm(g: Draft, operator: str) -> None:
    x = g.pick(FLOATS, (2, 5))
    scale, bias, mean = (g.weights(x.dtype, x.shape[1], reach=2) for _ in range(3))
    variance = g.tensor(x.dtype, [x.shape[1]], (0.1, 3), constant=0.75)
    g.node(operator, x, scale, bias, mean, variance, epsilon=epsilon(g))


def _instance_norm(g: Draft, operator: str) -> None:
    x, groups = g.pick([F32, F16], (3, 5)), None
    if operator == "GroupNormalization":
        channels = fixed(x.shape[1])
        groups = g.one(*(n for n in range(1, channels + 1) if channels % n == 0))
    require_spread(x.arrays, (2,) if groups else tuple(range(2, x.rank)), groups)
    scale, bias = (g.weights(x.dtype, x.shape[1], reach=2) for _ in range(2))
    g.node(operator, x, scale, bias, epsilon=epsilon(g), num_groups=groups)


def _layer_norm(g: Draft, operator: str) -> None:
    x = g.pick(FLOATS, (1, 4))
    axis = g.one(-1, g.axis(x.rank))
    operands, outputs = [g.weights(x.dtype, *x.shape[axis:], reach=2)], 1
    if operator == "LayerNormalization":
        require_spread(x.arrays, tuple(range(axis % x.rank, x.rank)))
        operands += [g.weights(x.dtype, *x.shape[axis:])] * g.chance(0.7)
        outputs = g.one(1, 1, 2, 3)
    g.multiple(operator, outputs, x, *operands, axis=axis, epsilon=epsilon(g))


def _lp_norm(g: Draft, operator: str) -> None:
    x = g.pick(FLOATS, (1, 4))
    g.node(operator, x, axis=g.maybe(g.axis(x.rank)), p=g.maybe(1, 2))


def _mean_variance_norm(g: Draft, operator: str) -> None:
    x, axes = g.pick([F32], (4, 4)), g.maybe([2, 3], [1, 2, 3], [0, 1, 2, 3])
    require_spread(x.arrays, tuple(axes or (0, 2, 3)))
    require(x.all(lambda a: a.var(tuple(axes or (0, 2, 3))) > 0.01))
    g.node(operator, x, axes=axes)


def _recurrent(g: Draft, operator: str) -> None:
    x = (
        g.pick([F32, F16], (3, 3))
        if g.chance(0.3)
        else g.shaped([F32, F16], g.size(1, 5), g.size(1, 3), g.between(1, 5))
    )
    steps, batch, width = x.shape
    hidden, direction = g.one(1, 2, 3, 5), g.maybe("forward", "reverse", "bidirectional")
    ways, rows = 2 if direction == "bidirectional" else 1, GATES[operator] * hidden
    reach = 1 / math.sqrt(fixed(width))
    operands = [
        g.weights(x.dtype, ways, rows, width, reach=reach),
        g.weights(x.dtype, ways, rows, hidden, reach=0.5),
        g.maybe(g.weights(x.dtype, ways, 2 * rows)),
        g.tensor(I32, [batch], (1, least(steps))) if g.chance(0.3) else None,
        g.maybe(g.weights(x.dtype, ways, batch, hidden)),
    ]
    settings: dict[str, Any] = {"hidden_size": hidden, "direction": direction}
    if operator == "LSTM":
        operands.append(g.maybe(g.weights(x.dtype, ways, batch, hidden)))
        operands.append(g.weights(x.dtype, ways, 3 * hidden) if g.chance(0.3) else None)
    if g.chance(0.25):
        gate = [g.one("Sigmoid", "Tanh")] * (operator != "RNN")
        others = [g.one("Tanh", "Relu", "Softsign") for _ in range(1 + (operator == "LSTM"))]
        settings["activations"] = (gate + others) * ways
    # ONNX does not say whether an LSTM's cell state is clipped.
    clip = 0.75 if operator != "LSTM" and g.chance(0.2) else None
    settings |= {"linear_before_reset": g.flag(), "clip": clip}
    outputs = [g.chance(0.7) for _ in range(3 if operator == "LSTM" else 2)]
    require(any(outputs))
    g.multiple(operator, outputs, x, *operands, **settings)


RECIPES = [
    *table(_matmul, "MatMul", 4),
    *table(_gemm, "Gemm", 2.5),
    *table(_einsum, "Einsum", 1.5),
    *table(_det, "Det", 0.15),
    *table(_batch_norm, "BatchNormalization", 1.5),
    *table(_instance_norm, "InstanceNormalization", 1.5),
    *table(_instance_norm, "GroupNormalization", since=21),
    *table(_layer_norm, "LayerNormalization", 2),
    *table(_layer_norm, "RMSNormalization SimplifiedLayerNormalization"),
    *table(_lp_norm, "LpNormalization", 0.5),
    *table(_mean_variance_norm, "MeanVarianceNormalization", 0.4),
    *table(_recurrent, "GRU LSTM RNN", 1.2),
]
