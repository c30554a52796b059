"""A graph while it is drawn. Each node runs as it is added, so recipes can look at real values."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import onnx
from onnx import helper, numpy_helper

import bounds
from bounds import Known, Unstable
from cases import Case, Inputs, type_name
from common import Array

from . import values
from .values import Type

# The newest that ONNX Runtime accepts.
OLDEST_OPSET, NEWEST_OPSET = 9, 28
MICROSOFT = "com.microsoft"
SIZES = (1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 11, 13, 17, 33)
MOST_GIVEN, MOST_COMPUTED = 600, 4000

Size = int | tuple[int, ...]
"""A dynamic size has a value for each run."""
T = TypeVar("T")


class Redraw(Exception):
    """What was drawn is of no use."""


def require(condition: object) -> None:
    if not condition:
        raise Redraw


def is_rejection(problem: Exception) -> bool:
    return type(problem).__module__.startswith("onnxruntime") or "onnxruntime" in str(problem)


def at(size: Size, run: int) -> int:
    return size if isinstance(size, int) else size[run]


def least(size: Size) -> int:
    return size if isinstance(size, int) else min(size)


def merged(sizes: Sequence[int]) -> Size:
    return sizes[0] if len(set(sizes)) == 1 else tuple(sizes)


def fixed(size: Size) -> int:
    if not isinstance(size, int):
        raise Redraw
    return size


@dataclass(frozen=True, eq=False)
class Value:
    name: str
    runs: list[Known]

    @property
    def arrays(self) -> list[Array]:
        return [known.array for known in self.runs]

    @property
    def dtype(self) -> Type:
        return self.runs[0].array.dtype

    @property
    def rank(self) -> int:
        return self.runs[0].array.ndim

    @property
    def shape(self) -> list[Size]:
        return [merged(sizes) for sizes in zip(*(a.shape for a in self.arrays), strict=True)]

    def all(self, test: Callable[[Array], Any]) -> bool:
        return all(np.all(test(array)) for array in self.arrays)


@dataclass(frozen=True)
class Recipe:
    """Adds a node or a few. Its function is given its name, which is usually an operator's."""

    name: str
    add: Callable[["Draft", str], object]
    weight: float
    opsets: range


def table(
    add: Callable[["Draft", str], object], names: str, weight: float = 1, since: int = 1
) -> list[Recipe]:
    """A recipe for each name, for the opsets that have it."""
    recipes = []
    for name in names.split():
        opsets = range(since, NEWEST_OPSET + 1)
        if onnx.defs.has(name):
            found = [
                n for n in opsets if onnx.defs.has(name, n) and not _schema(name, n).deprecated
            ]
            opsets = range(found[0], found[-1] + 1)
        recipes.append(Recipe(name, add, weight, opsets))
    return recipes


def _schema(operator: str, opset: int) -> onnx.defs.OpSchema:
    return onnx.defs.get_schema(operator, opset)


