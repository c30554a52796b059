"""Builds the library and its linker with Cargo, and puts them into the wheel."""

import json
import shutil
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.config import BuilderConfig
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

FILES = ("libonnxruntime_ep_radiance.so", "npu-link")


class CargoHook(BuildHookInterface[BuilderConfig]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            raise RuntimeError("the library must lie in the package, so install it without -e")
        if shutil.which("cargo") is None:
            raise RuntimeError("install Rust 1.95 or later, for example with rustup")
        # The scripts' own command, so that one build serves both.
        self._cargo("build", "--release", "--lib", "--bins", "--examples")
        metadata = json.loads(self._cargo("metadata", "--no-deps", "--format-version=1"))
        for name in FILES:
            built = Path(metadata["target_directory"], "release", name)
            build_data["force_include"][str(built)] = f"onnxruntime_ep_radiance/{name}"
        platform = sysconfig.get_platform().replace("-", "_")
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")

    def _cargo(self, *words: str) -> bytes:
        return subprocess.check_output(["cargo", *words, "--locked"], cwd=Path(self.root).parent)
