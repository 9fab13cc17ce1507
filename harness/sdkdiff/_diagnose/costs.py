"""Why a model got dearer: the nodes, the optimiser passes, and options that win the cost back.

Subgraphs are measured on both sides. That needs no profiler, so it also works on boards and on a compiler's estimates.
Three searches go from the narrowest claim to the widest: constants that B no longer folds, operators that are dearer by
themselves, and nodes that are dearer only together, as when a fusion is lost.
"""

import dataclasses
import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from sdkdiff._cases.case import Case
from sdkdiff._check.costs.records import Figure, Standing
from sdkdiff._check.oracle import Oracle
from sdkdiff._core.errors import CaseError, UsageError
from sdkdiff._core.search import fewest, halves, narrow
from sdkdiff._diagnose.explanation import EXPLAIN_FORMAT, Blame
from sdkdiff._diagnose.trials import optimisation_levels, with_items
from sdkdiff._graph.cut import folded
from sdkdiff._graph.qdq_groups import QUANTISERS, with_quantisers
from sdkdiff._graph.topology import branch_by_branch, consumers
from sdkdiff._toolchains.options import OptionValue, option_text
from sdkdiff._toolchains.toolchain import Toolchain
from sdkdiff._verdict.subgraphs import Subgraphs

_GONE = 0.4
"""A gap that shrinks to less than this share is gone: a probe's noise can be a good part of it."""
_NEARLY_ALL = 0.7
_WORTH_NAMING = 0.2
_MOST_PASSES = 2


@dataclass(frozen=True)
class OperatorCost:
    """All the nodes of one operator, cut out together."""

    operator: str
    nodes: tuple[int, ...]
    figure: Figure


@dataclass(frozen=True)
class CostLocation:
    cause: str
    nodes: tuple[int, ...] = ()
    share: float | None = None
    """Of the whole model's rise, as far as these nodes show it. Noise can take it past 1."""
    by_operator: tuple[OperatorCost, ...] = ()
    subgraph: Case | None = None
    """The nodes cut out, if that is less than the whole model."""


def _rise(figure: Figure | None) -> float:
    """0 unless B is at least half way to the limit, since less may be noise."""
    return figure.b - figure.a if figure and figure.ratio > math.sqrt(figure.limit or 1) else 0


