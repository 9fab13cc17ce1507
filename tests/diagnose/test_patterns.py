import numpy as np
import pytest

from sdkdiff._diagnose.patterns import describe_error, find_pattern
from tests.helpers import normal

RIGHT = normal(1, 40, 9, 7, scale=4)


def changed(where, value):
    wrong = RIGHT.copy()
    wrong[where] = value(wrong[where]) if callable(value) else value
    return wrong


def to_8_bits(values, limit=24):
    return (np.round(values / limit * 120) * limit / 120).astype(np.float32)


FAULTS = [
    (changed(np.s_[:, 32:], 0), "zero", "channels 32 to 39 are zero"),
    (changed(np.s_[:, 5], 0), "zero", "channel 5 is zero"),
    (changed(np.s_[:, :, -1], 0), "zero", "last row is zero"),
    (changed(np.s_[:, 1::2], 0), "zero", "odd channels are zero"),
    (RIGHT * 0, "zero", "all values are zero"),
    (RIGHT * 0 + 3, "constant", "every value is 3.0"),
    (RIGHT * 2, "scaled", "twice the reference"),
    (RIGHT / 2, "scaled", "half the reference"),
    (-RIGHT, "scaled", "the reference with its sign flipped"),
    (RIGHT * 1.25, "scaled", "1.25 times the reference"),
    (np.clip(RIGHT * 2, -12, 12), "scaled", "twice the reference, up to the end of its range"),
    (RIGHT + 9 * (normal(*RIGHT.shape, seed=4) > 2.5), "scattered", "of 2520 values are wrong, by up to 9"),
    (RIGHT - 2, "offset", "the reference minus 2"),
    (np.minimum(RIGHT, 6), "saturated", "saturated at 6.0"),
    (np.clip(RIGHT, -4, 4), "saturated", "saturated at -4.0 and 4.0"),
    (np.maximum(RIGHT, 0), "saturated", "negative values are zero"),
    ((RIGHT + 8) % 16 - 8, "wrapped", "large values wrap round by 16"),
    (RIGHT.reshape(1, 9, 7, 40).transpose(0, 3, 1, 2), "layout", "equals the reference read as NHWC"),
    (RIGHT.transpose(0, 2, 3, 1).reshape(RIGHT.shape), "layout", "equals the reference read as NHWC: the values"),
    (np.roll(RIGHT, 1, 3), "shifted", "shifted by one pixel, right"),
    (np.pad(RIGHT, [(0, 0), (0, 0), (0, 1), (0, 1)])[:, :, 1:, 1:], "shifted", "shifted by one pixel, left and up"),
    (RIGHT[:, np.random.default_rng(0).permutation(40)], "permuted", "channels permuted"),
    (RIGHT[:, [1, 0, *range(2, 40)]], "permuted", "channels permuted"),
    (RIGHT[:, :, ::-1], "reversed", "rows are in reverse order"),
    (changed(np.s_[..., -1], normal(1, 40, 9, seed=1, scale=4)), "localised", "last column only"),
    (changed(np.s_[:, 8:16], lambda part: part * 2), "scaled", "channels 8 to 15 only: twice the reference"),
    (np.pad(RIGHT[:, :, 1:-1, 1:-1], [(0, 0), (0, 0), (1, 1), (1, 1)], "edge"), "localised", "the border only"),
    (RIGHT + normal(40, 1, 1, seed=2), "channel-offset", "each channel is off by a constant"),
    (RIGHT * (1 + normal(40, 1, 1, seed=3, scale=0.3)), "channel-scale", "each channel is scaled"),
    (RIGHT + 9 * (normal(*RIGHT.shape, seed=4) > 1.8), "scattered", "of 2520 values are wrong"),
    (RIGHT + normal(*RIGHT.shape, seed=5), "noise", "plain noise, 2"),
    (normal(*RIGHT.shape, seed=6, scale=0.1), "noise", "plain noise"),
]


@pytest.mark.parametrize("rounding", [np.float32, to_8_bits], ids=["float", "int8"])
@pytest.mark.parametrize(("wrong", "kind", "words"), FAULTS, ids=[words for *_, words in FAULTS])
def test_a_fault_is_named_with_or_without_rounding_noise(wrong, kind, words, rounding):
    pattern = find_pattern([(rounding(wrong), RIGHT)])
    assert (pattern.kind, words in pattern.text) == (kind, True), pattern


def test_the_forum_case_with_a_constant_reference():
    dsp = np.float32([[0.28776518] * 32 + [0] * 8])
    assert describe_error(dsp, np.full((1, 40), 0.2879, np.float32)) == "channels 32 to 39 are zero"


def test_dead_channels_next_to_lost_ones_do_not_move_the_range():
    right = changed(np.s_[:, [3, 31, 32, 39]], 0)
    wrong = right.copy()
    wrong[:, 32:] = 0
    assert describe_error(wrong, right) == "channels 32 to 39 are zero"


def test_the_kind_survives_shrinking():
    small = RIGHT[:, :33, :1, :1]
    pairs = [(small * (np.arange(33) < 32)[:, None, None], small), (FAULTS[0][0], RIGHT)]
    assert [find_pattern([pair]).kind for pair in pairs] == ["zero", "zero"]


@pytest.mark.parametrize(
    ("actual", "expected", "words"),
    [
        (np.zeros((1, 2, 4, 4)), np.zeros((1, 2, 3, 3)), "shape 1x2x4x4 instead of 1x2x3x3"),
        (np.ones((1, 1, 2, 3)), np.ones((2, 3)), "equals the reference"),
        (np.ones(3, np.int32), np.ones(3, np.int64), "type int32 instead of int64"),
        (np.array([1, np.nan, np.nan]), np.array([1, 2, np.nan]), "1 of 3 values are NaN"),
        (np.array([True, True]), np.array([True, False]), "1 of 2 values differ"),
        (np.array(["a", "b"]), np.array(["a", "c"], object), "1 of 2 values differ"),
        (np.zeros((0, 3)), np.zeros((0, 3)), "equals the reference"),
        (np.array(2.0), np.array(0.0), "plain noise, where zero is expected (RMS error 2)"),
        (np.uint8([2, 4, 200]), np.uint8([1, 2, 100]), "twice the reference"),
    ],
)
def test_odd_tensors(actual, expected, words):
    assert describe_error(actual, expected) == words
