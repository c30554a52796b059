"""Reductions, running totals and their kin. None sees a NaN, where ONNX Runtime is inconsistent."""

from .draft import Draft, least, require, table
from .values import ALL, FLOATS, I32, I64

INEXACT = ("ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMean")
# The others have no neutral element, or ONNX defines it only in late opsets.
OF_NOTHING = ("ReduceSum", "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceProd")


def _reduce(g: Draft, operator: str) -> None:
    types = g.types(operator, FLOATS if operator in INEXACT else ALL)
    within = {"ReduceLogSum": (0.1, 9), "ReduceProd": (0 if g.chance(0.2) else -2, 2)}.get(operator)
    if operator == "ReduceLogSumExp" and g.chance(0.4):
        within = (-100, 100)
    types = [each for each in types if not within or each.kind != "u"]
    x = g.pick(types, empty=operator in OF_NOTHING, within=within)
    axes = g.axes(x.rank) if x.rank and g.chance(0.8) else None
    if axes and not x.all(lambda a: a.size > 0):
        # ONNX Runtime does not reduce a negative axis of an empty tensor.
        axes = [axis % x.rank for axis in axes]
    y = g.node(operator, x, axes=axes, keepdims=g.flag(), noop_with_empty_axes=g.maybe(0, 1))
    # An integer product that overflows saturates in ONNX Runtime.
    require(x.dtype.kind != "i" or y.all(lambda a: abs(a.astype(float)) < 2**31 - 1))


def _arg(g: Draft, operator: str) -> None:
    x = g.pick(g.types(operator), (1, 4))
    axis = g.maybe(g.axis(x.rank), g.axis(x.rank))
    g.node(operator, x, axis=axis, keepdims=g.flag(), select_last_index=g.flag())


def _running(g: Draft, operator: str) -> None:
    types = [each for each in g.types(operator) if operator == "CumSum" or each.kind != "u"]
    x = g.pick(types, (1, 4), empty=True, within=(-2, 2) if operator == "CumProd" else None)
    axis = g.setting(g.axis(x.rank), g.one(I64, I32))
    g.node(operator, x, axis, exclusive=g.flag(), reverse=g.flag())


def _softmax(g: Draft, operator: str) -> None:
    x = g.pick(FLOATS, (1, 4), empty=True, within=(-100, 100) if g.chance(0.2) else None)
    g.node(operator, x, axis=None if x.rank > 1 and g.chance(0.3) else g.axis(x.rank))


def _loss(g: Draft, operator: str) -> None:
    x = g.pick(FLOATS, (2, 4))
    classes, reduction = x.shape[1], g.maybe("none", "sum", "mean")
    labels = g.tensor(g.one(I64, I32), [x.shape[0], *x.shape[2:]], (0, least(classes) - 1))
    weights = g.tensor(x.dtype, [classes], (0.5, 2)) if g.chance() else None
    ignored = g.maybe(0, 1, -100)
    require(labels.all(lambda a: (a != ignored).any()))
    outputs = g.one(1, 2) if operator == "SoftmaxCrossEntropyLoss" else 1
    g.multiple(operator, outputs, x, labels, weights, reduction=reduction, ignore_index=ignored)


RECIPES = [
    *table(_reduce, "ReduceMax ReduceMean ReduceMin ReduceSum ReduceLogSumExp", 1.5),
    *table(_reduce, "ReduceL1 ReduceL2 ReduceLogSum ReduceProd ReduceSumSquare", 0.8),
    *table(_arg, "ArgMax ArgMin", 1.2),
    *table(_running, "CumSum", 1.5),
    *table(_running, "CumProd", 0.3),
    *table(_softmax, "Softmax", 2.5),
    *table(_softmax, "Hardmax LogSoftmax"),
    *table(_loss, "NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", 0.4),
]
