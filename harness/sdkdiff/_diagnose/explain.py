"""Why a case fails on B: the nodes, the pattern of the error, whose fault it is, and the smallest cure."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from sdkdiff._cases.case import Case
from sdkdiff._check.checker import Checked, Checker
from sdkdiff._core.digest import digest
from sdkdiff._core.errors import CaseError, UsageError
from sdkdiff._core.numerics import Precision
from sdkdiff._core.status import Status
from sdkdiff._diagnose import causes
from sdkdiff._diagnose.board import examine
from sdkdiff._diagnose.cures import Leads, best_cure, climb
from sdkdiff._diagnose.explanation import Blame, Explanation, NamedFault, NothingFails
from sdkdiff._diagnose.ladder import Ladder, Rung, Step, Witness
from sdkdiff._diagnose.locate import Location, locate
from sdkdiff._diagnose.probes import Probe, Prober, RunCounter, pattern_of, settled
from sdkdiff._toolchains.options import OptionValue
from sdkdiff._toolchains.toolchain import Toolchain
from sdkdiff._verdict.pieces import Pieces
from sdkdiff._verdict.verdict import Policy

__all__ = ["QUICK", "Effort", "Explanation", "NothingFails", "explain"]

DEFAULT_MOST_RUNS = 60
_NOISIEST_NAMED = 3


@dataclass(frozen=True)
class Effort:
    confirm: bool = True
    """Run the case again in a fresh worker first, so that no search follows a failure that comes and goes."""
    cures: bool = True
    """Look for a workaround. Without it, `cause` names operators and never an optimiser pass or a fact."""
    table: bool = True
    """Also try the options that cannot beat a cure already found, and try each on A."""
    most_runs: int = DEFAULT_MOST_RUNS
    """For finding the nodes."""
    extra_options: Mapping[str, Sequence[OptionValue]] = field(default_factory=dict)
    """Values to try besides those that the profile suggests."""


QUICK = Effort(confirm=False, table=False)
"""For a failure that is already confirmed. It finds the same nodes, cause and workaround."""


def explain(
    checker: Checker,
    a: Toolchain | None,
    b: Toolchain,
    case: Case,
    effort: Effort | None = None,
    *,
    failed: Checked | None = None,
    trusted: Checked | None = None,
    on_run: Callable[[int, str], None] | None = None,
) -> Explanation:
    """`failed` and `trusted` are B's and A's checks, if they are at hand. `on_run` is told of each run of B.

    Raises NothingFails if B passes, and CaseError if the case cannot be judged.
    """
    failed = failed or checker.check(b, case, confirm=False)
    trusted = trusted or (checker.check(a, case, confirm=False) if a else None)
    return _Inquiry(checker, trusted, case, failed, effort or Effort(), RunCounter(failed.runs, on_run)).run()


class _Inquiry:
    def __init__(
        self, checker: Checker, a: Checked | None, case: Case, failed: Checked, effort: Effort, counter: RunCounter
    ) -> None:
        self._checker, self._case, self._effort, self._counter = checker, case, effort, counter
        self._failed, self._b = failed, failed.toolchain
        self._a = a.toolchain if a else None
        self._status_a = a.status if a else None
        # Tolerances, tasks and stored outputs speak of the whole model. Its parts are held to the noise budget.
        policy = checker.settings.policy
        reference = policy.reference or _better_reference(checker, a, case)
        self._by_noise = checker.with_policy(Policy(reference, policy.exact and bool(policy.reference)))
        # The judge calibrates its pieces on their inputs, and what it found there may not show in wider ranges.
        calibration = () if failed.verdict.piece else case.calibration
        bare = Case(case.name, case.model, case.inputs, calibration, encodings=case.encodings)
        self._pieces = Pieces(bare, self._by_noise.reference)
        self._notes: list[str] = []

    def run(self) -> Explanation:
        dumped = None
        if not self._b.profile.takes_any_model:
            self._failed, dumped = examine(self._checker, self._by_noise, self._case, self._pieces, self._failed)
        failed = self._failed
        if failed.status.passing:
            raise NothingFails(f"{self._b.label} passes {self._case.name}, so there is nothing to explain.")
        if failed.verdict.model_at_fault:
            note = "No toolchain can mend this. Convert the model again, and check it on the CPU first."
            return self._unsearched(failed.status, Blame.MODEL, "a bad conversion", failed.verdict.reason, note)
        if failed.status is Status.BROKEN:
            raise CaseError(f"{self._case.name} cannot be judged on {self._b.label}: {failed.verdict.reason}")
        if failed.status is Status.FLAKY or (self._effort.confirm and not self._fails_again()):
            return self._flaky()
        whole = self._whole_by_noise()
        location = dumped or self._locate(whole)
        faults = tuple(self._named(location))
        # Only a run that is seen to be within its rounding clears the SDK.
        at_fault = bool(location.faults or not whole.status.passing or failed.verdict.piece)
        rungs = self._climb(location, faults, whole, at_fault)
        cure = best_cure(rungs)
        facts = causes.facts_cured(rungs, cure, location) if at_fault else ()
        blame = Blame.SDK if at_fault else self._blame_without_a_fault(rungs)
        return Explanation(
            case=self._case.name,
            a=self._a,
            b=self._b,
            status=failed.status,
            reason=failed.verdict.reason,
            blame=blame,
            cause=causes.cause(blame, rungs[0], cure, faults, facts, location.border),
            pattern=causes.pattern(
                faults, facts, location.border, lambda: pattern_of(self._checker, self._case, failed)
            ),
            runs=self._counter.runs,
            faults=faults,
            border=location.border,
            facts=facts,
            cure=cure,
            ladder=tuple(map(self._with_status_a, rungs)),
            widen=self._to_widen(location, cure) if blame is Blame.PRECISION else (),
            layers=location.layers,
            notes=(*location.notes, *self._notes),
        )

    def _fails_again(self) -> bool:
        first = self._failed.outcome
        if not self._b.profile.takes_any_model or self._failed.verdict.piece:
            return True  # The search runs the piece again anyway.
        again = self._checker.runner.run(self._b, self._case, fresh=True)
        self._counter.add()
        if not again.failure and not first.failure and digest(again.outputs) == digest(first.outputs):
            return True
        return self._checker.judge.judge(self._case, again).status is not Status.PASS

    def _flaky(self) -> Explanation:
        pattern = f"fails only now and then: {pattern_of(self._checker, self._case, self._failed).text}"
        note = "A failure that comes and goes cannot be searched. Look for uninitialised memory or a race."
        return self._unsearched(Status.FLAKY, Blame.SDK, "results differ from run to run", pattern, note)

    def _unsearched(self, status: Status, blame: Blame, cause: str, pattern: str, note: str) -> Explanation:
        name, reason, runs = self._case.name, self._failed.verdict.reason, self._counter.runs
        return Explanation(name, self._a, self._b, status, reason, blame, cause, pattern, runs, notes=(note,))

    def _whole_by_noise(self) -> Probe:
        failed = self._failed
        if failed.verdict.piece or not (failed.outcome.outputs or failed.outcome.failure):
            return Probe(Status.INCONCLUSIVE)
        if failed.outcome.failure:
            return Probe(failed.status, True, math.inf, pattern_of(self._checker, self._case, failed))
        try:
            whole = settled(self._by_noise, self._pieces.case)
        except CaseError:
            return Probe(Status.BROKEN)
        verdict = self._by_noise.judge.judge(whole, failed.outcome)
        if not verdict.status.faulty:
            return Probe(verdict.status)
        pattern = pattern_of(self._by_noise, whole, dataclasses.replace(failed, verdict=verdict))
        return Probe(verdict.status, True, verdict.budget_ratio or math.inf, pattern)

    def _locate(self, whole: Probe) -> Location:
        a, self._counter.stage = self._a, "finding the nodes"
        trusted = a if a and a.profile.takes_any_model and self._status_a and self._status_a.passing else None
        prober = Prober(self._by_noise, self._pieces, self._failed, trusted, self._counter, self._effort.most_runs)
        return locate(prober, whole)

    def _named(self, location: Location) -> list[NamedFault]:
        index = self._pieces.index
        return [
            NamedFault(
                tuple(index.labels[node] for node in fault.positions),
                tuple(index.nodes[node].op_type for node in fault.positions),
                fault.pattern,
                fault.confirmed,
            )
            for fault in location.faults
        ]

    def _climb(self, location: Location, faults: Sequence[NamedFault], whole: Probe, at_fault: bool) -> list[Rung]:
        groups = [fault.positions for fault in location.faults if fault.confirmed and location.border != "output"]
        witness = None
        if groups and not self._failed.outcome.failure and len(groups[0]) < len(self._pieces.index.live_nodes):
            cut_out = settled(self._by_noise, self._pieces.side_by_side(groups)[0])
            witness = Witness(self._by_noise, cut_out, whole.fails)
        ladder = Ladder(self._checker, self._case, self._failed, witness, self._counter)
        if not self._effort.cures or not self._b.profile.takes_any_model:
            return [ladder.start]
        leads = Leads(
            nodes=[node for fault in faults for node in fault.nodes],
            operators=[operator for fault in faults for operator in fault.operators],
            noisiest_tensors=() if at_fault else _noisiest(location),
            extra_options=self._effort.extra_options,
        )
        return climb(ladder, leads, every_rung=self._effort.table)

    def _with_status_a(self, rung: Rung) -> Rung:
        a = self._a
        if not rung.changes:
            return dataclasses.replace(rung, status_a=self._status_a)
        if not (a and self._effort.table and a.profile.name == self._b.profile.name):
            return rung
        try:
            changed = a.with_options(rung.changes)
        except UsageError:
            return rung
        return dataclasses.replace(rung, status_a=self._checker.check(changed, self._case, confirm=False).status)

    def _blame_without_a_fault(self, rungs: Sequence[Rung]) -> Blame:
        """B computes the graph as well as its precision allows, and yet the case fails."""
        start = rungs[0]
        if any(rung.cures and rung.step is Step.CALIBRATION for rung in rungs) or self._cured_by_other_samples(start):
            return Blame.CALIBRATION
        on_cpu = self._checker.settings.policy.reference or self._checker.reference.toolchain
        return Blame.PRECISION if self._checker.check(on_cpu, self._case, confirm=False).status.passing else Blame.MODEL

    def _cured_by_other_samples(self, start: Rung) -> bool:
        calibrates = start.precision in (Precision.INT8, Precision.INT16) and self._b.profile.takes_any_model
        if not (calibrates and self._case.calibration and self._effort.cures):
            return False
        on_inputs = dataclasses.replace(self._case, calibration=())
        checked = self._checker.check(self._b, on_inputs, confirm=False, pieces=False)
        self._counter.add(checked.runs)
        if checked.status.passing:
            self._notes.append("It passes when calibrated on its own inputs: use calibration samples more like them.")
        return checked.status.passing

    def _to_widen(self, location: Location, cure: Rung | None) -> tuple[str, ...]:
        if cure and cure.step is Step.WIDEN:
            names = cure.changes[self._b.profile.diagnosis.widen_nodes]
            return tuple(layer.node for layer in location.layers if isinstance(names, tuple) and layer.tensor in names)
        if self._failed.outcome.numerics.precision is Precision.INT8 and (tensors := _noisiest(location)):
            labels = {layer.tensor: layer.node for layer in location.layers}
            listed = ", ".join(labels[tensor] for tensor in tensors[:_NOISIEST_NAMED])
            self._notes.append(f"The layers that add most noise, and so the first to try at 16 bits: {listed}.")
        return ()


def _better_reference(checker: Checker, a: Checked | None, case: Case) -> Toolchain | None:
    """A, if it gives the stored outputs in float and the usual reference does not: that has bugs too."""
    if not (a and a.status is Status.PASS and case.expected and a.toolchain.profile.takes_any_model):
        return None
    if a.outcome.numerics.precision is not Precision.FLOAT32:
        return None
    return a.toolchain if checker.check(checker.reference.toolchain, case, confirm=False).status.faulty else None


def _noisiest(location: Location) -> list[str]:
    return [layer.tensor for layer in sorted(location.layers, key=lambda layer: -(layer.own or 0)) if layer.own]
