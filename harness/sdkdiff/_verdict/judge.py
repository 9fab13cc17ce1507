"""From an outcome to a verdict."""

import contextlib
import dataclasses
import itertools
import math
import weakref
from collections.abc import Mapping, Sequence

import numpy as np

from sdkdiff._cases.case import Case
from sdkdiff._core.cache import Cache
from sdkdiff._core.errors import CaseError
from sdkdiff._core.numerics import NumberFormat, Numerics
from sdkdiff._core.outcome import Array, Failure, Outcome, Sample
from sdkdiff._core.status import Status
from sdkdiff._core.threads import Once
from sdkdiff._graph.index import GraphIndex
from sdkdiff._graph.model import in_real_values
from sdkdiff._toolchains.runner import Runner
from sdkdiff._verdict.budget import Budgets
from sdkdiff._verdict.comparison import OutputCheck, Standard
from sdkdiff._verdict.error_size import ErrorSize, collapse, error_size, gap, nans_in, paired
from sdkdiff._verdict.excerpt import Excerpt
from sdkdiff._verdict.health import health_of
from sdkdiff._verdict.latitude import without_fine_rounding
from sdkdiff._verdict.layers import DEEP
from sdkdiff._verdict.operators import QUANTISING, computing_nodes
from sdkdiff._verdict.parts import Parts, find_parts, joining_node
from sdkdiff._verdict.precisions import coarsest, coarsest_of
from sdkdiff._verdict.reference import NoReference, Reference
from sdkdiff._verdict.remarks import remarks
from sdkdiff._verdict.source import Sources
from sdkdiff._verdict.verdict import Finding, OutputVerdict, Policy, Symptom, Unvouched, Verdict

_BOTH_NOISY = 2.0
"""Each of two noisy runs may be a whole budget from the truth, on opposite sides."""
_WIDE_BUDGET = 0.01
"""As a share of the output. In floating point it takes in networks that are chaotic or quantise as they run."""

_Judged = tuple[tuple[str, Numerics], Verdict]


