"""The pattern of an error, in words.

Each guess (a scale, a shift, another layout, ...) rebuilds the wrong values from the right ones. The simplest guess
that leaves little of the error unexplained wins, so rounding noise on top of a fault does not hide it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sdkdiff._cases.case import Case
from sdkdiff._check.checked import Checked
from sdkdiff._check.discrepancy import Discrepancy, discrepancy_in
from sdkdiff._core.outcome import Array
from sdkdiff._diagnose import guesses
from sdkdiff._diagnose.guesses import Guess, rms, wrong_region
from sdkdiff._verdict.reference import Reference

_MOST_LEFT_UNEXPLAINED = 0.4
_AS_GOOD_AS_THE_BEST = 1.5
_OUTLIER_FACTOR = 8
_MOST_OUTLIERS = 0.25
_LONGEST_MESSAGE = 200


@dataclass(frozen=True)
class Pattern:
    kind: str
    """Free of numbers, so that it stays the same while a failing case is made smaller.

    One of: equal, shape, type, not-finite, zero, constant, saturated, scaled, offset, wrapped, layout, shifted,
    reversed, permuted, channel-scale, channel-offset, rounded, localised, scattered and noise.
    """
    text: str


def pattern_of(reference: Reference, case: Case, checked: Checked) -> Pattern:
    """How a run failed."""
    return pattern_in(discrepancy_in(reference, case, checked.outcome, checked.verdict.output))


def pattern_in(discrepancy: Discrepancy) -> Pattern:
    if failure := discrepancy.failure:
        message = " ".join(failure.message.split())
        if len(message) > _LONGEST_MESSAGE:  # SDKs put the point last, after a path and a C++ signature.
            message = f"{message[: _LONGEST_MESSAGE // 4]} ... {message[-3 * _LONGEST_MESSAGE // 4 :]}"
        return Pattern(failure.status, f"{failure.status} at stage {failure.stage}: {message}")
    if discrepancy.missing:
        return Pattern("missing", "an output is missing")
    return (
        find_pattern(discrepancy.pairs) if discrepancy.pairs else Pattern("noise", "no stored output to compare with")
    )


def describe_error(actual: Array, expected: Array) -> str:
    return find_pattern([(actual, expected)]).text


def find_pattern(pairs: Sequence[tuple[Array, Array]]) -> Pattern:
    """The pattern of one tensor, from its (actual, expected) values in one or more samples."""
    pairs = [(_without_extra_ones(actual, expected), expected) for actual, expected in pairs]
    for actual, expected in pairs:
        if actual.shape != expected.shape:
            return Pattern("shape", f"shape {_shape(actual)} instead of {_shape(expected)}")
    differing = [pair for pair in pairs if not np.array_equal(*pair, equal_nan=all(a.dtype.kind == "f" for a in pair))]
    if not differing:
        got, wanted = pairs[0][0].dtype, pairs[0][1].dtype
        if got != wanted and not _is_text(pairs[0][1]):
            return Pattern("type", f"type {got} instead of {wanted}")
        return Pattern("equal", "equals the reference")
    alike = [pair for pair in pairs if pair[1].shape == differing[0][1].shape]
    actual, expected = (np.stack([pair[side] for pair in alike]) for side in (0, 1))
    if _is_text(actual) or _is_text(expected) or expected.dtype.kind in "bc":
        return Pattern("scattered", f"{np.count_nonzero(actual != expected)} of {actual.size} values differ")
    return _of_numbers(actual.astype(np.float64), expected.astype(np.float64))


def _of_numbers(actual: Array, expected: Array) -> Pattern:
    """Axis 0 counts the samples."""
    if broken := _not_finite(actual, expected):
        return broken
    finite = np.isfinite(expected)
    actual, expected = np.where(finite, actual, 0), np.where(finite, expected, 0)
    with np.errstate(all="ignore"):
        candidates = list(guesses.about_whole_tensor(actual, expected))
        region = wrong_region(actual, expected)
        if region:
            inside = _best(list(guesses.about_values(actual[region.mask], expected[region.mask])), actual, expected)
            if inside:
                share = float(np.mean(region.mask))
                left = np.sqrt(share * inside.residual**2 + (1 - share) * region.error_outside**2)
                candidates.append(Guess(inside.kind, f"{region.text} only: {inside.text}", float(left)))
        best = _best(candidates, actual, expected)
        if not best and region:
            return Pattern("localised", f"{region.text} only")
        best = best or _best(list(guesses.about_each_channel(actual, expected)), actual, expected)
        return Pattern(best.kind, best.text) if best else _unexplained(actual, expected)


def _best(candidates: Sequence[Guess], actual: Array, expected: Array) -> Guess | None:
    error = rms(actual - expected)
    fitting = [guess for guess in candidates if guess.residual <= _MOST_LEFT_UNEXPLAINED * error]
    if not fitting:
        return None
    limit = max(_AS_GOOD_AS_THE_BEST * min(guess.residual for guess in fitting), 1e-4 * error)
    return next(guess for guess in fitting if guess.residual <= limit)


def _not_finite(actual: Array, expected: Array) -> Pattern | None:
    differs = (actual != expected) & ~(np.isnan(actual) & np.isnan(expected))
    for what, mask in (("NaN", np.isnan(actual)), ("infinite", np.isinf(actual))):
        if count := np.count_nonzero(mask & differs):
            amount = "all" if count == actual.size else f"{count} of {actual.size}"
            return Pattern("not-finite", f"{amount} values are {what}")
    if count := np.count_nonzero(differs & ~np.isfinite(expected)):
        return Pattern("not-finite", f"{count} of {actual.size} values are finite where the reference is not")
    return None


def _unexplained(actual: Array, expected: Array) -> Pattern:
    error = np.abs(actual - expected)
    typical = max(float(np.quantile(error, 1 - _MOST_OUTLIERS)), 1e-4 * float(error.max()))
    outliers = error > _OUTLIER_FACTOR * typical
    if outliers.any() and rms(np.where(outliers, 0, error)) < _MOST_LEFT_UNEXPLAINED * rms(error):
        wrong = f"{np.count_nonzero(outliers)} of {error.size} values"
        return Pattern("scattered", f"{wrong} are wrong, by up to {error.max():.3g}")
    share = f"{100 * rms(error) / rms(expected):.3g}% of the signal" if expected.any() else "where zero is expected"
    return Pattern("noise", f"plain noise, {share} (RMS error {rms(error):.3g})")


def _without_extra_ones(actual: Array, expected: Array) -> Array:
    """TIDL returns six axes whatever the model says."""
    extra = actual.ndim - expected.ndim
    return actual.reshape(expected.shape) if extra > 0 and actual.shape == (1,) * extra + expected.shape else actual


def _is_text(array: Array) -> bool:
    return array.dtype.kind in "OUS"


def _shape(array: Array) -> str:
    return "x".join(map(str, array.shape)) or "scalar"
