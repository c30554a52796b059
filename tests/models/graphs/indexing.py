"""Operators that take or give indices. Every index is in range."""

import math
from collections.abc import Sequence

import numpy as np

from common import Array

from .draft import Draft, Size, Value, at, least, merged, table
from .values import ALL, BOOL, F32, I32, I64, NUMBERS, Type


def _indices(g: Draft, dtype: Type, shape: Sequence[Size], size: Size) -> Value:
    limit = least(size)
    return g.tensor(dtype, shape, (-limit if g.opset >= 11 and g.chance() else 0, limit - 1))


def _gather(g: Draft, operator: str) -> None:
    x = g.pick(ALL, (1, 3), wild=True)
    axis = g.axis(x.rank)
    shape = [g.size(0 if g.chance(0.2) else 1, 5) for _ in range(g.between(0, 2))]
    g.node(operator, x, _indices(g, g.one(I64, I32), shape, x.shape[axis]), axis=axis)


def _no_larger(g: Draft, x: Value) -> list[Size]:
    return [size if g.chance(0.7) else g.between(1, least(size)) for size in x.shape]


def _gather_elements(g: Draft, operator: str) -> None:
    x = g.pick(ALL, (1, 4), wild=True)
    axis, shape = g.axis(x.rank), _no_larger(g, x)
    shape[axis] = g.size(1, 5)
    g.node(operator, x, _indices(g, g.one(I64, I32), shape, x.shape[axis]), axis=axis)


def _wrapped(g: Draft, indices: Array, sizes: object) -> Array:
    """Makes some of them negative."""
    is_negative = g.numbers.random(indices.shape) < (0.3 if g.opset >= 11 else 0)
    return np.asarray(indices - is_negative * np.array(sizes))


def _gather_nd(g: Draft, operator: str) -> None:
    x = g.pick(ALL, (1, 4), wild=True)
    batch = g.between(0, x.rank - 1) if g.opset >= 12 and g.chance() else 0
    sizes = [least(size) for size in x.shape[batch : g.between(batch + 1, x.rank)]]
    shape = [*x.shape[:batch], *(g.size(1, 4) for _ in range(g.between(0, 2))), len(sizes)]

    def indices(run: int) -> Array:
        return _wrapped(g, g.numbers.integers(0, sizes, [at(size, run) for size in shape]), sizes)

    g.node(operator, x, g.each(indices, I64, 0.4), batch_dims=batch or None)


def _reduction(g: Draft) -> str | None:
    known = ["none", "add", "mul"] * (g.opset >= 16) + ["max", "min"] * (g.opset >= 18)
    return g.one(None, *known)


def _target(g: Draft, reduction: str | None) -> Value:
    is_plain = reduction in (None, "none")
    return g.pick(ALL if is_plain else NUMBERS, (1, 3), wild=is_plain)


def _updates(g: Draft, x: Value, shape: Sequence[Size], reduction: str | None) -> Value:
    is_small = reduction == "mul"
    return g.tensor(x.dtype, shape, (0 if x.dtype.kind == "u" else -2, 2) if is_small else None)


