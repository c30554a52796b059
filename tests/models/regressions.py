"""Runs the cases of past faults. Each must be right, and wholly on the device."""

import argparse
from pathlib import Path

import cases
import choices
import entries
import workers
from common import Failure
from entries import Outcome, Tally, Verdict

FILE = Path(__file__).with_name("regressions.txt")


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "patterns", nargs="*", metavar="TEXT", help="only those with it in their name"
    )
    parser.add_argument("--file", type=Path, default=FILE, help=f"default: {FILE.name}")
    choices.add_common(parser, "both")


def run(arguments: argparse.Namespace) -> bool:
    def work(task: tuple[cases.Case, str]) -> Verdict:
        case, entry = task
        try:
            runs = case.runs()
        except Exception as problem:  # noqa: BLE001 - ONNX Runtime's errors have no other base.
            return Verdict(Outcome.ERROR, f"the CPU gives no answer: {entries.one_line(problem)}")
        verdict = entries.judge(entry, case.model, runs, not arguments.no_cache, is_optimised=False)
        if verdict.outcome in entries.REFUSALS:
            return Verdict(Outcome.ERROR, f"not on the device: {verdict.detail}")
        return verdict

    patterns, wanted = arguments.patterns or [""], choices.entries(arguments)
    written = cases.parse(arguments.file.read_text())
    chosen = [case for case in written if any(part in case.name for part in patterns)]
    if not chosen:
        raise Failure(f"no case has {' or '.join(patterns)!r} in its name")
    tally = Tally(wanted, arguments.verbose)
    tasks = [(case, entry) for case in chosen for entry in wanted]
    for (case, entry), answer in workers.each(work, tasks, arguments.jobs):
        tally.add(entry, case.name, Verdict.of(answer))
    tally.print_counts()
    return not tally.count(entries.FAILURES)
