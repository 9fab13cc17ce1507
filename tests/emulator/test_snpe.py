import dataclasses

import numpy as np
import pytest

from sdkdiff._cases.case import Encoding
from sdkdiff._emulator.families.snpe import SnpeScheme, tf_grid
from tests.emulator.jobs import cores, emulate, flat, relative_error
from tests.helpers import case_of, model_from_text, normal

FLOAT = np.dtype(np.float32)


def conv(bias_scale=0.1, **encodings):
    text = "g (float[1,3,8,8] x) => (float[1,6,8,8] y) { [conv] y = Conv (x, w, b) }"
    model = model_from_text(text, w=normal(6, 3, 1, 1), b=normal(6, seed=1, scale=bias_scale))
    return case_of(model, encodings=encodings)


@pytest.mark.parametrize(
    ("seen", "encoded", "step", "zero_point"),
    [
        ((5, 10), (0, 10), 0.039216, 0),
        ((-20, -6), (-20, 0), 0.078431, 255),
        ((-5.1, 5.1), (-5.12, 5.08), 0.04, 128),
        ((-1.8, 0.5), (-1.803922, 0.496078), 0.009020, 200),
        ((0, 0), (0, 0.01), 0.01 / 255, 0),
    ],
)
def test_the_worked_examples_in_qualcomms_guide(seen, encoded, step, zero_point):
    grid = tf_grid(*seen)
    assert (grid.low * grid.step, grid.high * grid.step) == pytest.approx(encoded, abs=1e-6)
    assert (grid.step, grid.zero_point) == (pytest.approx(step, abs=1e-6), zero_point)


def test_the_guides_values_get_the_guides_codes():
    grid = tf_grid(-1.8, 0.5)
    codes = grid.quantise(np.array([-1.8, -1.0, 0, 0.5]))
    assert (codes + grid.zero_point).tolist() == [0, 89, 200, 255]
    assert grid.dequantise(codes, FLOAT) == pytest.approx([-1.8039, -1.0011, 0, 0.4961], abs=1e-4)


def test_symmetric_weights():
    grids = SnpeScheme(symmetric_weights=True).weight_grids(np.array([[0.7011175, -0.2]]), 8, depthwise=False)
    assert (grids.step.item(), (grids.low * grids.step).item()) == pytest.approx((0.00552061, -0.7066381))


def test_an_encoding_replaces_calibration_only_when_overrides_are_on():
    case = conv(y=Encoding(8, (0.5,), (4,)))
    values = flat(emulate("snpe-like", case).outputs)
    assert values.min() == -2
    assert not (values % 0.5).any()
    for options in ("override_params=0", "quantize=load"):
        job = emulate(f"snpe-like:{options}", case)
        assert flat(job.outputs).min() < -2
        assert "encodings are ignored" in job.notes[0]
        assert not job.numerics["uses_encodings"]


def test_per_channel_encodings_round_each_channels_weights():
    steps = (1.0, 0.5, 0.25, 0.125, 1.0, 0.5)
    case = conv(0, w=Encoding(8, steps, (128,) * 6), x=Encoding(16), y=Encoding(16))
    ones = {"x": np.ones((1, 3, 8, 8), np.float32)}
    job = emulate("snpe-like", dataclasses.replace(case, inputs=(ones,)))
    rounded = (normal(6, 3) / np.c_[list(steps)]).round() * np.c_[list(steps)]
    assert job.outputs[0]["y"][0, :, 0, 0] == pytest.approx(rounded.sum(axis=1), abs=0.1)


def test_a_float_encoding_keeps_its_layer_on_the_cpu():
    assert cores(emulate("snpe-like", conv(y=Encoding(16, is_float=True)))) == {"conv": "CPU"}


def test_biases_have_8_bits_unless_widened():
    wide = "snpe-like:act_bitwidth=16,weights_bitwidth=16,bias_bitwidth="
    assert relative_error(f"{wide}32", conv(3)) * 20 < relative_error(f"{wide}8", conv(3)) < 0.01


def test_the_cpu_runtime_is_float():
    assert relative_error("snpe-like:runtime=cpu", conv()) == 0
