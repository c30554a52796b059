"""Sessions of ONNX Runtime, with the provider and without."""

import functools
import json
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnxruntime as ort
import onnxruntime_ep_radiance as radiance

from common import Array

ERRORS_ONLY = 3


@functools.cache
def devices() -> list[Any]:
    ort.register_execution_provider_library("radiance", radiance.get_library_path())
    return [device for device in ort.get_ep_devices() if device.ep_name == radiance.get_ep_name()]


@dataclass(frozen=True)
class Session:
    inner: Any
    nodes: list[dict[str, Any]]
    """From the provider's report."""

    @property
    def on_device(self) -> int:
        return sum(node["subgraph"] is not None for node in self.nodes)

    def run(self, *inputs: Array) -> list[Any]:
        names = [value.name for value in self.inner.get_inputs()]
        return list(self.inner.run(None, dict(zip(names, inputs, strict=True))))


def on_cpu(model: bytes | Path) -> Session:
    options = ort.SessionOptions()
    options.log_severity_level = ERRORS_ONLY
    return Session(ort.InferenceSession(model, options, providers=["CPUExecutionProvider"]), [])


def on_device(
    model: bytes | Path,
    config: Mapping[str, str] | None = None,
    log_level: int = ERRORS_ONLY,
    **choices: str,
) -> Session:
    """`config` is the session's, and `choices` are the provider's options."""
    options = ort.SessionOptions()
    options.log_severity_level = log_level
    for key, value in (config or {}).items():
        options.add_session_config_entry(key, value)
    with tempfile.TemporaryDirectory(prefix="npu-report-") as scratch:
        report = Path(scratch, "report.json")
        options.add_provider_for_devices(devices(), {"report": str(report), **choices})
        inner = ort.InferenceSession(model, options, enable_fallback=False)
        return Session(inner, json.loads(report.read_text())["nodes"])
