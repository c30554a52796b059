"""Convolutions and pooling."""

import math
from collections.abc import Sequence
from typing import Any

from .draft import Draft, Size, Value, fixed, least, require, table
from .values import F16, F32, FLOATS, I64, Type

SAME = ("SAME_UPPER", "SAME_LOWER")


def image_shape(g: Draft, axes: int | None = None) -> list[Size]:
    axes = axes or g.one(1, 2, 2, 2, 3)
    sides = [g.size(g.one(1, 3), (17, 11, 5)[axes - 1]) for _ in range(axes)]
    return [g.size(1, 2), g.one(1, 2, 3, 4, 6), *sides]


def image(g: Draft, types: Sequence[Type]) -> Value:
    if g.results and g.chance(0.7):
        return g.pick(types, (3, 5))
    return g.shaped(types, *image_shape(g))


def window(g: Draft, x: Value, dilates: bool = True, is_pool: bool = False) -> dict[str, Any]:
    """Attributes with which the window fits, and always covers some of the input."""
    sides, auto_pad = x.shape[2:], g.one(None, None, None, None, "NOTSET", "VALID", *SAME)
    # ONNX Runtime refuses or ignores dilations when it works the padding out.
    dilates = dilates and auto_pad not in SAME and g.chance(0.4)
    has_pads, has_strides = auto_pad in (None, "NOTSET") and g.chance(0.8), g.chance(0.7)
    kernel, dilations, strides, before, after = [], [], [], [], []
    for side in map(least, sides):
        size, dilation = g.one(1, 2, 2, 3, 3, 4, 5), g.between(1, min(3, side)) if dilates else 1
        pads = g.several(2, 0, size - 1 if is_pool else 3) if has_pads else [0, 0]
        if auto_pad not in SAME:
            size = min(size, (side + sum(pads) - 1) // dilation + 1)
        stride = g.between(1, 3) if has_strides else 1
        kernel.append(size)
        dilations.append(dilation)
        # A longer stride would make the padding negative, which ONNX does not define.
        strides.append(min(stride, size) if auto_pad in SAME else stride)
        before.append(pads[0])
        after.append(pads[1])
    return {
        "kernel_shape": kernel,
        "auto_pad": auto_pad,
        "dilations": dilations if dilates else None,
        "strides": strides if has_strides else None,
        "pads": before + after if has_pads else None,
    }


def groups(g: Draft, x: Value) -> tuple[int, int, int]:
    """How many, and the input and output channels of each."""
    channels = fixed(x.shape[1])
    count = g.one(1, *(n for n in range(1, channels + 1) if channels % n == 0))
    return count, channels // count, g.one(1, 1, 2, 3, 5)


def _conv(g: Draft, operator: str) -> None:
    x = image(g, [F32, F16])
    (group, inputs, outputs), settings = groups(g, x), window(g, x)
    w = g.weights(x.dtype, group * outputs, inputs, *settings["kernel_shape"])
    if g.chance():
        del settings["kernel_shape"]
    bias = g.maybe(g.weights(x.dtype, group * outputs))
    g.node(operator, x, w, bias, group=group if group > 1 else None, **settings)


def _conv_transpose(g: Draft, operator: str) -> None:
    x = image(g, [F32, F16])
    (group, inputs, outputs), axes = groups(g, x), x.rank - 2
    kernel, strides = g.several(axes, 1, 4), g.several(axes, 1, 3)
    dilations = g.several(axes, 1, g.one(1, 2))
    spans = [(size - 1) * step + 1 for size, step in zip(kernel, dilations, strict=True)]
    settings: dict[str, Any] = {}
    style = g.one("pads", "pads", "pads", "shape", "VALID", *SAME)
    if style in SAME:
        # ONNX Runtime would make the output shorter than the specification does.
        strides = [min(pair) for pair in zip(strides, spans, strict=True)]
    elif style != "shape" and g.chance():
        settings["output_padding"] = [g.between(0, stride - 1) for stride in strides]
    if style == "pads":
        settings["pads"] = g.several(2 * axes, 0, 2)
    elif style == "shape":
        sizes = zip(x.shape[2:], strides, spans, strict=True)
        whole = [(fixed(side) - 1) * stride + span for side, stride, span in sizes]
        settings["output_shape"] = [g.between(max(1, size - 3), size) for size in whole]
        settings["auto_pad"] = g.maybe(*SAME)
    else:
        settings["auto_pad"] = style
    w = g.weights(x.dtype, group * inputs, outputs, *kernel)
    bias = g.maybe(g.weights(x.dtype, group * outputs))
    settings |= {"strides": strides, "dilations": dilations, "kernel_shape": g.maybe(kernel)}
    g.node(operator, x, w, bias, group=group, **settings)


def pool_window(g: Draft, x: Value, dilates: bool, ceils: bool) -> dict[str, Any]:
    settings = window(g, x, dilates, is_pool=True)
    if ceils and settings["auto_pad"] in (None, "NOTSET"):
        settings["ceil_mode"] = g.flag()
    return settings


def _pool(g: Draft, operator: str) -> None:
    x = image(g, g.types(operator))
    dilates, ceils = {"MaxPool": (10, 10), "AveragePool": (19, 10), "LpPool": (18, 18)}[operator]
    settings = pool_window(g, x, g.opset >= dilates, g.opset >= ceils)
    outputs = 2 if operator == "MaxPool" and g.chance(0.2) else 1
    settings |= {"count_include_pad": g.flag(), "p": g.maybe(1, 2, 3)}
    g.multiple(operator, outputs, x, storage_order=g.flag() if outputs == 2 else None, **settings)


def _global_pool(g: Draft, operator: str) -> None:
    g.node(operator, image(g, FLOATS), p=g.maybe(1, 2, 3))


def _unpool(g: Draft, operator: str) -> None:
    x = image(g, [F32])
    kernel = [g.one(*(n for n in (1, 2, 3) if fixed(side) % n == 0)) for side in x.shape[2:]]
    pooled = g.multiple("MaxPool", 2, x, kernel_shape=kernel, strides=kernel)
    g.node(operator, *pooled, kernel_shape=kernel, strides=kernel)


def _col2im(g: Draft, operator: str) -> None:
    sides, block, strides = g.several(2, 3, 6), g.several(2, 1, 3), g.several(2, 1, 2)
    pads, dilations = g.several(4, 0, 1), g.several(2, 1, 2)
    places = [
        (sides[n] + pads[n] + pads[n + 2] - dilations[n] * (block[n] - 1) - 1) // strides[n] + 1
        for n in range(2)
    ]
    require(min(places) > 0)
    x = g.shaped([F32], g.size(1, 2), g.between(1, 2) * math.prod(block), math.prod(places))
    shapes = g.setting(sides, I64), g.setting(block, I64)
    g.node(operator, x, *shapes, strides=strides, pads=pads, dilations=dilations)


def _lrn(g: Draft, operator: str) -> None:
    x = g.shaped([F32, F16], *image_shape(g, 2))
    settings = {"alpha": g.maybe(0.5), "beta": g.maybe(0.5, 1.0), "bias": g.maybe(2.0)}
    g.node(operator, x, size=g.one(1, 3, 5), **settings)


RECIPES = [
    *table(_conv, "Conv", 6),
    *table(_conv_transpose, "ConvTranspose", 4),
    *table(_pool, "AveragePool MaxPool", 4),
    *table(_pool, "LpPool"),
    *table(_global_pool, "GlobalAveragePool GlobalMaxPool GlobalLpPool", 0.6),
    *table(_unpool, "MaxUnpool", 0.3),
    *table(_col2im, "Col2Im", 0.3),
    *table(_lrn, "LRN", 0.5),
]
