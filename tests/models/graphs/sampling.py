"""Operators that sample an image at other places."""

from fractions import Fraction
from typing import Any

from .draft import Draft, Recipe, Value, at, fixed, require, table
from .values import F16, F32, I8, I32, I64, U8
from .windows import image_shape

# Each is exact as a float.
SCALES = (0.25, 0.5, 0.5, 0.75, 1.0, 1.25, 1.5, 2.0, 2.0, 2.5, 3.0)
TRANSFORMS = ("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")
NEAREST = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
CROP = "tf_crop_and_resize"


def _is_decided(transform: str | None, old: int, new: int, scale: Fraction) -> bool:
    """Whether the nearest element is the same, however the coordinate is rounded."""
    if transform == "align_corners":
        ratio = Fraction(old - 1, max(new - 1, 1))
        places, is_exact = [n * ratio for n in range(new)], ratio.denominator.bit_count() == 1
    else:
        shift = Fraction(transform != "asymmetric", 2)
        places = [(n + shift) / scale - shift for n in range(new)]
        is_exact = scale.denominator.bit_count() == 1
    return is_exact or all(place <= 0 or (2 * place).denominator > 1 for place in places)


def _resize_settings(g: Draft, mode: str) -> dict[str, Any]:
    late = ["half_pixel_symmetric"] * (g.opset >= 19) + [CROP] * (mode != "nearest")
    settings: dict[str, Any] = {"coordinate_transformation_mode": g.one(None, *TRANSFORMS, *late)}
    if mode == "nearest":
        settings["nearest_mode"] = g.one(None, *NEAREST)
    elif g.opset >= 18 and g.chance(0.25):
        settings["antialias"] = 1
    if mode == "cubic":
        settings |= {"cubic_coeff_a": g.maybe(-0.5), "exclude_outside": g.flag()}
    return settings


def _resize(g: Draft, operator: str) -> None:
    mode = g.one("nearest", "nearest", "linear", "linear", "cubic")
    types = [F32, F16, U8, I8, I32] if mode == "nearest" else [F32, F16]
    x = (
        g.pick(types, (4, 4))
        if g.results
        else g.shaped(types, *image_shape(g, g.one(1, 2, 2, 2, 3)))
    )
    axes, settings = list(range(2, x.rank)), _resize_settings(g, mode)
    transform = settings["coordinate_transformation_mode"]
    scales = [Fraction(g.one(*SCALES)) for _ in axes]
    sizes = g.several(len(axes), 1, 9) if g.chance(0.45) else None
    has_policy = sizes and g.opset >= 18 and mode != "nearest" and transform in (None, "asymmetric")
    policy = g.maybe("not_larger", "not_smaller") if has_policy else None
    for run in range(g.runs):
        olds = [at(x.shape[axis], run) for axis in axes]
        if sizes:
            scales = [Fraction(new, old) for new, old in zip(sizes, olds, strict=True)]
        if policy:
            scales = [(min if policy == "not_larger" else max)(scales)] * len(axes)
        for old, scale in zip(olds, scales, strict=True):
            exact = old * scale
            new = round(exact) if policy else int(exact)
            require(new > 0 and not (policy and exact.denominator == 2))
            # ONNX Runtime copies an axis whose size stays, whatever its scale or its region.
            require(new != old or (scale == 1 and transform != CROP))
            # It also takes the whole length, where onnx.reference keeps the fraction.
            require(exact == new or transform not in ("align_corners", "pytorch_half_pixel", CROP))
            require(mode != "nearest" or _is_decided(transform, old, new, scale))
            require(mode != "nearest" or transform != "half_pixel_symmetric" or exact == new)

    has_axes = bool(policy) or (g.opset >= 18 and g.chance(0.3))
    lead = 0 if has_axes else 2
    region: Value | None = None
    if transform == CROP:
        # No coordinate falls on the edge, where the extrapolated value takes over.
        starts, ends = ([g.one(*of) for _ in axes] for of in ((0.13, 0.31, -0.23), (0.71, 1.17)))
        require(all(at(size, run) > 1 for size in x.shape[2:] for run in range(g.runs)))
        region = g.setting([0] * lead + starts + [1] * lead + ends, F32)
        settings["extrapolation_value"] = g.maybe(7.0)
    nothing = g.setting([], F32, constant=1) if g.opset < 13 else None
    settings |= {"mode": mode, "axes": axes if has_axes else None}
    if sizes:
        given = g.each(lambda run: [*x.arrays[run].shape[:lead], *sizes], I64, 0.85)
        g.node(
            operator,
            x,
            region or nothing,
            nothing,
            given,
            keep_aspect_ratio_policy=policy,
            **settings,
        )
    else:
        factors = g.setting([1] * lead + [float(scale) for scale in scales], F32)
        g.node(operator, x, region or nothing, factors, **settings)


def _upsample(g: Draft, _: str) -> None:
    """Resize, as the two oldest opsets have it."""
    x = g.shaped([F32], *image_shape(g, 2))
    scales = g.setting([1, 1, g.one(1, 2, 3), g.one(2, 4)], F32)
    g.node("Resize" if g.opset == 10 else "Upsample", x, scales, mode=g.maybe("nearest", "linear"))


def _grid_sample(g: Draft, operator: str) -> None:
    axes = g.one(2, 2, 3) if g.opset >= 20 else 2
    x = g.shaped([F32], *image_shape(g, axes))
    grid = g.tensor(F32, [x.shape[0], *g.several(axes, 1, 4), axes], (-1.4, 1.4))
    prefix = "bi" * (g.opset < 20)
    mode, padding = (
        g.maybe(f"{prefix}linear", "nearest", f"{prefix}cubic"),
        g.maybe("border", "reflection"),
    )
    # ONNX Runtime and onnx.reference clamp a cubic's coordinates at different steps.
    require(padding != "border" or mode != f"{prefix}cubic")
    # With one element there is nothing to reflect between.
    require(padding != "reflection" or x.all(lambda a: min(a.shape[2:]) > 1))
    g.node(operator, x, grid, mode=mode, padding_mode=padding, align_corners=g.flag())


def _affine_grid(g: Draft, operator: str) -> None:
    axes, batch = g.one(2, 3), g.between(1, 2)
    theta = g.shaped([F32], batch, axes, axes + 1)
    g.node(operator, theta, size=[batch, 1, *g.several(axes, 2, 5)], align_corners=g.flag())


def _roi_align(g: Draft, operator: str) -> None:
    x, count = g.shaped([F32], g.between(1, 2), g.between(1, 3), 7, 8), g.between(1, 3)
    corners = g.numbers.uniform(0, 3, (count, 4)).round(3) + [0, 0, 3.5, 3.5]
    batches = g.tensor(I64, [count], (0, fixed(x.shape[0]) - 1))
    settings = {
        "output_height": g.between(1, 3),
        "output_width": g.between(1, 3),
        "sampling_ratio": g.between(1, 2),
        "spatial_scale": g.maybe(0.5),
        "coordinate_transformation_mode": g.maybe("half_pixel", "output_half_pixel"),
    }
    g.node(operator, x, g.setting(corners, F32, 0.3), batches, **settings)


RECIPES = [
    *table(_resize, "Resize", 8, since=11),
    Recipe("Upsample", _upsample, 1, range(9, 11)),
    *table(_grid_sample, "GridSample", 0.7),
    *table(_affine_grid, "AffineGrid", 0.2),
    *table(_roi_align, "RoiAlign", 0.2, since=16),
]
