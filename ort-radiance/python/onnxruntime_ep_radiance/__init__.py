"""A plugin execution provider that lets ONNX Runtime use the Radiance accelerator."""

from pathlib import Path

__all__ = ["get_ep_name", "get_ep_names", "get_library_path"]


def get_library_path() -> str:
    """What to give `onnxruntime.register_execution_provider_library`."""
    return str(Path(__file__).with_name("libonnxruntime_ep_radiance.so"))


def get_ep_name() -> str:
    """The `ep_name` of its devices in `onnxruntime.get_ep_devices`."""
    return "RadianceExecutionProvider"


def get_ep_names() -> list[str]:
    """The same, as ONNX Runtime's convention for plugin packages has it."""
    return [get_ep_name()]
