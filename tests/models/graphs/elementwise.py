"""Operators that work on each element alone."""

import numpy as np
from onnx import helper

from . import values
from .draft import Draft, Value, at, require, table
from .values import ALL, BOOL, F16, F32, FLOATS, I32, I64, INTEGERS

ATTRIBUTES: dict[str, dict[str, tuple[float | str, ...]]] = {
    "Celu": {"alpha": (0.5, 2.0)},
    "Elu": {"alpha": (0.5, 2.0, -1.0)},
    "Gelu": {"approximate": ("tanh", "tanh", "none")},
    "HardSigmoid": {"alpha": (0.5, 1 / 6, -0.25), "beta": (0.0, 0.75)},
    "IsInf": {"detect_negative": (0, 1), "detect_positive": (0, 1)},
    "LeakyRelu": {"alpha": (0.2, 2.0, -0.5)},
    "Selu": {"alpha": (0.5, 2.0), "gamma": (0.5, 3.0)},
    "Shrink": {"bias": (0.5, -1.5), "lambd": (0.0, 1.5)},
    "Swish": {"alpha": (0.5, 2.0)},
    "ThresholdedRelu": {"alpha": (0.0, -0.5, 2.5)},
}
DOMAINS = {
    "Acos": (-1, 1),
    "Asin": (-1, 1),
    "Atanh": (-1, 1),
    "Acosh": (1, 50),
    "Log": (0, 50),
    "Sqrt": (0, 50),
}


def _unary(g: Draft, operator: str, wild: bool = True) -> None:
    domain = DOMAINS.get(operator) if g.chance(0.6) else None
    types = g.types(operator, FLOATS if operator in ("Erf", "Shrink") else ALL)
    x = g.pick(types, wild=wild, empty=True, within=domain)
    if operator == "Sign" and x.dtype == F16:
        # ONNX Runtime gives 0 for a float16 NaN, and NaN for the other types.
        require(x.all(lambda a: ~np.isnan(a)))
    chosen = {name: g.maybe(*options) for name, options in ATTRIBUTES.get(operator, {}).items()}
    g.node(operator, x, **chosen)


def _activation(g: Draft, operator: str) -> None:
    """Right formulas for these differ at NaN, at the infinities and where a step overflows."""
    _unary(g, operator, wild=False)


def _operands(g: Draft, operator: str, wild: bool = True) -> tuple[Value, Value]:
    x = g.pick(g.types(operator), wild=wild, empty=True)
    other = g.partner(x, wild)
    return (x, other) if g.chance(0.7) else (other, x)


def _binary(g: Draft, operator: str) -> None:
    g.node(operator, *_operands(g, operator))


def _divide(g: Draft, operator: str) -> None:
    x = g.pick(g.types(operator), wild=True, empty=True)
    fmod = 1 if x.dtype.kind == "f" and (g.opset < 28 or g.chance()) else g.flag()
    if x.dtype.kind == "f":
        g.node(operator, x, g.partner(x, wild=True), fmod=fmod)
        return
    shape, make = g.broadcast(x.shape), g.one(values.tame, values.wild)
    has_lowest = not x.all(lambda a: a != np.iinfo(x.dtype).min)

    def divisor(run: int) -> object:
        drawn = make(g.numbers, x.dtype, [at(size, run) for size in shape])
        return np.where((drawn == 0) | ((drawn == -1) & has_lowest), 3, drawn)

    y = g.each(divisor, x.dtype, 0.4)
    if operator == "Mod" and fmod:
        # ONNX Runtime takes this remainder in doubles.
        require(all(each.all(lambda a: np.abs(a.astype(float)) < 2**53) for each in (x, y)))
    g.node(operator, x, y, fmod=fmod)


def _power(g: Draft, operator: str) -> None:
    types = g.types(operator)
    if g.type(types).kind != "f":
        x = g.pick([I32, I64], empty=True)
        g.node(operator, x, g.tensor(g.one(I32, I64), g.broadcast(x.shape), (0, 4)))
        return
    x = g.pick(FLOATS, wild=True, empty=True)
    if g.chance(0.4):
        exponent = g.setting(g.one(0, 1, 2, 2, 3, -1, -2, 0.5, -0.5, 1.5, 7), x.dtype)
    elif g.opset >= 12 and g.chance(0.3):
        exponent = g.tensor(g.one(I32, I64, F32), g.broadcast(x.shape), (-3, 4))
    else:
        exponent = g.partner(x, wild=True)
    g.node(operator, x, exponent)


def _variadic(g: Draft, operator: str) -> None:
    wild = operator in ("Max", "Min")
    x = g.pick(g.types(operator), wild=wild, empty=True)
    others = [g.partner(x, wild, may_grow=index == 0) for index in range(g.one(0, 1, 1, 1, 2, 3))]
    g.node(operator, x, *others)


