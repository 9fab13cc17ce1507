"""The search for a repair: find the faulty nodes, try rewrites on them alone, then prove the result on the whole.

When the whole still fails, the nodes are looked for again. If they are others, one fault hid another: the rewrites stay
and the search goes on from there. If they are the same, the trial misled, and the next best rewrite gets its turn.
"""

import contextlib
import dataclasses
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sdkdiff._cases.case import Case
from sdkdiff._check.oracle import Answer, Oracle
from sdkdiff._check.prober import Prober
from sdkdiff._core.errors import CaseError, UsageError
from sdkdiff._core.status import Status, Worse
from sdkdiff._diagnose.explain import SearchEffort, explain_failure
from sdkdiff._diagnose.explanation import Explanation
from sdkdiff._repair.candidates import Candidate, Group, Rewritten, candidates, extents, without_another_form
from sdkdiff._repair.graph import ModelFacts
from sdkdiff._repair.proof import Proof, is_mended, on_all_samples, sign_off, whole_case
from sdkdiff._repair.result import Repair
from sdkdiff._repair.rewrite import applied
from sdkdiff._toolchains.forms import takes_rewrites

DEFAULT_MOST_RUNS = 100
_RUNS_TO_FIND_NODES = (8, 50)
"""A few runs find some of the wrong nodes, and their lookalikes stand in for the rest. A crash takes a bisection."""
_MOST_DETOURS = 3
"""Each costs a search of its own."""
_MOST_GROUPS_IN_A_TRIAL = 8
"""SDKs limit their subgraphs, and the whole model is checked afterwards anyway."""


@dataclass(frozen=True)
class _Suspects:
    groups: tuple[Group, ...]
    fail_alone: bool
    """So a rewrite can be tried on them cut out."""


_Result = tuple[Rewritten, Answer]


def find_repair(
    oracle: Oracle,
    *,
    most_runs: int = DEFAULT_MOST_RUNS,
    explanation: Explanation | None = None,
    on_trial: Callable[[str], None] = lambda rewrite: None,
    on_no_form: Callable[[str], None] = lambda operator: None,
) -> Repair | None:
    """`most_runs` is for the oracle's count; a proof that has begun is finished. `explanation` saves finding the nodes.

    If none is found, `on_no_form` is given each operator at fault that the library has no other form of.
    Raises CaseError if the reference cannot run the case, since then nothing can be proved.
    """
    return _RepairSearch(oracle, most_runs, on_trial).run(explanation, on_no_form)


def mend_nodes(oracle: Oracle, most_runs: int, on_trial: Callable[[str], None]) -> Rewritten | None:
    """For a model that would be lost even so. The rewrites are proved in float and on the faulty nodes cut out only."""
    return _RepairSearch(oracle, most_runs, on_trial).at_the_nodes()


def can_be_repaired(oracle: Oracle) -> bool:
    """A pass proves nothing after a flaky failure, and a bad conversion is wrong on any toolchain."""
    failed = oracle.failure.b
    can_be_edited = takes_rewrites(oracle.b, oracle.case)
    return can_be_edited and failed.status is not Status.FLAKY and not failed.verdict.model_at_fault


