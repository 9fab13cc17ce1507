"""The tiny cases of `toolchains check`, and the slips of a set-up that can be read off their outputs.

Each case computes something so simple that what a slip would make of it can be worked out in numpy. Outputs that match
such a prediction show that the SDK computed rightly on what it was given, and that the files around it are at fault.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from sdkdiff._cases.case import Case
from sdkdiff._core.outcome import Array, Sample
from sdkdiff._graph.model import Model

_SAMPLES = 4
_CHANNELS = 3
_LIKENESS = 0.15
"""Of RMS error to RMS. Four bits of weights stay within it, and a reordering of the values gives about 1.4."""
_LAYOUT_NAMES = {3: ("NCF", "NFC"), 4: ("NCHW", "NHWC"), 5: ("NCDHW", "NDHWC")}
_CONV = "y = Conv <kernel_shape = {kernel}> (x, w)"
_QUANTISED_CONV = """q = QuantizeLinear (x, step, zero)  d = DequantizeLinear (q, step, zero)
    v = DequantizeLinear (codes, step, zero)  c = Conv <kernel_shape = {kernel}> (d, v)
    r = QuantizeLinear (c, wide_step, zero)  y = DequantizeLinear (r, wide_step, zero)"""


@dataclass(frozen=True)
class Probe:
    topic: str
    case: Case
    compute: Callable[[Sample], Sample]


@dataclass(frozen=True)
class Slip:
    what: str
    remedy: str


def probes() -> list[Probe]:
    """The first is the plainest, and the second the one that any accelerator takes."""
    return [
        _probe("values", "y = Relu (x)", {"x": (1, 24)}, lambda sample: {"y": np.maximum(sample["x"], 0)}),
        _convolution("layout, 4 axes", (1, _CHANNELS, 6, 8)),
        _convolution("layout, 3 axes", (1, _CHANNELS, 10)),
        _convolution("layout, 5 axes", (1, _CHANNELS, 2, 5, 6)),
        _convolution("batch", (2, _CHANNELS, 6, 8)),
        _probe(
            "several tensors",
            "y = Relu (z)  a = Add (x, y)",
            {"z": (1, 24), "x": (1, 24)},
            lambda sample: {"y": (y := np.maximum(sample["z"], 0)), "a": sample["x"] + y},
            outputs="y, a",
        ),
        _convolution("quantised model", (1, _CHANNELS, 6, 8), _QUANTISED_CONV),
    ]


def _convolution(topic: str, shape: tuple[int, ...], nodes: str = _CONV) -> Probe:
    kernel = [1] * (len(shape) - 2)
    # Seven bits, since x86 processors without VNNI saturate on products of eight.
    codes = np.random.default_rng(0).integers(-63, 64, (4, _CHANNELS, *kernel), np.int8)
    step = np.float32(1 / 127)
    constants = {"w": codes * step, "codes": codes, "step": step, "wide_step": 3 * step, "zero": np.int8(0)}
    matrix = constants["w"].reshape(4, _CHANNELS)

    def compute(sample: Sample) -> Sample:
        return {"y": np.einsum("oc,nc...->no...", matrix, sample["x"])}

    return _probe(topic, nodes.format(kernel=kernel), {"x": shape}, compute, constants=constants)


def _probe(
    topic: str,
    nodes: str,
    shapes: dict[str, tuple[int, ...]],
    compute: Callable[[Sample], Sample],
    outputs: str = "y",
    constants: dict[str, Array] | None = None,
) -> Probe:
    random = np.random.default_rng(1)
    samples = tuple(
        {name: random.uniform(-1, 1, shape).astype(np.float32) for name, shape in shapes.items()}
        for _ in range(_SAMPLES)
    )
    results = compute(samples[0])
    given = ", ".join(f"float{list(shape)} {name}" for name, shape in shapes.items())
    made = ", ".join(f"float{list(results[name].shape)} {name}" for name in outputs.split(", "))
    # Old enough for every SDK: TIDL 8.x reads opset 11.
    proto = onnx.parser.parse_model(
        f'<ir_version: 6, opset_import: ["": 11]> probe ({given}) => ({made}) {{ {nodes} }}'
    )
    read = {name for node in proto.graph.node for name in node.input}
    for name in sorted(read.intersection(constants or ())):
        proto.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray((constants or {})[name]), name))
    return Probe(topic, Case(topic, Model.from_proto(proto), samples), compute)


def slip_behind(probe: Probe, outputs: Sequence[Sample], layout_option: str) -> Slip | None:
    """`layout_option` is the toolchain's option that says which tensors are channels last, if it has one."""
    names = probe.case.model.output_names
    if len(outputs) != _SAMPLES or not all(name in sample for sample in outputs for name in names):
        return Slip("an output is missing", "Write every output, under the name that the model gives it.")
    actual = _flat(outputs, names)
    for slip, predicted in _predictions(probe, layout_option):
        wanted = _flat(predicted, names)
        if wanted.size == actual.size and np.linalg.norm(actual - wanted) < _LIKENESS * np.linalg.norm(wanted):
            return slip
    right = _flat([probe.compute(sample) for sample in probe.case.inputs], names)
    are_codes = right.size == actual.size and np.array_equal(actual, np.rint(actual)) and np.ptp(actual) > 0
    if are_codes and np.corrcoef(actual, right)[0, 1] > 1 - _LIKENESS**2:
        return Slip("the outputs are integer codes", "Dequantise them, or have the SDK write float32.")
    return None


