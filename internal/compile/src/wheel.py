"""Describes this environment's copy of IREE, for `Wheel` in tools.rs."""

import json
from importlib.metadata import distribution, distributions

iree = distribution("iree-base-compiler")
programs = iree.locate_file("iree/compiler/_mlir_libs")
versions = [package.version for package in (iree, *distributions(name="onnx"))]
print(json.dumps({"programs": str(programs), "versions": versions}))
