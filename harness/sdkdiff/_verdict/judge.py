"""From an outcome to a verdict."""

import dataclasses
from collections.abc import Callable

from sdkdiff._cases.case import Case
from sdkdiff._core.cache import Cache
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Failure, Outcome, Precision
from sdkdiff._core.status import Status
from sdkdiff._toolchains.runner import Runner
from sdkdiff._verdict.budget import Budgets
from sdkdiff._verdict.comparison import Comparison, Standard
from sdkdiff._verdict.metrics import measure
from sdkdiff._verdict.precisions import coarsest_of
from sdkdiff._verdict.reference import NoReference, Reference
from sdkdiff._verdict.verdict import Policy, Verdict

RunPiece = Callable[[Case], Outcome]


class Judge:
    """Safe to share between threads."""

    def __init__(self, runner: Runner, cache: Cache, policy: Policy) -> None:
        self.reference = Reference(runner, cache, policy.reference)
        self._budgets = Budgets(runner, cache)
        self._policy = policy

    def judge(self, case: Case, outcome: Outcome, run_piece: RunPiece | None = None) -> Verdict:
        """`run_piece` runs another case on the same toolchain, so that a noisy network can be judged in pieces."""
        if outcome.failure:
            return self._failed(case, outcome.failure)
        try:
            standard = self._standard(case, outcome)
        except CaseError as error:
            return Verdict(Status.BROKEN, str(error))
        verdict = _verdict(Comparison(self._budgets, case, outcome.outputs, standard))
        if verdict.status is Status.MISMATCH and not (case.expected or self._policy.reference):
            verdict = self._with_second_opinion(case, outcome, standard, verdict)
        return verdict

    def _failed(self, case: Case, failure: Failure) -> Verdict:
        """A toolchain is not blamed for failing on a model that is itself faulty."""
        if failure.status.faulty and not case.expected:
            try:
                self.reference.computed(case)
            except NoReference as error:
                if not error.refused:
                    return Verdict(Status.BROKEN, str(error))
        return Verdict(failure.status, failure.message)

    def _standard(self, case: Case, outcome: Outcome) -> Standard:
        policy = self._policy
        tolerances = case.tolerances if "*" in case.tolerances else {**policy.tolerances, **case.tolerances}
        numerics, slack = outcome.numerics, 1.0
        if policy.reference:
            other = self.reference.outcome_on(policy.reference, case).numerics
            if coarsest_of(other) is coarsest_of(numerics):
                slack = 2.0  # Each may be a whole budget from the truth, on opposite sides.
            numerics = max(numerics, other, key=lambda each: list(Precision).index(coarsest_of(each)))
        return Standard(self.reference.outputs(case), numerics, slack, policy.exact, tolerances)

    def _with_second_opinion(self, case: Case, outcome: Outcome, standard: Standard, verdict: Verdict) -> Verdict:
        second = self.reference.second_opinion(case)
        if second.failure:
            return _noted(verdict, f"no second opinion from onnx.reference: {second.failure.message}")
        if not Comparison(self._budgets, case, second.outputs, standard).worst.failed or standard.exact:
            return verdict
        other = dataclasses.replace(standard, expected=second.outputs)
        if Comparison(self._budgets, case, outcome.outputs, other).worst.failed:
            return _noted(verdict, "onnx.reference agrees with neither the run nor onnxruntime")
        reason = "the references disagree: the run matches onnx.reference but not onnxruntime. Stored outputs settle it"
        return dataclasses.replace(verdict, status=Status.BROKEN, reason=reason, symptom=None)


def _verdict(comparison: Comparison) -> Verdict:
    worst, findings = comparison.worst, comparison.findings
    blind = next((finding for finding in findings if finding.blind), None)
    status, reason = Status.PASS, ""
    if worst.failed:
        others = sum(finding.failed for finding in findings) - 1
        status, reason = Status.MISMATCH, f"{worst.output} {worst.problem}"
        reason += f"; {others} more of the {len(findings)} outputs also wrong" if others else ""
    elif blind:
        status = Status.INCONCLUSIVE
        reason = f"the model is so noisy at this precision that {blind.output} would pass even if it were halved"
    return Verdict(
        status,
        reason,
        worst.symptom,
        worst.output,
        measure(comparison.pairs),
        budget_ratio=worst.ratio,
        steps=max((finding.steps for finding in findings if finding.steps is not None), default=None),
        above_float_noise=worst.failed or any(finding.noisy for finding in findings),
        notes=tuple(comparison.notes),
    )


def _noted(verdict: Verdict, note: str) -> Verdict:
    return dataclasses.replace(verdict, notes=(*verdict.notes, note))
