"""Comparing all the outputs of one run with what they should be."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from sdkdiff._cases.case import Case, Tolerance
from sdkdiff._cases.sample_set import size_of
from sdkdiff._core.numerics import Numerics, Precision
from sdkdiff._core.outcome import Array, Sample
from sdkdiff._core.status import Status
from sdkdiff._graph.value_types import uses_bfloat16
from sdkdiff._verdict import limits
from sdkdiff._verdict.budget import Budget, Budgets, NoBudget, estimated_noise
from sdkdiff._verdict.budgeted import by_budget
from sdkdiff._verdict.latitude import shortcuts_of
from sdkdiff._verdict.metrics import measure
from sdkdiff._verdict.noise import Effort, Noise
from sdkdiff._verdict.precisions import coarsest, coarsest_of
from sdkdiff._verdict.ranked_rows import in_reference_order
from sdkdiff._verdict.statistics import Target
from sdkdiff._verdict.structure import aligned
from sdkdiff._verdict.verdict import Finding, Symptom, Verdict

_SLOW_TO_SIMULATE = 1 << 20
"""In bytes of weights and outputs. With fewer, setting the simulations up takes longer than running them."""
_SLIGHT_ERROR = 0.125
"""As a share of the output. A run that is so near has not halved it, however wide more simulations made the budget."""
_NO_ANSWER = (
    "the right answer for {} is all NaN, so it cannot show a fault. Give inputs that suit the model, with --inputs"
)


@dataclass(frozen=True)
class Standard:
    """What outputs are held to."""

    expected: Sequence[Sample]
    numerics: Numerics
    widening: float = 1.0
    exact: bool = False
    tolerances: Mapping[str, Tolerance] = field(default_factory=dict)
    further_widening: Mapping[str, float] = field(default_factory=dict)
    """By output."""


class OutputCheck:
    def __init__(self, budgets: Budgets, case: Case, actual: Sequence[Sample], standard: Standard) -> None:
        """A few simulations clear most outputs, and only the others get more. A large model starts with two.

        The same outputs fail either way, but one that passes may then have passed a narrower budget.
        """
        self._budgets = budgets
        self._case = case
        self._standard = standard
        self._float32 = coarsest_of(standard.numerics) is Precision.FLOAT32
        self._notes: list[str] = []
        self._known: dict[tuple[Effort, tuple[str, ...]], Budget] = {}
        is_large = case.model.size + size_of(standard.expected) > _SLOW_TO_SIMULATE
        self._effort = Effort.QUICK if is_large else Effort.USUAL
        self._doubted: dict[str, tuple[Sequence[Array], Target]] = {}
        self._unanswered: list[str] = []
        actual = actual if standard.exact else in_reference_order(case.model.index, actual, standard.expected)
        self.actual = [dict(sample) for sample in actual]
        """The run's outputs, without extra leading ones."""
        self._pairs: list[tuple[Array, Array]] = []
        names = dict.fromkeys(name for sample in standard.expected for name in sample)
        found = {name: self._compare(name, actual) for name in names}
        if self._effort is Effort.QUICK and len(self._doubted) == len(found):  # Two more budgets may follow.
            self._known.clear()
            budgets.forget(case, standard.numerics, Effort.QUICK)
        while self._doubted and self._effort is not Effort.THOROUGH:
            self._effort = Effort.USUAL if self._effort is Effort.QUICK else Effort.THOROUGH
            doubted, self._doubted = self._doubted, {}
            found.update({name: self._by_budget(name, *doubted[name], tuple(doubted)) for name in doubted})
        self.findings = list(found.values())

    @property
    def worst(self) -> Finding:
        return max(self.findings, key=lambda finding: finding.gravity, default=Finding(""))

    def verdict(self) -> Verdict:
        worst, findings = self.worst, self.findings
        insensitive = next((finding for finding in findings if finding.insensitive), None)
        status, reason = Status.PASS, ""
        if self._unanswered:
            return Verdict(
                Status.BROKEN, _NO_ANSWER.format(self._unanswered[0]), notes=tuple(dict.fromkeys(self._notes))
            )
        if worst.failed:
            others = sum(finding.failed for finding in findings) - 1
            status, reason = Status.MISMATCH, f"{worst.output} {worst.problem}"
            reason += f"; {others} more of the {len(findings)} outputs also wrong" if others else ""
        elif insensitive:
            status = Status.INCONCLUSIVE
            reason = (
                f"the model is so noisy at this precision that {insensitive.output} would pass even if it were halved"
            )
        return Verdict(
            status,
            reason,
            worst.symptom,
            worst.output,
            measure(self._pairs),
            budget_ratio=worst.ratio,
            steps=max((finding.steps for finding in findings if finding.steps is not None), default=None),
            above_float_noise=worst.failed or any(finding.noisy for finding in findings),
            notes=tuple(dict.fromkeys(self._notes)),
        )

    def _compare(self, name: str, actual: Sequence[Sample]) -> Finding:
        standard = self._standard
        rows = [row for row, sample in enumerate(standard.expected) if name in sample]
        expected = [standard.expected[row][name] for row in rows]
        arrays = aligned(name, [actual[row] for row in rows if row < len(actual)], expected)
        if isinstance(arrays, Finding):
            return self._misshapen(arrays)
        if len(void := [row for row, array in zip(rows, expected, strict=True) if _is_all_nan(array)]) == len(rows):
            self._unanswered.append(name)
            return Finding(name, insensitive=True)
        if void:
            self._notes.append(f"the right {name} is all NaN in {len(void)} of {len(rows)} samples, which show nothing")
        real = partial(self._case.model.real_values, name)
        self._pairs.extend(zip(map(real, arrays), map(real, expected), strict=True))
        for row, array in zip(rows, arrays, strict=True):
            self.actual[row][name] = array
        if (shape := actual[rows[0]][name].shape) != expected[0].shape:
            self._notes.append(f"{name} has extra leading ones: {list(shape)} for {list(expected[0].shape)}")
        if standard.exact:
            return limits.by_equality(name, arrays, expected)
        if tolerance := standard.tolerances.get(name, standard.tolerances.get("*")):
            return limits.by_tolerance(name, arrays, expected, tolerance)
        return limits.by_float_floor(name, arrays, expected) or self._by_budget(
            name, arrays, Target(expected, self._case.ordinary)
        )

    def _by_budget(self, name: str, arrays: Sequence[Array], target: Target, doubted: tuple[str, ...] = ()) -> Finding:
        """A failure that more simulations could clear is noted, to be judged again with the others like it."""
        noise = self._noise(name, target, doubted)
        widening = self._standard.widening * self._standard.further_widening.get(name, 1.0)
        finding = by_budget(name, arrays, target, noise, widening)
        is_clear = not finding.failed and (finding.ratio or 0) * finding.noise_share < _SLIGHT_ERROR
        if not is_clear if self._effort is Effort.QUICK else finding.failed and not finding.certain:
            self._doubted[name] = (arrays, target)
        if finding.failed and noise.shape_varies:
            return Finding(name, insensitive=True, noisy=True)
        is_float_noise = self._float32 and not (finding.failed or noise.quantised)
        return dataclasses.replace(finding, noisy=False) if is_float_noise else finding

    def _noise(self, name: str, target: Target, doubted: tuple[str, ...]) -> Noise:
        noise = self._budget(self._effort, doubted).get(name)
        if noise is not None and noise.spread.size == target.size:
            return noise
        model, precision = self._case.model, coarsest_of(self._standard.numerics)
        precision = coarsest(precision, Precision.BFLOAT16) if uses_bfloat16(model) else precision
        precision = coarsest(precision, *(Precision(each.name.lower()) for each in shortcuts_of(model)))
        return estimated_noise(target, precision, len(model.index.live_nodes))

    def _budget(self, effort: Effort, only: tuple[str, ...]) -> Budget:
        """Empty if the model cannot be simulated."""
        if (effort, only) not in self._known:
            try:
                self._known[effort, only] = self._budgets.of(self._case, self._standard.numerics, effort, only)
            except NoBudget as error:
                self._notes.append(f"the budget is a rough one, from the number of nodes: {error}")
                self._known[effort, only] = {}
        return self._known[effort, only]

    def _misshapen(self, finding: Finding) -> Finding:
        """The number of boxes or non-zeros that a model returns can hang on a near tie."""
        standard, name = self._standard, finding.output
        if finding.symptom is not Symptom.SHAPE or standard.exact or not _has_counted_shapes(self._case):
            return finding
        noise = self._budget(Effort.THOROUGH, (name,)).get(name)
        if not (noise and noise.shape_varies):
            return finding
        self._notes.append(f"{name} {finding.problem}, and rounding alone changes its shape")
        return Finding(name, insensitive=True, noisy=True)


def _is_all_nan(array: Array) -> bool:
    """Or NaN and Inf. An output of Inf alone may be right, as the largest of no values is."""
    if array.dtype.kind != "f" or not array.size or math.isfinite(array.flat[0]):
        return False
    return bool(np.isnan(array).any() and not np.isfinite(array).any())


def _has_counted_shapes(case: Case) -> bool:
    return any(
        node.op_type in ("NonMaxSuppression", "NonZero", "Unique", "Compress") for node in case.model.index.nodes
    )
