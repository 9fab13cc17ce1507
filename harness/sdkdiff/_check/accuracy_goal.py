"""What a recovery must reach, and how a run is measured against that on samples that are kept apart."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sdkdiff._cases.case import Case
from sdkdiff._cases.sample_set import evenly_spread, size_of
from sdkdiff._check.checked import Checked
from sdkdiff._check.checker import Checker
from sdkdiff._check.scoring import Scores
from sdkdiff._core.outcome import Array, Outcome, Sample
from sdkdiff._core.status import Status
from sdkdiff._toolchains.toolchain import Toolchain
from sdkdiff._verdict.error_size import paired
from sdkdiff._verdict.health import health_of
from sdkdiff._verdict.parts import Parts, find_parts
from sdkdiff._verdict.tasks.marks import Marks
from sdkdiff._verdict.tasks.paired import is_at_chance
from sdkdiff._verdict.verdict import Verdict

DEFAULT_DROP = 0.01
COMFORTABLE = 0.25
"""Half the damage at which an output is lost. A model that is only just healthy here is lost on the next samples."""

_ROUNDING = 1e-9
_SEARCH_BYTES, _MOST_TO_SEARCH_ON = 64 << 20, 512
_HELD_OUT_BYTES, _MOST_HELD_OUT = 256 << 20, 4096
_BATCH_BYTES = 32 << 20
_FEWEST_TO_SEARCH_ON = 4
_FEWEST_VALUES_TO_VARY = 16


@dataclass(frozen=True)
class Quality:
    miss: str
    """How it falls short of the goal. Empty if it does not."""
    error: float = math.inf
    """Of the worst part of an output, over that part's variation."""
    damage: float = math.inf
    """The same as health counts it, which is blind to scores that are all tiny."""
    metric: str = ""
    score: float | None = None
    float_score: float | None = None

    @property
    def is_comfortable(self) -> bool:
        return not self.miss and (self.score is not None or self.damage <= COMFORTABLE)


def allowed_drop(case: Case) -> float:
    return DEFAULT_DROP if case.labels is None or case.labels.max_drop is None else case.labels.max_drop


def float_marks(checker: Checker, case: Case) -> Marks | None:
    """The float model's, batch by batch. None without labels that it does better on than guessing."""
    if not case.labels:
        return None
    scores, length = Scores(checker.runner, case), _fitting(case, _BATCH_BYTES)
    for start in range(0, len(case.inputs), length):
        batch = range(start, min(start + length, len(case.inputs)))
        scores.mark(batch, checker.reference.outputs(case.with_samples(batch)))
    marks = scores.marks()
    return None if marks is None or is_at_chance(marks) else marks


def quality_of(run: Checked, in_float: Marks | None, drop: float, error: float = math.inf) -> Quality:
    verdict = run.verdict
    damage = max((each.size for each in (verdict.health or {}).values() if each.output), default=0.0)
    miss = "" if verdict.is_right else verdict.problem or str(verdict.status)
    if not (run.marks and in_float):
        return Quality(miss, error, damage)
    metric, score = run.marks.metric, run.marks.score
    if not miss and score < in_float.score - drop - _ROUNDING:
        miss = f"{metric} is {score:.2%}, and {in_float.score:.2%} in float"
    return Quality(miss, error, damage, metric, score, in_float.score)


