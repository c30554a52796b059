"""Builds ONNX files."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from common import Array


def build(opset: int, signature: str, nodes: Sequence[str], weights: Mapping[str, Array]) -> bytes:
    """The signature and the nodes are in ONNX's text syntax."""
    body = "\n".join(nodes)
    classical = ', "ai.onnx.ml": 3' if "ai.onnx.ml" in body else ""
    header = f'<ir_version: 8, opset_import: ["": {opset}{classical}]>'
    model = onnx.parser.parse_model(f"{header} main {signature} {{ {body} }}")
    for name, array in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.checker.check_model(model)
    return bytes(model.SerializeToString())


Operand = str | Array | float | list[int]


class Builder:
    """Adds nodes as an exporter does. An array becomes an initializer, and a number or a list a
    Constant node."""

    def __init__(self, opset: int, floats: type[np.floating[Any]] = np.float32) -> None:
        self.floats = floats
        self.model = onnx.ModelProto(ir_version=10, opset_import=[helper.make_opsetid("", opset)])

    def operand(self, value: Operand) -> str:
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        array = array.astype(self.floats, copy=False) if array.dtype.kind == "f" else array
        if not isinstance(value, np.ndarray):
            return self("Constant", value=onnx.numpy_helper.from_array(array))
        name = f"weight_{len(self.model.graph.initializer)}"
        self.model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        return name

    def __call__(
        self, operator: str, *operands: Operand, to_names: Sequence[str] = (), **attributes: Any
    ) -> str:
        """Gives the first result. The operator may have a domain and a dot before it."""
        inputs = [self.operand(value) for value in operands]
        domain, _, operator = operator.rpartition(".")
        if all(known.domain != domain for known in self.model.opset_import):
            self.model.opset_import.append(helper.make_opsetid(domain, 1))
        name = f"{operator}_{len(self.model.graph.node)}"
        outputs = to_names or [f"{name}_output"]
        node = helper.make_node(operator, inputs, outputs, name, domain=domain, **attributes)
        self.model.graph.node.append(node)
        return outputs[0]

    def size(self, x: str, axis: int) -> str:
        return self("Gather", self("Shape", x), axis, axis=0)

    def shape(self, *sizes: str | int) -> str:
        parts: list[Operand] = [
            [size] if isinstance(size, int) else self("Unsqueeze", size, [0]) for size in sizes
        ]
        return self("Concat", *parts, axis=0)

    def finish(self, inputs: Sequence[str], outputs: Sequence[str]) -> bytes:
        """Each is a type and a name in ONNX's text syntax."""
        header = onnx.parser.parse_graph(
            f"main ({', '.join(inputs)}) => ({', '.join(outputs)}) {{}}"
        )
        self.model.graph.MergeFrom(header)
        return bytes(self.model.SerializeToString())
