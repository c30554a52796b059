"""all-MiniLM-L6-v2 by Sentence Transformers, as Xenova exported it to ONNX."""

import functools

import numpy as np
import onnx
from tokenizers import CompiledTokenizer, Tokenizer

import hub
from common import Array

REPOSITORY = "Xenova/all-MiniLM-L6-v2"


def dynamic() -> bytes:
    return hub.download(REPOSITORY, "onnx/model.onnx").read_bytes()


def int8() -> bytes:
    return hub.download(REPOSITORY, "onnx/model_quantized.onnx").read_bytes()


def static(tokens: int) -> bytes:
    model = onnx.load_from_string(dynamic())
    for value in [*model.graph.input, *model.graph.output]:
        batch, sequence = value.type.tensor_type.shape.dim[:2]
        batch.dim_value, sequence.dim_value = 1, tokens
    return bytes(model.SerializeToString())


def encode(sentence: str, pad_to: int = 0) -> list[Array]:
    """The model's inputs: token numbers, attention mask and token types."""
    tokens = _tokenizer().encode(sentence, padding=None, truncation=None)
    rows = np.array([tokens.ids, tokens.attention_mask, tokens.type_ids], np.int64)
    return [row[np.newaxis] for row in np.pad(rows, [(0, 0), (0, max(0, pad_to - len(tokens)))])]


def similarity(first: Array, second: Array) -> float:
    """The cosine between the mean-pooled outputs for two unpadded sentences."""
    a, b = (states[0].mean(axis=0, dtype=np.float64) for states in (first, second))
    return float(a @ b / (np.linalg.norm(a) * np.linalg.norm(b)))


@functools.cache
def _tokenizer() -> CompiledTokenizer:
    return Tokenizer.from_file(str(hub.download(REPOSITORY, "tokenizer.json"))).compile()
