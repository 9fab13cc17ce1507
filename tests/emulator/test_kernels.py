"""Each 8-bit kernel, given its scales by a QDQ graph, against three implementations that share nothing with it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import onnxruntime
import pytest

from sdkdiff._cases.case import Case, Encoding
from sdkdiff._toolchains.toolchain import parse_toolchain
from tests.emulator import plain_integers as plain
from tests.emulator.jobs import cores, emulate, flat, on_onnxruntime
from tests.helpers import model_from_text

IMAGE = (1, 4, 7, 6)


@dataclass
class Probe:
    """`node` reads `a` and `b`, or `a`, `w` and `bias`. `plain` gives the centred code at one index of the output."""

    node: str
    plain: Callable
    a: tuple = IMAGE
    b: tuple = ()
    w: tuple = ()
    channels: int = 0
    output_step: float = 0.05
    fixed_output: dict = field(default_factory=dict)


@dataclass
class Drawn:
    """Centred codes as nested lists, and steps, by name."""

    codes: dict
    steps: dict

    def ratio(self, *names, count=1):
        return math.prod(self.steps[name] for name in names) / count / self.steps["y"]


def conv(stride, pad, dilation, groups):
    def at(drawn, _, out, row, column):
        planes, kernels = drawn.codes["a"][0], drawn.codes["w"]
        first = out // (len(kernels) // groups) * len(kernels[out])
        total = sum(
            code * kernel[i][j]
            for channel, kernel in enumerate(kernels[out], first)
            for i, j, code in plain.window(planes[channel], row, column, len(kernel), stride, pad, dilation)
        )
        return plain.requantise(total + drawn.codes["bias"][out], drawn.ratio("a", "w"))

    return at


def transposed_conv(drawn, _, out, row, column):
    planes, kernels = drawn.codes["a"][0], drawn.codes["w"]
    total = sum(
        plane[row // 2][column // 2] * kernel[out][row % 2][column % 2]
        for plane, kernel in zip(planes, kernels, strict=True)
    )
    return plain.requantise(total + drawn.codes["bias"][out], drawn.ratio("a", "w"))


def dense(drawn, row, out):
    total = sum(code * weight for code, weight in zip(drawn.codes["a"][row], drawn.codes["w"][out], strict=True))
    return plain.requantise(total + drawn.codes["bias"][out], drawn.ratio("a", "w"))


def matmul(drawn, row, column):
    total = sum(code * line[column] for code, line in zip(drawn.codes["a"][row], drawn.codes["b"], strict=True))
    return plain.requantise(total, drawn.ratio("a", "b"))


def elementwise(combine):
    return lambda drawn, n, c, y, x: combine(
        drawn, *(drawn.codes[name][n][c][y][x] for name in "ab" if name in drawn.codes)
    )


def summed(sign):
    return elementwise(lambda drawn, a, b: plain.weighted_sum([(a, drawn.ratio("a")), (b, sign * drawn.ratio("b"))]))


def sloped(slope):
    return elementwise(lambda drawn, a: plain.weighted_sum([(a, drawn.ratio("a") * (1 if a > 0 else slope))]))


def looked_up(function):
    return elementwise(lambda drawn, a: math.floor(function(a * drawn.steps["a"]) / drawn.steps["y"] + 0.5))


def average(size, stride, pad):
    def at(drawn, _, channel, row, column):
        codes = [code for *_, code in plain.window(drawn.codes["a"][0][channel], row, column, size, stride, pad)]
        return plain.requantise(sum(codes), drawn.ratio("a", count=len(codes)))

    return at


def largest(drawn, _, channel, row, column):
    codes = [code for *_, code in plain.window(drawn.codes["a"][0][channel], row, column, 3, 2, 1)]
    return plain.weighted_sum([(max(codes), drawn.ratio("a"))])


def concat(drawn, _, channel, row, column):
    name = "ab"[channel // IMAGE[1]]
    return plain.weighted_sum([(drawn.codes[name][0][channel % IMAGE[1]][row][column], drawn.ratio(name))])


def softmax(drawn, row, column):
    codes = drawn.codes["a"][row]
    powers = [math.floor(math.exp((code - max(codes)) * drawn.steps["a"]) * 2**29 + 0.5) for code in codes]
    return plain.requantise((powers[column] << 29) // sum(powers), 2.0**-29 / drawn.steps["y"])


UNIT_RANGE = {"step": 1 / 256, "zero": 0}
PROBES = {
    "conv": Probe(
        "Conv <pads = [1,1,1,1]> (a, w, bias)", conv(1, 1, 1, 1), w=(5, 4, 3, 3), channels=5, output_step=0.2
    ),
    "strided": Probe(
        "Conv <strides = [2,2], group = 2> (a, w, bias)", conv(2, 0, 1, 2), w=(6, 2, 3, 3), channels=6, output_step=0.2
    ),
    "depthwise": Probe(
        "Conv <pads = [2,2,2,2], dilations = [2,2], group = 4> (a, w, bias)",
        conv(1, 2, 2, 4),
        w=(4, 1, 3, 3),
        channels=4,
        output_step=0.1,
    ),
    "transposed": Probe(
        "ConvTranspose <strides = [2,2]> (a, w, bias)", transposed_conv, w=(4, 3, 2, 2), channels=3, output_step=0.1
    ),
    "gemm": Probe("Gemm <transB = 1> (a, w, bias)", dense, a=(3, 50), w=(40, 50), channels=40, output_step=0.2),
    "matmul": Probe("MatMul (a, b)", matmul, a=(5, 9), b=(9, 7), output_step=0.4),
    "add": Probe("Add (a, b)", summed(1), b=IMAGE),
    "mul": Probe(
        "Mul (a, b)",
        elementwise(lambda drawn, a, b: plain.requantise(a * b, drawn.ratio("a", "b"))),
        b=IMAGE,
        output_step=0.1,
    ),
    "relu": Probe("Relu (a)", sloped(0)),
    "leaky": Probe("LeakyRelu <alpha = 0.125> (a)", sloped(0.125)),
    "sigmoid": Probe("Sigmoid (a)", looked_up(lambda x: 1 / (1 + math.exp(-x))), fixed_output=UNIT_RANGE),
    "tanh": Probe("Tanh (a)", looked_up(math.tanh), fixed_output={"step": 1 / 128, "zero": 128}),
    "average": Probe("AveragePool <kernel_shape = [3,3], strides = [2,2], pads = [1,1,1,1]> (a)", average(3, 2, 1)),
    "global": Probe("GlobalAveragePool (a)", average(7, 1, 0), output_step=0.02),
    "maxpool": Probe("MaxPool <kernel_shape = [3,3], strides = [2,2], pads = [1,1,1,1]> (a)", largest),
    "concat": Probe("Concat <axis = 1> (a, b)", concat, b=IMAGE),
    "softmax": Probe("Softmax (a)", softmax, a=(4, 10), fixed_output=UNIT_RANGE),
}
ENGINE = "v10.1:prequantized_model=1"


def draw(probe, seed):
    """A case with uint8 inputs and output, and what was drawn for it."""
    random = np.random.default_rng(seed)
    drawn, constants, inputs = Drawn({}, {}), {}, {}

    def grid(name, step, zero):
        constants.update({f"{name}_step": np.float32(step), f"{name}_zero": np.uint8(zero)})
        drawn.steps[name] = float(np.float32(step))

    lines = []
    for name, shape, step in (("a", probe.a, 0.03), ("b", probe.b, 0.03), ("w", probe.w, 0.01)):
        if shape:
            stored, zero = random.integers(0, 256, shape, np.uint8), int(random.integers(110, 146))
            (constants if name == "w" else inputs)[f"{name}_q"] = stored
            grid(name, step * random.uniform(0.6, 1.2), zero)
            drawn.codes[name] = (stored.astype(int) - zero).tolist()
            lines.append(f"{name} = DequantizeLinear ({name}_q, {name}_step, {name}_zero)")
    if probe.w:
        bias = random.integers(-5000, 5000, probe.channels, np.int32)
        constants.update(bias_q=bias, bias_step=constants["a_step"] * constants["w_step"], bias_zero=np.int32(0))
        drawn.codes["bias"] = bias.tolist()
        lines.append("bias = DequantizeLinear (bias_q, bias_step, bias_zero)")
    grid(
        "y",
        **probe.fixed_output
        or {"step": probe.output_step * random.uniform(0.6, 1.2), "zero": random.integers(110, 146)},
    )
    declared = ", ".join(f"uint8{list(values.shape)} {name}" for name, values in inputs.items())
    body = f"{' '.join(lines)} [probe] r = {probe.node} y = QuantizeLinear (r, y_step, y_zero)"
    graph = f"g ({declared}) => (uint8[{','.join('?' * len(probe.a))}] y) {{ {body} }}"
    return Case("probe", model_from_text(graph, **constants), (inputs,)), drawn, int(constants["y_zero"])


def on_the_engine(case):
    job = emulate(ENGINE, case)
    assert cores(job)["probe"] == "DSP"
    assert len(np.unique(job.outputs[0]["y"])) > 2
    return job.outputs


@pytest.mark.parametrize("name", PROBES)
def test_equals_plain_python_integers(name):
    for seed in range(5):
        case, drawn, zero = draw(PROBES[name], seed)
        found = on_the_engine(case)[0]["y"]
        wanted = [plain.clamp(PROBES[name].plain(drawn, *index) + zero, 0, 255) for index in np.ndindex(found.shape)]
        assert found.ravel().tolist() == wanted


@pytest.mark.parametrize("name", PROBES)
def test_is_within_one_step_of_onnxruntime(name):
    """At this level onnxruntime turns a QDQ group into its integer operator, where it has one."""
    for seed in range(5):
        case, *_ = draw(PROBES[name], seed)
        theirs = on_onnxruntime(case, onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED)
        assert np.abs(flat(on_the_engine(case)) - flat(theirs)).max() <= 1


@pytest.mark.parametrize("name", PROBES)
def test_is_within_one_step_of_qualcomms_simulator(name, checker):
    for seed in range(2):
        case, *_ = draw(PROBES[name], seed)
        outcome = checker.runner.run(parse_toolchain("qnn@2.4.0:precision=int8"), case)
        assert outcome.failure is None
        assert outcome.placement["probe"].offloaded
        assert np.abs(flat(on_the_engine(case)) - flat(outcome.outputs)).max() <= 1


@pytest.mark.parametrize("bits", [8, 16])
def test_sums_beyond_float32_stay_exact(bits):
    """Every product has the same sign, so the sum is far above 2^24; the bias takes nearly all of it off again."""
    random = np.random.default_rng(0)
    top, terms = 2**bits, 3000
    codes, weights = random.integers(top * 0.8, top, terms), random.integers(top * 0.4, top // 2, (terms, 4))
    weights[:, 1:] = weights[:, :1]
    weights[0] = weights[0, 0] - np.arange(4)
    codes[0] = 1
    sums = [sum(int(code) * int(weight) for code, weight in zip(codes, column, strict=True)) for column in weights.T]
    offset = np.float32(sums[0])
    model = model_from_text(
        "g (float[1,3000] x) => (float[1,4] y) { y = Gemm (x, w, b) }", w=np.float32(weights), b=np.full(4, -offset)
    )
    encodings = {
        "x": Encoding(bits, (1.0,), (0,)),
        "w": Encoding(bits, (1.0,), (top // 2,)),
        "y": Encoding(16, (2.0 ** (bits - 8),), (32768,)),
    }
    case = Case("wide", model, ({"x": np.float32([codes])},), encodings=encodings)
    job = emulate(f"snpe-like:bias_bitwidth=32,act_bitwidth={bits},weights_bitwidth={bits}", case)
    wanted = [plain.shift_right(total - int(offset), bits - 8) << bits - 8 for total in sums]
    assert job.outputs[0]["y"].ravel().tolist() == wanted
