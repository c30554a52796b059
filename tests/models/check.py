"""Runs models on a device, and compares the results with ONNX Runtime's."""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import onnxruntime

import device
import encoder
import minilm
import resnet
from common import Array, Failure, run_main
from compiler import compile_model

MAX_ERROR = 1e-3
MIN_COSINE = 0.99
# The program that the manual gives users.
RUNNER = "radiance-run-module"

# 4, 13 and 32 tokens.
SENTENCES = [
    "Hello world",
    "The quick brown fox jumps over the lazy dog again.",
    (
        "An accelerator team needs a driver, a library and a runtime long before it has reliable "
        "silicon, and so it tests them all on a model."
    ),
]


@dataclass(frozen=True)
class Model:
    onnx: Callable[[], bytes]
    inputs: Callable[[], list[list[Array]]]
    is_int8: bool = False


def _lengths() -> list[list[Array]]:
    return [[encoder.tokens(length)] for length in (1, 7, 32)]


def _sentences() -> list[list[Array]]:
    return [minilm.encode(sentence) for sentence in SENTENCES]


SETS = {
    "small": {
        "small-resnet": Model(resnet.small, lambda: [[resnet.image(resnet.SMALL_SIZE)]]),
        "small-encoder": Model(encoder.dynamic, _lengths),
        "small-encoder-int8": Model(encoder.int8, _lengths, is_int8=True),
    },
    "real": {
        "resnet18": Model(resnet.resnet18, lambda: [[resnet.image(resnet.SIZE)]]),
        "minilm": Model(lambda: minilm.static(32), lambda: [minilm.encode(SENTENCES[1], 32)]),
        "minilm-dynamic": Model(minilm.dynamic, _sentences),
        "minilm-int8": Model(minilm.int8, _sentences, is_int8=True),
    },
}
MODELS = SETS["small"] | SETS["real"]


@dataclass(frozen=True)
class Case:
    name: str
    call: device.Call
    expected: Array


def prepare(name: str) -> Iterator[Case]:
    onnx = MODELS[name].onnx()
    module = compile_model(name, onnx)
    reference = onnxruntime.InferenceSession(onnx, providers=["CPUExecutionProvider"])
    names = [value.name for value in reference.get_inputs()]
    for inputs in MODELS[name].inputs():
        [expected] = reference.run(None, dict(zip(names, inputs, strict=True)))
        yield Case(name, device.Call(module, inputs), expected)


def judge(output: Array, expected: Array, is_int8: bool) -> tuple[bool, str]:
    """Whether the output passes, and the figure. A NaN fails either comparison."""
    if (output.shape, output.dtype) != (expected.shape, expected.dtype):
        return False, f"{output.dtype}{output.shape}, not {expected.dtype}{expected.shape}"
    if is_int8:
        # A last-bit difference can move a value to the next step, so elements are not compared.
        cosine = minilm.similarity(output, expected)
        return cosine >= MIN_COSINE, f"cosine {cosine:.5f}"
    error = float(np.abs(output - expected).max())
    return error <= MAX_ERROR, f"error {error:.1e}"


def report(case: Case, result: device.Result | Failure) -> bool:
    if isinstance(result, Failure):
        passed, details = False, str(result)
    else:
        passed, figure = judge(result.output, case.expected, MODELS[case.name].is_int8)
        details = f"{figure:15} {result.seconds:6.1f} s"
    shape = "x".join(map(str, case.call.inputs[0].shape))
    print(f"{'pass' if passed else 'FAIL'}  {case.name:19} {shape:12} {details}", flush=True)
    return passed


def main() -> bool:
    parser = argparse.ArgumentParser(
        prog="scripts/models",
        usage="%(prog)s [--vm | --arch ARCH [--bus BUS] | URI] [NAME...]",
        description=f"{__doc__} The default URI is radiance://direct.",
    )
    device.add_guest_option(parser)
    sets = "; ".join(f"{name} is {', '.join(models)}" for name, models in SETS.items())
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{sets}. The default is real")
    arguments = parser.parse_intermixed_args()
    words = arguments.names
    guest = device.guest_options(arguments)
    uri = "radiance://direct" if guest is None else "radiance://kmod"
    if words and "://" in words[0]:
        if guest is not None:
            parser.error("give --vm or a URI, not both")
        uri = words.pop(0)
    names = dict.fromkeys(name for word in words or ["real"] for name in SETS.get(word, [word]))
    for name in names:
        if name not in MODELS:
            parser.error(f"unknown model {name!r}; choose from {', '.join([*SETS, *MODELS])}")

    if guest is None:
        device.require(uri)
    cases = [case for name in names for case in prepare(name)]
    with device.run([case.call for case in cases], uri, guest, RUNNER) as results:
        verdicts = [report(case, result) for case, result in zip(cases, results, strict=True)]
    return all(verdicts)


if __name__ == "__main__":
    run_main("models", main)
