"""The encoder of OpenAI's Whisper, as PyTorch exports it with a dynamic batch."""

from collections.abc import Mapping

import numpy as np
from safetensors import safe_open

import hub
from common import Array
from graph import Builder

# The batch, the mel bands and the frames.
INPUT, SMALL_INPUT = (1, 80, 3000), (2, 3, 10)
PREFIX = "model.encoder."


def tiny() -> bytes:
    with safe_open(hub.download("openai/whisper-tiny", "model.safetensors"), "np") as file:
        names = [name for name in list(file.keys()) if name.startswith(PREFIX)]
        return _encoder({name.removeprefix(PREFIX): file.get_tensor(name) for name in names}, 6)


def small() -> bytes:
    random, width = np.random.default_rng(4), 8
    shapes: dict[str, tuple[int, ...]] = {
        "conv1": (width, SMALL_INPUT[1], 3),
        "conv2": (width, width, 3),
        "embed_positions": (SMALL_INPUT[2] // 2, width),
        "layer_norm": (width,),
        "layers.0.fc1": (4, width),
        "layers.0.fc2": (width, 4),
        "layers.0.final_layer_norm": (width,),
        "layers.0.self_attn_layer_norm": (width,),
    } | {f"layers.0.self_attn.{name}_proj": (width, width) for name in ("q", "k", "v", "out")}
    weights = {}
    for name, shape in shapes.items():
        weights[f"{name}.weight"] = random.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        weights[f"{name}.bias"] = random.normal(0, 0.1, shape[0])
    return _encoder(weights, heads=2)


def features(batch: int, bands: int, frames: int) -> Array:
    """Seeded noise with the range of a log-mel spectrogram, which swells and fades."""
    loudness = 0.4 * np.sin(np.arange(frames) / 15) - np.linspace(0, 0.5, bands)[:, np.newaxis]
    noise = np.random.default_rng(5).normal(0, 0.2, (batch, bands, frames))
    return np.asarray(loudness + noise, np.float32)


def _encoder(weights: Mapping[str, Array], heads: int) -> bytes:
    node = Builder(17)
    places, width = weights["embed_positions.weight"].shape

    def pair(name: str) -> tuple[Array, Array]:
        return weights[f"{name}.weight"], weights[f"{name}.bias"]

    def gelu(x: str) -> str:
        share = node("Add", node("Erf", node("Div", x, 2**0.5)), 1.0)
        return node("Mul", node("Mul", x, share), 0.5)

    def linear(x: str, name: str) -> str:
        y = node("MatMul", x, weights[f"{name}.weight"].T)
        return node("Add", weights[f"{name}.bias"], y) if f"{name}.bias" in weights else y

    def normalise(x: str, name: str) -> str:
        return node("LayerNormalization", x, *pair(name), axis=-1, epsilon=1e-5)

    def attend(x: str, name: str) -> str:
        batch, length = node.size(x, 0), node.size(x, 1)

        def split(y: str, order: list[int]) -> str:
            shape = node.shape(batch, -1, heads, width // heads)
            return node("Transpose", node("Reshape", y, shape), perm=order)

        q = split(node("Mul", linear(x, f"{name}.q_proj"), (width / heads) ** -0.5), [0, 2, 1, 3])
        k = split(linear(x, f"{name}.k_proj"), [0, 2, 3, 1])
        v = split(linear(x, f"{name}.v_proj"), [0, 2, 1, 3])
        mixed = node("MatMul", node("Softmax", node("MatMul", q, k), axis=-1), v)
        rows = node("Transpose", mixed, perm=[0, 2, 1, 3])
        return linear(node("Reshape", rows, node.shape(batch, length, width)), f"{name}.out_proj")

    x = gelu(node("Conv", "input_features", *pair("conv1"), kernel_shape=[3], pads=[1, 1]))
    x = gelu(node("Conv", x, *pair("conv2"), kernel_shape=[3], pads=[1, 1], strides=[2]))
    x = node("Add", node("Transpose", x, perm=[0, 2, 1]), weights["embed_positions.weight"])
    for number in range(sum(name.endswith("fc1.weight") for name in weights)):
        layer = f"layers.{number}"
        x = node(
            "Add", x, attend(normalise(x, f"{layer}.self_attn_layer_norm"), f"{layer}.self_attn")
        )
        hidden = gelu(linear(normalise(x, f"{layer}.final_layer_norm"), f"{layer}.fc1"))
        x = node("Add", x, linear(hidden, f"{layer}.fc2"))
    node("LayerNormalization", x, *pair("layer_norm"), to_names=["last_hidden_state"], axis=-1)
    bands = weights["conv1.weight"].shape[1]
    return node.finish(
        [f"float[batch, {bands}, {2 * places}] input_features"],
        [f"float[batch, {places}, {width}] last_hidden_state"],
    )
