"""Operators that move elements, or make tensors from shapes."""

import math

import numpy as np
from onnx import helper, numpy_helper

from . import values
from .draft import Draft, Value, at, fixed, least, require, table
from .values import ALL, F32, F64, I16, I32, I64


def _any(g: Draft, low: int = 0, high: int = 4, empty: bool = True) -> Value:
    return g.pick(ALL, (low, high), wild=True, empty=empty)


def _reshape(g: Draft, operator: str) -> None:
    x = _any(g)
    kept = g.between(0, x.rank)
    rest = [math.prod(array.shape[kept:]) for array in x.arrays]
    common, factors = math.gcd(*rest), []
    for _ in range(g.between(0, 2)):
        factors.append(g.one(*(n for n in range(1, 14) if common % n == 0)))
        common //= factors[-1]
    last = rest[0] // math.prod(factors)
    factors.append(last if len(set(rest)) == 1 and g.chance() else -1)
    g.random.shuffle(factors)
    allowzero = g.flag() if g.opset >= 14 else None
    front = [
        size if isinstance(size, int) and (allowzero or g.chance()) else 0
        for size in x.shape[:kept]
    ]
    shape = [] if x.all(lambda a: a.size == 1) and g.chance() else front + factors
    # With an empty input, a -1 could stand for any size.
    require(-1 not in shape or x.all(lambda a: a.size > 0))
    g.node(operator, x, shape=shape, allowzero=allowzero)


def _reshape_by_shape(g: Draft, _: str) -> None:
    """As exporters write a view with a dynamic size."""
    x = _any(g, 2, empty=False)
    size = g.node("Gather", g.node("Shape", x), g.setting(g.axis(x.rank), constant=1))
    axes = g.setting([0], constant=1) if g.opset >= 13 else [0]
    parts = [g.node("Unsqueeze", size, axes=axes), g.setting([-1], constant=1)]
    g.random.shuffle(parts)
    g.node("Reshape", x, g.node("Concat", *parts, axis=0))


def _flatten(g: Draft, operator: str) -> None:
    x = _any(g, 1)
    g.node(operator, x, axis=g.one(None, x.rank, g.axis(x.rank), g.axis(x.rank)))


def _squeeze(g: Draft, operator: str) -> None:
    x = g.earlier(lambda value: 1 in value.shape)
    x = x or g.shaped(ALL, *(g.one(1, size) for size in g.shape(g.between(1, 4))))
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    require(ones)
    axes = [g.signed(axis, x.rank) for axis in g.random.sample(ones, g.between(1, len(ones)))]
    g.node(operator, x, axes=None if g.runs == 1 and g.chance(0.3) else axes)


def _unsqueeze(g: Draft, operator: str) -> None:
    x, count = _any(g, 0, 3), g.between(1, 2)
    rank = x.rank + count
    g.node(operator, x, axes=[g.signed(axis, rank) for axis in g.random.sample(range(rank), count)])


def _transpose(g: Draft, operator: str) -> None:
    x = _any(g, 1, 5)
    g.node(operator, x, perm=g.random.sample(range(x.rank), x.rank) if g.chance(0.8) else None)


def _concat(g: Draft, operator: str) -> None:
    x = _any(g, 1)
    axis, parts = g.axis(x.rank), [x]
    for _ in range(g.between(0, 3)):
        shape = x.shape
        shape[axis] = g.size(0, 5)
        parts.append(x if g.chance(0.2) else g.tensor(x.dtype, shape, wild=True))
    g.random.shuffle(parts)
    g.node(operator, *parts, axis=axis)


def _split(g: Draft, operator: str) -> None:
    x, count = _any(g, 1), g.between(1, 3)
    axis = g.axis(x.rank)
    if g.chance():
        g.multiple(operator, count, x, axis=axis, num_outputs=count)
    else:
        size = fixed(x.shape[axis])
        cuts = [0, *sorted(g.several(count - 1, 0, size)), size]
        g.multiple(operator, count, x, axis=axis, split=np.diff(cuts).tolist())


def _slice(g: Draft, operator: str) -> None:
    x, dtype = _any(g, 1), g.one(I64, I64, I64, I32)
    axes, far = g.axes(x.rank), int(np.iinfo(dtype).max)
    has_axes, has_steps = g.chance(0.8), g.opset >= 10 and g.chance(0.7)
    axes = axes if has_axes else list(range(len(axes)))
    steps = [g.one(1, 1, 2, 3, -1, -1, -2, -3, 50) if has_steps else 1 for _ in axes]
    starts, ends = [], []
    for axis, step in zip(axes, steps, strict=True):
        size = at(x.shape[axis], 0)
        pair = sorted(g.several(2, 0, size), reverse=(step < 0) != g.chance(0.1))
        start, end = (g.one(n, n, n - size) for n in pair)
        before, after = g.one(-size - 2, -far - 1, -far), g.one(size + 2, far)
        starts.append(g.one(start, start, start, before if step > 0 else after, before))
        # ONNX Runtime reads the largest integer as "to the end", even for a negative step.
        ends.append(g.one(end, end, after if step > 0 else before))
    if g.opset < 10:
        g.node(operator, x, starts=starts, ends=ends, axes=axes if has_axes else None)
        return
    limits = [g.setting(each, dtype, 0.75) for each in (starts, ends)]
    rest = [g.setting(axes, dtype) if has_axes else None]
    g.node(operator, x, *limits, *rest, g.setting(steps, dtype) if has_steps else None)


