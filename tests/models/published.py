"""The node tests of the onnx package, and which of them ONNX Runtime's CPU passes."""

import copy
import functools
import hashlib
import os
import pickle
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from onnx.backend.test.case.test_case import TestCase

import provider
import workers
from common import cache, say
from entries import Run

FIXED = " with constants"
BATCH = 64


@dataclass(frozen=True)
class Test:
    name: str
    passes_on_cpu: bool
    pickled: bytes
    """Unpacked only by the process that runs it, which makes loading them all quick."""

    def unpack(self) -> tuple[onnx.ModelProto, list[Run]]:
        return _unpack(pickle.loads(self.pickled))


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


def _compare(case: TestCase, expected: Any, found: Any) -> None:
    if isinstance(expected, list | tuple):
        assert len(found) == len(expected), f"{len(found)} values, not {len(expected)}"
        for wanted, value in zip(expected, found, strict=True):
            _compare(case, _plain(wanted), value)
    elif expected is not None and expected.dtype.kind == "f":
        np.testing.assert_allclose(found, expected, case.rtol, case.atol, strict=True)
    else:
        is_number = expected is not None and expected.dtype.kind in "biu"
        np.testing.assert_array_equal(found, expected, strict=is_number)


def _unpack(case: TestCase) -> tuple[onnx.ModelProto, list[Run]]:
    assert case.model and case.data_sets
    names = [value.name for value in case.model.graph.input]
    return case.model, [
        Run(
            dict(zip(names, map(_plain, inputs), strict=False)),
            functools.partial(_compare, case, outputs),
        )
        for inputs, outputs in case.data_sets
    ]


def _passes(case: TestCase) -> bool:
    model, runs = _unpack(case)
    try:
        session = provider.reference(model.SerializeToString(), is_optimised=True)
        for run in runs:
            run.check(session.run(None, run.feeds))
    except Exception:  # noqa: BLE001 - ONNX Runtime's errors have no other base.
        return False
    return True


def _passing(cases: Sequence[TestCase], size: int, jobs: int) -> Iterator[str]:
    batches = [cases[start : start + size] for start in range(0, len(cases), size)]
    answers = workers.each(lambda batch: [c.name for c in batch if _passes(c)], batches, jobs)
    for batch, names in answers:
        if not isinstance(names, workers.Crash):
            yield from names
        elif size > 1:
            yield from _passing(batch, 1, jobs)


def _collect(jobs: int) -> list[Test]:
    from onnx.backend.test.case.node import collect_testcases

    say("collecting ONNX's node tests and running them on the CPU, which is done once")
    with warnings.catch_warnings(action="ignore"):
        cases = sorted(collect_testcases(), key=lambda case: case.name)
    cases += [variant for case in cases for variant in _with_constants(case)]
    passing = set(_passing(cases, BATCH, jobs))
    return [Test(case.name, case.name in passing, pickle.dumps(case)) for case in cases]


def tests(jobs: int) -> list[Test]:
    """Those whose names end in FIXED are our variants."""
    versions = f"{onnx.__version__} {ort.__version__} {np.__version__}"
    key = hashlib.sha256(versions.encode() + Path(__file__).read_bytes()).hexdigest()[:16]
    file = cache("node-tests") / key
    if not file.exists():
        partial = file.with_suffix(f".{os.getpid()}")
        partial.write_bytes(pickle.dumps(_collect(jobs)))
        partial.rename(file)
    return list(pickle.loads(file.read_bytes()))