def _flat(samples: Sequence[Sample], names: Sequence[str]) -> Array:
    return np.concatenate([np.ravel(sample[name]).astype(np.float64) for sample in samples for name in names])


def _predictions(probe: Probe, layout_option: str) -> Iterator[tuple[Slip, list[Sample]]]:
    inputs = probe.case.inputs
    right = [probe.compute(sample) for sample in inputs]
    for one in right:
        yield Slip("every sample gives the same outputs", "Run each sample, and clear old results."), [one] * _SAMPLES
    for order in list(itertools.permutations(right))[1:]:
        yield Slip("the samples come back in another order", "Pair each result with its input by number."), list(order)
    shape = inputs[0]["x"].shape
    if len(inputs[0]) > 1:
        remedy = "Match tensors by name, not by position."
        yield Slip("the inputs change places", remedy), [probe.compute(_swapped(sample)) for sample in inputs]
        yield Slip("the outputs change places", remedy), [_swapped(sample) for sample in right]
        yield (
            Slip("the inputs and outputs change places", remedy),
            [_swapped(probe.compute(_swapped(s))) for s in inputs],
        )
    if shape[0] > 1:
        slip = Slip(
            "only the first element of a batch comes back",
            "Feed and read the whole batch: some tools take one line, and write one result, for each element.",
        )
        for rest in ([], [0], [1]):
            yield slip, [{"y": np.stack([it["y"][0] * gain for gain in (1, *rest)])} for it in right]
    if len(shape) in _LAYOUT_NAMES:
        yield from _layout_predictions(probe, *_LAYOUT_NAMES[len(shape)], layout_option)


def _swapped(sample: Sample) -> Sample:
    return dict(zip(sample, reversed(list(sample.values())), strict=True))


def _layout_predictions(probe: Probe, first: str, last: str, option: str) -> Iterator[tuple[Slip, list[Sample]]]:
    def written_last(array: Array) -> Array:
        return np.moveaxis(array, 1, -1).reshape(array.shape)

    def read_as_last(array: Array) -> Array:
        return np.moveaxis(array.reshape(array.shape[0], *array.shape[2:], array.shape[1]), -1, 1)

    def as_it_is(array: Array) -> Array:
        return array

    inputs = {"": as_it_is, f"takes inputs as {last}": read_as_last, f"takes inputs as {first}": written_last}
    outputs = {"": as_it_is, f"gives outputs as {last}": written_last, f"gives outputs as {first}": read_as_last}
    remedy = (
        f"Correct {option}=, or leave it out." if option else "Transpose them where the files are written and read."
    )
    for (taken, feed), (given, read) in list(itertools.product(inputs.items(), outputs.items()))[1:]:
        slip = Slip(f"the SDK {' and '.join(filter(None, (taken, given)))}, unknown to the set-up", remedy)
        yield slip, [{"y": read(probe.compute({"x": feed(sample["x"])})["y"])} for sample in probe.case.inputs]
