"""Whether B's error is clearly beyond A's. A's own error is a far tighter yardstick than the noise budget."""

import math
from dataclasses import dataclass

from sdkdiff._core.numerics import Precision
from sdkdiff._verdict.error_size import ErrorSize
from sdkdiff._verdict.precisions import FLOAT_NOISE

MODEL_FACTOR = 2.0
"""Through several layers, two correct quantisers can be well apart: 6 dB is a whole bit."""
LAYER_FACTOR = 1.5
"""Other ranges and rounding move one layer's own error by a few percent, so this is far from both 1 and double."""
_STANDARD_ERRORS = 3.0
"""The log of the ratio of two RMS errors over n values scatters by 1/sqrt(n). For even noise, `count` is n/3."""
_HEAVY_TAIL = 6.0
"""Over a handful of values the ratio has far longer tails than that: this follows the F distribution's."""
_MOVING_TOGETHER = 4
"""After several layers, the errors of neighbouring values have the same few causes, and count as one."""
_LEAST_GAIN = 0.025
"""Rounding is as often up as down, so it hardly scales a layer's output. This is half of a fault of 5%."""
_GAIN_FROM_NOISE = 0.3
"""As a share of A's error. Rounded weights are few, and a part of their error does line up with the output."""
_EXACT = 8 * FLOAT_NOISE[Precision.FLOAT32]


@dataclass(frozen=True)
class Growth:
    excess: float
    """As a multiple of its limit, so above 1."""
    reason: str
    """Reads on from a tensor's name."""
    size: float


def is_exact(error: ErrorSize) -> bool:
    """The run did not round here, whatever it declares, so it does not show what rounding costs."""
    return error.rms <= min(_EXACT, error.rounding / 8)


def growth(before: ErrorSize, after: ErrorSize, factor: float, *, correlated: bool = False) -> Growth | None:
    """For two runs that are both within their budgets, so that both errors may be mere noise."""
    # A's values can lie on its steps by luck. If it did not round at all, B may round inputs, weights and outputs.
    yardstick = max(before.rms, before.rounding * (2 if is_exact(before) else 0.5))
    count = after.count if is_exact(before) else min(before.count, after.count)
    count = max(count / (_MOVING_TOGETHER if correlated else 1), 1)
    limit = yardstick * max(factor, math.exp(_STANDARD_ERRORS / math.sqrt(count) + _HEAVY_TAIL / count**2))
    return Growth(after.rms / limit, _grew(before, after), after.rms) if after.rms > limit > 0 else None


def fault_growth(before: ErrorSize, after: ErrorSize) -> Growth | None:
    """For two runs that are both wrong, where no part of the error is luck."""
    limit = MODEL_FACTOR * before.rms
    return Growth(after.rms / limit, _grew(before, after), after.rms) if after.rms > limit > 0 else None


def layer_growth(before: ErrorSize, after: ErrorSize) -> Growth | None:
    """For one layer alone. A wrong scale shows in its gain even when it is smaller than the noise."""
    gained = min(abs(after.gain - before.gain), abs(after.gain)) if abs(after.gain) > abs(before.gain) else 0.0
    luck = max(_GAIN_FROM_NOISE, _STANDARD_ERRORS / math.sqrt(max(before.count, 1)))
    limit = max(_LEAST_GAIN, max(before.rms, before.rounding) * luck)
    if gained > limit and gained > _GAIN_FROM_NOISE * after.rms:
        wrong_way = "large" if after.gain > 0 else "small"
        reason = f"is {abs(after.gain):.1%} too {wrong_way}, and {_grew(before, after)}"
        return Growth(gained / limit, reason, after.rms)
    return None if is_exact(before) else growth(before, after, LAYER_FACTOR)


def layer_excess(before: ErrorSize, after: ErrorSize) -> float:
    """B's error as a multiple of the limit for one layer, or 0 if it is within it."""
    found = layer_growth(before, after)
    return found.excess if found else 0.0


def _grew(before: ErrorSize, after: ErrorSize) -> str:
    if is_exact(before) or not math.isfinite(after.rms):
        return f"has a relative error of {after.rms:.3g}, where A's is {before.rms:.3g}"
    sqnr_a, sqnr_b = (-20 * math.log10(error.rms) for error in (before, after))
    return f"has {after.rms / before.rms:.1f} times A's error: its SQNR fell from {sqnr_a:.1f} to {sqnr_b:.1f} dB"
