"""Runs the node tests of the onnx package with the provider, each in a process of its own."""

import collections
import copy
import enum
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import IO, Any

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase

import provider
from common import Failure

WARNINGS = 2
SECONDS = 300
FIXED = " with constants"


class Outcome(enum.Enum):
    DEVICE = "right, with every node on the device"
    SPLIT = "right, split between the device and the CPU"
    CPU = "right, on the CPU"
    UNUSABLE = "fail without the provider too"
    WRONG = "WRONG"
    ERROR = "ERROR"
    CRASH = "CRASH"


FAILURES = (Outcome.WRONG, Outcome.ERROR, Outcome.CRASH)


def _with_constants(case: TestCase) -> Iterator[TestCase]:
    """The tests give axes and the like as inputs, where a real model has constants."""
    assert case.model and case.data_sets
    inputs, outputs = case.data_sets[0]
    places = [
        place
        for place, value in enumerate(inputs)
        if place > 0 and isinstance(value, np.ndarray | np.generic) and value.size <= 8
        if value.ndim == 0 or (value.ndim == 1 and value.dtype == np.int64)
    ]
    if places:
        fixed = copy.copy(case)
        fixed.name, fixed.model = case.name + FIXED, copy.deepcopy(case.model)
        for place in reversed(places):
            name = fixed.model.graph.input.pop(place).name
            constant = onnx.numpy_helper.from_array(np.asarray(inputs[place]), name)
            fixed.model.graph.initializer.append(constant)
        rest = [value for place, value in enumerate(inputs) if place not in places]
        fixed.data_sets = [(rest, outputs)]
        yield fixed


def _plain(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def _compare(found: Any, expected: Any, case: TestCase) -> None:
    if isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            _compare(pair[0], _plain(pair[1]), case)
    elif expected is not None and expected.dtype.kind == "f":
        np.testing.assert_allclose(found, expected, case.rtol, case.atol, strict=True)
    else:
        np.testing.assert_array_equal(found, expected)


def _check(session: provider.Session, case: TestCase) -> None:
    for inputs, expected in case.data_sets or []:
        _compare(session.run(*map(_plain, inputs)), expected, case)


def _one_line(problem: Exception) -> str:
    return " ".join(str(problem).split())[:400]


def _judge(case: TestCase, log: IO[bytes]) -> tuple[Outcome, str]:
    assert case.model
    model = case.model.SerializeToString()
    try:
        session = provider.on_device(model, log_level=WARNINGS)
        _check(session, case)
    except Exception as problem:  # noqa: BLE001 - ONNX Runtime's errors have no other base.
        is_wrong = isinstance(problem, AssertionError)
        try:
            _check(provider.on_cpu(model), case)
        except Exception as own:  # noqa: BLE001
            # Where the CPU refuses, a wrong answer would be worse.
            if isinstance(own, AssertionError) or not is_wrong:
                return Outcome.UNUSABLE, _one_line(own)
        return Outcome.WRONG if is_wrong else Outcome.ERROR, _one_line(problem)
    left = (f"{node['operator']}: {node['reason']}" for node in session.nodes if node["reason"])
    if session.on_device == 0:
        return Outcome.CPU, next(left, "ONNX Runtime has left no node")
    log.seek(0)
    reason = next(left, "a run needed the CPU" if b"runs on the CPU whenever" in log.read() else "")
    return Outcome.SPLIT if reason else Outcome.DEVICE, reason


def _work(case: TestCase, answer: Connection) -> None:
    signal.alarm(SECONDS)
    with tempfile.TemporaryFile() as log:
        os.dup2(log.fileno(), sys.stderr.fileno())
        answer.send(_judge(case, log))


def _outcomes(cases: Sequence[TestCase]) -> Iterator[tuple[str, Outcome, str]]:
    context, waiting = multiprocessing.get_context("fork"), collections.deque(cases)
    running: dict[Any, tuple[str, BaseProcess, Connection]] = {}
    while waiting or running:
        while waiting and len(running) < len(os.sched_getaffinity(0)):
            case, (ours, theirs) = waiting.popleft(), context.Pipe(duplex=False)
            started = context.Process(target=_work, args=(case, theirs))
            started.start()
            running[started.sentinel] = case.name, started, ours
        for sentinel in wait(running):
            name, process, answer = running.pop(sentinel)
            process.join()
            crash = Outcome.CRASH, f"status {process.exitcode}"
            outcome, detail = answer.recv() if process.exitcode == 0 else crash
            yield name, outcome, detail


def run(patterns: Sequence[str], sample: int | None, is_verbose: bool) -> bool:
    with warnings.catch_warnings(action="ignore"):
        published = sorted(collect_testcases(), key=lambda case: case.name)
    cases = [case for case in published if any(part in case.name for part in patterns or [""])]
    if not cases:
        raise Failure(f"no node test has {' or '.join(patterns)} in its name")
    cases = random.Random(1).sample(cases, min(sample or len(cases), len(cases)))
    variants = [variant for case in cases for variant in _with_constants(case)]

    counts: collections.Counter[tuple[Outcome, bool]] = collections.Counter()
    for name, outcome, detail in _outcomes(cases + variants):
        counts[outcome, name.endswith(FIXED)] += 1
        if is_verbose or outcome in FAILURES:
            print(f"{outcome.name:8} {name}  {detail}", flush=True)
    print(f"{len(cases)} node tests, and {len(variants)} of them again with constants:")
    for outcome in Outcome:
        print(f"{counts[outcome, False]:5} {counts[outcome, True]:5}  {outcome.value}")
    has_failed = any(outcome in FAILURES for outcome, _ in counts)
    # With no compiler, say, everything would be right.
    return not has_failed and (bool(patterns) or counts[Outcome.DEVICE, False] > len(cases) / 10)
