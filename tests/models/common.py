"""What the other modules share."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from numpy.typing import NDArray

Array = NDArray[Any]


class Failure(Exception):
    """An error whose message is all that the user needs."""


def cache(folder: str) -> Path:
    """A folder in the cache that scripts/python.sh chose."""
    path = Path(os.environ["NPU_CACHE_DIR"], folder)
    path.mkdir(parents=True, exist_ok=True)
    return path


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def run_main(name: str, main: Callable[[], bool]) -> NoReturn:
    try:
        sys.exit(0 if main() else 1)
    except (Failure, OSError) as error:
        sys.exit(f"{name}: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
