"""Runs seeded small graphs, and compares their results with ONNX Runtime's."""

import argparse
import collections
from pathlib import Path

import choices
import entries
import graphs
import workers
from common import Failure
from entries import ENTRIES, FAILURES, REFUSALS, Outcome, Tally, Verdict

MOST_REFUSED = 1 / 10


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("numbers", nargs="*", type=int, metavar="NUMBER", help="only these graphs")
    add("--count", type=choices.positive, default=2000, metavar="N", help="default: 2000")
    add("--start", type=int, default=0, metavar="NUMBER", help="the first graph; default: 0")
    choices.add_seed(parser)
    add("--only", metavar="NAME,...", help="draw other graphs, from these recipes or families")
    add("--print", action="store_true", help="print them as regression cases, and run none")
    add("--save", type=Path, metavar="DIR", help="save those that fail, or all with --print")
    choices.add_common(parser, "alternate")


def run(arguments: argparse.Namespace) -> bool:
    seed, only = choices.seed(arguments), arguments.only
    recipes = graphs.recipes(only.split(",") if only else [])
    numbers = arguments.numbers or range(arguments.start, arguments.start + arguments.count)
    print(f"# graphs of --seed {seed}" + f" --only {only}" * bool(only), flush=True)
    if arguments.print:
        for number in numbers:
            case = graphs.draw(seed, number, recipes)
            print(case.text())
            if arguments.save:
                case.save(arguments.save / case.name)
        return True

    def work(task: tuple[int, str]) -> Verdict:
        try:
            case = graphs.draw(seed, task[0], recipes)
        except Failure as problem:
            return Verdict(Outcome.ERROR, str(problem))
        is_cached = not arguments.no_cache
        verdict = entries.judge(task[1], case.model, case.runs(), is_cached, is_optimised=False)
        if verdict.outcome in REFUSALS:
            return verdict
        if arguments.save and verdict.outcome in FAILURES:
            case.save(arguments.save / case.name)
        operators = collections.Counter(node.op_type for node in case.model.graph.node)
        return Verdict(verdict.outcome, f"[{' '.join(operators)}] {verdict.detail}")

    wanted = choices.entries(arguments)
    tasks = [
        (number, entry)
        for number in numbers
        for entry in ([ENTRIES[number % 2]] if arguments.entry == "alternate" else wanted)
    ]
    tally = Tally(wanted, arguments.verbose)
    for (number, entry), answer in workers.each(work, tasks, arguments.jobs):
        tally.add(entry, f"graph {number}", Verdict.of(answer))
    tally.print_reasons()
    tally.print_counts()
    if not arguments.numbers and tally.count(REFUSALS) > MOST_REFUSED * len(tasks):
        print(f"FAIL: {tally.count(REFUSALS)} of {len(tasks)} were refused, which is over a tenth")
        return False
    return not tally.count(FAILURES)
