"""Runs a model through `npu compile` or through the provider, and gives a verdict."""

import collections
import contextlib
import enum
import hashlib
import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort

import provider
from workers import Crash

ENTRIES = ("compile", "provider")
REFUSAL = "is not supported"
COPIES = ("MemcpyFromHost", "MemcpyToHost")
Feeds = Mapping[str, Any]


class Outcome(enum.Enum):
    DEVICE = "right, with every node on the device"
    SPLIT = "right, split between the device and the CPU"
    CPU = "right, on the CPU"
    REFUSED = "refused by name"
    WRONG = "WRONG"
    ERROR = "ERROR"
    CRASH = "CRASH"


REFUSALS = (Outcome.SPLIT, Outcome.CPU, Outcome.REFUSED)
FAILURES = (Outcome.WRONG, Outcome.ERROR, Outcome.CRASH)


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    detail: str = ""

    @staticmethod
    def of(answer: "Verdict | Crash") -> "Verdict":
        return Verdict(Outcome.CRASH, answer.cause) if isinstance(answer, Crash) else answer


@dataclass(frozen=True)
class Run:
    feeds: Feeds
    check: Callable[[Sequence[Any]], None]
    """Raises AssertionError if the outputs are wrong."""
    error: str | None = None
    """The run must fail, with a message that this regular expression finds."""


class _Stop(Exception):
    def __init__(self, outcome: Outcome, detail: object) -> None:
        self.verdict = Verdict(outcome, one_line(detail))


def one_line(problem: object) -> str:
    return " ".join(str(problem).split())[:700]


def _check(runs: Sequence[Run], call: Callable[[Feeds], Sequence[Any]]) -> None:
    for number, run in enumerate(runs):
        where = f"run {number}: " * (len(runs) > 1)
        try:
            outputs = call(run.feeds)
        except _Stop:
            raise
        except Exception as problem:  # ONNX Runtime's errors have no other base.
            if run.error is not None and re.search(run.error, str(problem), re.DOTALL):
                continue
            lack = "" if run.error is None else f"the error lacks {run.error!r}: "
            raise _Stop(Outcome.ERROR, f"{where}{lack}{problem}") from problem
        if run.error is not None:
            raise _Stop(Outcome.WRONG, f"{where}bad data gave no error")
        try:
            run.check(outputs)
        except AssertionError as problem:
            raise _Stop(Outcome.WRONG, f"{where}{problem}") from problem


@contextlib.contextmanager
def _folder(model: bytes) -> Iterator[Path]:
    """The same for the same model, since the key of the cache of modules covers the path."""
    parent = Path(os.environ["CARGO_TARGET_DIR"], "operators")
    folder = parent / hashlib.sha256(model).hexdigest()[:16]
    try:
        folder.mkdir(parents=True)
    except FileExistsError:
        folder = Path(tempfile.mkdtemp(dir=parent))
    try:
        yield folder
    finally:
        shutil.rmtree(folder)


def _program(words: Sequence[str], folder: Path) -> tuple[int, str]:
    result = subprocess.run(
        words, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, check=False
    )
    message = (result.stderr or result.stdout).decode(errors="replace")
    if result.returncode < 0 or "panicked at" in message:
        raise _Stop(Outcome.CRASH, f"{words[0]} ended with status {result.returncode}: {message}")
    return result.returncode, message


def _compiled(model: onnx.ModelProto, runs: Sequence[Run], is_cached: bool) -> Verdict:
    def call(feeds: Feeds) -> list[Any]:
        words = ["radiance-run-module", "--device=radiance", "--module=model.vmfb"]
        given = [feeds[value.name] for value in model.graph.input if value.name in feeds]
        for index, array in enumerate(given):
            if not isinstance(array, np.ndarray) or array.dtype.isbuiltin == 2:
                raise _Stop(Outcome.ERROR, f"it compiles, but no .npy file can hold input {index}")
            np.save(folder / f"input{index}.npy", array.copy(order="C"), allow_pickle=False)
            words.append(f"--input=@input{index}.npy")
        files = [folder / f"output{index}.npy" for index in range(len(model.graph.output))]
        for file in files:
            file.unlink(missing_ok=True)
        status, message = _program([*words, *(f"--output=@{file.name}" for file in files)], folder)
        if status != 0:
            raise RuntimeError(f"{words[0]}: {message}")
        return [np.load(file) for file in files]

    source = model.SerializeToString()
    with _folder(source) as folder:
        (folder / "model.onnx").write_bytes(source)
        words = ["npu", "compile", "model.onnx", "--output-dir=out", "--json"]
        status, message = _program(words + ["--no-cache"] * (not is_cached), folder)
        if status == 2 and REFUSAL in message and "iree-compile" not in message:
            line = next(line for line in message.splitlines() if REFUSAL in line)
            return Verdict(Outcome.REFUSED, one_line(line))
        if status != 0:
            return Verdict(Outcome.ERROR, one_line(message))
        (folder / "out/model.vmfb").rename(folder / "model.vmfb")
        _check(runs, call)
    return Verdict(Outcome.DEVICE)


