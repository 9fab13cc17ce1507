import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sdkdiff._emulator.arithmetic import Grid, Requantiser, WeightedSum, carrier, ceil_power_of_two, round_half_away
from sdkdiff._emulator.calibration import Statistics
from sdkdiff._emulator.engine import BorderBuffer
from tests.emulator import plain_integers as plain

seeded = settings(derandomize=True, max_examples=60, deadline=None, database=None)
WIDE = (-32768, 32767)


def edges(bits):
    """Each power of two and its neighbours, of both signs. Under a shift they include the exact ties."""
    return [
        sign * (factor * 2**power + step)
        for power in range(bits - 1)
        for factor in (1, 3)
        for step in (-1, 0, 1)
        for sign in (1, -1)
    ]


@pytest.mark.parametrize("bits", [12, 23, 24, 25, 44])
def test_a_shift_rounds_ties_up_and_saturates(bits):
    values = edges(bits)
    for shift in range(bits + 3):
        found = Requantiser(2.0**-shift, 2**bits, WIDE, 16, bias=5)(np.array(values, carrier(2**bits)))
        assert found.tolist() == [plain.clamp(plain.shift_right(value + 5, shift), *WIDE) for value in values]


@seeded
@given(
    st.floats(1e-7, 4), st.lists(st.integers(-(2**28), 2**28)), st.integers(-(2**20), 2**20), st.sampled_from([16, 22])
)
def test_a_multiplier_is_exact(ratio, values, bias, multiplier_bits):
    values += edges(28)
    found = Requantiser(ratio, 2**28, WIDE, multiplier_bits, bias)(np.array(values, np.float64))
    assert found.tolist() == [
        plain.clamp(plain.requantise(value + bias, ratio, multiplier_bits), *WIDE) for value in values
    ]


@seeded
@given(st.floats(0.51, 0.99), st.lists(st.integers(-(2**43), 2**43)))
def test_a_wide_accumulator_is_shifted_to_30_bits_before_its_multiplier(mantissa, values):
    values += edges(43)
    found = Requantiser(mantissa * 2.0**-28, 2**43, WIDE, 22)(np.array(values, np.float64))
    wanted = [plain.requantise(plain.shift_right(value, 14), mantissa * 2.0**-14, 22) for value in values]
    assert found.tolist() == [plain.clamp(value, *WIDE) for value in wanted]


@seeded
@given(st.floats(-40, 40), st.floats(-40, 40), st.floats(-300, 300))
def test_a_weighted_sum_rounds_once(first, second, offset):
    left, right = edges(15), edges(15)[::-1]
    found = WeightedSum([first, second], [2**15] * 2, offset, WIDE)(np.float32(left), np.float32(right))
    wanted = [plain.weighted_sum([(a, first), (b, second)], offset) for a, b in zip(left, right, strict=True)]
    assert found.tolist() == [plain.clamp(value, *WIDE) for value in wanted]


def test_activations_round_ties_up_and_weights_away_from_zero():
    values = np.array([-2.5, -0.5, 0.5, 1.5, np.nan, np.inf, -1e30], np.float32)
    assert Grid.of(1.0, 8, signed=True).quantise(values).tolist() == [-2, 0, 1, 2, 0, 127, -128]
    assert round_half_away(values[:4]).tolist() == [-3, -1, 1, 2]
    assert ceil_power_of_two([0.25, 0.26, 1, 3]).tolist() == [0.25, 0.5, 1, 4]


def test_a_border_buffer_has_pitches_and_a_margin_of_zeros():
    codes = np.arange(-12, 12, dtype=np.float32).reshape(1, 2, 3, 4) * 1000
    buffer = BorderBuffer(codes.shape, Grid.of(1.0, 16, signed=True), margin=1)
    buffer.write(codes)
    assert (buffer.line_pitch, buffer.channel_pitch, buffer.memory.nbytes) == (6, 30, 120)
    assert buffer.memory[1 * 30 + (1 + 2) * 6 + 1 + 3] == codes[0, 1, 2, 3]
    assert np.count_nonzero(buffer.memory) == np.count_nonzero(codes)
    assert np.array_equal(buffer.read(), codes)


@pytest.mark.parametrize("size", [9_999, 10_000, 123_457])
@pytest.mark.parametrize("shape_of", [np.asarray, np.sort, np.sign, lambda values: np.maximum(values, 3.9)])
def test_clipping_drops_one_value_in_ten_thousand_and_averages_the_frames(size, shape_of):
    frames = [shape_of(np.random.default_rng(seed).standard_normal(size)) for seed in (0, 1)]
    seen = Statistics()
    for frame in frames:
        seen.add(frame, clipping=True)
    kept = np.sort(frames)[:, [size // 10_000, -1 - size // 10_000]]
    assert seen.clipped_extremes == pytest.approx(kept.mean(axis=0))