def _scatter_elements(g: Draft, operator: str) -> None:
    reduction = _reduction(g)
    x = _target(g, reduction)
    axis, shape = g.axis(x.rank), _no_larger(g, x)
    shape[axis] = count = g.between(1, min(4, least(x.shape[axis])))

    def indices(run: int) -> Array:
        sizes = [at(size, run) for size in shape]
        sizes[axis] = size = at(x.shape[axis], run)
        distinct = g.numbers.random(sizes).argsort(axis).take(range(count), axis)
        is_plain = reduction in (None, "none")
        return _wrapped(g, distinct if is_plain else distinct // 2, size)

    places, updates = g.each(indices, g.one(I64, I32), 0.4), _updates(g, x, shape, reduction)
    g.node(operator, x, places, updates, axis=axis, reduction=reduction)


def _scatter_nd(g: Draft, operator: str) -> None:
    reduction = _reduction(g)
    x = _target(g, reduction)
    depth = g.between(1, x.rank)
    room = math.prod(least(size) for size in x.shape[:depth])
    counts = [g.between(1, min(room, 5)) for _ in range(g.runs)]
    lead: list[Size] = g.one([merged(counts)], [merged(counts), 1], [counts[0]], [])

    def indices(run: int) -> Array:
        sizes, shape = x.arrays[run].shape[:depth], [at(size, run) for size in lead]
        flat = g.numbers.choice(math.prod(sizes), shape, replace=reduction not in (None, "none"))
        return _wrapped(g, np.stack(np.unravel_index(flat, sizes), axis=-1), sizes)

    updates = _updates(g, x, [*lead, *x.shape[depth:]], reduction)
    g.node(operator, x, g.each(indices, I64, 0.4), updates, reduction=reduction)


def _tensor_scatter(g: Draft, operator: str) -> None:
    x, mode = g.pick(ALL, (3, 4), wild=True), g.maybe("linear", "circular")
    axis, shape = g.between(1, x.rank - 1), x.shape
    room = least(shape[axis])
    shape[axis] = count = g.between(1, room)
    starts = g.tensor(I64, shape[:1], (0, room - (1 if mode == "circular" else count)))
    update = g.tensor(x.dtype, shape)
    g.node(operator, x, update, g.maybe(starts), axis=g.signed(axis, x.rank), mode=mode)


def _one_hot(g: Draft, operator: str) -> None:
    depth, shape = g.between(1, 6), g.shape(g.between(1, 3))
    # An index out of range is defined to give a row that is all off.
    reach = (-depth - 1, depth + 1) if g.opset >= 11 else (0, depth - 1)
    indices = g.tensor(g.one(I64, I64, I32), shape, reach, constant=0)
    pair = g.tensor(g.type([F32, I64, I32]), [2])
    size = g.setting(g.one(depth, [depth]), g.one(I64, I64, I32, F32))
    g.node(operator, indices, size, pair, axis=g.maybe(g.axis(len(shape) + 1)))


def _compress(g: Draft, operator: str) -> None:
    x = g.pick(ALL, (1, 3), wild=True)
    axis = g.maybe(g.axis(x.rank))
    most = min(array.size for array in x.arrays) if axis is None else least(x.shape[axis])
    g.node(operator, x, g.tensor(BOOL, [g.one(most, g.between(1, most))]), axis=axis)


def _non_zero(g: Draft, operator: str) -> None:
    g.node(operator, g.pick(ALL, (1, 3), wild=True, empty=True))


def _unique(g: Draft, operator: str) -> None:
    g.multiple(operator, g.between(1, 4), g.pick(NUMBERS, (1, 2)), sorted=g.flag())


def _top_k(g: Draft, operator: str) -> None:
    x = g.pick(g.types(operator), (1, 3))
    axis = g.axis(x.rank)
    k = g.between(1, least(x.shape[axis]))
    count = {"k": k} if g.opset < 10 else {"K": [k]}
    g.multiple(operator, 2, x, axis=axis, largest=g.flag(), **count)


RECIPES = [
    *table(_gather, "Gather", 3),
    *table(_gather_elements, "GatherElements", 1.5),
    *table(_gather_nd, "GatherND", 1.5),
    *table(_scatter_elements, "ScatterElements", 2),
    *table(_scatter_elements, "Scatter", 0.2),
    *table(_scatter_nd, "ScatterND", 2),
    *table(_tensor_scatter, "TensorScatter", 0.5),
    *table(_one_hot, "OneHot"),
    *table(_compress, "Compress", 0.3),
    *table(_non_zero, "NonZero", 0.4),
    *table(_unique, "Unique", 0.15),
    *table(_top_k, "TopK", 1.5),
]