class Draft:
    def __init__(self, seed: str) -> None:
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(self.random.getrandbits(64))
        self.opset = NEWEST_OPSET
        self.runs = self.one(1, 1, 1, 1, 2, 3)
        self.usual_type = self._weighted(values.ALL)
        self.inputs: list[Value] = []
        self.constants: list[Value] = []
        self.results: list[Value] = []
        self.nodes: list[onnx.NodeProto] = []

    # Choices.

    def one(self, *options: T) -> T:
        return self.random.choice(options)

    def chance(self, probability: float = 0.5) -> bool:
        return self.random.random() < probability

    def maybe(self, *options: T) -> T | None:
        return self.one(*options) if self.chance() else None

    def flag(self) -> int | None:
        return self.one(None, 0, 1, 1)

    def between(self, low: int, high: int) -> int:
        require(low <= high)
        return self.random.randint(low, high)

    def several(self, count: int, low: int, high: int) -> list[int]:
        return [self.between(low, high) for _ in range(count)]

    def signed(self, axis: int, rank: int) -> int:
        return axis - rank if self.opset >= 11 and self.chance(0.4) else axis

    def axis(self, rank: int) -> int:
        return self.signed(self.between(0, rank - 1), rank)

    def axes(self, rank: int, most: int | None = None) -> list[int]:
        count = self.between(1, min(rank, most or rank))
        return [self.signed(axis, rank) for axis in self.random.sample(range(rank), count)]

    def _weighted(self, types: Sequence[Type]) -> Type:
        return self.random.choices(types, [values.WEIGHTS.get(each, 1) for each in types])[0]

    def type(self, types: Sequence[Type] = values.ALL) -> Type:
        require(types)
        is_usual = self.usual_type in types and self.chance(0.7)
        return self.usual_type if is_usual else self._weighted(types)

    def types(self, operator: str, among: Sequence[Type] = values.ALL) -> list[Type]:
        """Those that the operator's first input may have."""
        allowed = _schema(operator, self.opset).inputs[0].types
        return [each for each in among if f"tensor({type_name(np.zeros(0, each))})" in allowed]

    def size(self, low: int = 1, high: int = max(SIZES)) -> Size:
        options = [size for size in (0, *SIZES) if low <= size <= high] or [low]
        return merged([self.one(*options) for _ in range(self.runs if self.chance() else 1)])

    def shape(self, rank: int, low: int = 1) -> list[Size]:
        highs = [max(SIZES), 13, 5, 3, 3, 2][:rank] if rank < 4 else [8, 5, 4, 3, 2, 2][:rank]
        self.random.shuffle(highs)
        return [self.size(low, high) for high in highs]

    def broadcast(self, shape: Sequence[Size], may_grow: bool = True) -> list[Size]:
        """A shape that broadcasts with it, or only to it. A dynamic size may be 1 in some runs."""

        def partner(size: Size) -> Size:
            if self.chance(0.25):
                return 1
            other = self.size(1, 5) if may_grow and self.chance() else 1
            sizes = [at(size, run) for run in range(self.runs)]
            sizes = [at(other, run) if each == 1 else each for run, each in enumerate(sizes)]
            return merged([1 if self.runs > 1 and self.chance(0.2) else each for each in sizes])

        if self.chance(0.3):
            return list(shape)
        kept = [partner(size) for size in shape[self.one(0, self.between(0, len(shape))) :]]
        is_longer = may_grow and len(kept) == len(shape) < 4 and self.chance(0.2)
        return [self.size(1, 3)] * is_longer + kept

    # Operands.

    def each(self, make: Callable[[int], Any], dtype: Type, constant: float = 0) -> Value:
        """An operand that is made for each run. `constant` is its chance of being one."""
        arrays = [np.array(make(run), dtype) for run in range(self.runs)]
        require(all(array.size <= MOST_COMPUTED for array in arrays))
        is_constant = all(np.array_equal(arrays[0], other) for other in arrays[1:])
        is_constant = is_constant and self.chance(constant)
        kept, letter = (self.constants, "c") if is_constant else (self.inputs, "x")
        kept.append(Value(f"{letter}{len(kept)}", [Known.given(array) for array in arrays]))
        return kept[-1]

    def setting(self, contents: Any, dtype: Type = values.I64, constant: float = 0.9) -> Value:
        """Axes and the like, which real models mostly have as constants."""
        return self.each(lambda _: contents, dtype, constant)

    def tensor(
        self,
        dtype: Type,
        shape: Sequence[Size],
        within: tuple[float, float] | None = None,
        wild: bool = False,
        constant: float = 0.4,
    ) -> Value:
        def make(run: int) -> Array:
            sizes = [at(size, run) for size in shape]
            require(np.prod(sizes) <= MOST_COMPUTED)
            if within:
                return values.within(self.numbers, dtype, sizes, *within)
            return (values.wild if is_wild else values.tame)(self.numbers, dtype, sizes)

        is_wild = wild and self.chance(0.6)
        if all(isinstance(size, int) for size in shape) and self.chance(constant):
            return self.setting(make(0), dtype, constant=1)
        return self.each(make, dtype)

    def weights(self, dtype: Type, *shape: Size, reach: float = 1) -> Value:
        return self.tensor(dtype, shape, (-reach, reach), constant=0.75)

    def earlier(self, test: Callable[[Value], object]) -> Value | None:
        """Usually the latest result that passes the test."""
        fitting = [value for value in self.results if test(value)]
        if not fitting or self.chance(0.1):
            return None
        return fitting[-1] if self.chance(0.7) else self.one(*fitting)

    def pick(
        self,
        types: Sequence[Type],
        ranks: tuple[int, int] = (0, 4),
        wild: bool = False,
        empty: bool = False,
        within: tuple[float, float] | None = None,
    ) -> Value:
        """An earlier result or a new input. It has awkward values, or none, only if allowed to."""

        def fits(value: Value) -> bool:
            return (
                value.dtype in types
                and ranks[0] <= value.rank <= ranks[1]
                and value.all(lambda a: (a.size > 0 or empty) and a.size <= MOST_GIVEN)
                and (wild or value.all(values.is_tame))
                and (not within or value.all(lambda a: (within[0] <= a) & (a <= within[1])))
            )

        if found := self.earlier(fits):
            return found
        rank = max(self.between(*ranks), self.between(ranks[0], min(ranks[1], max(ranks[0], 2))))
        shape = self.shape(rank, low=0 if empty and self.chance(0.35) else 1)
        return self.tensor(self.type(types), shape, within, wild, constant=0.03)

    def shaped(self, types: Sequence[Type], *shape: Size) -> Value:
        """A new input, for an operator that few earlier results would fit."""
        return self.tensor(self.type(types), shape, constant=0)

    def partner(self, x: Value, wild: bool = False, may_grow: bool = True) -> Value:
        """An operand of the same type that broadcasts with it."""

        def fits(value: Value) -> bool:
            is_alike = value.dtype == x.dtype and value.shape == x.shape
            return is_alike and (wild or value.all(values.is_tame)) and self.chance(0.4)

        shape = self.broadcast(x.shape, may_grow)
        return self.earlier(fits) or self.tensor(x.dtype, shape, wild=wild)

    # Nodes.

    def node(self, operator: str, *inputs: Value | None, **settings: Any) -> Value:
        return self.multiple(operator, 1, *inputs, **settings)[0]

    def multiple(
        self, operator: str, outputs: int | Sequence[bool], *inputs: Value | None, **settings: Any
    ) -> list[Value]:
        """A setting becomes an attribute or an input, as the opset has it, or else is left out."""
        domain, _, operator = operator.rpartition(":")
        operands = dict(enumerate(inputs))
        attributes = {name: value for name, value in settings.items() if value is not None}
        if not domain and onnx.defs.has(operator):
            schema = _schema(operator, self.opset)
            formal = [each.name for each in schema.inputs]
            for name in [name for name in attributes if name not in schema.attributes]:
                value = attributes.pop(name)
                if name in formal:
                    is_made = isinstance(value, Value)
                    operands[formal.index(name)] = value if is_made else self.setting(value)
        count = max((place + 1 for place, value in operands.items() if value), default=0)
        names = [value.name if (value := operands.get(place)) else "" for place in range(count)]
        wanted = [True] * outputs if isinstance(outputs, int) else list(outputs)
        while not wanted[-1]:
            wanted.pop()
        made = [f"y{len(self.results) + sum(wanted[:n])}" * on for n, on in enumerate(wanted)]
        node = helper.make_node(
            operator, names, made, domain=MICROSOFT if domain else None, **attributes
        )

        known = [*self.inputs, *self.constants, *self.results]
        runs = [
            bounds.step(node, self._opsets([node]), {each.name: each.runs[run] for each in known})
            for run in range(self.runs)
        ]
        results = [Value(name, [run[name] for run in runs]) for name in made if name]
        for value in results:
            require(value.all(lambda a: a.size <= MOST_COMPUTED))
            require(len({array.ndim for array in value.arrays}) == 1)
        self.nodes.append(node)
        self.results += results
        return results

    def attempt(self, recipe: Recipe) -> bool:
        """Leaves the graph as it was, if it fails."""
        lists: list[list[Any]] = [self.inputs, self.constants, self.results, self.nodes]
        lengths = [len(each) for each in lists]
        try:
            recipe.add(self, recipe.name)
        except Exception as problem:
            if not isinstance(problem, Redraw | Unstable) and not is_rejection(problem):
                raise
            for each, length in zip(lists, lengths, strict=True):
                del each[length:]
            return False
        return True

    def _opsets(self, nodes: Sequence[onnx.NodeProto]) -> list[onnx.OperatorSetIdProto]:
        extra = [helper.make_opsetid(MICROSOFT, 1)] * any(node.domain for node in nodes)
        return [helper.make_opsetid("", self.opset), *extra]

    def _declare_input(self, value: Value) -> onnx.ValueInfoProto:
        def dimension(size: Size) -> int | str | None:
            if isinstance(size, int):
                return size
            return "n" + "_".join(map(str, size)) if self.chance(0.8) else None

        return bounds.declare(value.name, value.arrays[0], [dimension(n) for n in value.shape])

    def finish(self, name: str) -> Case:
        require(self.nodes)
        read = {name for node in self.nodes for name in bounds.reads(node)}
        shows_all, shows_sizes = self.chance(0.4), self.runs == 1 and self.chance()
        outputs = [
            bounds.declare(
                y.name, y.arrays[0], y.arrays[0].shape if shows_sizes else [None] * y.rank
            )
            for y in self.results
            if shows_all or y.name not in read
        ]
        inputs = [value for value in self.inputs if value.name in read]
        declared = [self._declare_input(value) for value in inputs]
        initializers, nodes = [], []
        for value in (value for value in self.constants if value.name in read):
            tensor = numpy_helper.from_array(value.arrays[0], value.name)
            if self.chance(0.15):
                nodes.append(helper.make_node("Constant", [], [value.name], value=tensor))
            else:
                initializers.append(tensor)
        # A last input that is also an initializer, which is either overridden or left off.
        if inputs and inputs[-1].dtype.kind == "f" and self.runs == 1 and self.chance(0.06):
            last, is_left_off = inputs[-1], self.chance()
            default = last.arrays[0] if is_left_off else np.ones_like(last.arrays[0])
            initializers.append(numpy_helper.from_array(default, last.name))
            inputs = inputs[:-1] if is_left_off else inputs
        graph = helper.make_graph(nodes + self.nodes, "main", declared, outputs, initializers)
        opsets = self._opsets(self.nodes)
        model = helper.make_model(graph, opset_imports=opsets, ir_version=bounds.IR_VERSION)
        feeds = [{x.name: x.arrays[run] for x in inputs} for run in range(self.runs)]
        return Case(name, model, [Inputs(each) for each in feeds])
