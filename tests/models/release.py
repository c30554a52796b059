"""Builds the `npu` of the first release, whose modules are a peer of today's."""

import functools
import subprocess
import tempfile
from pathlib import Path

from common import Failure, cache, say
from peers import CHECKOUT

COMMIT = "ac87cfa"


@functools.cache
def npu() -> Path:
    root = cache(f"release-{COMMIT}")
    program = root / "bin/npu"
    if program.exists():
        return program
    say(f"building the compiler of {COMMIT}, which takes some minutes")
    with tempfile.TemporaryDirectory(prefix="npu-release-") as folder:
        for command in (
            ["git", "-C", str(CHECKOUT), "archive", f"--output={folder}/source.tar", COMMIT],
            ["tar", "-xf", "source.tar"],
            ["cargo", "install", "--quiet", "--locked", "--debug", "--path=cli", "--bin=npu"]
            + ["--config=profile.dev.opt-level=0", "--target-dir=target", f"--root={root}"],
        ):
            if subprocess.run(command, cwd=folder, check=False).returncode != 0:
                raise Failure(f"cannot build {COMMIT}; this needs a checkout with its history")
    return program
