"""First contact with a toolchain: is it set up rightly, and if a tiny case fails, is the set-up or the SDK at fault?

Each case computes something so simple that what a slip would make of it can be worked out in numpy. Outputs that match
such a prediction show that the SDK computed rightly on what it was given, and that the files around it are at fault.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import onnx

from sdkdiff._cases.case import NOT_USED, Case
from sdkdiff._check.checked import Checked
from sdkdiff._check.checker import Checker
from sdkdiff._core.errors import SetupError
from sdkdiff._core.numerics import Numerics, Precision
from sdkdiff._core.outcome import Array, Sample
from sdkdiff._core.status import Status
from sdkdiff._graph.model import Model
from sdkdiff._toolchains.catalogue import parse_version
from sdkdiff._toolchains.toolchain import Toolchain

_SAMPLES = 4
_CHANNELS = 3
_LIKENESS = 0.15
"""Of RMS error to RMS. Four bits of weights stay within it, and a reordering of the values gives about 1.4."""
_LAYOUT_NAMES = {3: ("NCF", "NFC"), 4: ("NCHW", "NHWC"), 5: ("NCDHW", "NDHWC")}
_CONV = "y = Conv <kernel_shape = {kernel}> (x, w)"
_QUANTISED_CONV = """q = QuantizeLinear (x, step, zero)  d = DequantizeLinear (q, step, zero)
    v = DequantizeLinear (codes, step, zero)  c = Conv <kernel_shape = {kernel}> (d, v)
    r = QuantizeLinear (c, wide_step, zero)  y = DequantizeLinear (r, wide_step, zero)"""
_FLOAT32_ERROR = 1e-6
"""The probes' outputs are near 1, so float32 rounding stays under this, and 16 bits are ten times above it."""


@dataclass(frozen=True)
class SetupProbe:
    topic: str
    case: Case
    compute: Callable[[Sample], Sample]


@dataclass(frozen=True)
class Slip:
    what: str
    remedy: str


def _probes() -> list[SetupProbe]:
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


def _convolution(topic: str, shape: tuple[int, ...], nodes: str = _CONV) -> SetupProbe:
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
) -> SetupProbe:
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
    return SetupProbe(topic, Case(topic, Model.from_proto(proto), samples), compute)


def _slip_behind(probe: SetupProbe, outputs: Sequence[Sample], layout_option: str) -> Slip | None:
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


def _predictions(probe: SetupProbe, layout_option: str) -> Iterator[tuple[Slip, list[Sample]]]:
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


def _layout_predictions(probe: SetupProbe, first: str, last: str, option: str) -> Iterator[tuple[Slip, list[Sample]]]:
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


class SetupResult(StrEnum):
    OK = "ok"
    SKIPPED = "skipped"
    SETUP = "SET-UP"
    SDK = "SDK"


@dataclass(frozen=True)
class SetupFinding:
    topic: str
    result: SetupResult
    what: str = ""
    remedy: str = ""


def check_setup(checker: Checker, toolchain: Toolchain) -> Iterator[SetupFinding]:
    """It stops early if nothing runs at all."""
    try:
        version = checker.runner.prepare(toolchain)
    except SetupError as error:
        yield SetupFinding("start", SetupResult.SETUP, str(error))
        return
    all_probes = _probes()
    plainest = _check(checker, toolchain, all_probes[0])
    if plainest.status is Status.BROKEN:
        yield SetupFinding("start", SetupResult.SETUP, plainest.verdict.reason)
        return
    yield _release(toolchain, version)
    runs = [(all_probes[0], plainest), *((probe, _check(checker, toolchain, probe)) for probe in all_probes[1:])]
    something_works = any(checked.status.passing for _, checked in runs)
    for probe, checked in runs:
        yield _judged(checker, probe, checked, something_works=something_works)
    ran = [(probe, checked) for probe, checked in runs if checked.outcome.outputs]
    if ran:
        yield _accelerator(toolchain, ran)
        yield from _options(checker, toolchain, runs)


def _check(checker: Checker, toolchain: Toolchain, probe: SetupProbe) -> Checked:
    return checker.whole(toolchain, probe.case, confirm=False)


def _release(toolchain: Toolchain, version: str) -> SetupFinding:
    named, found = parse_version(toolchain.version), parse_version(version)
    if named and found and any(a != b for a, b in zip(named.release[:2], found.release, strict=False)):
        what = f"it is called {toolchain.version}, and its tools say {version}"
        return SetupFinding("start", SetupResult.SETUP, what, "Point it at that release's tools, or correct the name.")
    return SetupFinding("start", SetupResult.OK, f"version {version}" if version else "it does not say its version")


def _judged(checker: Checker, probe: SetupProbe, checked: Checked, *, something_works: bool) -> SetupFinding:
    toolchain, reason = checked.toolchain, checked.verdict.reason
    if checked.status.passing:
        return SetupFinding(probe.topic, SetupResult.OK)
    if checked.status is Status.UNSUPPORTED:
        return SetupFinding(probe.topic, SetupResult.SKIPPED, f"refused: {reason}")
    if checked.status is Status.BROKEN:
        return SetupFinding(probe.topic, SetupResult.SETUP, reason)
    if checked.status is Status.MISMATCH:
        layout_option = "nhwc" if "nhwc" in toolchain.profile.options else ""
        if slip := _slip_behind(probe, checked.outcome.outputs, layout_option):
            return SetupFinding(probe.topic, SetupResult.SETUP, slip.what, slip.remedy)
        if coarser := _precision_that_explains(checker, probe, checked):
            what = f"its error is that of {coarser}, not {checked.outcome.numerics.precision}"
            remedy = f"Declare {coarser}, or see that {_precision_option(toolchain)} reaches the SDK."
            return SetupFinding(probe.topic, SetupResult.SETUP, what, remedy)
    on_host = toolchain.with_options(toolchain.profile.diagnosis.host_only)
    if on_host.options != toolchain.options and _check(checker, on_host, probe).status.passing:
        return SetupFinding(probe.topic, SetupResult.SDK, f"{reason}; it is right with nothing offloaded")
    if something_works:
        return SetupFinding(probe.topic, SetupResult.SDK, reason)
    log = checked.outcome.log.strip().splitlines()[-1:]
    remedy = " ".join(["Not even a Relu works, so look at the installation first.", *log])
    return SetupFinding(probe.topic, SetupResult.SETUP, reason, remedy)