class _CostSearch:
    def __init__(self, oracle: Oracle, most_runs: int) -> None:
        self._oracle, self._last_run = oracle, oracle.runs + most_runs
        self._index = oracle.case.model.index
        self._subgraphs = Subgraphs(oracle.case, oracle.reference)
        self._whole = oracle.dearer.b - oracle.dearer.a
        self._figures: dict[tuple[int, ...], Figure | None] = {}
        live = branch_by_branch(self._index)
        self._layers = [node for node in live if self._operator(node) not in QUANTISERS] or live

    def run(self) -> CostLocation:
        if not self._is_spent and (unfolded := self._unfolded_constants()):
            return self._with_subgraph(unfolded)
        table = self._by_operator()
        found = self._dearer_alone(table) or self._dearer_together()
        if self._is_spent and not found:
            found = CostLocation("the search ran out of runs; raise --max-runs")
        found = found or CostLocation("no part of the model shows the rise when it is cut out")
        return self._with_subgraph(dataclasses.replace(found, by_operator=tuple(table)))

    def _with_subgraph(self, found: CostLocation) -> CostLocation:
        """A constant is cut out with the layers that read it."""
        readers = {
            reader for node in found.nodes if node not in self._layers for reader in consumers(self._index, node)
        }
        layers = [node for node in self._layers if node in readers or node in found.nodes]
        if not 0 < len(layers) < len(self._layers):
            return found
        return dataclasses.replace(found, subgraph=self._subgraphs.subgraph(with_quantisers(self._index, layers)))

    @property
    def _is_spent(self) -> bool:
        return self._oracle.runs >= self._last_run

    def _unfolded_constants(self) -> CostLocation | None:
        index, case = self._index, self._oracle.case
        constant = sorted(set(range(len(index.nodes))) - set(index.live_nodes))
        # Without the quantisers of its weights a node is another kernel.
        constant = [node for node in constant if self._operator(node) not in ("Constant", *QUANTISERS)]
        self._subgraphs.fetch(name for node in constant for name in index.nodes[node].output if name)

        def is_gone(count: int) -> bool:
            model = folded(case.model, set(constant[:count]), lambda name: self._subgraphs.values(name)[0])
            return _is_gone(self._oracle, _glimpse(self._oracle, dataclasses.replace(case, model=model)))

        if not constant or not is_gone(len(constant)):
            return None
        node = constant[bisect_left(range(1, len(constant)), True, key=is_gone)]
        cause = f"constant folding stops at {self._operator(node)}: with its result stored, the rise is gone"
        affected = [node]
        for later in constant[constant.index(node) + 1 :]:
            if any(index.producer.get(name) in affected for name in index.reads[later]):
                affected.append(later)
        return CostLocation(cause, tuple(affected), 1.0)

    def _by_operator(self) -> list[OperatorCost]:
        """The dearest rise first."""
        groups = defaultdict(list)
        for node in self._layers:
            groups[self._operator(node)].append(node)
        # Layers with weights do most of the work, so they come before the runs can be spent.
        ordered = sorted(groups.items(), key=lambda item: -self._weights(item[1]))
        figures = ((operator, nodes, self._measured(nodes)) for operator, nodes in ordered)
        table = [OperatorCost(operator, tuple(nodes), figure) for operator, nodes, figure in figures if figure]
        return sorted(table, key=lambda row: row.figure.a - row.figure.b)

    def _dearer_alone(self, table: Sequence[OperatorCost]) -> CostLocation | None:
        dearer = [row for row in table if _rise(row.figure) > _WORTH_NAMING * self._whole]
        if sum(_rise(row.figure) for row in dearer) < (1 - _GONE) * self._whole:
            return None
        groups = [self._narrowed(row.nodes, _NEARLY_ALL) for row in dearer]
        cause = f"{' and '.join(row.operator for row in dearer)} got dearer, also when cut out of the model"
        share = sum(_rise(self._measured(group)) for group in groups) / self._whole
        return CostLocation(cause, tuple(node for group in groups for node in group), share)

    def _dearer_together(self) -> CostLocation | None:
        """One instance is enough, since a model often repeats the same pattern."""
        nodes = self._narrowed(self._layers, _WORTH_NAMING)
        for trimmed in (lambda kept: [kept[1:]], lambda kept: [kept[:-1]]):
            nodes = narrow(nodes, trimmed, partial(self._holds, _NEARLY_ALL))
        if len(nodes) == len(self._layers) and (self._is_spent or not _rise(self._measured(nodes))):
            return None
        operators = " + ".join(dict.fromkeys(map(self._operator, nodes)))
        cause = f"{operators} got dearer{' together, as when a fusion is lost' if len(nodes) > 1 else ''}"
        return CostLocation(cause, tuple(nodes), _rise(self._measured(nodes)) / self._whole)

    def _narrowed(self, nodes: Sequence[int], share: float) -> list[int]:
        """Halves `nodes` while one half, or the middle, holds that share of their rise."""

        def parts(kept: list[int]) -> list[list[int]]:
            half = len(kept) // 2
            return [*halves(kept), kept[half // 2 : half // 2 + half + 1][: len(kept) - 1]]

        return narrow(nodes, parts, partial(self._holds, share))

    def _holds(self, share: float, part: Sequence[int], nodes: Sequence[int]) -> bool:
        return _rise(self._measured(part)) > share * _rise(self._measured(nodes))

    def _measured(self, nodes: Sequence[int]) -> Figure | None:
        key = tuple(sorted(nodes))
        if key not in self._figures and not self._is_spent:
            self._figures[key] = _glimpse(self._oracle, self._subgraphs.subgraph(with_quantisers(self._index, nodes)))
        return self._figures.get(key)

    def _weights(self, nodes: Sequence[int]) -> int:
        return sum(name in self._index.constants for node in nodes for name in self._index.reads[node])

    def _operator(self, node: int) -> str:
        return str(self._index.nodes[node].op_type)


@dataclass(frozen=True)
class CheaperOptions:
    options: Mapping[str, str]
    """In the vendor's spelling."""
    toolchain: Toolchain
    figure: Figure


@dataclass(frozen=True)
class CostExplanation:
    oracle: Oracle
    location: CostLocation
    passes: tuple[str, ...]
    """With these off on both sides, B is no dearer than A."""
    workaround: CheaperOptions | None

    @property
    def nodes(self) -> list[tuple[str, str]]:
        """Each with its operator."""
        index = self.oracle.case.model.index
        return [(index.labels[node], index.nodes[node].op_type) for node in self.location.nodes]

    def to_data(self) -> dict[str, Any]:
        (a, b), found = self.oracle.variant.sides, self.oracle.seen.costs
        return {
            "format": EXPLAIN_FORMAT,
            "case": self.oracle.case.name,
            "a": a.name,
            "b": b.name,
            "variant": self.oracle.variant.name,
            "emulated": b.emulated,
            "worse": found.worse,
            "reason": found.reason,
            "blame": Blame.SDK,
            "cause": self.location.cause,
            "nodes": [node for node, _ in self.nodes],
            "operators": list(dict.fromkeys(operator for _, operator in self.nodes)),
            "passes": self.passes,
            "workaround": self.workaround and self.workaround.toolchain.name,
            "workaround_options": self.workaround and self.workaround.options,
            "runs": self.oracle.runs,
            "costs": [dataclasses.asdict(figure) for figure in found.figures],
            "share": self.location.share,
            "by_operator": [
                {"operator": row.operator, "nodes": len(row.nodes), "a": row.figure.a, "b": row.figure.b}
                for row in self.location.by_operator
            ],
            "notes": found.notes,
        }


def explain_cost(oracle: Oracle, most_runs: int, also_try: Mapping[str, Sequence[OptionValue]]) -> CostExplanation:
    try:
        location = _CostSearch(oracle, most_runs).run()
    except CaseError as error:
        location = CostLocation(f"no subgraph could be cut out: {error}")
    passes = _passes_behind(oracle)
    tried = (_tried(oracle, options) for options in _candidates(oracle.b, passes, also_try))
    return CostExplanation(oracle, location, passes, next(filter(None, tried), None))


def _glimpse(oracle: Oracle, case: Case, a: Toolchain | None = None, b: Toolchain | None = None) -> Figure | None:
    """None if a side cannot run the model."""
    return oracle.measure(case, a=a, b=b, quick=True).figure(oracle.dearer.cost)


def _is_gone(oracle: Oracle, figure: Figure | None) -> bool:
    return figure is not None and figure.b - figure.a < _GONE * (oracle.dearer.b - oracle.dearer.a)


def _passes_behind(oracle: Oracle) -> tuple[str, ...]:
    """They are turned off on both sides, which finds a pass that harms on B and one that helps only on A alike."""
    (a, b), knobs = oracle.variant.sides, oracle.b.profile.diagnosis

    def levels_them(passes: list[str]) -> bool:
        try:
            sides = [side.with_options(_without(side, passes)) for side in (a, b)]
        except UsageError:
            return False
        return _is_gone(oracle, _glimpse(oracle, oracle.case, *sides))

    if not knobs.disable_passes or a.profile.name != b.profile.name or not levels_them(list(knobs.passes)):
        return ()
    passes = fewest(knobs.passes, levels_them, _MOST_PASSES)
    # One noisy answer sends the search astray, so its result is put to the test once more.
    return tuple(passes) if len(passes) <= _MOST_PASSES and levels_them(passes) else ()


def _without(side: Toolchain, passes: Sequence[str]) -> dict[str, OptionValue]:
    option = side.profile.diagnosis.disable_passes
    return {option: with_items(side, option, passes)}


def _candidates(
    b: Toolchain, passes: Sequence[str], also_try: Mapping[str, Sequence[OptionValue]]
) -> Iterator[dict[str, OptionValue]]:
    """The narrowest change first."""
    knobs = b.profile.diagnosis
    if passes:
        yield _without(b, passes)
    levels = optimisation_levels(b)[::-1]
    for name, values in (*also_try.items(), *knobs.worth_trying.items(), (knobs.optimization, levels)):
        yield from ({name: value} for value in values if value != b.options.get(name))


def _tried(oracle: Oracle, options: Mapping[str, OptionValue]) -> CheaperOptions | None:
    try:
        changed = oracle.b.with_options(options)
    except UsageError:
        return None
    glimpse = _glimpse(oracle, oracle.case, b=changed)
    if not glimpse or glimpse.ratio > (glimpse.limit or 1):
        return None
    figure = oracle.measure(b=changed).figure(glimpse.cost)
    if not figure or figure.standing is not Standing.WITHIN or not oracle.keeps_values(changed):
        return None
    spelt = {changed.vendor_spelling(name): option_text(changed.options[name]) for name in options}
    return CheaperOptions(spelt, changed, figure)