class Yardstick:
    """Some samples of a case, with all that it takes to measure a run on them. No noise budget is needed for that."""

    def __init__(self, checker: Checker, case: Case) -> None:
        self.case, self._checker = case, checker

    def measure(self, toolchain: Toolchain, outcome: Outcome) -> Quality:
        if outcome.failure:
            return Quality(f"{outcome.failure.status}: {outcome.failure.message}")
        run = self._judged(toolchain, outcome)
        return quality_of(run, self._in_float, allowed_drop(self.case), self._error(outcome.outputs))

    def weights(self) -> list[dict[str, Array]]:
        """For each sample and output, what to multiply errors by so that each part counts at its own scale."""
        found: list[dict[str, Array]] = [{} for _ in self._right]
        for name, parts in self._parts.items():
            arrays = [sample[name] for sample in self._right]
            if arrays[0].dtype.kind not in "fiub":
                continue
            for part in parts:
                weight = 1 / (_spread(part.of(arrays)) or math.inf)
                for number, (sample, array) in enumerate(zip(found, arrays, strict=True)):
                    own = sample.setdefault(name, np.zeros(array.shape, np.float32))
                    own[part.masks[number].reshape(array.shape) if part.masks else ...] = weight
        return found

    def _judged(self, toolchain: Toolchain, outcome: Outcome) -> Checked:
        checker, case = self._checker, self.case
        if checker.settings.policy.tolerances_for(case):
            return checker.judged(toolchain, case, outcome)
        health = health_of(case.model.index, outcome.outputs, self._right, self._parts)
        run = Checked(toolchain=toolchain, outcome=outcome, verdict=Verdict(Status.PASS, health=health))
        scores = Scores(checker.runner, case)
        scores.mark(range(len(case.inputs)), outcome.outputs)
        scores.score_task(outcome.outputs, self._right)
        return scores.applied_to(run, checker.float_scores(case))

    def _error(self, outputs: Sequence[Sample]) -> float:
        errors = [0.0]
        for name, parts in self._parts.items():
            if not (pair := paired(name, outputs, self._right)):
                return math.inf
            for part in parts if pair[1][0].dtype.kind in "fiub" else ():
                got, want = (_joined(part.of(side)) for side in pair)
                counts = np.isfinite(want)
                errors.append(float(np.linalg.norm(got[counts] - want[counts])) / (_spread([want]) or math.inf))
        return max(errors) if np.isfinite(errors).all() else math.inf

    @cached_property
    def _right(self) -> Sequence[Sample]:
        return self._checker.reference.outputs(self.case)

    @cached_property
    def _parts(self) -> Parts:
        return find_parts(self.case, self._right, self._checker.reference)

    @cached_property
    def _in_float(self) -> Marks | None:
        marks = self._checker.float_scores(self.case).marks()
        return None if marks is None or is_at_chance(marks) else marks


def _joined(arrays: Sequence[Array]) -> Array:
    return np.concatenate([array.ravel() for array in arrays]).astype(np.float64)


def _spread(arrays: Sequence[Array]) -> float:
    """The length of the values about their mean, or about zero if they are too few to vary."""
    values = _joined(arrays)
    values = values[np.isfinite(values)]
    about_mean = float(np.linalg.norm(values - values.mean())) if values.size >= _FEWEST_VALUES_TO_VARY else 0.0
    return about_mean or float(np.linalg.norm(values))


def split_samples(case: Case, *, swapped: bool = False) -> tuple[Case, Case | None]:
    """The samples to search on, and those that are held out: every other input, since a set is often sorted.

    Too few to search on are made up from the calibration samples, which have no labels and no stored outputs.
    """
    numbers = range(len(case.inputs))
    ours, held = numbers[swapped::2], numbers[not swapped :: 2]
    is_plain = not (case.labels or case.expected)
    if not held and case.calibration and is_plain:
        ours, held = held, ours
    search = case.with_samples(_some(ours, min(_fitting(case, _SEARCH_BYTES), _MOST_TO_SEARCH_ON)))
    if is_plain and case.calibration and len(search.inputs) < _FEWEST_TO_SEARCH_ON:
        more = case.calibration[: _FEWEST_TO_SEARCH_ON - len(search.inputs)]
        search = dataclasses.replace(search, inputs=(*search.inputs, *more), origins=())
    held_out = _some(held, min(_fitting(case, _HELD_OUT_BYTES), _MOST_HELD_OUT))
    return search, case.with_samples(held_out) if held_out else None


def _some(numbers: range, most: int) -> list[int]:
    return [numbers[at] for at in evenly_spread(min(most, len(numbers)), len(numbers))]


def _fitting(case: Case, size: int) -> int:
    return max(size * len(case.inputs) // max(size_of(case.inputs), 1), 1)
