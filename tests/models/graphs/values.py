"""Types, and the contents of tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from common import Array

Type = np.dtype[Any]


def _types(names: str) -> tuple[Type, ...]:
    return tuple(np.dtype(name) for name in names.split())


FLOATS = F32, F16, F64 = _types("float32 float16 float64")
SIGNED = I8, I16, I32, I64 = _types("int8 int16 int32 int64")
UNSIGNED = U8, U16, U32, U64 = _types("uint8 uint16 uint32 uint64")
[BOOL] = _types("bool")
INTEGERS = SIGNED + UNSIGNED
NUMBERS = FLOATS + INTEGERS
ALL = (*NUMBERS, BOOL)
WEIGHTS = {F32: 16, F16: 4, F64: 1.5, I32: 2, I64: 3, U8: 2, BOOL: 2}

# No sum or product of tame values overflows.
TAME = 100

AWKWARD = (0, -0.0, 1, -1, 0.5, -0.5, 1.5, 2.5, -2.5, 2, -3, 6, np.nan, np.inf, -np.inf)
LARGE = (20, -20, 80, -80, 100, -110, 1e3, 12345.678, -6e4, 1e-3, -1e-4)
HUGE = (1e6, -3e7, 2**23 + 1, 2**31, -(2**31), 1e10, 7e15, -1e22, 1e30, 1e-10, -1e-30)


def tame(random: np.random.Generator, dtype: Type, shape: Sequence[int]) -> Array:
    if dtype == BOOL:
        return np.asarray(random.random(shape) < random.choice([0.2, 0.5, 0.8]))
    if dtype.kind != "f":
        return np.asarray(random.integers(0 if dtype.kind == "u" else -9, 10, shape), dtype)
    if random.random() < 0.3:
        # Zeroes, repeats and ties.
        return np.asarray(random.integers(-6, 7, shape) / 2, dtype)
    return np.asarray(np.round(random.normal(0, random.choice([1, 1, 2]), shape), 3), dtype)


def wild(random: np.random.Generator, dtype: Type, shape: Sequence[int]) -> Array:
    """Tame values, among which are the awkward ones of the type."""
    if dtype == BOOL:
        return tame(random, dtype, shape)
    if dtype.kind == "f":
        limits = np.finfo(dtype)
        pool = [*AWKWARD, *LARGE, limits.max, limits.min, limits.smallest_normal]
        special = random.choice(np.array(pool + list(HUGE) * (dtype != F16), dtype), shape)
    else:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        edges = np.array([low, low + 1, high, high - 1, high // 2, high // 2 + 1, 0, 1], dtype)
        anything = random.integers(low, high, shape, dtype, endpoint=True)
        special = np.where(random.random(shape) < 0.5, random.choice(edges, shape), anything)
    return np.where(random.random(shape) < 0.5, special, tame(random, dtype, shape)).astype(dtype)


def within(
    random: np.random.Generator, dtype: Type, shape: Sequence[int], low: float, high: float
) -> Array:
    if dtype.kind == "f":
        return np.asarray(np.round(random.uniform(low, high, shape), 3), dtype)
    return np.asarray(random.integers(int(low), int(high), shape, endpoint=True), dtype)


def is_tame(array: Array) -> bool:
    return bool((np.abs(array.astype(np.float64)) <= TAME).all())
