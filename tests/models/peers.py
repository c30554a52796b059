"""Runs the programs that scripts/bench takes its figures from."""

import functools
import json
import os
import platform
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from common import Failure
from device import VM, Call

CHECKOUT = Path(__file__).resolve().parents[2]
HOST_TARGET = CHECKOUT / "tests/bench/host.yaml"
NATIVE_TARGET = CHECKOUT / "tests/bench/native.yaml"
ADD = CHECKOUT / "hal-radiance/examples/add.mlir"
HOST = "local-task"
ROUND_TRIPS = 20_000


@dataclass(frozen=True)
class Place:
    """Where a program runs: anywhere on this machine, on one of its processors, or in a guest."""

    launcher: tuple[str, ...] = ()

    def report(self, *command: str, folder: str | None = None) -> Any:
        result = subprocess.run(
            [*self.launcher, *command],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            check=False,
        )
        if result.returncode != 0:
            raise Failure(f"{command[0]} ended with status {result.returncode}")
        return json.loads(result.stdout)


HERE = Place()
ONE_CORE = Place(("taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))))
GUEST = Place((str(VM), "--"))


@dataclass(frozen=True)
class Inferences:
    seconds: Sequence[float]
    peak_bytes: int

    @property
    def first(self) -> float:
        return self.seconds[0]

    @property
    def steady(self) -> float:
        return median(self.seconds[2:])


def _save(call: Call, folder: str, flag: str) -> Iterator[str]:
    for index, array in enumerate(call.inputs):
        np.save(Path(folder, f"{index}.npy"), array)
        yield f"{flag}=@{index}.npy"


def _flags(uri: str, call: Call, runs: int, folder: str) -> list[str]:
    flags = [f"--device={uri}", f"--module={call.module.file}", f"--runs={runs}"]
    return [*flags, f"--entry={call.module.function}", *_save(call, folder, "--argument")]


def infer(place: Place, uri: str, call: Call, runs: int) -> Inferences:
    with tempfile.TemporaryDirectory(prefix="npu-bench-") as folder:
        flags = _flags(uri, call, runs, folder)
        return Inferences(**place.report("npu-peers", *flags, folder=folder))


def count(uri: str, call: Call) -> Counter[str]:
    """The device's counters for one call, without what the module does when it is loaded."""

    def total(runs: int) -> Counter[str]:
        with tempfile.TemporaryDirectory(prefix="npu-bench-") as folder:
            profile = ["npu", "profile", "--json", "--", "sh", "-c", '"$@" >/dev/null', "sh"]
            command = [*profile, "npu-peers", *_flags(uri, call, runs, folder)]
            kernels = HERE.report(*command, folder=folder)["kernels"]
        return sum((Counter(kernel["counters"]) for kernel in kernels), Counter())

    return total(1) - total(0)


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def each(calls: int, action: Callable[..., object], *arguments: object) -> list[float]:
    """The time of each call."""
    return [seconds(functools.partial(action, *arguments)) for _ in range(calls)]


def repeat(call: Call, uri: str, calls: int, launcher: Sequence[str] = ()) -> list[float]:
    """The time of each call in one radiance-run-module."""
    with tempfile.TemporaryDirectory(prefix="npu-bench-") as folder:
        flags = [f"--device={uri}", f"--module={call.module.file}", f"--repeat={calls}"]
        flags += [f"--function={call.module.function}", "--output=@output.npy"]
        flags += ["--times=times.json", *_save(call, folder, "--input")]
        subprocess.check_output([*launcher, "radiance-run-module", *flags], cwd=folder)
        seconds: list[float] = json.loads(Path(folder, "times.json").read_text())["seconds"]
    return seconds


@functools.cache
def _compiled_add(is_host: bool) -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory(prefix="npu-bench-")
    target = [f"--target={HOST_TARGET}"] * is_host
    options = ["--output-dir=.", "--dump-artifacts", "--json", *target]
    HERE.report("npu", "compile", str(ADD), *options, folder=folder.name)
    return folder


def iree_round_trip(place: Place, uri: str) -> float:
    """The median, in seconds, of one dispatch through IREE's HAL and the wait for it."""
    is_host = uri == HOST
    folder = _compiled_add(is_host).name
    [executable] = Path(folder, "binaries").iterdir()
    host_format = f"embedded-elf-{platform.machine().replace('aarch64', 'arm_64')}"
    flags = [f"--device={uri}", "--module=add.vmfb", f"--runs={ROUND_TRIPS}"]
    flags.append(f"--executable={executable}")
    flags.append(f"--executable_format={host_format if is_host else 'radiance-muon-elf'}")
    times: list[float] = place.report("npu-peers", *flags, folder=folder)["seconds"]
    return median(times[ROUND_TRIPS // 10 :])


def held(uri: str, pattern: str, count: int) -> float:
    """The seconds for that many submissions that semaphores hold back."""
    flags = [f"--device={uri}", "--module=add.vmfb", f"--held={pattern}", f"--runs={count}"]
    return float(HERE.report("npu-peers", *flags, folder=_compiled_add(False).name)["seconds"][0])
