"""From a case with sequences to single steps that get the usual verdict, and to what only the loop can show.

Each toolchain runs the sequences with its own state. That can end in a failure, break a tolerance, ruin an output or
lower a score, all of which go into its own verdict. `StepComparison` then says whether B departs from A.
"""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Sequence

import numpy as np

from sdkdiff._cases.case import NOT_CHECKED, Case, LabelKind, Tolerance
from sdkdiff._cases.sample_set import evenly_spread, size_of
from sdkdiff._check.checked import Checked
from sdkdiff._check.checker import Checker
from sdkdiff._check.root_cause import Kind, RootCause
from sdkdiff._check.scoring import Scores
from sdkdiff._check.sequences.comparison import LEAST_ERROR, LEAST_NOISE, StepComparison
from sdkdiff._check.sequences.departure import error_curves
from sdkdiff._check.sequences.rollout import Rollout, given_steps
from sdkdiff._check.sequences.rollouts import Rollouts
from sdkdiff._check.sequences.tokens import generated_texts
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array, Sample
from sdkdiff._core.status import Status
from sdkdiff._toolchains.forms import fixes_shapes
from sdkdiff._toolchains.recorded import is_recorded
from sdkdiff._toolchains.toolchain import Toolchain
from sdkdiff._verdict.health import health_of
from sdkdiff._verdict.parts import Part
from sdkdiff._verdict.reference import NoReference
from sdkdiff._verdict.verdict import Symptom, Verdict
from sdkdiff._worker.sequences import SKETCH

_BYTES_FOR_HEALTH, _BATCH = 16 << 20, 64
_CHAOTIC = 100
"""A model that forgets amplifies noise by the root of its memory. At a hundredfold it has no right answer."""


def runs_in_steps(case: Case, toolchains: Sequence[Toolchain], *, side_by_side: bool) -> bool:
    """If not, its steps are plain samples. Raises CaseError if they cannot be."""
    if not (sequences := case.sequences):
        return False
    if side_by_side and not any(map(is_recorded, toolchains)):
        # A cache that grows is beyond a compiler for fixed shapes, which can still be asked about the prompts.
        return not (sequences.links and sequences.are_samples and any(map(fixes_shapes, toolchains)))
    if not sequences.are_samples:
        raise CaseError(
            f"{case.name} feeds its state back, so its toolchains must all run side by side, "
            "which recorded outputs, --only and rejudge do not. A board can run it behind `command`."
        )
    return False


def steps_left_out(case: Case) -> list[str]:
    """A note, for a case that does not run in steps."""
    if not (case.sequences and case.sequences.links):
        return []
    why = "which a compiler for fixed shapes, recorded outputs and --only do not allow"
    return [f"{NOT_CHECKED}only the prompts or first steps ran, and none with the state fed back, {why}."]


def cause_over_steps(run: Checked) -> RootCause:
    """Of a run that is right in every single step, and not over its sequences."""
    if run.outcome.failure:
        return RootCause(Kind.SDK, " that takes several steps", run.verdict.reason)
    kind = Kind.NOISE if run.status.passing else Kind.OWN_LIMIT
    remedy = "keep the state, and the layers that make it, in a wider format"
    return RootCause(kind, " over steps", "single steps are right, and their errors build up in the state", (), remedy)


