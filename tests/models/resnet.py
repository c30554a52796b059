"""Residual networks: ResNet-18, with the weights that timm trained, and a small seeded one."""

from collections.abc import Mapping

import numpy as np
from safetensors.numpy import load_file

import graph
import hub
from common import Array

SIZE = 224
SMALL_SIZE = 32
STATISTICS = ("weight", "bias", "running_mean", "running_var")


def resnet18() -> bytes:
    return _network(load_file(hub.download("timm/resnet18.a1_in1k", "model.safetensors")), SIZE)


def small() -> bytes:
    random = np.random.default_rng(1)
    weights = {"fc.weight": random.normal(0, 0.25, (10, 16)), "fc.bias": random.normal(0, 1, 10)}
    for convolution, norm, shape in [
        ("conv1", "bn1", (8, 3, 7, 7)),
        ("layer1.0.conv1", "layer1.0.bn1", (8, 8, 3, 3)),
        ("layer1.0.conv2", "layer1.0.bn2", (8, 8, 3, 3)),
        ("layer2.0.conv1", "layer2.0.bn1", (16, 8, 3, 3)),
        ("layer2.0.conv2", "layer2.0.bn2", (16, 16, 3, 3)),
        ("layer2.0.downsample.0", "layer2.0.downsample.1", (16, 8, 1, 1)),
    ]:
        weights[f"{convolution}.weight"] = random.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        for name, mean in zip(STATISTICS, (1, 0, 0, 1), strict=True):
            weights[f"{norm}.{name}"] = random.normal(mean, 0.1, shape[0])
    return _network({name: array.astype(np.float32) for name, array in weights.items()}, SMALL_SIZE)


def image(size: int) -> Array:
    """Seeded noise with the spread of a normalised photograph."""
    return np.random.default_rng(2).standard_normal((1, 3, size, size), np.float32)


def _network(weights: Mapping[str, Array], size: int) -> bytes:
    """Takes the depth and the widths from weights that are named as in timm."""
    nodes: list[str] = []
    used: dict[str, Array] = {}

    def node(operator: str, *inputs: str) -> str:
        used.update({name.replace(".", "_"): weights[name] for name in inputs if name in weights})
        nodes.append(f"v{len(nodes)} = {operator}({', '.join(inputs).replace('.', '_')})")
        return f"v{len(nodes) - 1}"

    def convolve(x: str, convolution: str, norm: str, stride: int) -> str:
        pads = [weights[f"{convolution}.weight"].shape[-1] // 2] * 4
        x = node(f"Conv<pads={pads}, strides={[stride] * 2}>", x, f"{convolution}.weight")
        return node("BatchNormalization", x, *(f"{norm}.{name}" for name in STATISTICS))

    x = node("Relu", convolve("image", "conv1", "bn1", 2))
    x = node("MaxPool<kernel_shape=[3, 3], pads=[1, 1, 1, 1], strides=[2, 2]>", x)
    for block in sorted({name.split(".conv1.")[0] for name in weights if ".conv1." in name}):
        shortcut, stride = x, 1
        if f"{block}.downsample.0.weight" in weights:
            shortcut, stride = convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", 2), 2
        x = node("Relu", convolve(x, f"{block}.conv1", f"{block}.bn1", stride))
        x = node("Relu", node("Add", convolve(x, f"{block}.conv2", f"{block}.bn2", 1), shortcut))
    x = node(
        "Gemm<transB=1>", node("Flatten", node("GlobalAveragePool", x)), "fc.weight", "fc.bias"
    )
    nodes.append(f"logits = Identity({x})")
    classes = len(weights["fc.bias"])
    signature = f"(float[1, 3, {size}, {size}] image) => (float[1, {classes}] logits)"
    return graph.build(17, signature, nodes, used)
