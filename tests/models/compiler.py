"""Calls `npu compile`, and caches its modules."""

import hashlib
import json
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from common import Failure, cache

# Each build of npu makes another module, and one can be 90 MB.
MODULES_KEPT = 3


@dataclass(frozen=True)
class Module:
    file: Path
    function: str


def compile_model(name: str, onnx: bytes, target: Path | None = None) -> Module:
    """Compiles, unless the same npu and the same compiler have had these bytes before."""
    key = hashlib.sha256(onnx)
    key.update(target.read_bytes() if target else b"")
    key.update(Path(shutil.which("npu") or "npu").read_bytes())
    key.update(f"{version('iree-base-compiler')} {version('onnx')}".encode())
    shelf = cache(f"modules/{name}")
    entry = shelf / key.hexdigest()[:16]
    if not entry.exists():
        _compile(name, onnx, target, entry)
    entry.touch()
    for old in sorted(shelf.iterdir(), key=lambda path: -path.stat().st_mtime)[MODULES_KEPT:]:
        shutil.rmtree(old, ignore_errors=True)
    report = json.loads((entry / "report.json").read_text())
    return Module(entry / f"{name}.vmfb", report["functions"][0]["name"])


def _compile(name: str, onnx: bytes, target: Path | None, entry: Path) -> None:
    # An empty folder also keeps the user's models/ and build/ from changing the result.
    with tempfile.TemporaryDirectory(dir=cache("modules"), prefix=".") as scratch:
        Path(scratch, f"{name}.onnx").write_bytes(onnx)
        command = ["npu", "compile", f"{name}.onnx", "--output-dir=out", "--json"]
        command += [f"--target={target}"] if target else []
        result = subprocess.run(command, cwd=scratch, stdout=subprocess.PIPE, check=False)
        output = Path(scratch, "out")
        if result.returncode != 0:
            logs = [log.replace(cache("modules") / log.name) for log in output.glob("*.log")]
            raise Failure(f"cannot compile {name}" + "".join(f"; see {log}" for log in logs))
        (output / f"{name}.mlir").unlink()
        (output / "report.json").write_bytes(result.stdout)
        try:
            output.rename(entry)
        except OSError:
            # Another run may have got there first.
            if not entry.exists():
                raise