class Judge:
    """Safe to share between threads."""

    def __init__(self, runner: Runner, cache: Cache, policy: Policy) -> None:
        self.reference = Reference(runner, cache, policy.reference)
        self._runner, self._cache = runner, cache
        self._budgets = Budgets(runner, cache)
        self._sources = Sources(self.reference)
        self._policy = policy
        self._verdicts: weakref.WeakKeyDictionary[Case, list[_Judged]] = weakref.WeakKeyDictionary()
        self._parts: weakref.WeakKeyDictionary[Case, Parts] = weakref.WeakKeyDictionary()
        self._excerpts: weakref.WeakKeyDictionary[Case, Once[Excerpt | None]] = weakref.WeakKeyDictionary()

    def judge(self, case: Case, outcome: Outcome) -> Verdict:
        """Of the model as a whole."""
        if outcome.failure:
            return self._failed(case, outcome.failure)
        if outcome.compile_only:
            return Verdict(Status.INCONCLUSIVE, "this toolchain compiles and runs nothing, so no value was checked")
        # Most versions and variants give the very same outputs.
        known, key = self._verdicts.setdefault(case, []), (outcome.outputs_digest, outcome.numerics)
        try:
            verdict = next((verdict for other, verdict in known if other == key), None)
            if verdict is None:
                known.append((key, verdict := self._ran(case, outcome)))
        except NoReference as error:
            return Verdict(Status.BROKEN, f"{error}. Stored outputs would settle it", unvouched=Unvouched.NO_REFERENCE)
        except CaseError as error:
            return Verdict(Status.BROKEN, str(error))
        return verdict.noted(*remarks(case, outcome, verdict.status))

    def with_policy(self, policy: Policy) -> "Judge":
        """One that judges by other rules, and shares this one's budgets."""
        if policy == self._policy:
            return self
        other = Judge(self._runner, self._cache, policy)
        other._budgets = self._budgets
        return other

    def findings(self, case: Case, outcome: Outcome, widenings: Mapping[str, float] = {}) -> dict[str, Finding]:
        """Each output held to its limit, which `widenings` multiply by output. Raises CaseError."""
        standard = dataclasses.replace(self._standard(case, outcome), further_widening=widenings)
        return {each.output: each for each in OutputCheck(self._budgets, case, outcome.outputs, standard).findings}

    def _failed(self, case: Case, failure: Failure) -> Verdict:
        """A toolchain is not blamed for failing on a model that is itself faulty."""
        if failure.status.faulty and not case.expected:
            try:
                self.reference.computed(case)
            except NoReference as error:
                if not error.refused:
                    return Verdict(Status.BROKEN, str(error))
        return Verdict(failure.status, failure.message)

    def _ran(self, case: Case, outcome: Outcome) -> Verdict:
        has_source = case.source_model is not None and not self._policy.reference
        try:
            standard = self._standard(case, outcome)
        except NoReference as error:
            if not (has_source and error.refused):
                raise
            return self._with_health_of_source(
                case, outcome, self._against_source(case, outcome.outputs, outcome).verdict()
            )
        verdict = self._cleared_by_excerpt(case, outcome, standard) or self._measured(
            case, OutputCheck(self._budgets, case, outcome.outputs, standard), standard
        )
        unexplained = verdict.symptom is Symptom.VALUES or verdict.status is Status.INCONCLUSIVE
        if unexplained and not standard.exact and not self.reference.repeats(case):
            reason = "the model draws random numbers, so it has no one right answer. "
            reason += "If an input scales its noise, set that to zero in --inputs"
            return Verdict(Status.BROKEN, reason, unvouched=Unvouched.RANDOM)
        if has_source:
            verdict = self._with_health_of_source(case, outcome, self._with_conversion_checked(case, outcome, verdict))
        stored = bool(case.expected) and verdict.output not in case.unanswered
        if verdict.status is Status.MISMATCH and not (stored or self._policy.reference):
            if unrounded := self._cleared_without_fine_rounding(case, outcome, standard):
                return unrounded
            verdict = self._with_second_opinion(case, outcome, standard, verdict)
        if verdict.status.passing and (unchecked := tuple(self.reference.unvouched(case))):
            reason = f"{', '.join(unchecked)} went unchecked: no answer is stored, and the reference cannot give one"
            verdict = dataclasses.replace(verdict, status=Status.INCONCLUSIVE, reason=reason, unchecked=unchecked)
            verdict = verdict.noted(reason)
        return dataclasses.replace(
            verdict,
            given_reference=bool(case.expected or self._policy.reference),
            hides_layers=verdict.status is not Status.BROKEN and verdict.hides_layers,
        )

    def _cleared_without_fine_rounding(self, case: Case, outcome: Outcome, standard: Standard) -> Verdict | None:
        has_own_limits = standard.exact or standard.tolerances or case.expected
        if has_own_limits or not case.has_onnx or (finer := without_fine_rounding(case.onnx)) is case.onnx:
            return None
        with contextlib.suppress(CaseError):
            if (verdict := self._ran(dataclasses.replace(case, model=finer), outcome)).status is Status.PASS:
                return verdict.noted(
                    "it leaves out the rounding of the model's 16-bit Q and DQ, and is nearer to float"
                )
        return None

    def _cleared_by_excerpt(self, case: Case, outcome: Outcome, standard: Standard) -> Verdict | None:
        if standard.exact or standard.tolerances or case.encodings:
            return None
        excerpt = self._excerpts.setdefault(case, Once()).get(None, lambda: Excerpt.of(case, standard.expected))
        if not excerpt or not (actual := excerpt.cut_from(outcome.outputs)):
            return None
        numerics = excerpt.of_nodes(standard.numerics)
        standard = dataclasses.replace(standard, expected=excerpt.expected, numerics=numerics)
        comparison = OutputCheck(self._budgets, excerpt.case, actual, standard)
        verdict = self._measured(excerpt.case, comparison, standard)
        largest = excerpt.largest_error(outcome.outputs, comparison.findings, numerics) if verdict.is_right else None
        if largest is None or verdict.metrics is None:
            return None
        metrics = dataclasses.replace(verdict.metrics, max_error=max(verdict.metrics.max_error, largest))
        return dataclasses.replace(verdict, metrics=metrics).noted(excerpt.note)

    def _measured(self, case: Case, comparison: OutputCheck, standard: Standard) -> Verdict:
        """With its health, and what a comparison with another run needs to know of each output."""
        verdict = dataclasses.replace(comparison.verdict(), hides_layers=_hides_layers(case, comparison, standard))
        index = case.model.index
        if verdict.status is Status.BROKEN:
            return verdict
        # A model that is quantised already can have lost a part where it was joined, and so has its reference.
        if not (verdict.above_float_noise or _quantises_what_it_joins(index)):
            return dataclasses.replace(verdict, health={})
        # Averages are those of the ordinary samples, unless an output fails.
        first_ordinary = len(standard.expected) - case.ordinary if case.ordinary else 0
        parts, stored_as = self.parts_of(case, standard.expected), coarsest_of(standard.numerics).activations
        actual, expected = (in_real_values(case.model, side) for side in (comparison.actual, standard.expected))
        in_reals = dataclasses.replace(standard, expected=expected)
        outputs = {
            finding.output: _output_verdict(finding, actual, in_reals, parts, stored_as, first_ordinary)
            for finding in (comparison.findings if verdict.above_float_noise else ())
        }
        unlimited = {name: own for name, own in parts.items() if not _has_own_limit(standard, name)}
        health = health_of(index, actual, expected, unlimited, first_ordinary)
        verdict = dataclasses.replace(verdict, outputs=outputs, health=health)
        return _with_extent(verdict, actual, expected) if verdict.symptom else verdict

    def parts_of(self, case: Case, expected: Sequence[Sample]) -> Parts:
        if case not in self._parts:
            self._parts[case] = find_parts(case, expected, self.reference)
        return self._parts[case]

    def _standard(self, case: Case, outcome: Outcome) -> Standard:
        policy = self._policy
        numerics, widening = outcome.numerics, 1.0
        if policy.reference:
            other = self.reference.outcome_on(policy.reference, case).numerics
            ours, theirs = coarsest_of(numerics), coarsest_of(other)
            widening = _BOTH_NOISY if ours is theirs else 1.0
            numerics = numerics if coarsest(ours, theirs) is ours else other
        return Standard(self.reference.outputs(case), numerics, widening, policy.exact, policy.tolerances_for(case))

    def _against_source(self, case: Case, outputs: Sequence[Sample], run: Outcome | None = None) -> OutputCheck:
        source = self._sources.of(case)
        numerics = source.numerics
        if run and coarsest(coarsest_of(run.numerics), numerics.precision) is not numerics.precision:
            numerics = run.numerics
        # The conversion was calibrated on samples that are not known here, so it gets more room.
        standard = Standard(source.outputs, numerics, _BOTH_NOISY)
        return OutputCheck(self._budgets, source.case, source.translated(outputs), standard)

    def _with_health_of_source(self, case: Case, outcome: Outcome, verdict: Verdict) -> Verdict:
        """The source is the float model, so what the conversion lost counts too."""
        if not verdict.status.passing or self._policy.exact or self._policy.tolerances_for(case):
            return verdict
        source = self._sources.of(case)
        parts, actual = self.parts_of(source.case, source.outputs), source.translated(outcome.outputs)
        return dataclasses.replace(verdict, health=health_of(source.case.model.index, actual, source.outputs, parts))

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
        if standard.exact or not case.has_onnx:
            return verdict
        second = self.reference.second_opinion(case)
        if second.failure:
            return verdict.noted(f"no second opinion from onnx.reference: {second.failure.message}")
        if not OutputCheck(self._budgets, case, second.outputs, standard).worst.failed:
            return verdict
        other = dataclasses.replace(standard, expected=second.outputs)
        if OutputCheck(self._budgets, case, outcome.outputs, other).worst.failed:
            return verdict.noted("onnx.reference agrees with neither the run nor onnxruntime")
        reason = "the references disagree: the run matches onnx.reference but not onnxruntime. Stored outputs settle it"
        unvouched = Unvouched.REFERENCES_DISAGREE
        return dataclasses.replace(verdict, status=Status.BROKEN, reason=reason, symptom=None, unvouched=unvouched)


