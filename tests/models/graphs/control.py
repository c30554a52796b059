"""If, Loop and Scan. Their conditions depend only on exact values."""

import onnx

from cases import type_name

from .draft import Draft, Value, require, table
from .values import BOOL, F32, I32, I64

# Each keeps the type and the shape of {a}, and amplifies no error much.
STEPS = ("Add({a}, {b})", "Sub({b}, {a})", "Max({a}, {b})", "Neg({a})", "Abs({a})", "Identity({a})")
FLOAT_STEPS = ("Tanh({a})", "Sigmoid({a})")


def _state(g: Draft, low: int = 0) -> Value:
    return g.pick([F32, I32, I64] if g.opset >= 12 else [F32], (low, 3))


def _step(g: Draft, like: Value, a: str, b: str) -> str:
    return g.one(*STEPS, *FLOAT_STEPS * (like.dtype == F32)).format(a=a, b=b)


def _typed(like: Value, rank: int | None = None) -> str:
    rank = like.rank if rank is None else rank
    return type_name(like.arrays[0]) + (f"[{','.join('?' * rank)}]" if rank else "")


def _body(g: Draft, text: str) -> onnx.GraphProto:
    """A $ in the text makes a name unique."""
    return onnx.parser.parse_graph(text.replace("$", f"n{len(g.nodes)}_"))


def _if(g: Draft, operator: str) -> None:
    x = _state(g)
    other, kind = g.partner(x, may_grow=False).name, _typed(x)
    condition = g.earlier(lambda value: value.dtype == BOOL and value.all(lambda a: a.size == 1))
    condition = condition or g.tensor(BOOL, g.one([], [], [1]), constant=0.15)
    count, branches = g.one(1, 1, 2), {}
    for name in "then", "else":
        first, second = f"${name}0", f"${name}1"
        lines = [f"{first} = {_step(g, x, x.name, other)}"]
        if x.rank and g.opset >= 11 and g.chance(0.15):
            # The branches may give different sizes.
            lines = [f"{first} = Concat<axis = 0>({x.name}, {x.name})"]
        elif g.chance(0.15):
            inner = [
                f"{side}_branch = {side} () => ({kind} ${name}_{side}) "
                f"{{ ${name}_{side} = {_step(g, x, x.name, other)} }}"
                for side in ("then", "else")
            ]
            lines = [f"{first} = If<{', '.join(inner)}>({g.tensor(BOOL, []).name})"]
        lines += [f"{second} = {_step(g, x, first, first)}"] * (count == 2)
        outputs = ", ".join(f"{kind} {each}" for each in (first, second)[:count])
        branches[f"{name}_branch"] = _body(g, f"{name} () => ({outputs}) {{ {' '.join(lines)} }}")
    g.multiple(operator, count, condition, **branches)


def _loop(g: Draft, operator: str) -> None:
    x = _state(g)
    other, kind = g.partner(x, may_grow=False).name, _typed(x)
    style = g.one("count", "count", "both", "both", "while")
    scans, grows = g.chance(), x.rank > 0 and g.chance(0.1)
    count = None if style == "while" else g.tensor(I64, [], (int(scans), 5), constant=0.5)
    start = g.setting(scans or g.chance(0.85), BOOL, 0.5)
    lines = [f"$next = {_step(g, x, '$state', other)}"]
    if grows:
        require(not scans)
        lines = [f"$next = Concat<axis = 0>($state, {x.name})"]
    elif g.chance(0.3):
        to = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        lines = [f"$turn = Cast<to = {to}>($i)", "$next = Add($state, $turn)"]
    if style == "count":
        lines.append("$again = Identity($go)")
    else:
        lines.append(f"$again = Less($i, {g.tensor(I64, [], (0, 4)).name})")
    outputs = f"bool $again, {kind} $next" + f", {kind} $each" * scans
    lines += [f"$each = {_step(g, x, '$next', '$state')}"] * scans
    inputs = f"int64 $i, bool $go, {kind} $state"
    body = _body(g, f"step ({inputs}) => ({outputs}) {{ {' '.join(lines)} }}")
    has_start = style != "count" or g.chance()
    g.multiple(operator, 1 + scans, count, start if has_start else None, x, body=body)


def _scan(g: Draft, operator: str) -> None:
    x = _state(g, low=1)
    axis, kind = g.one(0, g.axis(x.rank)), _typed(x, x.rank - 1)
    shape = x.shape
    del shape[axis]
    state, scanned = g.tensor(x.dtype, shape), [x, *[g.tensor(x.dtype, x.shape)] * g.chance(0.3)]
    rows = [f"$row{index}" for index in range(len(scanned))]
    inputs = ", ".join(f"{kind} {name}" for name in ["$state", *rows])
    lines = f"$next = {g.one('Add', 'Max', 'Sub')}($state, $row0) "
    lines += f"$each = {_step(g, x, '$next', rows[-1])}"
    g.multiple(
        operator,
        2,
        state,
        *scanned,
        body=_body(g, f"step ({inputs}) => ({kind} $next, {kind} $each) {{ {lines} }}"),
        num_scan_inputs=len(scanned),
        scan_input_axes=[axis] * len(scanned) if axis else None,
        scan_input_directions=g.maybe(g.several(len(scanned), 0, 1)),
        scan_output_axes=g.maybe([g.axis(x.rank)]),
        scan_output_directions=g.maybe([0], [1]),
    )


RECIPES = [*table(_if, "If", 3), *table(_loop, "Loop", 4), *table(_scan, "Scan", 2.5)]
