"""Each kind of dispatch fills its lanes, is right, and keeps to what the chip's caches allow."""

import json
import subprocess
import tempfile
import unittest
from pathlib import Path

import numpy as np

import graph
import provider

RELEASED_TARGET = Path(__file__).resolve().parents[1] / "released/1/tuned.yaml"
LEAST_LANES = 0.85
TYPES = {"float": np.float32, "float16": np.float16, "int8": np.int8, "uint8": np.uint8}

# The nodes that give `y`, and the type and the sizes of each input. A size below 0 is dynamic.
CASES = {
    "elementwise": ("s = Sigmoid(a) y = Mul(s, b)", ("float", 37, 301), ("float", 301)),
    "dynamic": ("s = Tanh(a) y = Add(s, b)", ("float", -37, -301), ("float", -37, 1)),
    "transpose": ("y = Transpose(a)", ("float16", 96, 75)),
    "rows": ("y = ReduceSum(a, last)", ("float", 21, 700)),
    "columns": ("y = ReduceMax<axes = [0]>(a)", ("float", -50, 333)),
    "softmax": ("y = Softmax(a)", ("float", -19, -500)),
    "pooling": ("y = MaxPool<kernel_shape = [3, 3], strides = [2, 2]>(a)", ("float", 1, 8, 65, 65)),
    "depthwise": (
        "y = Conv<group = 24, pads = [1, 1, 1, 1]>(a, b)",
        ("float", 1, 24, 32, 32),
        ("float", 24, 1, 3, 3),
    ),
    "convolution": ("y = Conv(a, b)", ("float", 2, 5, 19, 19), ("float", 48, 5, 3, 3)),
    "product": ("y = MatMul(a, b)", ("float", 29, 75), ("float", 75, 107)),
    "dynamic product": ("y = MatMul(a, b)", ("float", 3, -15, -53), ("float", 3, -53, -125)),
    "vector product": ("y = Gemm<transB = 1>(a, b)", ("float", 1, 640), ("float", 50, 640)),
    "int8 product": ("y = MatMulInteger(a, b)", ("uint8", -23, 600), ("uint8", 600, 96)),
}


def signature(name, kind, *sizes):
    return f"{kind}[{', '.join(f'n{-size}' if size < 0 else str(size) for size in sizes)}] {name}"


class Lanes(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def call(self, *words):
        result = subprocess.run(words, cwd=self.folder, capture_output=True, text=True, check=False)
        self.assertEqual(result.returncode, 0, result.stderr)
        return result.stdout

    def lanes_in_use(self, case, *flags):
        (nodes, *inputs), random = CASES[case], np.random.default_rng(1)
        arrays = [
            random.integers(0, 256, np.abs(sizes)).astype(TYPES[kind])
            if "int" in kind
            else random.standard_normal(np.abs(sizes)).astype(TYPES[kind])
            for kind, *sizes in inputs
        ]
        arguments = ", ".join(
            signature(name, *kind) for name, kind in zip("ab", inputs, strict=False)
        )
        result = "int32" if "int" in inputs[0][0] else inputs[0][0]
        rank = ", ".join("?" * (len(inputs[0]) - 1))
        constants = {"last": np.array([-1])} if "last" in nodes else {}
        model = graph.build(17, f"({arguments}) => ({result}[{rank}] y)", [nodes], constants)
        (self.folder / "m.onnx").write_bytes(model)
        self.call("npu", "compile", "m.onnx", "--output-dir=.", "--no-cache", *flags)

        words = ["radiance-run-module", "--module=m.vmfb", "--output=@y.npy"]
        for index, array in enumerate(arrays):
            np.save(self.folder / f"{index}.npy", array)
            words.append(f"--input=@{index}.npy")
        [expected] = provider.on_cpu(model).run(*arrays)
        for device in "radiance://direct?check=1&clusters=2", "radiance://direct":
            report = self.call("npu", "profile", "--json", "--", *words, f"--device={device}")
            slack = 0 if result == "int32" else 1e-4
            np.testing.assert_allclose(np.load(self.folder / "y.npy"), expected, slack, slack)
        kernels = json.loads(report[report.index("{") :])["kernels"]
        lanes, warps = (
            sum(kernel["counters"][name] for kernel in kernels)
            for name in ("lane_instructions", "warp_instructions")
        )
        return lanes / warps / 16

    def test_each_kind_of_dispatch(self):
        for case in CASES:
            with self.subTest(case):
                self.assertGreater(self.lanes_in_use(case), LEAST_LANES)

    def test_a_target_file_of_the_first_release_still_gives_right_code(self):
        for case in "softmax", "convolution", "dynamic product":
            with self.subTest(case):
                self.assertGreater(self.lanes_in_use(case, f"--target={RELEASED_TARGET}"), 1 / 16)
