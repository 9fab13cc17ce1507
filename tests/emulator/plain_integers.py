"""The engine's arithmetic again, slowly, in Python integers and fractions."""

import math
from fractions import Fraction


def shift_right(value, shift):
    """Ties round up."""
    return (value + (1 << shift - 1)) >> shift if shift > 0 else value << -shift


def clamp(value, low, high):
    return max(low, min(high, value))


def half_away(value):
    return int(math.copysign(math.floor(abs(Fraction(value)) + Fraction(1, 2)), value))


def requantise(accumulator, ratio, multiplier_bits=16):
    shift = multiplier_bits - math.frexp(ratio)[1]
    return shift_right(accumulator * half_away(Fraction(ratio) * Fraction(2) ** shift), shift)


def weighted_sum(terms, offset=0.0):
    """`terms` are pairs of a code and a ratio."""
    total = sum(code * half_away(ratio * 2**24) for code, ratio in terms)
    return shift_right(total + half_away(offset * 2**24), 24)


def window(plane, row, column, size, stride, pad, dilation=1):
    """The kernel positions that fall inside `plane`, each with the code there."""
    for i in range(size):
        for j in range(size):
            y, x = row * stride + i * dilation - pad, column * stride + j * dilation - pad
            if 0 <= y < len(plane) and 0 <= x < len(plane[0]):
                yield i, j, plane[y][x]
