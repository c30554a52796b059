"""A plain convolutional network, after VGG, with seeded weights."""

import numpy as np

from graph import Builder

SIZE = 112
WIDTHS = (32, 64, 128, 256)
CLASSES = 10


def plain() -> bytes:
    """Each stage has two 3x3 convolutions with ReLU, and halves the image."""
    random, node = np.random.default_rng(3), Builder(17)
    x, channels = "image", 3
    for width in WIDTHS:
        for _ in range(2):
            weights = random.normal(0, (4.5 * channels) ** -0.5, (width, channels, 3, 3))
            x = node("Relu", node("Conv", x, weights, random.normal(0, 0.1, width), pads=[1] * 4))
            channels = width
        x = node("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    features = node("Flatten", node("GlobalAveragePool", x))
    node("Gemm", features, random.normal(0, 0.05, (channels, CLASSES)), to_names=["logits"])
    return node.finish([f"float[1, 3, {SIZE}, {SIZE}] image"], [f"float[1, {CLASSES}] logits"])
