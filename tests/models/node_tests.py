"""Runs the node tests of the onnx package, each in a process of its own."""

import argparse
import random

import choices
import entries
import published
import workers
from common import Failure
from entries import FAILURES, Outcome, Tally, Verdict
from published import FIXED, Test

LEAST_ON_DEVICE = 1200
# With no compiler, say, every test of a sample would be right.
LEAST_SHARE_OF_SAMPLE = 1 / 4
BEYOND = "compile, beyond the CPU"


def add_options(parser: argparse.ArgumentParser, entry: str) -> None:
    add = parser.add_argument
    add("patterns", nargs="*", metavar="TEXT", help="only those with it in their name")
    add("--sample", type=choices.positive, metavar="N", help="only a seeded choice of that many")
    choices.add_seed(parser)
    add("--constants", action="store_true", help="again, with axes and the like as constants")
    add("--all", action="store_true", help="also compile those that ONNX Runtime's CPU fails")
    add("--reasons", action="store_true", help="list the reasons for refusals, by count")
    choices.add_common(parser, entry)


def _choose(arguments: argparse.Namespace) -> list[Test]:
    tests, patterns = published.tests(arguments.jobs), arguments.patterns or [""]
    named = [test for test in tests if not test.name.endswith(FIXED)]
    named = [test for test in named if any(part in test.name for part in patterns)]
    if not named:
        raise Failure(f"no node test has {' or '.join(patterns)} in its name")
    passing = [test for test in named if test.passes_on_cpu]
    print(f"ONNX Runtime's CPU passes {len(passing)} of {len(named)} node tests")
    chosen = named if arguments.all else passing
    if not chosen:
        raise Failure("no test is left; --all runs those that the CPU fails")
    if arguments.sample:
        seed = choices.seed(arguments)
        chosen = random.Random(seed).sample(chosen, min(arguments.sample, len(chosen)))
        print(f"a sample of {len(chosen)}, with --seed {seed}")
    variants = {test.name + FIXED for test in chosen if arguments.constants}
    return chosen + [
        test for test in tests if test.name in variants and (test.passes_on_cpu or arguments.all)
    ]


def _heading(test: Test, entry: str) -> str:
    return entry + FIXED * test.name.endswith(FIXED) if test.passes_on_cpu else BEYOND


def run(arguments: argparse.Namespace) -> bool:
    def work(task: tuple[Test, str]) -> Verdict:
        return entries.judge(task[1], *task[0].unpack(), not arguments.no_cache, is_optimised=True)

    wanted = choices.entries(arguments)
    if arguments.all and "compile" not in wanted:
        raise Failure("--all needs --entry compile or --entry both")
    tasks = [
        (test, entry)
        for test in _choose(arguments)
        for entry in (wanted if test.passes_on_cpu else ["compile"])
    ]
    tally = Tally(sorted({_heading(*task) for task in tasks}), arguments.verbose)
    for (test, entry), answer in workers.each(work, tasks, arguments.jobs):
        tally.add(_heading(test, entry), test.name, Verdict.of(answer))
    if arguments.reasons:
        tally.print_reasons()
    tally.print_counts()

    is_enough = True
    for entry in wanted:
        if entry in tally.columns and not arguments.patterns:
            column = tally.columns[entry]
            least = column.total() * LEAST_SHARE_OF_SAMPLE if arguments.sample else LEAST_ON_DEVICE
            if column[Outcome.DEVICE] < least:
                print(f"FAIL: fewer than {least:g} ran wholly on the device ({entry})")
                is_enough = False
    return is_enough and not tally.count(FAILURES)
