"""Pretrained models from the Hugging Face Hub."""

from pathlib import Path

import numpy as np
import safetensors
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError

from common import Array, Failure, cache, say


def download(repository: str, file: str) -> Path:
    """Uses the network only if the cache lacks the file."""
    folder = cache("hub")
    try:
        return Path(hf_hub_download(repository, file, cache_dir=folder, local_files_only=True))
    except LocalEntryNotFoundError:
        say(f"downloading {file} of {repository}")
    try:
        return Path(hf_hub_download(repository, file, cache_dir=folder))
    except OSError as error:
        raise Failure(f"cannot download {file} of {repository}: {error}") from error


def bfloat16_weights(repository: str) -> dict[str, Array]:
    """As float32, since NumPy has no such type."""
    weights = {}
    data = download(repository, "model.safetensors").read_bytes()
    for name, tensor in safetensors.deserialize(data):  # type: ignore[no-untyped-call]
        if tensor["dtype"] != "BF16":
            raise Failure(f"{name} of {repository} is {tensor['dtype']}, not BF16")
        bits = np.frombuffer(tensor["data"], np.uint16).astype(np.uint32) << 16
        weights[name] = bits.view(np.float32).reshape(tensor["shape"])
    return weights
