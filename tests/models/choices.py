"""The options that the checks of operators share."""

import argparse
import os
import subprocess
from pathlib import Path

from common import Failure
from entries import ENTRIES


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def add_common(parser: argparse.ArgumentParser, entry: str) -> None:
    """`entry` is the default."""
    entries = list(dict.fromkeys([*ENTRIES, "both", entry]))
    parser.add_argument("--entry", choices=entries, default=entry, help=f"default: {entry}")
    cores = len(os.sched_getaffinity(0))
    parser.add_argument(
        "--jobs", type=positive, default=cores, metavar="N", help="how many at once"
    )
    parser.add_argument("--no-cache", action="store_true", help="compile afresh")
    parser.add_argument("--verbose", action="store_true", help="say where each ran, and why")


def add_seed(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, help="by default it comes from the git commit")


def entries(arguments: argparse.Namespace) -> list[str]:
    return [arguments.entry] if arguments.entry in ENTRIES else list(ENTRIES)


def seed(arguments: argparse.Namespace) -> int:
    if arguments.seed is not None:
        return int(arguments.seed)
    command = ["git", "-C", str(Path(__file__).parent), "rev-parse", "HEAD"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise Failure(f"give --seed, since git names no commit: {result.stderr.strip()}")
    return int(result.stdout[:7], 16)
