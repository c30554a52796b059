"""What ONNX's node tests leave out: extreme values, rare attributes and dynamic sizes.

Each line is one node, and all of a test's share one model, so that it is compiled once.
"""

import unittest

import numpy as np
import onnx

import provider

FLOATS = [0, -0.0, 1e-30, -1e-6, 0.5, -0.5, 1, 1.5, 2.5, -2.5, -3, 7, 20, -20, 90, -110, 3e9, -1e30]
SPECIAL = [np.inf, -np.inf, np.nan]
NUMBERS = {"minus": -1, "zero": 0, "one": 1, "two": 2, "three": 3, "far": 2**62, "back": -(2**62)}
TYPES = {"f": 1, "B": 2, "b": 3, "h": 5, "i": 6, "l": 7, "?": 9, "d": 11}


def noise(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(np.float32)


def each(operators, inputs):
    return [f"{operator}({inputs})" for operator in operators.split()]


class Operators(unittest.TestCase):
    def compare(self, lines, inputs, constants=None, dynamic="", rtol=1e-4, atol=1e-5):
        """The first size of the inputs that `dynamic` names is left open."""
        body = "\n".join(f"y{number} = {line}" for number, line in enumerate(lines))
        model = onnx.parser.parse_model(
            f'<ir_version: 10, opset_import: ["": 21]> g () => () {{{body}}}'
        )
        for name, value in inputs.items():
            shape = ["n", *value.shape[1:]] if name in dynamic.split() else value.shape
            model.graph.input.append(
                onnx.helper.make_tensor_value_info(name, TYPES[value.dtype.char], shape)
            )
        lists = {name: np.array([value]) for name, value in NUMBERS.items()}
        for name, value in (lists | (constants or {})).items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
        model.graph.output.extend(onnx.ValueInfoProto(name=f"y{n}") for n in range(len(lines)))

        session = provider.on_device(model.SerializeToString())
        for node in session.nodes:
            with self.subTest(node["name"]):
                self.assertIsNone(node["reason"])
        sides = (
            side.run(*inputs.values())
            for side in (session, provider.on_cpu(model.SerializeToString()))
        )
        for line, found, expected in zip(lines, *sides, strict=True):
            with self.subTest(line):
                if expected.dtype.kind == "f":
                    np.testing.assert_allclose(found, expected, rtol, atol, strict=True)
                else:
                    np.testing.assert_array_equal(found, expected, strict=True)

    def test_extreme_floats(self):
        x = np.array(FLOATS + SPECIAL, np.float32)
        unary = "Abs Neg Relu Ceil Floor Round Sqrt Reciprocal IsNaN Exp Log Erf Tanh"
        lines = each(unary + " Sigmoid LeakyRelu Elu Selu HardSigmoid ThresholdedRelu", "x")
        lines += each("HardSwish Gelu Softmax LogSoftmax", "finite")
        lines += each("Add Sub Mul Div Equal Less GreaterOrEqual PRelu", "square, x")
        lines += each("Max Min", "finite, second")
        lines += ["Pow(x, second)", "Pow(x, third)", "Clip(finite, second, third)", "Cast<to=9>(x)"]
        lines += ["Cast<to=11>(x)", "Cast<to=7>(small)", "Cast<to=3>(small)"]
        inputs = {"x": x, "finite": x[: len(FLOATS)], "square": np.tile(x[:, None], len(x))}
        constants = {"second": np.float32(2), "third": np.float32(3)}
        self.compare(lines, inputs | {"small": x[:16]}, constants)

    def test_integers(self):
        wide = np.array(
            [0, 1, -1, 7, -7, 2**24 + 1, 2**31 - 1, -(2**31) + 1, 2**40 + 1, -(2**53) - 1]
        )
        inputs = {"a": wide, "b": np.array([3, -2, 5, 2, 2, -3, 7, 11, 2**33 + 1, 3])}
        inputs |= {"c": wide.astype(np.int32), "d": inputs["b"].astype(np.int32)}
        inputs |= {"u": np.array([0, 1, 127, 128, 255], np.uint8), "t": wide > 0}
        binary = "Add Sub Mul Div Max Min Equal Less Greater BitwiseAnd BitwiseXor MatMul"
        lines = each(binary, "a, b") + each(binary, "c, d") + ["Where(t, a, b)", "CumSum(a, axis)"]
        for name in "ac":
            lines += each("Abs Sign BitwiseNot ReduceMax ReduceMin ArgMax ArgMin", name)
        lines += [f"Cast<to={to}>({name})" for to in (1, 2, 3, 6, 7, 9, 11) for name in "acut"]
        lines += [
            "ReduceSum(d)",
            "Range(start, end, step)",
            "Range(end, start, step)",
            "Gather(u, indices)",
        ]
        inputs |= {"start": np.array(-2), "end": np.array(9)}
        self.compare(
            lines,
            inputs,
            {"axis": np.array(0), "step": np.array(3), "indices": np.array([[-1, 3]])},
            rtol=0,
            atol=0,
        )

    def test_quantized(self):
        inputs = {"x": noise(5, 8) * 40, "u": np.arange(0, 240, 6, np.uint8).reshape(5, 8)}
        constants = {"scale": np.float32(0.5), "u0": np.uint8(200), "s0": np.int8(-3)}
        constants |= {"w": (noise(8, 3) * 50).astype(np.int8), "v": np.full((8, 3), 250, np.uint8)}
        lines = [
            "QuantizeLinear(x, scale, u0)",
            "QuantizeLinear(x, scale, s0)",
            "QuantizeLinear(x, scale)",
        ]
        lines += ["DequantizeLinear(u, scale, u0)", "DequantizeLinear(u, scale)"]
        lines += ["MatMulInteger(u, v, u0, u0)", "MatMulInteger(u, w, u0, s0)"]
        self.compare(lines, inputs, constants)

    def test_windows(self):
        constants = {"w": noise(6, 4, 3, 2), "g": noise(6, 2, 3, 3), "d": noise(4, 1, 3, 3)}
        constants |= {"b": noise(6), "w1": noise(3, 4, 3)}
        lines = [
            "Conv<pads=[0, 1, 2, 0], strides=[2, 1], dilations=[1, 2]>(x, w, b)",
            'Conv<auto_pad="SAME_UPPER", strides=[2, 3]>(x, w)',
            'Conv<auto_pad="SAME_LOWER">(x, w)',
            "Conv<group=2, pads=[1, 1, 1, 1]>(x, g, b)",
            "Conv<group=4, strides=[2, 2], pads=[1, 0, 0, 1]>(x, d)",
            "Conv<pads=[2, 1], strides=[2]>(line, w1)",
            *each("GlobalAveragePool GlobalMaxPool", "x"),
        ]
        for pool in ("MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1, "):
            lines.append(pool + "kernel_shape=[3, 3], pads=[1, 1, 1, 1], strides=[2, 2]>(x)")
            if pool != "MaxPool<":
                lines.append(pool + "kernel_shape=[3, 2], pads=[1, 0, 2, 1], strides=[2, 1]>(x)")
                lines.append(
                    pool + 'kernel_shape=[2, 3], auto_pad="SAME_UPPER", strides=[2, 2]>(x)'
                )
            lines.append(pool + "kernel_shape=[3], pads=[1, 1]>(line)")
        for dynamic in ("", "x line"):
            inputs = {"x": noise(2, 4, 7, 8) - 3, "line": noise(2, 4, 9)}
            self.compare(lines, inputs, constants, dynamic, atol=1e-4)

    def test_shapes_and_reductions(self):
        constants = {
            "pads": np.array([0, 1, 3, 2, 0, 1]),
            "ends": np.array([0, -1]),
            "w": noise(5, 4),
        }
        constants |= {
            "times": np.array([2, 1, 3]),
            "large": np.array([2, 1, 4, 1]),
            "k": np.array(-1),
        }
        constants |= {"gain": noise(5), "channels": noise(4), "flat": np.array([0, -1])}
        lines = ["Slice(x, one, far, two, two)", "Slice(x, back, minus, zero)"]
        lines += ["Pad(x, pads)", "Tile(x, times)", "Expand(x, large)"]
        lines += [
            "Reshape(x, flat)",
            "Flatten<axis=-1>(x)",
            "Transpose(x)",
            "Unsqueeze(x, ends)",
            "Size(x)",
        ]
        lines += [
            "Concat<axis=0>(x, x)",
            "Shape<start=-2>(x)",
            "Trilu<upper=0>(x, k)",
            "CumSum(x, k)",
        ]
        lines += ["MatMul(x, w)", "Softmax<axis=0>(x)", "ArgMin<axis=0, keepdims=0>(x)"]
        lines += [
            "LayerNormalization(x, gain, gain)",
            "InstanceNormalization(x, channels, channels)",
        ]
        reductions = "ReduceSum ReduceMean ReduceMax ReduceMin ReduceL1 ReduceL2 ReduceSumSquare"
        lines += each(reductions, "x, ends") + each("ReduceMean<keepdims=0> ReduceMax", "x")
        for dynamic in ("", "x"):
            self.compare(lines, {"x": noise(3, 4, 5) + 2}, constants, dynamic, atol=1e-4)

    def test_products(self):
        inputs = {"a": noise(5, 3), "t": noise(3, 5), "batch": noise(5, 1, 2, 3)}
        constants = {
            "w": noise(3, 4),
            "v": noise(4, 3),
            "row": noise(4),
            "one_": np.float32(2),
            "many": noise(6, 3, 4),
        }
        lines = ["Gemm(a, w)", "Gemm<transB=1>(a, v, row)", "Gemm<alpha=0.5, beta=3.0>(a, w, one_)"]
        lines += [
            "Gemm<transA=1, transB=1, beta=0.0>(t, v, row)",
            "MatMul(batch, many)",
            "MatMul(a, many)",
        ]
        for dynamic in ("", "a batch"):
            self.compare(lines, inputs, constants, dynamic)
