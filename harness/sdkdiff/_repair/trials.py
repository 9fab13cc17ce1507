"""Trying rewrites on the faulty nodes alone, where a run is quick and a deep network's noise hides nothing."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sdkdiff._cases.case import Case
from sdkdiff._check.oracle import Answer, Oracle
from sdkdiff._check.prober import Prober
from sdkdiff._core.errors import CaseError
from sdkdiff._core.status import Worse
from sdkdiff._repair.candidates import Candidate, Group, candidates
from sdkdiff._repair.graph import Graph
from sdkdiff._repair.rewrite import applied

_MOST_GROUPS_IN_A_TRIAL = 8
"""SDKs limit their subgraphs, and the whole model is checked afterwards anyway."""


@dataclass(frozen=True)
class Fix:
    candidate: Candidate
    offloaded: float
    """The share of the trial's work; 1 where B has no accelerator."""
    nodes_lost: int
    """How many more nodes than before run on the host."""


def is_mended(answer: Answer) -> bool:
    """To be no worse than a failing A is not enough: a repair must be right."""
    return answer.gone and answer.b.status.passing


class Trials:
    """For one model that fails. No model is run twice."""

    def __init__(self, oracle: Oracle, may_run: Callable[[], bool], on_trial: Callable[[str], None]) -> None:
        self.graph = Graph(oracle.case, oracle.reference)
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
        fixes: list[Fix] = []
        for candidate in candidates(self.graph, groups):
            if any((candidate.rewrite.name, candidate.role, group) in self._refuted for group in candidate.sites):
                continue
            if fix := self._try(candidate, cut_out):
                # The later candidates change more, so they can win only by offloading more.
                if fix.nodes_lost <= 0:
                    return candidate
                fixes.append(fix)
        return max(fixes, key=lambda fix: (fix.offloaded, -fix.nodes_lost)).candidate if fixes else None

    def _try(self, candidate: Candidate, cut_out: bool) -> Fix | None:
        if cut_out and (subgraph := self._subgraph(candidate)):
            oracle, (case, labels) = self._prober.oracle, subgraph
        else:
            oracle, case, labels = self._oracle, applied(self.graph.case, candidate.all_sites), self.graph.index.labels
        if case.run_digest not in self._results and self._may_run():
            self._on_trial(candidate.rewrite.name)
            self._results[case.run_digest] = self._offload_if_mended(oracle, case, labels)
        result = self._results.get(case.run_digest)
        return Fix(candidate, *result) if result else None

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
            graph = Graph(original, self.graph.reference)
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
