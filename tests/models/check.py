"""Runs models on a device, and compares the results with ONNX Runtime's."""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnxruntime

import convnet
import device
import encoder
import minilm
import mobilenet
import resnet
import smollm
import whisper
from common import Array, Failure, run_main
from compiler import compile_model

MAX_ERROR = 1e-3
# Rounding after each node moves MobileNetV3's logits by 0.03.
MAX_FLOAT16_ERROR = 0.08
MIN_COSINE = 0.99
# Moving the scales of MobileNetV3 by their last bit gives cosines down to 0.993.
MIN_QDQ_COSINE = 0.98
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
    is_qdq: bool = False
    check_meaning: Callable[[list[Array]], None] | None = None
    """Fails unless the CPU's first outputs are what the pretrained network should give."""


def _lengths() -> list[list[Array]]:
    return [[encoder.tokens(length)] for length in (1, 7, 32)]


def _sentences() -> list[list[Array]]:
    return [minilm.encode(sentence) for sentence in SENTENCES]


def _mobilenets(name: str, network: mobilenet.Network) -> dict[str, Model]:
    def inputs(floats: type[np.floating[Any]]) -> list[list[Array]]:
        return [[mobilenet.photograph(network.size).astype(floats)]]

    single, half, meaning = (
        partial(inputs, np.float32),
        partial(inputs, np.float16),
        network.meaning,
    )
    return {
        name: Model(network.onnx, single, check_meaning=meaning),
        f"{name}-float16": Model(partial(network.onnx, np.float16), half, check_meaning=meaning),
        f"{name}-int8": Model(network.qdq, single, is_int8=True, is_qdq=True),
    }


def _language_models(name: str, network: smollm.Network) -> dict[str, Model]:
    meaning = network.meaning
    return {
        name: Model(network.plain, partial(network.inputs, True), check_meaning=meaning),
        f"{name}-fused": Model(
            network.fused, partial(network.inputs, False), check_meaning=meaning
        ),
    }


SETS = {
    "small": {
        "small-resnet": Model(resnet.small, lambda: [[resnet.image(resnet.SMALL_SIZE)]]),
        "small-encoder": Model(encoder.dynamic, _lengths),
        "small-encoder-int8": Model(encoder.int8, _lengths, is_int8=True),
        "small-whisper": Model(whisper.small, lambda: [[whisper.features(*whisper.SMALL_INPUT)]]),
        **_mobilenets("small-mobilenet", mobilenet.SEEDED),
        **_language_models("small-smollm", smollm.SEEDED),
    },
    "real": {
        "resnet18": Model(resnet.resnet18, lambda: [[resnet.image(resnet.SIZE)]]),
        "convnet": Model(convnet.plain, lambda: [[resnet.image(convnet.SIZE)]]),
        "minilm": Model(lambda: minilm.static(32), lambda: [minilm.encode(SENTENCES[1], 32)]),
        "minilm-dynamic": Model(minilm.dynamic, _sentences),
        "minilm-int8": Model(minilm.int8, _sentences, is_int8=True),
    },
    "large": {
        "whisper": Model(whisper.tiny, lambda: [[whisper.features(*whisper.INPUT)]]),
        **_mobilenets("mobilenet", mobilenet.PRETRAINED),
        **_language_models("smollm", smollm.PRETRAINED),
    },
}
MODELS = {name: model for members in SETS.values() for name, model in members.items()}


@dataclass(frozen=True)
class Step:
    """One call of a model, and what ONNX Runtime's CPU gives."""

    inputs: list[Array]
    continues: bool
    """The inputs lack the cache, which is all but the first output of the step before."""
    expected: list[Array]


def steps(model: Model, onnx: bytes) -> list[Step]:
    options = onnxruntime.SessionOptions()
    if model.is_qdq:
        # Its fused kernels saturate sums of products on some processors.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    reference = onnxruntime.InferenceSession(onnx, options, providers=["CPUExecutionProvider"])
    names, made = [value.name for value in reference.get_inputs()], list[Step]()
    for inputs in model.inputs():
        continues = len(inputs) < len(names)
        whole = inputs + (made[-1].expected[1:] if continues else [])
        made.append(
            Step(inputs, continues, reference.run(None, dict(zip(names, whole, strict=True))))
        )
    if model.check_meaning:
        model.check_meaning([step.expected[0] for step in made])
    return made


@dataclass(frozen=True)
class Case:
    name: str
    call: device.Call
    expected: list[Array]


def prepare(name: str) -> Iterator[Case]:
    onnx = MODELS[name].onnx()
    module = compile_model(name, onnx)
    for step in steps(MODELS[name], onnx):
        call = device.Call(module, step.inputs, len(step.expected), step.continues)
        yield Case(name, call, step.expected)


def judge(output: Array, expected: Array, is_int8: bool, is_qdq: bool = False) -> tuple[bool, str]:
    """Whether the output passes, and the figure. A NaN fails either comparison."""
    if (output.shape, output.dtype) != (expected.shape, expected.dtype):
        return False, f"{output.dtype}{output.shape}, not {expected.dtype}{expected.shape}"
    if is_int8:
        # A last-bit difference can move a value to the next step, so elements are not compared.
        cosine = minilm.similarity(*(x.reshape(1, -1, x.shape[-1]) for x in (output, expected)))
        return cosine >= (MIN_QDQ_COSINE if is_qdq else MIN_COSINE), f"cosine {cosine:.5f}"
    error = float(np.abs(output.astype(np.float64) - expected).max())
    bound = MAX_FLOAT16_ERROR if expected.dtype == np.float16 else MAX_ERROR
    return error <= bound, f"error {error:.1e}"


def judge_all(outputs: list[Array], expected: list[Array], model: Model) -> tuple[bool, str]:
    """The figure is that of the first output that fails, or else of the first."""
    verdicts = [
        judge(found, wanted, model.is_int8, model.is_qdq)
        for found, wanted in zip(outputs, expected, strict=True)
    ]
    for index, (passed, figure) in enumerate(verdicts):
        if not passed:
            return False, figure + f" in output {index}" * (index > 0)
    return verdicts[0]


def report(case: Case, result: device.Result | Failure) -> bool:
    if isinstance(result, Failure):
        passed, details = False, str(result)
    else:
        passed, figure = judge_all(result.outputs, case.expected, MODELS[case.name])
        details = f"{figure:15} {result.seconds:6.1f} s"
    shape = "x".join(map(str, case.call.inputs[0].shape))
    print(f"{'pass' if passed else 'FAIL'}  {case.name:23} {shape:12} {details}", flush=True)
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
