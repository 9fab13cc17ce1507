"""Why a case fails on B, or differs from A: the nodes, the pattern, whose fault it is, and the smallest workaround."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from sdkdiff._check.oracle import Oracle
from sdkdiff._check.prober import Probe, Prober
from sdkdiff._check.root_cause import lost_to_rounding
from sdkdiff._core.errors import CaseError, UsageError
from sdkdiff._core.status import Change, Status, Worse
from sdkdiff._diagnose import causes
from sdkdiff._diagnose.board import examine
from sdkdiff._diagnose.drift import locate_moves, trace_drift
from sdkdiff._diagnose.explanation import Blame, Explanation, Fault, Location, NamedFault, NothingFails
from sdkdiff._diagnose.locate import locate
from sdkdiff._diagnose.option_search import Leads, best_workaround, search_options
from sdkdiff._diagnose.patterns import Pattern, pattern_of
from sdkdiff._diagnose.trials import FailingSubgraph, OptionTrials, Trial
from sdkdiff._toolchains.forms import why_only_whole
from sdkdiff._toolchains.options import OptionValue
from sdkdiff._toolchains.recorded import is_recorded

_FUSED_NAMED = 3


@dataclass(frozen=True)
class SearchEffort:
    workarounds: bool = True
    """Look for a workaround. Without it, `cause` names operators and never an optimiser pass or a fact."""
    table: bool = True
    """Also try the options that cannot beat a workaround already found, and try each on A."""
    most_runs: int = 60
    """For finding the nodes."""
    extra_options: Mapping[str, Sequence[OptionValue]] = field(default_factory=dict)
    """Values to try besides those that the profile suggests."""


QUICK = SearchEffort(table=False)
"""It finds the same nodes, cause and workaround, with fewer runs."""


def explain_failure(
    oracle: Oracle, effort: SearchEffort | None = None, on_finding: Callable[[str], None] = lambda sentence: None
) -> Explanation:
    """Raises NothingFails if B passes and is no different from A, and CaseError if the case cannot be judged."""
    progress, stage = oracle.progress, oracle.progress.stage
    progress.on_finding = on_finding
    try:
        return _Inquiry(oracle, effort or SearchEffort()).run()
    finally:
        progress.stage = stage  # The search for a repair explains on its way.


class _Inquiry:
    """Finds the nodes in the way that suits the failure, then the workaround, and only then says whose fault it is.

    The order matters: the nodes say which options are worth trying, and what gets round a failure says what caused it.
    """

    def __init__(self, oracle: Oracle, effort: SearchEffort) -> None:
        self._oracle, self._effort, self._progress = oracle, effort, oracle.progress
        self._case, self._b = oracle.case, oracle.b
        self._prober = Prober(oracle, effort.most_runs)

    def run(self) -> Explanation:
        oracle, dumped = self._oracle, None
        if is_recorded(self._b):
            judged, dumped = examine(oracle, self._prober)
            if judged is not oracle.failure.b:
                seen = dataclasses.replace(oracle.seen, b=judged)
                self._oracle = oracle = Oracle(oracle.checker, seen, oracle.progress)
                self._prober = Prober(oracle)
        failure, failed = oracle.failure, oracle.failure.b
        if failed.verdict.model_at_fault:
            note = "No toolchain can mend this. Convert the model again, and check it on the CPU first."
            return self._explanation(Blame.MODEL, "a bad conversion", failed.verdict.reason, Location(notes=(note,)))
        if failed.status is Status.FLAKY:
            note = "A failure that comes and goes cannot be searched. Look for uninitialised memory or a race."
            pattern = f"fails only now and then: {self._pattern_of_whole().text}"
            return self._explanation(Blame.SDK, "results differ from run to run", pattern, Location(notes=(note,)))
        if failed.status is Status.BROKEN and not failure.regressed:
            raise CaseError(f"{self._case.name} cannot be judged on {self._b.label}: {failed.verdict.reason}")
        if failure.regressed or not failed.verdict.is_right:
            return self._over_steps() if self._case.sequences else self._by_rounding() or self._searched(dumped)
        if failure.change is Change.DRIFTED:
            return self._drift()
        raise NothingFails(f"{self._b.label} passes {self._case.name}, so there is nothing to explain.")

    def _drift(self) -> Explanation:
        difference = self._oracle.seen.difference
        moves = locate_moves(self._prober, lost_only=False)
        location = moves
        if difference and difference.outputs == "changed":
            location = trace_drift(self._oracle)
            if moves.faults:
                location = location.noted(f"B runs {len(moves.faults)} of the nodes on another core than A does.")
        faults, start = self._named(location), OptionTrials(self._oracle, None).start
        cause = causes.cause(Blame.NONE, (), start, None, faults, (), None)
        return self._explanation(Blame.NONE, cause, causes.pattern(faults, (), None, self._pattern_of_whole), location)

    def _over_steps(self) -> Explanation:
        """No single step is wrong, so no layer is. What builds up starts where one step of B first differs from A's."""
        oracle, failure = self._oracle, self._oracle.failure
        at_fault = failure.regressed or failure.b.outcome.failure is not None
        location = trace_drift(oracle) if failure.regressed and failure.ran_on_both else Location()
        location = location.noted("Each step by itself is right. It shows only once the state is fed back.")
        faults, runs = self._named(location), OptionTrials(oracle, None)
        trials = self._trials(runs, location, at_fault)
        blame = Blame.SDK if at_fault else Blame.PRECISION
        cause = causes.cause(blame, failure.worse, trials[0], best_workaround(trials), faults, (), None)
        pattern = causes.pattern(faults, (), None, lambda: Pattern("noise", failure.reason))
        return self._with_trials(self._explanation(blame, f"{cause}, over steps", pattern, location), runs, trials)

    def _by_rounding(self) -> Explanation | None:
        """If any correct toolchain would do this to the model, there is no fault to search for."""
        oracle, failure = self._oracle, self._oracle.failure
        shared = failure.a.verdict.lost if failure.a and failure.regressed else {}
        if all(name in shared for name in failure.b.verdict.lost):
            return None
        if not (cause := lost_to_rounding(self._case, failure.b, oracle.reference)):
            return None
        positions = tuple(map(self._case.model.index.labels.index, cause.nodes))
        location = Location(
            (Fault(positions, Pattern("noise", cause.evidence)),), notes=(f"To mend it, {cause.remedy}.",)
        )
        runs = OptionTrials(oracle, None)
        trials = self._trials(runs, location, at_fault=False)
        found = self._explanation(Blame.PRECISION, cause.kind, cause.evidence, location)
        return self._with_trials(found, runs, trials)

    def _with_trials(self, found: Explanation, runs: OptionTrials, trials: Sequence[Trial]) -> Explanation:
        self._progress.stage = "trying the same options on A"
        with_a = tuple(self._oracle.cores.map(partial(self._with_status_a, runs), trials))
        return dataclasses.replace(found, best_trial=best_workaround(trials), trials=with_a)

    def _searched(self, dumped: Location | None) -> Explanation:
        oracle, failure = self._oracle, self._oracle.failure
        whole = self._prober.whole()
        location = dumped or self._locate(whole)
        faults = self._named(location)
        # Only a run that is seen to be within its rounding clears the SDK.
        at_fault = bool(faults or failure.worse or failure.nodes or not whole.status.passing)
        runs = OptionTrials(oracle, self._failing_subgraph(location, whole))
        trials = self._trials(runs, location, at_fault)
        best = best_workaround(trials)
        facts = causes.facts_removed(trials, best, location) if at_fault else ()
        blame, notes = (
            (Blame.SDK, ())
            if at_fault
            else causes.blame_without_a_fault(oracle, trials, may_run=self._effort.workarounds)
        )
        widen, advice = (
            causes.layers_to_widen(location.layers, trials[0], best) if blame is Blame.PRECISION else ((), ())
        )
        found = self._explanation(
            blame,
            causes.cause(blame, failure.worse, trials[0], best, faults, facts, location.border),
            causes.pattern(faults, facts, location.border, self._pattern_of_whole),
            location.noted(*notes, *advice),
        )
        return self._with_trials(dataclasses.replace(found, facts=facts, widen=widen), runs, trials)

    def _locate(self, whole: Probe) -> Location:
        worse, self._progress.stage = self._oracle.failure.worse, "finding the nodes"
        if Worse.OFFLOAD in worse and Worse.VALUES not in worse:
            return locate_moves(self._prober, lost_only=True)
        if obstacle := why_only_whole(self._b, self._case):
            return Location(notes=(f"No node is named: {obstacle}.",))
        location = Location() if worse and Worse.VALUES not in worse else self._locate_values(whole)
        if location.faults or not (worse or location.fused_away) or not self._oracle.control:
            return location
        # No node is wrong by itself, so the best lead is where the two real sessions part.
        drift = trace_drift(self._oracle)
        return dataclasses.replace(drift, layers=location.layers, fused_away=location.fused_away)

    def _locate_values(self, whole: Probe) -> Location:
        """On a few samples first. A fault may need the others too, as one does that comes after many inferences."""
        if samples := self._oracle.few_samples:
            prober = Prober(self._oracle, self._effort.most_runs, samples)
            # That the model fails on these samples alone has not been seen, so nothing may be inferred from it.
            location = locate(prober, Probe(Status.INCONCLUSIVE) if whole.fails else whole)
            if location.faults or not whole.fails:
                self._prober = prober
                note = f"The layers were run on {len(samples)} of the samples. A fault on others alone would be missed."
                return location.noted(note)
        return locate(self._prober, whole)

    def _trials(self, trials: OptionTrials, location: Location, at_fault: bool) -> list[Trial]:
        if not self._effort.workarounds or is_recorded(self._b):
            return [trials.start]
        faults = () if self._oracle.failure.worse == (Worse.OFFLOAD,) else self._named(location)
        leads = Leads(
            nodes=[node for fault in faults for node in fault.nodes],
            operators=[operator for fault in faults for operator in fault.operators],
            noisiest_tensors=() if at_fault else [layer.tensor for layer in causes.noisiest_first(location.layers)],
            extra_options=self._effort.extra_options,
        )
        return search_options(trials, leads, try_all=self._effort.table)

    def _failing_subgraph(self, location: Location, whole: Probe) -> FailingSubgraph | None:
        prober, failure = self._prober, self._oracle.failure
        live = set(prober.subgraphs.index.live_nodes)
        groups = [fault.positions for fault in location.faults if fault.confirmed and live.issuperset(fault.positions)]
        of_values = not failure.b.outcome.failure and (not failure.worse or Worse.VALUES in failure.worse)
        if not (groups and of_values and location.border != "output" and len(groups[0]) < len(live)):
            return None
        groups = groups[:1] if failure.worse else groups  # Only a model of one layer is held to the limit for one.
        return FailingSubgraph(prober.oracle, prober.settled(prober.subgraphs.apart(groups)), whole.fails)

    def _with_status_a(self, runs: OptionTrials, trial: Trial) -> Trial:
        a = self._oracle.failure.a
        if not (a and trial.changes):
            return dataclasses.replace(trial, status_a=a.status if a else None)
        if not self._effort.table or a.toolchain.profile.name != self._b.profile.name:
            return trial
        try:
            changed = a.toolchain.with_options(trial.changes)
        except UsageError:
            return trial
        return dataclasses.replace(trial, status_a=runs.status_on(changed, trial))

    def _pattern_of_whole(self) -> Pattern:
        failure = self._oracle.failure
        if failure.b.status.passing or failure.b.status is Status.BROKEN:
            return Pattern("noise", failure.reason)
        return pattern_of(self._oracle.reference, self._case, failure.b)

    def _named(self, location: Location) -> tuple[NamedFault, ...]:
        index = self._case.model.index
        return tuple(
            NamedFault(
                tuple(index.labels[node] for node in fault.positions),
                tuple(index.nodes[node].op_type for node in fault.positions),
                fault.pattern,
                fault.confirmed,
            )
            for fault in location.faults
        )

    def _explanation(self, blame: Blame, cause: str, pattern: str, location: Location) -> Explanation:
        oracle, seen, notes = self._oracle, self._oracle.seen, list(location.notes)
        if fused := [self._case.model.index.labels[node] for node in location.fused_away]:
            notes.append(f"Wrong only when cut out, as B fuses them away: {causes.first_few(fused, _FUSED_NAMED)}.")
        if oracle.a_is_reference:
            notes.append("Nothing else can vouch for B, so A served as the reference. Stored outputs would settle it.")
        return Explanation(
            case=self._case.name,
            a=oracle.a,
            b=self._b,
            status=seen.b.status,
            reason=seen.reason,
            blame=blame,
            cause=cause,
            pattern=pattern,
            runs=oracle.runs,
            faults=self._named(location),
            border=location.border,
            layers=location.layers,
            notes=tuple(notes),
            headline=seen.headline,
            change=seen.change,
            worse=seen.difference.worse if seen.difference else (),
            difference=seen.difference.size if seen.difference else None,
            differences=location.differences,
        )
