"""From an outcome to a verdict."""

import dataclasses
import math
import weakref
from collections.abc import Sequence

import numpy as np

from sdkdiff._cases.case import Case
from sdkdiff._core.cache import Cache
from sdkdiff._core.digest import digest
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Failure, Outcome, Sample
from sdkdiff._core.status import Status
from sdkdiff._toolchains.runner import Runner
from sdkdiff._verdict.budget import Budgets
from sdkdiff._verdict.comparison import Comparison, Standard
from sdkdiff._verdict.operators import draws_random_numbers
from sdkdiff._verdict.piecewise import Piecewise, RunPiece, Tally, computing_nodes
from sdkdiff._verdict.precisions import coarsest, coarsest_of
from sdkdiff._verdict.reference import NoReference, Reference
from sdkdiff._verdict.remarks import remarks
from sdkdiff._verdict.source import Sources
from sdkdiff._verdict.tasks.score import score
from sdkdiff._verdict.verdict import Policy, Symptom, Verdict

__all__ = ["Judge", "RunPiece"]

_BOTH_NOISY = 2.0
"""Each of two noisy runs may be a whole budget from the truth, on opposite sides."""
_WIDE_BUDGET = 0.01
"""As a share of the output. It takes in most networks at 8 bits, and few at 16."""
_DEEP = 24
_MOST_NODES_NAMED = 3
_FEWEST_TELLING_VALUES = 100