def places(profile: Path) -> tuple[int, list[str]]:
    """From ONNX Runtime's profile: how many of our nodes ran, and the operators that the CPU ran."""
    events = [event["args"] for event in json.loads(profile.read_text()) if event["cat"] == "Node"]
    ran = [event for event in events if "provider" in event and event["op_name"] not in COPIES]
    on_cpu = [event["op_name"] for event in ran if event["provider"] == "CPUExecutionProvider"]
    return len(ran) - len(on_cpu), on_cpu


def _provided(
    model: onnx.ModelProto, runs: Sequence[Run], is_cached: bool, is_optimised: bool
) -> Verdict:
    with tempfile.TemporaryDirectory(prefix="npu-profile-") as scratch:
        options = provider.options(is_optimised)
        options.enable_profiling, options.profile_file_prefix = True, f"{scratch}/profile"
        choices = {} if is_cached else {"cache": ""}
        try:
            session = provider.with_options(model.SerializeToString(), options, choices)
        except Exception as problem:  # noqa: BLE001
            return Verdict(Outcome.ERROR, one_line(problem))
        _check(runs, lambda feeds: session.inner.run(None, dict(feeds)))
        ours, on_cpu = places(Path(session.inner.end_profiling()))
    left = [f"{node['operator']}: {node['reason']}" for node in session.nodes if node.get("reason")]
    # A run that fails may leave nothing in the profile.
    if not on_cpu and (ours or (not left and all(run.error is not None for run in runs))):
        return Verdict(Outcome.DEVICE)
    reasons = [*left, *(f"{name}: ran on the CPU" for name in on_cpu), "ONNX Runtime left no node"]
    return Verdict(Outcome.SPLIT if ours else Outcome.CPU, one_line(reasons[0]))


def judge(
    entry: str, model: onnx.ModelProto, runs: Sequence[Run], is_cached: bool, is_optimised: bool
) -> Verdict:
    """`is_optimised` lets ONNX Runtime rewrite the graph before the provider sees it."""
    ort.set_default_logger_severity(provider.ERRORS_ONLY)
    try:
        if entry == "compile":
            return _compiled(model, runs, is_cached)
        return _provided(model, runs, is_cached, is_optimised)
    except _Stop as stop:
        return stop.verdict


class Tally:
    """Verdicts, in a column for each heading."""

    def __init__(self, headings: Sequence[str], is_verbose: bool) -> None:
        self.columns = {heading: collections.Counter[Outcome]() for heading in headings}
        self.reasons: dict[str, list[str]] = collections.defaultdict(list)
        self.is_verbose = is_verbose

    def add(self, heading: str, name: str, verdict: Verdict) -> None:
        self.columns[heading][verdict.outcome] += 1
        if verdict.outcome in REFUSALS:
            # What names the node or the file would put each refusal in a group of its own.
            pattern = (
                r"""^npu: |error: |\S*model\.onnx:? |(?<=node) (#?\d+|"[^"]*"|'[^']*'|`[^`]*`)"""
            )
            self.reasons[re.sub(pattern, "", verdict.detail)].append(name)
        if self.is_verbose or verdict.outcome in FAILURES:
            print(f"{verdict.outcome.name:8}{name} ({heading})  {verdict.detail}", flush=True)

    def count(self, outcomes: Sequence[Outcome]) -> int:
        return sum(column[outcome] for column in self.columns.values() for outcome in outcomes)

    def print_reasons(self) -> None:
        for reason, names in sorted(self.reasons.items(), key=lambda item: -len(item[1])):
            print(f"{len(names):5}  {reason}  [{', '.join(sorted(set(names))[:3])}]")

    def print_counts(self) -> None:
        print("  ".join(self.columns))
        for outcome in Outcome:
            cells = (f"{column[outcome]:{len(name)}}" for name, column in self.columns.items())
            print("  ".join([*cells, outcome.value]))