def _precision_that_explains(checker: Checker, probe: SetupProbe, checked: Checked) -> Precision | None:
    for precision in (Precision.FLOAT16, Precision.INT8):
        if precision.coarser_than(checked.outcome.numerics.precision):
            outcome = dataclasses.replace(checked.outcome, numerics=Numerics(precision))
            if checker.judged(checked.toolchain, probe.case, outcome).status is Status.PASS:
                return precision
    return None


def _precision_option(toolchain: Toolchain) -> str:
    selector = toolchain.profile.precision_option
    return selector.name if selector else "precision"


def _wants_accelerator(toolchain: Toolchain) -> bool:
    if toolchain.profile.open_options is True:  # Only what a script is told says what it should do.
        told = [str(value) for name, value in toolchain.pinned.items() if name not in toolchain.profile.options]
        return toolchain.numerics.precision is not Precision.FLOAT32 or any("cpu" not in it.lower() for it in told)
    host_only = toolchain.profile.diagnosis.host_only
    return not host_only or toolchain.with_options(host_only).options != toolchain.options


def _accelerator(toolchain: Toolchain, ran: list[tuple[SetupProbe, Checked]]) -> SetupFinding:
    remedy = (
        "See that the accelerator's provider or runtime is installed and chosen, and that no deny list is in the way."
    )
    shares = [checked.outcome.offloaded_share for _, checked in ran if checked.placement]
    if not _wants_accelerator(toolchain):
        return SetupFinding("accelerator", SetupResult.SKIPPED, "these options ask for none")
    if any(shares):
        return SetupFinding("accelerator", SetupResult.OK, f"it ran {sum(map(bool, shares))} of {len(ran)} cases")
    if shares:
        return SetupFinding("accelerator", SetupResult.SETUP, "everything fell back to the CPU", remedy)
    for probe, checked in ran:
        precision = checked.outcome.numerics.precision
        if precision.is_quantised and checked.status.passing and _is_float32(probe, checked):
            what = f"its results are exact in float32, not {precision}, so it fell back to the CPU or quantised nothing"
            return SetupFinding("accelerator", SetupResult.SETUP, what, remedy)
    return SetupFinding("accelerator", SetupResult.SKIPPED, "it does not say where nodes run")


def _is_float32(probe: SetupProbe, checked: Checked) -> bool:
    """Only a Conv tells: an SDK may leave a lone Relu to the CPU."""
    pairs = zip(checked.outcome.outputs, map(probe.compute, probe.case.inputs), strict=True)
    errors = (np.abs(np.ravel(actual["y"]) - np.ravel(right["y"])).max() for actual, right in pairs)
    return probe.case.inputs[0]["x"].ndim == 4 and max(errors) < _FLOAT32_ERROR


def _options(checker: Checker, toolchain: Toolchain, runs: list[tuple[SetupProbe, Checked]]) -> Iterator[SetupFinding]:
    probe, checked = runs[1]
    notes = dict.fromkeys(note for _, run in runs for note in run.outcome.notes)
    # A warning about a layer or a tensor is about a model of the user's, and not about the probes.
    warnings = (note for note in notes if note.startswith(("warning: ", NOT_USED)) and "model" not in note.split())
    ignored = [note.partition(": ")[2] for note in warnings]
    found = [SetupFinding("options", SetupResult.SETUP, note, "Correct it, or leave it out.") for note in ignored]
    if checked.outcome.outputs and checked.outcome.offloaded_share != 0:
        found += _without_effect(checker, probe, checked)
    overridden = [note for note in checked.outcome.notes if note.startswith("it ran with ")]
    yield from found or [SetupFinding("options", SetupResult.OK, "; ".join(overridden))]


def _without_effect(checker: Checker, probe: SetupProbe, checked: Checked) -> Iterator[SetupFinding]:
    """Turns the options that must change a Conv's result or its place."""
    toolchain = checked.toolchain
    profile, name = toolchain.profile, _precision_option(toolchain)
    remedy = "The SDK does not read it. See that this release spells it so, and that no wrapper drops it."
    # A script's `precision` only declares what it does, and a deployed artefact is compiled already.
    if profile.open_options is True or toolchain.runs_deployed_artefact:
        return
    for value in profile.options[name].choices[:2] if name in profile.options else ():
        if value != toolchain.options.get(name):
            other = _check(checker, toolchain.with_options({name: value}), probe).outcome
            differs = other.numerics.precision is not checked.outcome.numerics.precision
            if differs and other.outputs_digest == checked.outcome.outputs_digest:
                what = f"{name} has no effect: {value} and {toolchain.options.get(name)} give the same bits"
                yield SetupFinding("options", SetupResult.SETUP, what, remedy)
            break
    deny = profile.diagnosis.deny_types if checked.placement else ""
    if deny and _check(checker, toolchain.with_options({deny: "Conv"}), probe).outcome.offloaded_share:
        yield SetupFinding(
            "options", SetupResult.SETUP, f"{deny} has no effect: a Conv on it is offloaded still", remedy
        )
