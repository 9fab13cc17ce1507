"""Carrying out chosen rewrites on the whole model: at the faulty nodes, or at all like them."""

from collections.abc import Sequence
from dataclasses import dataclass

from sdkdiff._cases.case import Case
from sdkdiff._repair.candidates import Candidate, at_every_lookalike
from sdkdiff._repair.graph import Graph
from sdkdiff._repair.recipe import Place, Step
from sdkdiff._repair.rewrite import applied, compatible

_GROUPS_THAT_MAKE_A_PATTERN = 3
"""A fault seen at so many nodes of one kind is taken to threaten them all, after retraining if not now."""


@dataclass(frozen=True)
class Rewritten:
    case: Case
    steps: tuple[Step, ...] = ()
    nodes: tuple[str, ...] = ()


def extents(graph: Graph, so_far: Rewritten, plan: Sequence[Candidate]) -> list[Rewritten]:
    """The likeliest first."""
    wide = [at_every_lookalike(graph, candidate) for candidate in plan]
    likely = [
        everywhere if len(candidate.sites) >= _GROUPS_THAT_MAKE_A_PATTERN else candidate
        for candidate, everywhere in zip(plan, wide, strict=True)
    ]
    results = (_carried_out(graph, so_far, each) for each in (likely, wide, plan))
    return list({result.case.run_digest: result for result in results}.values())


def _carried_out(graph: Graph, so_far: Rewritten, plan: Sequence[Candidate]) -> Rewritten:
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
    return Rewritten(case, tuple(steps), tuple(dict.fromkeys(nodes)))
