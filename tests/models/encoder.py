"""A small seeded transformer layer with MiniLM's operators, opset and dynamic length."""

import logging
import tempfile
from pathlib import Path

import numpy as np
from onnxruntime.quantization import quantize_dynamic

import graph
from common import Array

# The compiler unrolls whole tiles, so wider layers take it many times as long.
WORDS, WIDTH, HEADS, HIDDEN = 100, 8, 2, 4


def dynamic() -> bytes:
    random = np.random.default_rng(3)
    floats = {
        "words": random.normal(0, 1, (WORDS, WIDTH)),
        "scale": np.array((WIDTH / HEADS) ** -0.5),
        "one": np.array(1),
        "two": np.array(2),
        "root_two": np.array(2**0.5),
        "epsilon": np.array(1e-12),
    }
    nodes = ["x = Gather(words, tokens)"]

    def linear(y: str, x: str, rows: int = WIDTH, columns: int = WIDTH) -> None:
        floats[f"{y}_w"] = random.normal(0, rows**-0.5, (rows, columns))
        floats[f"{y}_b"] = random.normal(0, 0.1, columns)
        nodes.append(f"{y}_0 = MatMul({x}, {y}_w) {y} = Add({y}_0, {y}_b)")

    def add_and_normalise(y: str, a: str, b: str) -> None:
        nodes.append(f"""
            {y}_0 = Add({a}, {b})     {y}_1 = ReduceMean<axes=[-1]>({y}_0)
            {y}_2 = Sub({y}_0, {y}_1) {y}_3 = Pow({y}_2, two)
            {y}_4 = ReduceMean<axes=[-1]>({y}_3) {y}_5 = Add({y}_4, epsilon)
            {y}_6 = Sqrt({y}_5)       {y} = Div({y}_2, {y}_6)""")

    for y, order in [("q", [0, 2, 1, 3]), ("k", [0, 2, 3, 1]), ("v", [0, 2, 1, 3])]:
        linear(y, "x")
        nodes.append(f"{y}_1 = Reshape({y}, split) {y}_heads = Transpose<perm={order}>({y}_1)")
    nodes.append("""
        scores = MatMul(q_heads, k_heads) scaled = Mul(scores, scale)
        shares = Softmax<axis=3>(scaled)  mixed = MatMul(shares, v_heads)
        rows = Transpose<perm=[0, 2, 1, 3]>(mixed) joined = Reshape(rows, join)""")
    linear("attended", "joined")
    add_and_normalise("middle", "x", "attended")
    linear("up", "middle", columns=HIDDEN)
    nodes.append("""
        g_0 = Div(up, root_two) g_1 = Erf(g_0) g_2 = Add(g_1, one)
        g_3 = Mul(up, g_2)      gelu = Div(g_3, two)""")
    linear("down", "gelu", rows=HIDDEN)
    add_and_normalise("states", "middle", "down")

    weights: dict[str, Array] = {name: array.astype(np.float32) for name, array in floats.items()}
    weights["split"] = np.array([1, -1, HEADS, WIDTH // HEADS], np.int64)
    weights["join"] = np.array([1, -1, WIDTH], np.int64)
    signature = f"(int64[1, length] tokens) => (float[1, length, {WIDTH}] states)"
    return graph.build(11, signature, nodes, weights)


def int8() -> bytes:
    """Quantized by the same tool as MiniLM's int8 file."""
    # The tool advises on speed, which does not matter here.
    logging.getLogger().setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        source, result = Path(scratch, "f32.onnx"), Path(scratch, "int8.onnx")
        source.write_bytes(dynamic())
        quantize_dynamic(source, result)
        return result.read_bytes()


def tokens(length: int) -> Array:
    return np.random.default_rng(length).integers(WORDS, size=(1, length))