class Stepped:
    """`case` has the single steps, and `wholes` are their runs. Raises CaseError."""

    def __init__(
        self,
        checker: Checker,
        case: Case,
        toolchains: Sequence[Toolchain],
        rows: Sequence[Sequence[int]],
        confirm: bool,
    ) -> None:
        self._checker, policy, first = checker, checker.settings.policy, toolchains[0]
        self.rollouts = rollouts = checker.latest(
            (case, first.key, policy.reference and policy.reference.key),
            lambda: Rollouts(checker.runner, checker.reference, case, first),
        )
        given = {"*": Tolerance()} if policy.exact else policy.tolerances_for(case)
        self._limits = {name: it for name in case.model.output_names if (it := given.get(name, given.get("*")))}
        cores = checker.cores_for(case, toolchains)
        ran = cores.map(rollouts.of, toolchains)
        self._comparisons = {
            (toolchains[a].key, toolchains[b].key): StepComparison(rollouts, toolchains[a], toolchains[b], self._limits)
            for row in rows
            for a, b in itertools.pairwise(row)
            if ran[a].is_whole and ran[b].is_whole
        }
        suspects = [each.suspect.plainest for each in self._comparisons.values() if each.suspect]
        self.case, self._places = rollouts.single_steps([*(it.failed_at for it in ran if it.failed_at), *suspects])
        self._wrong_by_steps: set[str] = set()
        self._float_scores = self._scores(None)
        self.wholes = cores.map(lambda toolchain: self._whole(toolchain, confirm), toolchains)

    @property
    def float_score(self) -> float | None:
        return self._float_scores.score

    def with_differences(self, settled: Sequence[Checked]) -> list[Checked]:
        checks = list(settled)
        for at, (a, b) in enumerate(itertools.pairwise(settled), start=1):
            if (
                (pair := self._comparisons.get((a.toolchain.key, b.toolchain.key)))
                and a.outcome.outputs
                and b.outcome.outputs
            ):
                by_steps = b.toolchain.key in self._wrong_by_steps
                found = pair.difference(a, b, self._places, self._right(), by_steps=by_steps)
                checks[at] = dataclasses.replace(b, difference=found)
        return checks

    def needs_steps(self, run: Checked) -> bool:
        """What is wrong with a settled run shows in no single step."""
        if run.difference and run.difference.steps and run.difference.losses:
            return run.difference.steps.needs_steps
        return self.is_right_in_one_step(run)

    def is_right_in_one_step(self, run: Checked) -> bool:
        """Of a run that is not right."""
        return run.toolchain.key in self._wrong_by_steps

    def outputs(self, toolchain: Toolchain | None) -> tuple[Sample, ...]:
        """Of the steps that the case gives, in memory. With no toolchain, the right ones."""
        rollout = toolchain and self.rollouts.of(toolchain)
        steps = given_steps(self.rollouts.sequences) if not rollout or rollout.is_whole else ()
        return tuple(_without_sketch(rollout[step] if rollout else self.rollouts.right(step)) for step in steps)

    def _right(self) -> Sequence[Sample]:
        with contextlib.suppress(NoReference):
            return self._checker.reference.outputs(self.case)
        return ()

    def _whole(self, toolchain: Toolchain, confirm: bool) -> Checked:
        run = alone = self._checker.whole(toolchain, self.case, confirm=confirm)
        rollout = self.rollouts.of(toolchain)
        if (failure := rollout.outcome.failure) and (rollout.failed_at or not run.outcome.failure):
            verdict = Verdict(failure.status, failure.message)
            run = dataclasses.replace(run, outcome=rollout.outcome, verdict=verdict, at_its_best=None)
        elif rollout.is_whole and run.outcome.outputs:
            if run.status.passing:
                verdict = self._with_tolerances(rollout, self._with_health(rollout, run.verdict))
                run = dataclasses.replace(run, verdict=verdict)
            run = self._scores(toolchain).applied_to(run, self._float_scores)
        if alone.verdict.is_right and not run.verdict.is_right:
            self._wrong_by_steps.add(toolchain.key)
        return run

    def _with_tolerances(self, rollout: Rollout, verdict: Verdict) -> Verdict:
        for step in rollout if self._limits and self.rollouts.is_vouched else ():
            got = rollout[step]
            for name, want in self.rollouts.right(step).items():
                if name in self._limits and not _is_within(got.get(name), want, self._limits[name]):
                    reason = f"{name} is beyond its tolerance at {step.place_in(self.rollouts.sequences)}"
                    wrong = dataclasses.replace(verdict, status=Status.MISMATCH, symptom=Symptom.VALUES)
                    return dataclasses.replace(wrong, reason=reason, output=name)
        return verdict

    def _with_health(self, rollout: Rollout, verdict: Verdict) -> Verdict:
        curves, steps = self.rollouts.errors(rollout), list(rollout)
        names = [name for name in curves.errors if name != SKETCH and name not in self._limits]
        if verdict.health is None or not any(curves.size(name) > LEAST_ERROR for name in names):
            return verdict
        fitting = max(_BYTES_FOR_HEALTH // max(size_of([rollout[steps[-1]]]), 1), 2)
        steps = [steps[at] for at in evenly_spread(min(fitting, len(steps)), len(steps))]
        known = self._checker.judge.parts_of(self.case, self._right())
        squashed = {name: parts[0].squashed for name, parts in known.items() if len(parts) == 1}
        parts = {name: [Part(name, squashed.get(name))] for name in names}
        actual, expected = [rollout[step] for step in steps], [self.rollouts.right(step) for step in steps]
        health = health_of(self.case.model.index, actual, expected, parts)
        if any(damage.lost for damage in health.values()) and self._is_chaotic():
            return verdict.noted("the model is chaotic: over its sequences, any rounding leads to other outputs")
        for name, damage in ((name, damage) for name, damage in health.items() if name not in verdict.lost):
            how = damage.lost and f"{damage.lost} once the state is fed back"
            verdict = verdict.with_damage(name, dataclasses.replace(damage, lost=how))
        return verdict

    def _is_chaotic(self) -> bool:
        if not self.rollouts.sequences.links or not (twin := self.rollouts.twin_of_reference(LEAST_NOISE)).is_whole:
            return False
        apart = error_curves(twin, self.rollouts.of_reference.__getitem__)
        return SKETCH in apart.errors and math.sqrt(apart.errors[SKETCH].max()) > _CHAOTIC * LEAST_NOISE

    def _scores(self, toolchain: Toolchain | None) -> Scores:
        """None stands for the reference. Labels that are text are held to what a model that generates writes itself."""
        rollouts, flat, sequences = self.rollouts, self.rollouts.given.flattened, self.rollouts.sequences
        scores = Scores(self._checker.runner, flat)
        if not (flat.labels or flat.task) or not (toolchain or rollouts.is_vouched):
            return scores
        if flat.labels and flat.labels.kind is LabelKind.TEXT and sequences.new_tokens:
            own = rollouts.unforced(toolchain)
            scores.mark(range(len(flat.inputs)), generated_texts(sequences, own) if own.is_whole else ())
            return scores.without_task()
        rollout, steps = rollouts.of(toolchain) if toolchain else rollouts.of_reference, given_steps(sequences)
        for batch in (range(start, min(start + _BATCH, len(steps))) for start in range(0, len(steps), _BATCH)):
            outputs = [_without_sketch(rollout[steps[at]]) for at in batch]
            scores.mark(batch, outputs)
            scores.score_task(outputs, [_without_sketch(rollouts.right(steps[at])) for at in batch])
        return scores


def _without_sketch(outputs: Sample) -> Sample:
    return {name: array for name, array in outputs.items() if name != SKETCH}


def _is_within(got: Array | None, want: Array, limit: Tolerance) -> bool:
    if got is None or got.size != want.size:
        return False
    if want.dtype.kind in "bOUS":
        return bool((got.ravel() == want.ravel()).all())
    return np.allclose(got.ravel().astype(float), want.ravel().astype(float), limit.rtol, limit.atol, equal_nan=True)