class _RepairSearch:
    def __init__(self, oracle: Oracle, most_runs: int, on_trial: Callable[[str], None]) -> None:
        self._oracle, self._most_runs, self._on_trial = oracle, most_runs, on_trial
        self._proof = Proof(oracle.checker, whole_case(oracle))

    def run(self, explanation: Explanation | None, on_no_form: Callable[[str], None]) -> Repair | None:
        oracle, samples = self._oracle, self._proof.samples
        suspects = _suspects_in(oracle, explanation) if explanation else self._locate(oracle)
        if found := self._mend(oracle, Rewritten(oracle.case), suspects, may_detour=True):
            rewritten, answer = found
            return Repair(on_all_samples(oracle, rewritten.case), rewritten.steps, rewritten.nodes, samples, answer.b)
        for operator in without_another_form(ModelFacts(oracle.case, oracle.reference), suspects.groups):
            on_no_form(operator)
        return None

    def at_the_nodes(self) -> Rewritten | None:
        trials, suspects = _RewriteTrials(self._oracle, self._may_run, self._on_trial), self._locate(self._oracle)
        plan = _plan(trials, suspects) if suspects.fail_alone else []
        results = extents(trials.graph, Rewritten(self._oracle.case), plan) if plan else []
        return next((each for each in results if not self._proof.objection(each.case.onnx)), None)

    def _mend(self, oracle: Oracle, so_far: Rewritten, suspects: _Suspects, *, may_detour: bool) -> _Result | None:
        trials = _RewriteTrials(oracle, self._may_run, self._on_trial)
        while plan := _plan(trials, suspects):
            results = self._check(trials.graph, so_far, plan)
            if results and is_mended(results[-1][1]):
                return results[-1]
            if not self._may_run():
                return None
            to_blame = plan
            if results and (left := self._what_is_left(results[0][1])):
                to_blame = [candidate for candidate in plan if _is_among(candidate, left[0].case, left[1])]
                if not to_blame:
                    return self._mend(left[0], results[0][0], left[1], may_detour=may_detour)
            for candidate in to_blame:
                trials.refute(candidate)
        return self._detour(trials.graph, so_far, suspects) if may_detour else None

    def _detour(self, graph: ModelFacts, so_far: Rewritten, suspects: _Suspects) -> _Result | None:
        """No rewrite mends it, but one may trade the faulty operator for others whose fault a second gets round."""
        trades = [one for groups in _by_operators(graph, suspects) for one in candidates(graph, groups) if one.trades]
        for candidate in trades[:_MOST_DETOURS]:
            results = self._check(graph, so_far, [candidate]) if self._may_run() else []
            if results and is_mended(results[-1][1]):
                return results[-1]
            left = self._what_is_left(results[0][1]) if results else None
            if left and (found := self._mend(left[0], results[0][0], left[1], may_detour=False)):
                return found
        return None

    def _check(self, graph: ModelFacts, so_far: Rewritten, plan: list[Candidate]) -> list[_Result]:
        """What B makes of the whole model, for each extent of the plan up to the first that is mended."""
        results = []
        for rewritten in extents(graph, so_far, plan):
            if self._proof.objection(rewritten.case.onnx):
                continue
            results.append((rewritten, sign_off(self._oracle, rewritten.case)))
            if is_mended(results[-1][1]) or not self._may_run():
                break
        return results

    def _what_is_left(self, answer: Answer) -> tuple[Oracle, _Suspects] | None:
        if answer.b.status.passing and not answer.regressed:
            return None  # It is lost or off the accelerator. More rewrites would only add nodes until that was hidden.
        oracle = Oracle(self._oracle.checker, answer, self._oracle.progress)
        return (oracle, self._locate(oracle)) if can_be_repaired(oracle) and self._may_run() else None

    def _may_run(self) -> bool:
        return self._oracle.runs < self._most_runs

    def _locate(self, oracle: Oracle) -> _Suspects:
        found = None
        budgets = _RUNS_TO_FIND_NODES[bool(oracle.failure.b.outcome.failure) :]
        for runs in budgets if len(oracle.case.model.index.live_nodes) > 1 else ():
            limit = min(oracle.runs + runs, self._most_runs)
            try:
                found = explain_failure(oracle, SearchEffort(workarounds=False, table=False, most_runs=limit))
            except UsageError:
                break  # A rewritten model can fail in a way that cannot be searched.
            if found.faults or oracle.runs < limit:
                break
        return _suspects_in(oracle, found)


def _suspects_in(oracle: Oracle, explanation: Explanation | None) -> _Suspects:
    """Where no node is named, or the fault goes wherever a cut goes, the whole model is one group."""
    index = oracle.case.model.index
    faults = explanation.faults if explanation and explanation.border not in ("input", "output") else ()
    groups = (tuple(at for at, label in enumerate(index.labels) if label in fault.nodes) for fault in faults)
    if named := tuple(filter(None, groups)):
        # What moved to the host is not run cut out to be named, but does move there too.
        return _Suspects(named, all(fault.confirmed for fault in faults) or "offload" in oracle.failure.worse)
    return _Suspects((tuple(index.live_nodes),), fail_alone=False)


def _by_operators(graph: ModelFacts, suspects: _Suspects) -> list[list[Group]]:
    alike: dict[tuple[str, ...], list[Group]] = defaultdict(list)
    for group in suspects.groups:
        alike[tuple(graph.index.nodes[position].op_type for position in group)].append(group)
    return list(alike.values())


def _plan(trials: "_RewriteTrials", suspects: _Suspects) -> list[Candidate]:
    kinds = _by_operators(trials.graph, suspects)
    return [fix for groups in kinds for fix in trials.fixes_for(groups, cut_out=suspects.fail_alone)]


def _is_among(candidate: Candidate, rewritten: Case, suspects: _Suspects) -> bool:
    """Whether what it rewrote, or meant to get round, is still under suspicion."""
    nodes, index = rewritten.model.index.nodes, candidate.all_sites[0].graph.index
    suspected = {name for group in suspects.groups for position in group for name in nodes[position].output}
    own = [node for site in candidate.all_sites for node in site.nodes]
    own += [index.nodes[position] for group in candidate.sites for position in group]
    return any(suspected.intersection(node.output) for node in own)


