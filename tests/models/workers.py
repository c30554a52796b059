"""Does each task in a process of its own, so that a crash or a hang ends only that task."""

import collections
import contextlib
import multiprocessing
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from tempfile import TemporaryFile
from typing import IO, Any, TypeVar

SECONDS = 300
Task = TypeVar("Task")
Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Crash:
    cause: str


def _work(work: Callable[[Task], Answer], task: Task, answer: Connection, log: IO[bytes]) -> None:
    os.setpgid(0, 0)
    os.dup2(log.fileno(), sys.stderr.fileno())
    signal.alarm(SECONDS)
    try:
        answer.send(work(task))
    except Exception:  # noqa: BLE001 - The parent reports it.
        traceback.print_exc()
        sys.exit(1)


def _end(process: BaseProcess) -> None:
    """Its group has any compiler that it started."""
    assert process.pid
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.join()


def _crash(status: int | None, log: IO[bytes]) -> Crash:
    if status == -signal.SIGALRM:
        return Crash(f"no end after {SECONDS} s")
    log.seek(0)
    return Crash(f"status {status}: {log.read()[-600:].decode(errors='replace').strip()}")


def each(
    work: Callable[[Task], Answer], tasks: Iterable[Task], jobs: int
) -> Iterator[tuple[Task, Answer | Crash]]:
    """Gives the answers as they come."""
    context, waiting = multiprocessing.get_context("fork"), collections.deque(tasks)
    running: dict[Any, tuple[Task, BaseProcess, IO[bytes]]] = {}
    try:
        while waiting or running:
            while waiting and len(running) < jobs:
                task, (ours, theirs) = waiting.popleft(), context.Pipe(duplex=False)
                log: IO[bytes] = TemporaryFile()  # noqa: SIM115 - Closed with the answer.
                started = context.Process(target=_work, args=(work, task, theirs, log))
                started.start()
                theirs.close()
                running[ours] = task, started, log
            for pipe in wait(running):
                assert isinstance(pipe, Connection)
                task, process, log = running[pipe]
                with pipe, log:
                    answers = []
                    with contextlib.suppress(EOFError):
                        answers.append(pipe.recv())
                    process.join()
                    _end(running.pop(pipe)[1])
                    is_sound = answers and process.exitcode == 0
                    yield task, answers[0] if is_sound else _crash(process.exitcode, log)
    finally:
        for _, process, _ in running.values():
            _end(process)
