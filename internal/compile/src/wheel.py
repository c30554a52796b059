"""Describes this environment's copy of IREE, for `Wheel` in tools.rs."""

import json
from importlib.metadata import distribution

iree = distribution("iree-base-compiler")
programs = iree.locate_file("iree/compiler/_mlir_libs")
print(json.dumps({"programs": str(programs), "version": iree.version}))