def _output_verdict(
    finding: Finding,
    actual: Sequence[Sample],
    standard: Standard,
    parts: Parts,
    stored_as: NumberFormat,
    first_ordinary: int,
) -> OutputVerdict:
    name, pair = finding.output, paired(finding.output, actual, standard.expected)
    if not pair or finding.symptom in (Symptom.SHAPE, Symptom.TYPE, Symptom.MISSING):
        return OutputVerdict(ErrorSize(math.inf if finding.failed else 0.0), finding.symptom)
    got, want = pair
    collapsed, limit = finding.failed and bool(collapse(got)), 0.0
    if finding.symptom is Symptom.NOT_FINITE:  # They are counted, so that they hide no error of the other values.
        got = [np.where(np.isfinite(a) & np.isfinite(b), a, b) for a, b in zip(got, want, strict=True)]
        limit = math.inf
    elif finding.failed and (finding.ratio or 0) > 1:
        limit = max(gap(*each, relative=False).largest for each in zip(got, want, strict=True)) / (finding.ratio or 1)
    start = 0 if finding.failed else first_ordinary
    whole = error_size(got[start:], want[start:], stored_as)
    by_part = {
        part.name: error_size(part.of(got)[start:], part.of(want)[start:], stored_as)
        for part in parts[name]
        if part.masks
    }
    return OutputVerdict(whole, finding.symptom, collapsed, _has_own_limit(standard, name), by_part, limit)