def _shift(g: Draft, operator: str) -> None:
    x = g.pick(g.types(operator), wild=True, empty=True)
    amount = g.tensor(x.dtype, g.broadcast(x.shape), (0, 8 * x.dtype.itemsize - 1))
    g.node(operator, x, amount, direction=g.one("LEFT", "RIGHT"))


def _prelu(g: Draft, operator: str) -> None:
    x = g.pick(g.types(operator), empty=True)
    g.node(operator, x, g.partner(x, may_grow=False))


def _clip(g: Draft, operator: str) -> None:
    x = g.pick(g.types(operator), wild=True, empty=True)
    low = g.one(None, 0.0, 2.0, 1.0 if x.dtype.kind == "u" else -1.5)
    high = g.one(None, 1.0, 6.0, 2.5)
    if low is None or high is None:
        # A missing limit is the largest finite value, which onnx.reference does not apply.
        require(x.all(lambda a: ~np.isinf(a)))
    if g.opset < 11:
        require(low is None or high is None or low <= high)
        g.node(operator, x, min=low, max=high)
    else:
        limits = [None if each is None else g.setting(each, x.dtype, 0.6) for each in (low, high)]
        g.node(operator, x, *limits)


def _where(g: Draft, operator: str) -> None:
    x = g.pick(ALL, wild=True, empty=True)
    condition = g.earlier(lambda value: value.dtype == BOOL and value.shape == x.shape)
    if not condition and x.dtype != BOOL and g.chance(0.3):
        condition = g.node(g.one("Less", "Greater"), x, g.setting(1, x.dtype))
    choices = [x, g.partner(x, wild=True, may_grow=False)]
    g.random.shuffle(choices)
    g.node(operator, condition or g.tensor(BOOL, g.broadcast(x.shape)), *choices)


def _cast(g: Draft, operator: str) -> None:
    x, to = g.pick(ALL, wild=True, empty=True), g.one(*ALL, F32, F32, F16, I64)
    if x.dtype.kind == "f" and to in INTEGERS:
        low, high = float(np.iinfo(to).min), float(np.iinfo(to).max)
        if not x.all(lambda a: (low <= a.astype(float)) & (a.astype(float) < high)):
            x = g.tensor(x.dtype, x.shape, (max(low, -6e4), min(high, 6e4) - 1), constant=0)
    if operator == "CastLike":
        g.node(operator, x, g.tensor(to, g.shape(g.between(0, 1))))
    else:
        g.node(operator, x, to=helper.np_dtype_to_tensor_dtype(to))


def _bit_cast(g: Draft, operator: str) -> None:
    x = g.shaped(values.NUMBERS, *g.shape(g.between(0, 3)))
    to = g.one(*(each for each in INTEGERS if each.itemsize == x.dtype.itemsize))
    g.node(operator, x, to=helper.np_dtype_to_tensor_dtype(to))


def _dropout(g: Draft, operator: str) -> None:
    x = g.pick(FLOATS, wild=True, empty=True)
    if g.opset < 12:
        g.node(operator, x, ratio=g.maybe(0.25))
    else:
        training = g.setting(False, BOOL, constant=1) if g.chance() else None
        g.multiple(operator, g.one(1, 2), x, g.setting(0.25, F32) if g.chance() else None, training)


RECIPES = [
    *table(_unary, "Abs Ceil Cos Erf Exp Floor Log Neg Reciprocal Relu Round Sigmoid", 0.8),
    *table(_unary, "Sign Sin Sqrt Tanh Not BitwiseNot IsInf IsNaN Identity LeakyRelu", 0.8),
    *table(_unary, "Acos Acosh Asin Asinh Atan Atanh Cosh Sinh Tan", 0.4),
    *table(_activation, "Celu Elu Gelu HardSigmoid HardSwish Mish Selu Shrink Softplus", 0.5),
    *table(_activation, "Softsign Swish ThresholdedRelu", 0.5),
    *table(_binary, "Add Mul Sub", 3),
    *table(_binary, "Equal Greater GreaterOrEqual Less LessOrEqual"),
    *table(_binary, "And Or Xor BitwiseAnd BitwiseOr BitwiseXor", 0.5),
    *table(_divide, "Div Mod", 2.5),
    *table(_power, "Pow", 2.5),
    *table(_variadic, "Max Min", 2),
    *table(_variadic, "Mean Sum", 0.7),
    *table(_shift, "BitShift"),
    *table(_prelu, "PRelu"),
    *table(_clip, "Clip", 2),
    *table(_where, "Where", 2),
    *table(_cast, "Cast", 5),
    *table(_cast, "CastLike"),
    *table(_bit_cast, "BitCast", 0.4),
    *table(_dropout, "Dropout", 0.4),
]
