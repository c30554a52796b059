"""MobileNetV3-Small, with the weights that timm trained, as PyTorch exports it; and a seeded stub."""

import logging
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from onnxruntime.quantization import QuantFormat, quantize_static
from safetensors.numpy import load_file

import hub
from common import Array, Failure
from graph import Builder
from resnet import STATISTICS

# Of each stage: the stride of its first block, and its activation.
STAGES = ((2, "Relu"), (2, "Relu"), (2, "HardSwish"), (1, "HardSwish"), (2, "HardSwish"))
MILITARY_UNIFORM = 652
CROP = 448


def photograph(size: int, shift: int = 32) -> Array:
    """The portrait of Grace Hopper that comes with Matplotlib, normalised as for ImageNet."""
    # Here, because it is slow to import.
    from matplotlib import cbook, image

    pixels = image.imread(str(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)))
    crop, step = pixels[2 * shift : 2 * shift + CROP, shift : shift + CROP] / 255, CROP // size
    shrunk = crop.reshape(size, step, size, step, 3).mean(axis=(1, 3))
    normal = (shrunk - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return np.ascontiguousarray(normal.transpose(2, 0, 1)[np.newaxis], np.float32)


@dataclass(frozen=True)
class Network:
    weights: Callable[[], Mapping[str, Array]]
    size: int
    meaning: Callable[[list[Array]], None] | None = None

    def onnx(self, floats: type[np.floating[Any]] = np.float32) -> bytes:
        return _network(self.weights(), self.size, floats)

    def qdq(self) -> bytes:
        """Quantized by ONNX Runtime's tool, on other crops of the photograph."""
        # The tool advises on speed, which does not matter here.
        logging.getLogger().setLevel(logging.ERROR)
        crops = ({"image": photograph(self.size, shift)} for shift in (0, 20, 44, 64))
        reader = SimpleNamespace(get_next=lambda: next(crops, None))
        with tempfile.TemporaryDirectory() as scratch:
            source, result = Path(scratch, "f32.onnx"), Path(scratch, "int8.onnx")
            source.write_bytes(self.onnx())
            quantize_static(source, result, reader, QuantFormat.QDQ, per_channel=True)
            return result.read_bytes()


def _pretrained() -> Mapping[str, Array]:
    return load_file(hub.download("timm/mobilenetv3_small_100.lamb_in1k", "model.safetensors"))


def _sees_a_uniform(logits: list[Array]) -> None:
    seen = np.argsort(-logits[0][0])[:5].tolist()
    if MILITARY_UNIFORM not in seen:
        raise Failure(f"on the CPU, MobileNetV3 sees the classes {seen}, and no military uniform")


def _seeded() -> Mapping[str, Array]:
    random, weights = np.random.default_rng(6), {}
    for name, norm, shape in [
        ("conv_stem", "bn1", (4, 3, 3, 3)),
        ("blocks.3.0.conv_pw", "blocks.3.0.bn1", (8, 4, 1, 1)),
        ("blocks.3.0.conv_dw", "blocks.3.0.bn2", (8, 1, 3, 3)),
        ("blocks.3.0.se.conv_reduce", None, (2, 8, 1, 1)),
        ("blocks.3.0.se.conv_expand", None, (8, 2, 1, 1)),
        ("blocks.3.0.conv_pwl", "blocks.3.0.bn3", (4, 8, 1, 1)),
        ("blocks.5.0.conv", "blocks.5.0.bn1", (8, 4, 1, 1)),
        ("conv_head", None, (8, 8, 1, 1)),
        ("classifier", None, (10, 8)),
    ]:
        weights[f"{name}.weight"] = random.normal(0, 2 * np.prod(shape[1:]) ** -0.5, shape)
        weights[f"{name}.bias"] = random.normal(0, 0.1, shape[0])
        for statistic, mean in zip(STATISTICS, (1, 0, 0, 1), strict=True):
            weights[f"{norm}.{statistic}"] = random.normal(mean, 0.1, shape[0])
    return weights


PRETRAINED, SEEDED = Network(_pretrained, 224, _sees_a_uniform), Network(_seeded, 8)


def _network(weights: Mapping[str, Array], size: int, floats: type[np.floating[Any]]) -> bytes:
    """Takes the blocks and the widths from weights that are named as in timm."""
    node = Builder(17, floats)

    def convolve(x: str, name: str, norm: str | None = None, stride: int = 1) -> str:
        w = weights[f"{name}.weight"]
        if norm:
            scale, bias, mean, variance = (weights[f"{norm}.{each}"] for each in STATISTICS)
            scale = scale / np.sqrt(variance + 1e-5)
            w, bias = w * scale.reshape(-1, 1, 1, 1), bias - mean * scale
        else:
            bias = weights[f"{name}.bias"]
        window = {
            "kernel_shape": w.shape[2:],
            "pads": [w.shape[2] // 2] * 4,
            "strides": [stride] * 2,
        }
        return node("Conv", x, w, bias, group=len(w) if name.endswith("_dw") else 1, **window)

    def excite(x: str, name: str) -> str:
        if f"{name}.conv_reduce.weight" not in weights:
            return x
        y = node("Relu", convolve(node("ReduceMean", x, axes=[2, 3]), f"{name}.conv_reduce"))
        return node("Mul", x, node("HardSigmoid", convolve(y, f"{name}.conv_expand"), alpha=1 / 6))

    x = node("HardSwish", convolve("image", "conv_stem", "bn1", 2))
    for block in sorted(name.partition(".conv_dw")[0] for name in weights if "dw.weight" in name):
        stage, place = map(int, block.split(".")[1:])
        stride, activation = STAGES[stage][0] if place == 0 else 1, STAGES[stage][1]
        if stage == 0:
            y = node(activation, convolve(x, f"{block}.conv_dw", f"{block}.bn1", stride))
            x = convolve(excite(y, f"{block}.se"), f"{block}.conv_pw", f"{block}.bn2")
            continue
        y = node(activation, convolve(x, f"{block}.conv_pw", f"{block}.bn1"))
        y = node(activation, convolve(y, f"{block}.conv_dw", f"{block}.bn2", stride))
        y = convolve(excite(y, f"{block}.se"), f"{block}.conv_pwl", f"{block}.bn3")
        before, after = (weights[f"{block}.{name}.weight"] for name in ("conv_pw", "conv_pwl"))
        x = node("Add", y, x) if stride == 1 and before.shape[1] == len(after) else y
    x = node("HardSwish", convolve(x, "blocks.5.0.conv", "blocks.5.0.bn1"))
    x = node("Flatten", node("HardSwish", convolve(node("GlobalAveragePool", x), "conv_head")))
    w, bias = weights["classifier.weight"], weights["classifier.bias"]
    node("Gemm", x, w, bias, to_names=["logits"], transB=1)
    kind = "float16" if floats is np.float16 else "float"
    return node.finish([f"{kind}[1, 3, {size}, {size}] image"], [f"{kind}[1, {len(w)}] logits"])
