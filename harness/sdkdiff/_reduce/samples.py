"""Passes that keep one sample, and do without calibration samples where the scales allow it."""

import dataclasses

import numpy as np

from sdkdiff._cases.case import Case, Encoding
from sdkdiff._check.discrepancy import comparable, error_of
from sdkdiff._core.errors import CaseError
from sdkdiff._core.numerics import Precision
from sdkdiff._core.outcome import Array, Sample
from sdkdiff._core.search import halve, remove_chunks
from sdkdiff._reduce.draft import Draft
from sdkdiff._reduce.search import Search

_BITS = {Precision.INT8: 8, Precision.INT16: 16}


def keep_few_samples(search: Search) -> None:
    """So that no other check need run them all. Which one is to stay can be told only once the nodes are known."""
    if search.few_samples:
        search.attempt_graph(search.best.with_samples(search.few_samples))


def keep_one_sample(search: Search) -> None:
    case = search.best
    if len(case.inputs) + len(case.calibration) == 1:
        return
    worst = case.inputs[_worst_sample(search)]
    if search.attempt(_with_samples(case, [worst], [])):
        return
    # Calibrating on one sample moves the scales, and some faults move with them.
    if search.checked.outcome.numerics.uses_encodings:
        frozen = _with_frozen_scales(search)
        if frozen and search.attempt(_with_samples(frozen, [worst], [])):
            return
    calibration = list(case.calibration_samples if search.checked.outcome.numerics.precision in _BITS else ())

    def with_inputs(kept: list[int]) -> bool:
        return search.attempt(_with_samples(case, [case.inputs[at] for at in kept], calibration))

    remove_chunks(halve(range(len(case.inputs)), with_inputs), with_inputs)
    inputs = list(search.best.inputs)

    def with_calibration(kept: list[int]) -> bool:
        return search.attempt(_with_samples(case, inputs, [calibration[at] for at in kept]))

    if search.best.calibration:
        remove_chunks(halve(range(len(calibration)), with_calibration), with_calibration)


def drop_encodings(search: Search) -> None:
    if search.best.encodings:
        draft = Draft(search.best)
        draft.encodings = {}
        search.attempt(draft.finish())


def _with_samples(case: Case, inputs: list[Sample], calibration: list[Sample]) -> Case:
    draft = Draft(case)
    draft.inputs, draft.calibration = list(map(dict, inputs)), list(map(dict, calibration))
    return draft.finish()


def _worst_sample(search: Search) -> int:
    name = search.checked.verdict.output or search.best.model.output_names[0]
    pairs = comparable(search.checked.outcome.outputs, search.reference.outputs(search.best), name)
    return int(np.argmax([np.abs(error_of(*pair)).max() for pair in pairs])) if pairs else 0


def _with_frozen_scales(search: Search) -> Case | None:
    """The case with encodings that give each activation the range that the calibration samples gave it."""
    case, bits = search.best, _BITS.get(search.checked.outcome.numerics.precision)
    if not bits:
        return None
    index = case.model.index
    computed = [name for name in index.producer if name not in index.constants]
    try:
        inner = search.reference.activations(case.model, computed, case.calibration_samples)
    except CaseError:
        return None
    samples = [{**given, **made} for given, made in zip(case.calibration_samples, inner, strict=True)]
    floats = [name for name, array in samples[0].items() if array.dtype.kind == "f" and array.size]
    frozen = {name: _encoding([sample[name] for sample in samples], bits) for name in floats}
    return dataclasses.replace(case, encodings={**frozen, **case.encodings})


def _encoding(arrays: list[Array], bits: int) -> Encoding:
    low = min(0.0, *(float(np.nan_to_num(array).min()) for array in arrays))
    high = max(0.0, *(float(np.nan_to_num(array).max()) for array in arrays))
    scale = (high - low) / (2**bits - 1) or 1.0
    return Encoding(bits, (scale,), (round(-low / scale),))
