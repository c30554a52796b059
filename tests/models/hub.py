"""Pretrained models from the Hugging Face Hub."""

from pathlib import Path

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError

from common import Failure, cache, say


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
