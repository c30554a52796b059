"""Builds ONNX files."""

from collections.abc import Mapping, Sequence

import onnx

from common import Array


def build(opset: int, signature: str, nodes: Sequence[str], weights: Mapping[str, Array]) -> bytes:
    """The signature and the nodes are in ONNX's text syntax."""
    body = "\n".join(nodes)
    header = f'<ir_version: 8, opset_import: ["": {opset}]>'
    model = onnx.parser.parse_model(f"{header} main {signature} {{ {body} }}")
    for name, array in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.checker.check_model(model)
    return bytes(model.SerializeToString())
