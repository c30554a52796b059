"""MLIR that users write or import themselves, in the forms that stock IREE gets wrong."""

import subprocess
import tempfile
import unittest
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from onnx import numpy_helper

from test_lanes import RELEASED_TARGET

SHARES = """
func.func @main(%x: tensor<2x5x4xf32>, %y: tensor<2x4x5xf32>) -> tensor<2x5x5xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %sums = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [2]
    : (tensor<2x5x4xf32>, tensor<f32>) -> tensor<2x5xf32>
  %spread = stablehlo.broadcast_in_dim %sums, dims = [0, 1] : (tensor<2x5xf32>) -> tensor<2x5x4xf32>
  %shares = stablehlo.divide %x, %spread : tensor<2x5x4xf32>
  %product = stablehlo.dot_general %shares, %y, batching_dims = [0] x [0],
    contracting_dims = [2] x [1] : (tensor<2x5x4xf32>, tensor<2x4x5xf32>) -> tensor<2x5x5xf32>
  return %product : tensor<2x5x5xf32>
}"""

SHARED_START = """
func.func @main(%a: tensor<2xf32>, %b: tensor<2xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %sum = stablehlo.add %b, %b : tensor<2xf32>
  %first = stablehlo.concatenate %a, %b, dim = 0 : (tensor<2xf32>, tensor<2xf32>) -> tensor<4xf32>
  %next = stablehlo.concatenate %a, %sum, dim = 0 : (tensor<2xf32>, tensor<2xf32>) -> tensor<4xf32>
  return %first, %next : tensor<4xf32>, tensor<4xf32>
}"""

RESOURCE = """
func.func @main(%x: tensor<9x4xf32>) -> tensor<9x4xf32> {
  %weights = arith.constant dense_resource<w> : tensor<4xf32> loc("v2")
  %spread = stablehlo.broadcast_in_dim %weights, dims = [1] : (tensor<4xf32>) -> tensor<9x4xf32>
  %scaled = stablehlo.multiply %x, %spread : tensor<9x4xf32> loc("v2")
  return %scaled : tensor<9x4xf32>
}
{-# dialect_resources: { builtin: { w: "0x040000000000803F000000400000404000008040" } } #-}"""

CROPPED = """<ir_version: 10, opset_import: ["" : 19, "com.microsoft" : 1]>
crop (float[n,4] x, bool c) => (float[n,3] y, float[n,4] z)
   <int64[4] pads = {0, -2, 0, 1}, float[4] scales = {1, -2.5, 1e-9, inf}, bool[4] kept = {1, 0, 1, 1}> {
   y = Pad<mode = "constant">(x, pads, "")
   z = If(c) <then_branch = one () => (float[n,4] p) { p = com.microsoft.QuickGelu<alpha = 1.5>(x) },
      else_branch = other () => (float[n,4] q) { s = Mul(x, scales) q = Where(kept, s, x) }>
}"""


class GivenMlir(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.file = self.folder / "given.mlir"

    def _start(self, *words: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(words, cwd=self.folder, capture_output=True, text=True, check=False)

    def _do(self, *words: str) -> None:
        result = self._start(*words)
        self.assertEqual(result.returncode, 0, result.stderr)

    def _expect(self, inputs: list[Any], expected: list[Any], *flags: str) -> None:
        extra = (it if it.startswith("--target") else f"--iree-compile-arg={it}" for it in flags)
        self._do("npu", "compile", "given.mlir", "--output-dir=.", "--no-cache", *extra)
        words = ["radiance-run-module", "--device=radiance", "--module=given.vmfb"]
        for index, array in enumerate(inputs):
            np.save(self.folder / f"in{index}.npy", array)
            words.append(f"--input=@in{index}.npy")
        self._do(*words, *(f"--output=@out{index}.npy" for index in range(len(expected))))
        for index, array in enumerate(expected):
            np.testing.assert_allclose(np.load(self.folder / f"out{index}.npy"), array, 1e-5)

    def _import(self) -> onnx.ModelProto:
        model = onnx.parser.parse_model(CROPPED)
        for tensor in model.graph.initializer:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor), tensor.name))
        onnx.save(model, self.folder / "model.onnx")
        self._do("iree-import-onnx", "model.onnx", "-o", "given.mlir")
        return model

    def test_rows_that_do_not_fill_a_tile_are_packed_rightly(self) -> None:
        self.file.write_text(SHARES)
        x, y = (np.arange(40, dtype=np.float32).reshape(shape) for shape in [(2, 5, 4), (2, 4, 5)])
        for flags in [], [f"--target={RELEASED_TARGET}"]:
            self._expect([x, y], [x / x.sum(2, keepdims=True) @ y], *flags)

    def test_small_weights_in_resources_and_flags_for_printing_change_nothing(self) -> None:
        self.file.write_text(RESOURCE)
        x = np.arange(36, dtype=np.float32).reshape(9, 4)
        for flags in [], ["--mlir-use-nameloc-as-prefix"]:
            self._expect([x], [x * [1, 2, 3, 4]], *flags)

    def test_two_updates_of_one_tensor_stay_apart(self) -> None:
        self.file.write_text(SHARED_START)
        run = list(np.array([[1, 2], [3, 4]], np.float32)), [[1, 2, 3, 4], [1, 2, 6, 8]]
        self._expect(*run)
        self._expect(*run, "--mlir-print-op-generic")
        self._do("npu", "compile", "given.mlir", "--output-dir=.", "--compile-to=flow")
        (self.folder / "given_flow.mlir").replace(self.file)
        self._expect(*run, "--compile-from", "flow")

    def test_the_onnx_dialect_goes_through_the_import(self) -> None:
        session = ort.InferenceSession(self._import().SerializeToString())
        text, x = self.file.read_text(), np.arange(1, 9, dtype=np.float32).reshape(2, 4)
        for choice, saved in (True, text), (False, "\ufeff" + text.replace("\n", "\r\n")):
            self.file.write_bytes(saved.encode())
            feeds = {"x": x, "c": np.array(choice)}
            self._expect(list(feeds.values()), session.run(None, feeds))
            self.assertEqual(self.file.read_bytes(), saved.encode())

    def test_what_the_import_cannot_read_in_that_dialect_is_refused(self) -> None:
        self._import()
        text = self.file.read_text()
        self.assertIn("itself", self._start("npu", "import", "given.mlir", "-ogiven.mlir").stderr)
        for changed, cause in [
            (text.replace("onnx.Pad", "onnx.Det"), "Det): the operator is not supported"),
            (text.replace('torch.operator "onnx.Mul"', "torch.aten.mul"), "torch.aten.mul"),
            (text[:-60], "cut short"),
            (text.replace("com.microsoft =", "own ="), 'domain "own"'),
            (self._start("iree-opt", "--mlir-print-op-generic", "given.mlir").stdout, "generic"),
        ]:
            self.file.write_text(changed)
            self.assertIn(cause, self._start("npu", "compile", "given.mlir").stderr)
