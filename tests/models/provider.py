"""Sessions of ONNX Runtime, with the provider and without."""

import functools
import json
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnxruntime as ort

from common import Array

ERRORS_ONLY, FATAL_ONLY = 3, 4


@functools.cache
def devices() -> list[Any]:
    # Here, so that the checks of `npu compile` need no provider.
    import onnxruntime_ep_radiance as radiance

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


def on_cpu(model: bytes | Path, threads: int = 0) -> Session:
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = ERRORS_ONLY, threads
    return Session(ort.InferenceSession(model, options, providers=["CPUExecutionProvider"]), [])


def on_device(
    model: bytes | Path,
    config: Mapping[str, str] | None = None,
    log_level: int = ERRORS_ONLY,
    **choices: str,
) -> Session:
    """`config` is the session's, and `choices` are the provider's options."""
    settings = ort.SessionOptions()
    settings.log_severity_level = log_level
    for key, value in (config or {}).items():
        settings.add_session_config_entry(key, value)
    return with_options(model, settings, choices)


def with_options(model: bytes | Path, settings: Any, choices: Mapping[str, str]) -> Session:
    with tempfile.TemporaryDirectory(prefix="npu-report-") as scratch:
        report = Path(scratch, "report.json")
        settings.add_provider_for_devices(devices(), {"report": str(report), **choices})
        inner = ort.InferenceSession(model, settings, enable_fallback=False)
        return Session(inner, json.loads(report.read_text())["nodes"])


def options(is_optimised: bool) -> Any:
    """For a small model, whose errors the caller reports."""
    settings = ort.SessionOptions()
    settings.log_severity_level, settings.intra_op_num_threads = FATAL_ONLY, 1
    if not is_optimised:
        settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return settings


def reference(model: bytes, is_optimised: bool = False) -> Any:
    """A session of a small model on the CPU."""
    return ort.InferenceSession(
        model, options(is_optimised), providers=["CPUExecutionProvider"], enable_fallback=False
    )
