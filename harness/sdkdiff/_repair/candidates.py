"""The rewrites that could get round some nodes, and carrying them out there or at all nodes like those."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sdkdiff._cases.case import Case
from sdkdiff._graph import topology
from sdkdiff._repair.graph import ModelFacts
from sdkdiff._repair.result import NodePlace, RecipeStep
from sdkdiff._repair.rewrite import Rewrite, Site, applied, compatible, operator_of
from sdkdiff._repair.rewrites import LIBRARY

Group = tuple[int, ...]
"""The positions of nodes that fail together, in order."""

_LONGEST_TRIED_NODE_BY_NODE = 12
"""A longer group is a model in which nothing was narrowed down. There a rewrite is tried at all its nodes at once."""
_REACH = 3
"""A rewrite of a later node can take a faulty one in. The longest such chain is from a square to a variance's root."""
_GROUPS_THAT_MAKE_A_PATTERN = 3
"""A fault seen at so many nodes of one kind is taken to threaten them all, after retraining if not now."""


@dataclass(frozen=True)
class Candidate:
    """One rewrite, in the same role in each of some groups."""

    rewrite: Rewrite
    role: str
    sites: dict[Group, list[Site]]

    @property
    def all_sites(self) -> list[Site]:
        return compatible(site for sites in self.sites.values() for site in sites)

    @property
    def trades(self) -> bool:
        """It leaves no node of the operator that it replaces."""
        return all(node.op_type != site.node.op_type for site in self.all_sites for node in site.nodes)

    @property
    def rank(self) -> tuple[float, ...]:
        sites = self.all_sites
        added = sum(len(site.nodes) - len(site.absorbed) - 1 for site in sites)
        return -len(self.sites), self.rewrite.price, added / len(self.sites), self.role == "after"


def candidates(graph: ModelFacts, groups: Sequence[Group]) -> list[Candidate]:
    """For groups of the same operators. Those that apply to the most groups come first, then the smallest changes."""
    found = []
    for rewrite in LIBRARY.values():
        by_role: dict[str, dict[Group, list[Site]]] = defaultdict(lambda: defaultdict(list))
        for group in groups:
            for role, site in _sites(graph, rewrite, group):
                by_role[role][group].append(site)
        found += [Candidate(rewrite, role, dict(sites)) for role, sites in by_role.items()]
    return sorted(found, key=lambda candidate: candidate.rank)


def without_another_form(graph: ModelFacts, groups: Sequence[Group]) -> list[str]:
    """The operators among these nodes that no rewrite of their own applies to."""
    own = [rewrite for rewrite in LIBRARY.values() if rewrite.operators]
    positions = [at for group in groups for at in group if graph.index.nodes[at].op_type != "Constant"]
    formless = (at for at in positions if not any(rewrite.at(graph, at) for rewrite in own))
    return list(dict.fromkeys(operator_of(graph.index.nodes[at]) for at in formless))


def at_every_lookalike(graph: ModelFacts, candidate: Candidate) -> Candidate:
    """Also at the groups of the same operators and attributes that were not seen to fail."""
    index, sites = graph.index, dict(candidate.sites)
    for group in candidate.sites:
        free = sorted(set(index.live_nodes).difference(*sites))
        for chain in topology.lookalikes(index, group, free):
            other = tuple(chain)
            if found := [site for role, site in _sites(graph, candidate.rewrite, other) if role == candidate.role]:
                sites[other] = found
    return Candidate(candidate.rewrite, candidate.role, sites)


def _sites(graph: ModelFacts, rewrite: Rewrite, group: Group) -> Iterator[tuple[str, Site]]:
    index, members = graph.index, set(group)
    for slot, position in enumerate(group):
        node = index.nodes[position]
        # Quantised weights are part of a group without being in it.
        is_fed = members.intersection(topology.producers(index, position)) or any(
            map(graph.is_quantised_constant, node.input)
        )
        if (is_fed or not rewrite.separates) and (site := rewrite.at(graph, position)):
            yield str(slot) if len(group) <= _LONGEST_TRIED_NODE_BY_NODE else node.op_type, site
    later = members
    for _ in range(_REACH):
        later = {reader for position in later for reader in topology.consumers(index, position)} - members
        for position in sorted(later) if rewrite.operators else ():
            if (site := rewrite.at(graph, position)) and members.intersection(site.absorbed):
                yield "after", site


@dataclass(frozen=True)
class Rewritten:
    case: Case
    steps: tuple[RecipeStep, ...] = ()
    nodes: tuple[str, ...] = ()


def extents(graph: ModelFacts, so_far: Rewritten, plan: Sequence[Candidate]) -> list[Rewritten]:
    """The likeliest first."""
    wide = [at_every_lookalike(graph, candidate) for candidate in plan]
    likely = [
        everywhere if len(candidate.sites) >= _GROUPS_THAT_MAKE_A_PATTERN else candidate
        for candidate, everywhere in zip(plan, wide, strict=True)
    ]
    results = (_carried_out(graph, so_far, each) for each in (likely, wide, plan))
    return list({result.case.run_digest: result for result in results}.values())


def _carried_out(graph: ModelFacts, so_far: Rewritten, plan: Sequence[Candidate]) -> Rewritten:
    """One candidate after the other, as `with_steps` will repeat it. A node keeps its output's name throughout."""
    case, steps, nodes, labels = so_far.case, list(so_far.steps), list(so_far.nodes), graph.index.labels
    for candidate in plan:
        now = graph if case is graph.case else ModelFacts(case, graph.reference)
        positions = [now.index.producer.get(site.node.output[0]) for site in candidate.all_sites]
        sites = compatible(
            filter(None, (candidate.rewrite.at(now, at) for at in sorted(at for at in positions if at is not None)))
        )
        if sites:
            places = tuple(NodePlace.at(now.index, site.position) for site in sites)
            steps.append(RecipeStep(rewrite=candidate.rewrite.name, at=places))
            touched = set().union(*candidate.sites, *((site.position, *site.absorbed) for site in candidate.all_sites))
            nodes += [labels[position] for position in sorted(touched)]
            case = applied(case, sites)
    return Rewritten(case, tuple(steps), tuple(dict.fromkeys(nodes)))
