"""The search for a repair: find the faulty nodes, try rewrites on them alone, then prove the result on the whole.

When the whole still fails, the nodes are looked for again. If they are others, one fault hid another: the rewrites stay
and the search goes on from there. If they are the same, the trial misled, and the next best rewrite gets its turn.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sdkdiff._cases.case import Case
from sdkdiff._check.oracle import Answer, Oracle
from sdkdiff._core.errors import UsageError
from sdkdiff._core.status import Status
from sdkdiff._diagnose.explain import Effort, Explanation, explain_failure
from sdkdiff._repair.candidates import Candidate, Group, at_every_lookalike
from sdkdiff._repair.graph import Graph
from sdkdiff._repair.proof import Proof
from sdkdiff._repair.recipe import Place, Step
from sdkdiff._repair.result import Repair
from sdkdiff._repair.rewrite import applied, compatible
from sdkdiff._repair.trials import Trials

DEFAULT_MOST_RUNS = 100
_RUNS_TO_FIND_NODES = (8, 50)
"""A few runs find some of the wrong nodes, and their lookalikes stand in for the rest. A crash takes a bisection."""
_GROUPS_THAT_MAKE_A_PATTERN = 3
"""A fault seen at so many nodes of one kind is taken to threaten them all, after retraining if not now."""


@dataclass(frozen=True)
class _Suspects:
    groups: tuple[Group, ...]
    fail_alone: bool
    """So a rewrite can be tried on them cut out."""


@dataclass(frozen=True)
class _Rewritten:
    case: Case
    steps: tuple[Step, ...] = ()
    nodes: tuple[str, ...] = ()


def find_repair(
    oracle: Oracle,
    *,
    most_runs: int = DEFAULT_MOST_RUNS,
    explanation: Explanation | None = None,
    on_trial: Callable[[str], None] = lambda rewrite: None,
) -> Repair | None:
    """`most_runs` is for the oracle's count; a proof that has begun is finished. `explanation` saves finding the nodes.

    Raises CaseError if the reference cannot run the case, since then nothing can be proved.
    """
    return _Search(oracle, most_runs, on_trial).run(explanation)


def can_be_repaired(oracle: Oracle) -> bool:
    """A pass proves nothing after a flaky failure, and a bad conversion is wrong on any toolchain."""
    failed = oracle.failure.b
    return oracle.b.profile.takes_any_model and failed.status is not Status.FLAKY and not failed.verdict.model_at_fault


class _Search:
    def __init__(self, oracle: Oracle, most_runs: int, on_trial: Callable[[str], None]) -> None:
        self._oracle, self._most_runs, self._on_trial = oracle, most_runs, on_trial
        self._proof = Proof(oracle.checker, oracle.case)

    def run(self, explanation: Explanation | None) -> Repair | None:
        oracle, so_far = self._oracle, _Rewritten(self._oracle.case)
        samples = self._proof.samples
        suspects = _suspects_in(oracle, explanation) if explanation else self._locate(oracle)
        trials = Trials(oracle, self._may_run, self._on_trial)
        while plan := _plan(trials, suspects):
            failed: list[tuple[_Rewritten, Answer]] = []
            for rewritten in self._extents(trials.graph, so_far, plan):
                answer = self._oracle.ask(rewritten.case, confirm=True, layerwise=True)
                if answer.cured and answer.b.status.passing:
                    return Repair(rewritten.case, rewritten.steps, rewritten.nodes, samples, answer.b)
                failed.append((rewritten, answer))
            if not self._may_run():
                break
            to_blame = plan
            if failed and can_be_repaired(after := self._oracle_about(failed[0][1])):
                remaining = self._locate(after)
                to_blame = [candidate for candidate in plan if _is_among(candidate, after.case, remaining)]
                if not to_blame:
                    so_far, suspects, trials = failed[0][0], remaining, Trials(after, self._may_run, self._on_trial)
            for candidate in to_blame:
                trials.refute(candidate)
        return None

    def _may_run(self) -> bool:
        return self._oracle.runs < self._most_runs

    def _oracle_about(self, answer: Answer) -> Oracle:
        oracle = Oracle(self._oracle.checker, answer)
        oracle.counter = self._oracle.counter
        return oracle

    def _locate(self, oracle: Oracle) -> _Suspects:
        found = None
        budgets = _RUNS_TO_FIND_NODES[bool(oracle.failure.b.outcome.failure) :]
        for runs in budgets if len(oracle.case.model.index.live_nodes) > 1 else ():
            limit = min(oracle.runs + runs, self._most_runs)
            try:
                found = explain_failure(oracle, Effort(cures=False, table=False, most_runs=limit))
            except UsageError:
                break  # A rewritten model can fail in a way that cannot be searched.
            if found.faults or oracle.runs < limit:
                break
        return _suspects_in(oracle, found)

    def _extents(self, graph: Graph, so_far: _Rewritten, plan: list[Candidate]) -> list[_Rewritten]:
        """The plan carried out at the faulty nodes and at all like them, the likelier first; those that are proved."""
        wide = [at_every_lookalike(graph, candidate) for candidate in plan]
        likely = [
            everywhere if len(candidate.sites) >= _GROUPS_THAT_MAKE_A_PATTERN else candidate
            for candidate, everywhere in zip(plan, wide, strict=True)
        ]
        results = (_carried_out(graph, so_far, each) for each in (likely, wide, plan))
        distinct = {result.case.run_digest: result for result in results}
        return [result for result in distinct.values() if not self._proof.objection(result.case.model)]


def _suspects_in(oracle: Oracle, explanation: Explanation | None) -> _Suspects:
    """Where no node is named, or the fault goes wherever a cut goes, the whole model is one group."""
    index = oracle.case.model.index
    faults = explanation.faults if explanation and explanation.border not in ("input", "output") else ()
    groups = (tuple(at for at, label in enumerate(index.labels) if label in fault.nodes) for fault in faults)
    if named := tuple(filter(None, groups)):
        # What moved to the host is not run cut out to be named, but does move there too.
        return _Suspects(named, all(fault.confirmed for fault in faults) or "offload" in oracle.failure.worse)
    return _Suspects((tuple(index.live_nodes),), fail_alone=False)


def _plan(trials: Trials, suspects: _Suspects) -> list[Candidate]:
    by_operators: dict[tuple[str, ...], list[Group]] = defaultdict(list)
    for group in suspects.groups:
        by_operators[tuple(trials.graph.index.nodes[position].op_type for position in group)].append(group)
    return [cure for groups in by_operators.values() for cure in trials.cures_for(groups, cut_out=suspects.fail_alone)]


def _carried_out(graph: Graph, so_far: _Rewritten, plan: Sequence[Candidate]) -> _Rewritten:
    """One candidate after the other, as `with_steps` will repeat it. A node keeps its output's name throughout."""
    case, steps, nodes, labels = so_far.case, list(so_far.steps), list(so_far.nodes), graph.index.labels
    for candidate in plan:
        now = graph if case is graph.case else Graph(case, graph.reference)
        positions = [now.index.producer.get(site.node.output[0]) for site in candidate.all_sites]
        sites = compatible(
            filter(None, (candidate.rewrite.at(now, at) for at in sorted(at for at in positions if at is not None)))
        )
        if sites:
            steps.append(
                Step(rewrite=candidate.rewrite.name, at=tuple(Place.at(now.index, site.position) for site in sites))
            )
            touched = set().union(*candidate.sites, *((site.position, *site.absorbed) for site in candidate.all_sites))
            nodes += [labels[position] for position in sorted(touched)]
            case = applied(case, sites)
    return _Rewritten(case, tuple(steps), tuple(dict.fromkeys(nodes)))


def _is_among(candidate: Candidate, rewritten: Case, suspects: _Suspects) -> bool:
    """Whether what it rewrote, or meant to get round, is still under suspicion."""
    nodes, index = rewritten.model.index.nodes, candidate.all_sites[0].graph.index
    suspected = {name for group in suspects.groups for position in group for name in nodes[position].output}
    own = [node for site in candidate.all_sites for node in site.nodes]
    own += [index.nodes[position] for group in candidate.sites for position in group]
    return any(suspected.intersection(node.output) for node in own)