def _pad(g: Draft, operator: str) -> None:
    mode = g.one(None, "constant", "reflect", "edge", "wrap" if g.opset >= 19 else "edge")
    is_constant = mode in (None, "constant")
    x = g.pick(g.types(operator), (1, 4), wild=True, empty=is_constant)
    axes = g.axes(x.rank) if g.opset >= 18 and g.chance(0.4) else None
    before, after = [], []
    for axis in axes or range(x.rank):
        size = least(x.shape[axis])
        cuts = [g.between(0, max(0, size - 1) // 2) if g.chance(0.25) else 0 for _ in range(2)]
        left = size - sum(cuts)
        most = {"reflect": left - 1, "wrap": left}.get(mode or "", 3)
        pads = [-cut if cut else g.one(0, g.between(0, min(most, 4))) for cut in cuts]
        before.append(pads[0])
        after.append(pads[1])
    if g.opset < 11:
        g.node(operator, x, pads=before + after, mode=mode, value=g.maybe(1.5, -2.0))
    else:
        value = g.tensor(x.dtype, [], wild=True) if is_constant and g.chance() else None
        g.node(operator, x, pads=before + after, constant_value=value, axes=axes, mode=mode)


def _expand(g: Draft, operator: str) -> None:
    x = _any(g)
    shape = g.broadcast(x.shape)
    if g.chance(0.3):
        g.node(operator, x, g.node("Shape", g.tensor(F32, shape, constant=0)))
    else:
        g.node(operator, x, g.each(lambda run: [at(size, run) for size in shape], I64, 0.8))


def _tile(g: Draft, operator: str) -> None:
    x = _any(g, 1)
    g.node(operator, x, repeats=[g.one(1, 1, 1, 2, 2, 3, 3, 0) for _ in range(x.rank)])


def _blocks(g: Draft, operator: str) -> None:
    block = g.one(1, 2, 2, 3)
    grown = (block * block, 1, 1) if operator == "DepthToSpace" else (1, block, block)
    sizes = [g.size(1, 3) for _ in grown]
    shape = [
        size * by if isinstance(size, int) else tuple(each * by for each in size)
        for size, by in zip(sizes, grown, strict=True)
    ]
    x = g.shaped(ALL, g.size(1, 2), *shape)
    g.node(operator, x, blocksize=block, mode=g.maybe("DCR", "CRD", "CRD"))


def _trilu(g: Draft, operator: str) -> None:
    k = g.setting(g.one(0, 1, -1, 2, -3, 40, -40), constant=0.6) if g.chance(0.7) else None
    g.node(operator, _any(g, 2), k, upper=g.flag())


def _reverse_sequence(g: Draft, operator: str) -> None:
    x, batch = _any(g, 2, empty=False), g.one(0, 1)
    lengths = g.tensor(I64, [x.shape[batch]], (1, least(x.shape[1 - batch])))
    g.node(operator, x, lengths, batch_axis=batch, time_axis=1 - batch)


def _center_crop_pad(g: Draft, operator: str) -> None:
    x = _any(g, 1, 3, empty=False)
    axes = g.axes(x.rank) if g.chance() else None
    g.node(operator, x, shape=g.several(len(axes or x.shape), 1, 8), axes=axes)


def _measure(g: Draft, operator: str) -> None:
    g.node(operator, _any(g), start=g.maybe(0, 1, -1, -9), end=g.maybe(1, 2, -1, 9))


def _constant_of_shape(g: Draft, operator: str) -> None:
    sizes = g.several(g.between(0, 3), 0, 4)
    shape = g.node("Shape", _any(g)) if g.chance() else g.setting(sizes, constant=0.5)
    value = numpy_helper.from_array(values.wild(g.numbers, g.type(), [1]))
    g.node(operator, shape, value=value if g.chance(0.8) else None)


def _eye_like(g: Draft, operator: str) -> None:
    dtype = g.maybe(helper.np_dtype_to_tensor_dtype(g.type()))
    g.node(operator, _any(g, 2, 2), k=g.maybe(1, -1, 2, -20), dtype=dtype)


def _range(g: Draft, operator: str) -> None:
    dtype = g.type([F32, F64, I16, I32, I64])
    unit, step = 0.25 if dtype.kind == "f" else 1, g.one(1, 1, 2, 3, -1, -3)
    start = g.between(-9, 9)
    limits = [start + g.between(-3, 20) * (1 if step > 0 else -1) for _ in range(g.runs)]
    limit = g.each(lambda run: limits[run] * unit, dtype, 0.3)
    g.node(operator, g.setting(start * unit, dtype, 0.6), limit, g.setting(step * unit, dtype, 0.6))


RECIPES = [
    *table(_reshape, "Reshape", 2.5),
    *table(_reshape_by_shape, "reshape_by_shape"),
    *table(_flatten, "Flatten"),
    *table(_squeeze, "Squeeze"),
    *table(_unsqueeze, "Unsqueeze"),
    *table(_transpose, "Transpose", 2),
    *table(_concat, "Concat", 2),
    *table(_split, "Split", 2),
    *table(_slice, "Slice", 4),
    *table(_pad, "Pad", 5),
    *table(_expand, "Expand", 2),
    *table(_tile, "Tile"),
    *table(_blocks, "DepthToSpace SpaceToDepth", 0.7),
    *table(_trilu, "Trilu"),
    *table(_reverse_sequence, "ReverseSequence", 0.5),
    *table(_center_crop_pad, "CenterCropPad", 0.5),
    *table(_measure, "Shape Size", 0.6),
    *table(_constant_of_shape, "ConstantOfShape"),
    *table(_eye_like, "EyeLike", 0.4),
    *table(_range, "Range"),
]