@dataclass(frozen=True)
class _Fix:
    candidate: Candidate
    offloaded: float
    """The share of the trial's work; 1 where B has no accelerator."""
    nodes_lost: int
    """How many more nodes than before run on the host."""


class _RewriteTrials:
    """Tries rewrites on a model's faulty nodes alone, where a run is quick and a deep network's noise hides nothing.

    No model is run twice.
    """

    def __init__(self, oracle: Oracle, may_run: Callable[[], bool], on_trial: Callable[[str], None]) -> None:
        self.graph = ModelFacts(oracle.case, oracle.reference)
        self._oracle, self._prober = oracle, Prober(oracle, samples=oracle.few_samples)
        self._may_run, self._on_trial = may_run, on_trial
        self._results: dict[str, tuple[float, int] | None] = {}
        self._refuted: set[tuple[str, str, Group]] = set()

    def fixes_for(self, groups: Sequence[Group], *, cut_out: bool) -> list[Candidate]:
        """For groups of the same operators: the best candidate, then the best for those that it leaves, and so on."""
        chosen: list[Candidate] = []
        while groups and (best := self._best(groups, cut_out)):
            chosen.append(best)
            groups = [group for group in groups if group not in best.sites]
        return chosen

    def refute(self, candidate: Candidate) -> None:
        """It passed its trial, and then did not mend the whole model."""
        self._refuted.update((candidate.rewrite.name, candidate.role, group) for group in candidate.sites)

    def _best(self, groups: Sequence[Group], cut_out: bool) -> Candidate | None:
        fixes: list[_Fix] = []
        for candidate in candidates(self.graph, groups):
            if any((candidate.rewrite.name, candidate.role, group) in self._refuted for group in candidate.sites):
                continue
            if fix := self._try(candidate, cut_out):
                # The later candidates change more, so they can win only by offloading more.
                if fix.nodes_lost <= 0:
                    return candidate
                fixes.append(fix)
        return max(fixes, key=lambda fix: (fix.offloaded, -fix.nodes_lost)).candidate if fixes else None

    def _try(self, candidate: Candidate, cut_out: bool) -> _Fix | None:
        if cut_out and (subgraph := self._subgraph(candidate)):
            oracle, (case, labels) = self._prober.oracle, subgraph
        else:
            oracle, case, labels = self._oracle, applied(self.graph.case, candidate.all_sites), self.graph.index.labels
        if case.run_digest not in self._results and self._may_run():
            self._on_trial(candidate.rewrite.name)
            self._results[case.run_digest] = self._offload_if_mended(oracle, case, labels)
        result = self._results.get(case.run_digest)
        return _Fix(candidate, *result) if result else None

    def _subgraph(self, candidate: Candidate) -> tuple[Case, list[str]] | None:
        """Rewritten, and held to the original's outputs. Also the labels that its nodes had."""
        index, anchors = self.graph.index, []
        parts: list[list[int]] = []
        taken: set[int] = set()
        for group, sites in candidate.sites.items():
            nodes = set(group).union(*((site.position, *site.absorbed) for site in sites))
            if taken.isdisjoint(nodes) and len(parts) < _MOST_GROUPS_IN_A_TRIAL:
                taken |= nodes
                parts.append(sorted(nodes))
                anchors += [site.node.output[0] for site in sites]
        if taken.issuperset(index.live_nodes):
            return None
        with contextlib.suppress(CaseError, KeyError):
            original = self._prober.settled(self._prober.subgraphs.apart(parts))
            graph = ModelFacts(original, self.graph.reference)
            found = [candidate.rewrite.at(graph, graph.index.producer[name]) for name in anchors]
            if all(found):
                cut = dataclasses.replace(candidate, sites={(): list(filter(None, found))})
                return applied(original, cut.all_sites), [index.labels[position] for position in taken]
        return None

    def _offload_if_mended(self, oracle: Oracle, case: Case, labels: list[str]) -> tuple[float, int] | None:
        answer = oracle.ask(case)
        if not is_mended(answer):
            return None
        offload = answer.b.offload
        if offload is None or offload.denied == 1:
            return 1.0, 0
        failure = self._oracle.failure
        before = (failure.a if failure.a and Worse.OFFLOAD in failure.worse else failure.b).placement
        on_host = sum(not before[label].offloaded for label in labels if label in before)
        return offload.share, sum(not place.offloaded for place in answer.b.placement.values()) - on_host
