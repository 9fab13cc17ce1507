"""Proving a repair: it computes what the original does in float, and `compare` will pass it."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import onnx

from sdkdiff._cases.case import Case
from sdkdiff._cases.sample_set import digests_of, size_of
from sdkdiff._check.checked import Checked
from sdkdiff._check.checker import Checker
from sdkdiff._check.observation import observe, observe_outcomes
from sdkdiff._check.oracle import Answer, Oracle
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array, Outcome, Sample
from sdkdiff._core.status import Status
from sdkdiff._graph.model import Model
from sdkdiff._reduce import made_up
from sdkdiff._reduce.draft import shape_of
from sdkdiff._verdict.verdict import Policy

_PLAINLY_ROUNDING = 1e-5
"""As a share of an output's largest value: about 80 float32 roundings. A larger difference needs a noise budget."""
_FIRST_SAMPLES = 16
"""Most rewrites that are wrong show it on these, so their outputs are kept. The others go through in batches."""
_BATCH_BYTES = 32 << 20
_LONGEST_BATCH = 1000


class Proof:
    """On all the original's samples and on fresh ones. Raises CaseError if the reference cannot run the original."""

    def __init__(self, checker: Checker, original: Case) -> None:
        # The user's tolerances are for B. A rewrite gets none.
        self._checker = checker.with_policy(Policy(checker.settings.policy.reference))
        self._original = dataclasses.replace(original, model=original.model.with_inputs(original.dynamic_inputs))

    @property
    def samples(self) -> int:
        return len(self._original.inputs) + len(self._calibration) + len(self._kept[1:])

    def objection(self, model: Model) -> str:
        """How `model`, with its dynamic axes, differs from the original; empty if by no more than rounding."""
        model = model.with_inputs(self._original.dynamic_inputs)
        if (problem := _invalidity(model)) and not _invalidity(self._original.onnx):
            return f"it is not valid ONNX: {problem}"
        differences = (self._difference(model, case) for case in itertools.chain(self._kept, self._batches()))
        return next(filter(None, differences), "")

    def _difference(self, model: Model, case: Case) -> str:
        reference = self._checker.reference
        try:
            outputs = reference.outputs(Case(case.name, model, case.inputs))
        except CaseError as error:
            return str(error)
        # Judged by themselves, so that the many that are equal do not dilute them.
        unequal = [at for at, got in enumerate(outputs) if not _is_plainly_equal(got, case.expected[at])]
        if not unequal:
            return ""
        outcome = Outcome(tuple(outputs[at] for at in unequal))
        verdict = observe_outcomes(self._checker, case.with_samples(unequal), (reference.toolchain, outcome)).b.verdict
        return "" if verdict.status is Status.PASS else verdict.reason or str(verdict.status)

    @cached_property
    def _kept(self) -> list[Case]:
        """The original with its outputs: on its first samples, and on such fresh ones as it can run."""
        cases = [self._with_outputs(tuple(self._original.inputs[:_FIRST_SAMPLES]))]
        for alternatives in _fresh_samples(self._original):
            for sample in alternatives:
                with contextlib.suppress(CaseError):
                    cases.append(self._with_outputs((sample,)))
                    break
        return cases

    @cached_property
    def _calibration(self) -> list[Sample]:
        """Those that are not among the inputs."""
        samples = self._original.calibration
        inputs = set(digests_of(self._original.inputs)) if samples else set()
        return [sample for sample, key in zip(samples, digests_of(samples), strict=True) if key not in inputs]

    def _batches(self) -> Iterator[Case]:
        first = self._kept[0]
        each = (size_of(first.inputs) + size_of(first.expected)) // len(first.inputs)
        length = min(_BATCH_BYTES // max(each, 1) + 1, _LONGEST_BATCH)
        for samples, skipped in ((self._original.inputs, _FIRST_SAMPLES), (self._calibration, 0)):
            for start in range(skipped, len(samples), length):
                yield self._with_outputs(tuple(samples[start : start + length]))

    def _with_outputs(self, samples: tuple[Sample, ...]) -> Case:
        case = Case(self._original.name, self._original.model, samples)
        return dataclasses.replace(case, expected=self._checker.reference.outputs(case))


def _fresh_samples(case: Case) -> Iterator[list[Sample]]:
    """For each kind of sample, the boldest form first: a model may refuse other integers or other sizes."""
    random, first = np.random.default_rng(0), case.inputs[0]

    def like(sample: Sample, kinds: str) -> Sample:
        return {
            name: made_up.seeded(array, random) if array.dtype.kind in kinds and array.size else array
            for name, array in sample.items()
        }

    def of_both_signs(array: Array) -> Array:
        largest = np.abs(array[np.isfinite(array)]).max(initial=0) or 1
        return np.asarray(random.uniform(-1, 1, array.shape) * largest).astype(array.dtype)

    yield [like(first, "fiub"), like(first, "f")]
    yield [{name: of_both_signs(array) if array.dtype.kind == "f" else array for name, array in first.items()}]
    shapes = {value.name: shape_of(value) or () for value in case.model.index.inputs}
    dynamic = {name: [axis for axis, size in enumerate(shape) if size is None] for name, shape in shapes.items()}
    if any(dynamic.values()):
        choices = (slice(None), slice(-1, None), slice(1))
        yield [
            like({name: _doubled(array, dynamic.get(name, [])[which]) for name, array in first.items()}, "f")
            for which in choices
        ]


def _doubled(array: Array, axes: list[int]) -> Array:
    return np.tile(array, [2 if axis in axes else 1 for axis in range(array.ndim)])


def _is_plainly_equal(got: Sample, wanted: Sample) -> bool:
    def equal(actual: Array, right: Array) -> bool:
        if (actual.shape, actual.dtype) != (right.shape, right.dtype):
            return False
        if right.dtype.kind != "f":
            return np.array_equal(actual, right)
        limit = _PLAINLY_ROUNDING * float(np.abs(right[np.isfinite(right)]).max(initial=0))
        return np.allclose(actual, right, rtol=0, atol=limit, equal_nan=True)

    return got.keys() == wanted.keys() and all(equal(got[name], wanted[name]) for name in wanted)


def _invalidity(model: Model) -> str:
    try:
        onnx.checker.check_model(model.to_bytes())
    except onnx.checker.ValidationError as error:
        return str(error)
    return ""


def whole_case(oracle: Oracle) -> Case:
    """The search works on samples chosen from a long set, or on single steps. A repair is for them all."""
    if oracle.seen.stepped:
        return dataclasses.replace(oracle.case, sequences=oracle.seen.stepped.rollouts.sequences)
    return oracle.seen.long_case or oracle.case


def on_all_samples(oracle: Oracle, rewritten: Case) -> Case:
    return dataclasses.replace(whole_case(oracle), model=rewritten.model, encodings=rewritten.encodings, tflite=None)


def sign_off(oracle: Oracle, rewritten: Case) -> Answer:
    """The failure is `gone` only if B is healthy, still on its accelerator, and in no way worse than A."""
    case = on_all_samples(oracle, rewritten)
    answer = oracle.ask(case, confirm=True, layerwise=True)
    if answer.gone and answer.change is None and oracle.a and oracle.a.profile.takes_any_model:
        # The oracle leaves out an A that failed too. On this model it may do better than B.
        seen = observe(oracle.checker, oracle.a, oracle.b, case, strict=oracle.seen.strict)
        oracle.progress.add(seen.b.runs)
        answer = Answer(seen.case, seen.b, seen.a, seen.change, seen.difference, gone=True)
    has_left = _is_idle(answer.b) and not _is_idle(oracle.seen.b)
    is_sound = answer.b.verdict.is_right and not (answer.regressed or has_left)
    return dataclasses.replace(answer, gone=answer.gone and is_sound)


def is_mended(answer: Answer) -> bool:
    """To be no worse than a failing A is not enough: a repair must be right."""
    return answer.gone and answer.b.status.passing


def _is_idle(run: Checked) -> bool:
    return bool(run.offload and run.offload.accelerator_idle)
