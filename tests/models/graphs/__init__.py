"""A seeded generator of small graphs. Each file but draft.py and values.py is a family of recipes."""

from collections.abc import Sequence

from bounds import Unstable
from cases import Case
from common import Failure

from . import (
    control,
    elementwise,
    indexing,
    layers,
    movement,
    quantized,
    reductions,
    sampling,
    transformer,
    windows,
)
from .draft import NEWEST_OPSET, OLDEST_OPSET, Draft, Recipe, Redraw, is_rejection

FAMILIES = {
    module.__name__.rpartition(".")[2]: module.RECIPES
    for module in (
        control,
        elementwise,
        indexing,
        layers,
        movement,
        quantized,
        reductions,
        sampling,
        transformer,
        windows,
    )
}
LENGTHS = (1, 1, 1, 2, 2, 3, 3, 4, 5, 6)
TRIES = 8
REDRAWS = 200


def recipes(names: Sequence[str]) -> list[Recipe]:
    """Those with these names, or of these families; all, if there are no names."""
    known = [(family, recipe) for family, members in FAMILIES.items() for recipe in members]
    choices = [*FAMILIES, *sorted({recipe.name for _, recipe in known})]
    for name in names:
        if name not in choices:
            raise Failure(f"unknown recipe {name!r}; choose from {', '.join(choices)}")
    return [each for family, each in known if not names or family in names or each.name in names]


def draw(seed: int, number: int, among: Sequence[Recipe]) -> Case:
    """The same arguments give the same graph."""
    for attempt in range(REDRAWS):
        g = Draft(f"{seed} {number} {attempt}")
        [first] = g.random.choices(among, [recipe.weight for recipe in among])
        oldest = max(OLDEST_OPSET, first.opsets.start)
        g.opset = g.between(oldest, min(NEWEST_OPSET, first.opsets.stop - 1))
        usable = [recipe for recipe in among if g.opset in recipe.opsets]
        length = g.one(*LENGTHS)
        plan = g.random.choices(usable, [recipe.weight for recipe in usable], k=length - 1)
        plan.insert(g.between(0, length - 1), first)
        for recipe in plan:
            if len(g.nodes) < max(LENGTHS):
                any(g.attempt(recipe) for _ in range(TRIES))
        try:
            case = g.finish(f"graph-{seed}-{number}")
            case.runs()
            return case
        except Exception as problem:
            if not isinstance(problem, Redraw | Unstable) and not is_rejection(problem):
                raise
    raise Failure(f"ONNX Runtime rejects all {REDRAWS} draws of graph {number}")