def _with_extent(verdict: Verdict, actual: Sequence[Sample], expected: Sequence[Sample]) -> Verdict:
    """How large a mismatch is, and how far it reaches."""
    wrong = {name: output for name, output in verdict.outputs.items() if output.symptom}
    samples = nans = 0
    for got, want in itertools.zip_longest(actual[: len(expected)], expected, fillvalue=dict[str, Array]()):
        names = [name for name in wrong if name in want]
        gaps = ((name, gap(got.get(name), want[name], relative=False)) for name in names)
        samples += any(wrong[name].is_wrong_at(found.largest) for name, found in gaps)
        nans += sum(nans_in(got.get(name), want[name]) for name in names)
    sizes = [output.error.rms for output in wrong.values() if output.symptom in (Symptom.VALUES, Symptom.NOT_FINITE)]
    return dataclasses.replace(verdict, fault_size=max(sizes, default=None), wrong_samples=samples, nans=nans)


def _quantises_what_it_joins(index: GraphIndex) -> bool:
    is_quantised = any(node.op_type in QUANTISING for node in index.nodes)
    return is_quantised and any(joining_node(index, value.name) for value in index.graph.output)


def _has_own_limit(standard: Standard, output: str) -> bool:
    return standard.exact or output in standard.tolerances or "*" in standard.tolerances


def _hides_layers(case: Case, comparison: OutputCheck, standard: Standard) -> bool:
    """Rounding errors grow from layer to layer, and a fault does not. In fixed point, two layers can be enough.

    Nor do a deep model's wrong outputs tell which layer is at fault.
    """
    findings = [finding for finding in comparison.findings if not _has_own_limit(standard, finding.output)]
    coarse = bool(findings) and (
        coarsest_of(standard.numerics).is_quantised or any(finding.insensitive for finding in findings)
    )
    wide = any(finding.failed or finding.noise_share > _WIDE_BUDGET for finding in findings)
    return (coarse or wide) and len(computing_nodes(case.model.index)) > (1 if coarse else DEEP)
