"""A model with its inputs, and their form as text. regressions.txt describes that form."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import bounds
from common import Array, Failure
from entries import Run

DEFAULT_HEADER = '<ir_version: 10, opset_import: ["" : 19, "com.microsoft" : 1]>'
RUN = re.compile(r'^(?:run|error "(.*)") *(?=<)', re.MULTILINE)


@dataclass(frozen=True)
class Inputs:
    feeds: dict[str, Array]
    error: str | None = None


@dataclass(frozen=True)
class Case:
    name: str
    model: onnx.ModelProto
    inputs: list[Inputs]

    def runs(self) -> list[Run]:
        """Asks ONNX Runtime's CPU for the answers."""
        names, runs = [output.name for output in self.model.graph.output], []
        for given in self.inputs:
            expected = bounds.expect(self.model, given.feeds) if given.error is None else []
            check = functools.partial(bounds.compare, names, expected)
            runs.append(Run(given.feeds, check, given.error))
        return runs

    def text(self) -> str:
        opsets = ", ".join(f'"{each.domain}" : {each.version}' for each in self.model.opset_import)
        header = f"<ir_version: {self.model.ir_version}, opset_import: [{opsets}]>"
        lines = [f"case {self.name}", header, onnx.printer.to_text(self.model.graph).strip()]
        for given in self.inputs:
            word = "run" if given.error is None else f'error "{given.error}"'
            lines.append(f"{word} <{', '.join(_tensor(*item) for item in given.feeds.items())}>")
        return re.sub(r" +\n", "\n", "\n".join(lines)) + "\n"

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "case.txt").write_text(self.text())
        onnx.save(self.model, folder / "model.onnx")
        for number, given in enumerate(self.inputs):
            expected = [known.array for known in bounds.expect(self.model, given.feeds)]
            for kind, arrays in ("input", list(given.feeds.values())), ("expected", expected):
                for index, array in enumerate(arrays):
                    np.save(folder / f"run{number}-{kind}{index}.npy", array)


def type_name(array: Array) -> str:
    return str(onnx.TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(array.dtype)).lower())


def _tensor(name: str, array: Array) -> str:
    # ONNX's syntax has a float16 as its bits.
    stored = array.view({"e": np.uint16, "?": np.uint8}.get(array.dtype.char, array.dtype))
    shape = str(list(array.shape)).replace(" ", "") if array.ndim else ""
    return f"{type_name(array)}{shape} {name} = {{{','.join(map(str, stored.flat))}}}"


def _seeded(value: onnx.ValueInfoProto) -> Array:
    tensor = value.type.tensor_type
    shape = [size.dim_value for size in tensor.shape.dim]
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    random = np.random.default_rng([*value.name.encode(), *shape])
    if dtype.kind == "f":
        return np.asarray(random.normal(size=shape), dtype)
    return np.asarray(random.integers(2 if dtype.kind == "b" else 100, size=shape), dtype)


def _feeds(text: str) -> dict[str, Array]:
    graph = onnx.parser.parse_graph(f"inputs () => () {text} {{}}")
    feeds = {value.name: _seeded(value) for value in graph.value_info}
    return feeds | {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}


def parse(text: str) -> Iterator[Case]:
    text = re.sub(r"^#.*\n", "", text, flags=re.MULTILINE)
    before, *parts = re.split(r"^case (\S+)\n", text, flags=re.MULTILINE)
    if before.strip():
        raise Failure(f"expected 'case NAME', not {before.strip().splitlines()[0]!r}")
    for name, body in zip(parts[::2], parts[1::2], strict=True):
        source, *runs = RUN.split(body)
        if not runs:
            raise Failure(f"case {name} has no run")
        try:
            header = "" if source.lstrip().startswith("<") else DEFAULT_HEADER
            model = onnx.parser.parse_model(header + source)
            pairs = zip(runs[::2], runs[1::2], strict=True)
            yield Case(name, model, [Inputs(_feeds(feeds), error) for error, feeds in pairs])
        except onnx.parser.ParseError as error:
            raise Failure(f"case {name}: {error}") from error