class Judge:
    """Safe to share between threads."""

    def __init__(self, runner: Runner, cache: Cache, policy: Policy) -> None:
        self.reference = Reference(runner, cache, policy.reference)
        self._runner = runner
        self._budgets = Budgets(runner, cache)
        self._sources = Sources(self.reference)
        self._policy = policy
        self._wholes: weakref.WeakKeyDictionary[Case, dict[str, tuple[Verdict, bool]]] = weakref.WeakKeyDictionary()
        self._passed_in_pieces: weakref.WeakKeyDictionary[Case, dict[str, Tally]] = weakref.WeakKeyDictionary()

    def judge(self, case: Case, outcome: Outcome, run_piece: RunPiece | None = None) -> Verdict:
        """`run_piece` runs another case on the same toolchain, so that a noisy network can be judged in pieces."""
        if outcome.failure:
            return self._failed(case, outcome.failure)
        try:
            verdict = self._ran(case, outcome, run_piece)
        except CaseError as error:
            return Verdict(Status.BROKEN, str(error))
        return verdict.noted(*remarks(case, outcome, verdict.status))

    def output_ratios(self, case: Case, outcome: Outcome) -> dict[str, float]:
        """Each output's error as a multiple of its limit: above 1 fails. Raises CaseError."""
        findings = Comparison(self._budgets, case, outcome.outputs, self._standard(case, outcome)).findings
        return {
            found.output: math.inf if found.failed and (found.ratio or 0) <= 1 else found.ratio or 0.0
            for found in findings
        }

    def _failed(self, case: Case, failure: Failure) -> Verdict:
        """A toolchain is not blamed for failing on a model that is itself faulty."""
        if failure.status.faulty and not case.expected:
            try:
                self.reference.computed(case)
            except NoReference as error:
                if not error.refused:
                    return Verdict(Status.BROKEN, str(error))
        return Verdict(failure.status, failure.message)

    def _ran(self, case: Case, outcome: Outcome, run_piece: RunPiece | None) -> Verdict:
        # Most versions and variants give the very same outputs.
        wholes, key = self._wholes.setdefault(case, {}), digest(outcome.outputs, repr(outcome.numerics))
        if key not in wholes:
            wholes[key] = self._whole(case, outcome)
        verdict, wants_pieces = wholes[key]
        return self._in_pieces(case, outcome, run_piece, verdict) if run_piece and wants_pieces else verdict

    def _whole(self, case: Case, outcome: Outcome) -> tuple[Verdict, bool]:
        """Also whether it passed with so much noise that it should be judged in pieces."""
        has_source = case.source_model is not None and not self._policy.reference
        try:
            standard = self._standard(case, outcome)
        except NoReference as error:
            if not (has_source and error.refused):
                raise
            return self._against_source(case, outcome.outputs, outcome).verdict(), False
        comparison = Comparison(self._budgets, case, outcome.outputs, standard)
        verdict = comparison.verdict()
        unexplained = verdict.symptom is Symptom.VALUES or verdict.status is Status.INCONCLUSIVE
        if unexplained and not standard.exact and draws_random_numbers(case.model.index):
            return Verdict(Status.BROKEN, "the model draws random numbers, so it has no one right answer"), False
        if has_source:
            verdict = self._with_conversion_checked(case, outcome, verdict)
        if verdict.status is Status.MISMATCH and not (case.expected or self._policy.reference):
            verdict = self._with_second_opinion(case, outcome, standard, verdict)
        if case.task and verdict.status is not Status.BROKEN:
            verdict = self._with_task(case, comparison, standard, verdict)
        return verdict, verdict.status.passing and _wants_pieces(case, comparison)

    def _standard(self, case: Case, outcome: Outcome) -> Standard:
        policy = self._policy
        tolerances = case.tolerances if "*" in case.tolerances else {**policy.tolerances, **case.tolerances}
        numerics, slack = outcome.numerics, 1.0
        if policy.reference:
            other = self.reference.outcome_on(policy.reference, case).numerics
            ours, theirs = coarsest_of(numerics), coarsest_of(other)
            slack = _BOTH_NOISY if ours is theirs else 1.0
            numerics = numerics if coarsest(ours, theirs) is ours else other
        return Standard(self.reference.outputs(case), numerics, slack, policy.exact, tolerances)

    def _against_source(self, case: Case, outputs: Sequence[Sample], run: Outcome | None = None) -> Comparison:
        source = self._sources.of(case)
        numerics = source.numerics
        if run and coarsest(coarsest_of(run.numerics), numerics.precision) is not numerics.precision:
            numerics = run.numerics
        # The conversion was calibrated on samples that are not known here, so it gets more room.
        standard = Standard(source.outputs, numerics, _BOTH_NOISY)
        return Comparison(self._budgets, source.case, source.translated(outputs), standard)

    def _with_conversion_checked(self, case: Case, outcome: Outcome, verdict: Verdict) -> Verdict:
        try:
            on_cpu = self.reference.computed(case)
        except NoReference:
            return verdict.noted("the conversion was not checked, as the reference cannot run the converted model")
        conversion = self._against_source(case, on_cpu).verdict()
        if conversion.status is Status.INCONCLUSIVE:
            return verdict.noted("the source model is too noisy at this precision to show that the conversion is right")
        if conversion.status.passing:
            return verdict
        run = self._against_source(case, outcome.outputs, outcome).verdict()
        if run.status is Status.PASS and verdict.status is Status.MISMATCH:
            return run.noted("the run matches the source model, though the converted model on the CPU does not")
        reason = (
            f"the conversion is at fault, not the toolchain: on the CPU, against the source model, {conversion.reason}"
        )
        return dataclasses.replace(conversion, status=Status.BROKEN, reason=reason, symptom=None, model_at_fault=True)

    def _with_second_opinion(self, case: Case, outcome: Outcome, standard: Standard, verdict: Verdict) -> Verdict:
        if standard.exact:
            return verdict
        second = self.reference.second_opinion(case)
        if second.failure:
            return verdict.noted(f"no second opinion from onnx.reference: {second.failure.message}")
        if not Comparison(self._budgets, case, second.outputs, standard).worst.failed:
            return verdict
        other = dataclasses.replace(standard, expected=second.outputs)
        if Comparison(self._budgets, case, outcome.outputs, other).worst.failed:
            return verdict.noted("onnx.reference agrees with neither the run nor onnxruntime")
        reason = "the references disagree: the run matches onnx.reference but not onnxruntime. Stored outputs settle it"
        return dataclasses.replace(verdict, status=Status.BROKEN, reason=reason, symptom=None)

    def _with_task(self, case: Case, comparison: Comparison, standard: Standard, verdict: Verdict) -> Verdict:
        result = score(self._runner, case, comparison.actual, standard.expected)
        verdict = dataclasses.replace(verdict, task_metric=result.metric, task_score=result.value)
        if result.met or verdict.symptom not in (None, Symptom.VALUES):
            return verdict.noted(str(result))
        reason = f"{result}; {verdict.reason}" if verdict.symptom else str(result)
        return dataclasses.replace(verdict, status=Status.MISMATCH, reason=reason, symptom=Symptom.TASK)

    def _in_pieces(self, case: Case, outcome: Outcome, run_piece: RunPiece, verdict: Verdict) -> Verdict:
        passed, key = self._passed_in_pieces.setdefault(case, {}), _computation(outcome)
        try:
            tally = passed.get(key) or Piecewise(case, outcome, self.reference, self._budgets, run_piece).tally()
        except CaseError as error:
            return verdict.noted(f"it could not be judged in pieces: {error}")
        if key and not (tally.failed or tally.unchecked):
            passed[key] = tally
        return _piecewise_verdict(case, tally, verdict)


