"""Compares the time and the memory of `npu compile` with stock IREE's, with external parameters."""

import argparse
import contextlib
import importlib.metadata
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from check import MODELS
from common import Failure, cache, run_main, say

MOST_RATIO = 2
SAMPLE_SECONDS = 0.05
OUR_FLAGS = ("--iree-flow-inline-constants", "--iree-hal-preprocess-executables-with")


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: int


def _resident(pid: int) -> int:
    """The bytes of a process and of all that descend from it."""
    total = 0
    # It may end at any moment.
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        total += int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        for thread in Path(f"/proc/{pid}/task").iterdir():
            total += sum(
                _resident(int(child)) for child in (thread / "children").read_text().split()
            )
    return total


def measure(command: Sequence[str], folder: Path) -> Cost:
    start, peak = time.monotonic(), 0
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, _resident(process.pid))
            time.sleep(SAMPLE_SECONDS)
    if process.returncode != 0:
        raise Failure(f"{shlex.join(command)[:200]} ended with status {process.returncode}")
    return Cost(time.monotonic() - start, peak)


def _iree_runtime() -> Path:
    """The importer needs it to write parameters. Nothing else does, so it is kept apart."""
    package = f"iree-base-runtime=={importlib.metadata.version('iree-base-compiler')}"
    folder = cache("stock") / package
    if not folder.exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        if subprocess.call(
            [*pip, "--no-deps", "--root-user-action=ignore", f"--target={folder}", package]
        ):
            raise Failure(f"cannot install {package}")
    return folder


def _stock(folder: Path) -> Cost:
    say("importing and compiling with stock IREE")
    flags = ["--large-model", "--externalize-params", "-o", "stock.mlir"]
    # With nothing in it to import, the plan has only the target's flags and those that follow them.
    (folder / "stock.mlir").write_text("module {}\n")
    words = ["npu", "compile", "stock.mlir", "--output-dir=.", "--dry-run", "--json"]
    plan = subprocess.run(words, cwd=folder, stdout=subprocess.PIPE, check=False)
    if plan.returncode != 0:
        raise Failure("npu compile --dry-run failed")
    [command] = [line for line in json.loads(plan.stdout)["commands"] if "iree-compile" in line]
    path = f"PYTHONPATH={_iree_runtime()}"
    imported = measure(["env", path, "iree-import-onnx", "model.onnx", *flags], folder)
    stock = [word for word in shlex.split(command) if not word.startswith(OUR_FLAGS)]
    compiled = measure(["env", *stock], folder)
    return Cost(imported.seconds + compiled.seconds, max(imported.peak_bytes, compiled.peak_bytes))


def main() -> bool:
    parser = argparse.ArgumentParser(prog="scripts/compile-cost", description=__doc__)
    parser.add_argument(
        "name",
        nargs="?",
        default="smollm",
        choices=MODELS,
        metavar="NAME",
        help="a model of scripts/models; the default is smollm",
    )
    name = parser.parse_args().name
    if not Path(f"/proc/self/task/{os.getpid()}/children").exists():
        raise Failure("this kernel does not list a process's children (CONFIG_PROC_CHILDREN)")
    with tempfile.TemporaryDirectory(prefix="npu-cost-") as scratch:
        folder = Path(scratch)
        (folder / "model.onnx").write_bytes(MODELS[name].onnx())
        ours = measure(["npu", "compile", "model.onnx", "--no-cache", "--output-dir=out"], folder)
        say(f"npu compile took {ours.seconds:.1f} s and {ours.peak_bytes / 2**20:.0f} MiB")
        stock = _stock(folder)
    verdicts = []
    for title, unit, mine, theirs in [
        ("time", "s", ours.seconds, stock.seconds),
        ("peak memory", "MiB", ours.peak_bytes / 2**20, stock.peak_bytes / 2**20),
    ]:
        verdicts.append(mine <= MOST_RATIO * theirs)
        figures = f"{mine:.1f} {unit}, {mine / theirs:.2f} times stock IREE's {theirs:.1f} {unit}"
        print(f"{'pass' if verdicts[-1] else 'FAIL'}  {name} {title}: {figures}")
    return all(verdicts)


if __name__ == "__main__":
    run_main("compile-cost", main)