def _computation(outcome: Outcome) -> str:
    """Equal for runs that did the same arithmetic on the same cores. Empty if too little is known to tell."""
    arrays = [array for sample in outcome.outputs for array in sample.values() if array.dtype.kind == "f"]
    if not outcome.placement or sum(np.unique(array).size for array in arrays) < _FEWEST_TELLING_VALUES:
        return ""
    return digest(outcome.outputs, outcome.numerics, {node: place.core for node, place in outcome.placement.items()})


def _wants_pieces(case: Case, comparison: Comparison) -> bool:
    """The whole may be blind, or just so noisy that the fault of one layer among many would drown."""
    blind = any(finding.blind for finding in comparison.findings)
    wide = any(finding.noise_share > _WIDE_BUDGET for finding in comparison.findings)
    return (blind or wide) and len(computing_nodes(case.model.index)) > (1 if blind else _DEEP)


def _piecewise_verdict(case: Case, tally: Tally, whole: Verdict) -> Verdict:
    labels = case.model.index.labels
    if tally.failed:
        piece, finding = max(tally.failed.items(), key=lambda item: item[1].gravity)
        names = tuple(labels[node] for node in piece)
        where = f"node {names[0]}" if len(names) == 1 else f"nodes {names[0]} to {names[-1]}"
        reason = f"judged in pieces, it fails at {where}: {finding.output} {finding.problem}"
        failed = dataclasses.replace(
            whole,
            status=Status.MISMATCH,
            reason=reason,
            above_float_noise=True,
            symptom=finding.symptom,
            budget_ratio=finding.ratio,
            steps=finding.steps,
            piece=names,
        )
        return failed.noted(*filter(None, [whole.reason]))
    if not tally.unchecked:
        reason = f"judged in {len(tally.passed)} overlapping pieces, which all pass"
        return dataclasses.replace(whole, status=Status.PASS, reason=reason).noted(*filter(None, [whole.reason]))
    named = ", ".join(labels[node] for node in tally.unchecked[:_MOST_NODES_NAMED])
    more = len(tally.unchecked) - _MOST_NODES_NAMED
    all_ran = {node for piece in tally.blind for node in piece}.issuperset(tally.unchecked)
    why = "are too noisy even as pieces" if all_ran else "could not be run as pieces"
    note = f"{len(tally.passed)} pieces pass, but these nodes {why}: {named}" + (
        f" and {more} more" if more > 0 else ""
    )
    return whole.noted(note)
