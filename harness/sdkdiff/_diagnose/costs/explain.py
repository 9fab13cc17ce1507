"""Why a model got dearer: the nodes, the optimiser passes, and options that win the cost back."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sdkdiff._check.costs.oracle import CostOracle
from sdkdiff._check.costs.records import CostComparison, Figure, Standing
from sdkdiff._core.errors import UsageError
from sdkdiff._core.search import fewest
from sdkdiff._diagnose.costs.locate import GONE, CostLocation, locate_cost
from sdkdiff._diagnose.explanation import EXPLAIN_FORMAT, Blame
from sdkdiff._toolchains.options import OptionValue, option_text
from sdkdiff._toolchains.toolchain import Toolchain

_MOST_PASSES = 2


@dataclass(frozen=True)
class Workaround:
    options: Mapping[str, str]
    """In the vendor's spelling."""
    toolchain: Toolchain
    figure: Figure


@dataclass(frozen=True)
class CostExplanation:
    case: str
    a: Toolchain
    b: Toolchain
    variant: str
    found: CostComparison
    location: CostLocation
    nodes: tuple[tuple[str, str], ...]
    """Each with its operator."""
    passes: tuple[str, ...]
    """With these off on both sides, B is no dearer than A."""
    workaround: Workaround | None
    runs: int

    def to_data(self) -> dict[str, Any]:
        return {
            "format": EXPLAIN_FORMAT,
            "case": self.case,
            "a": self.a.name,
            "b": self.b.name,
            "variant": self.variant,
            "emulated": self.b.emulated,
            "worse": self.found.worse,
            "reason": self.found.reason,
            "blame": Blame.SDK,
            "cause": self.location.cause,
            "nodes": [node for node, _ in self.nodes],
            "operators": list(dict.fromkeys(operator for _, operator in self.nodes)),
            "passes": self.passes,
            "workaround": self.workaround and self.workaround.toolchain.name,
            "workaround_options": self.workaround and self.workaround.options,
            "runs": self.runs,
            "costs": [dataclasses.asdict(figure) for figure in self.found.figures],
            "share": self.location.share,
            "by_operator": [
                {"operator": row.operator, "nodes": len(row.nodes), "a": row.figure.a, "b": row.figure.b}
                for row in self.location.by_operator
            ],
            "notes": self.found.notes,
        }


def explain_cost(oracle: CostOracle, most_runs: int, also_try: Mapping[str, Sequence[OptionValue]]) -> CostExplanation:
    location, index = locate_cost(oracle, most_runs), oracle.case.model.index
    nodes = tuple((index.labels[node], index.nodes[node].op_type) for node in location.nodes)
    passes = _passes_behind(oracle)
    workaround = next(
        filter(None, (_tried(oracle, options) for options in _candidates(oracle.b, passes, also_try))), None
    )
    return CostExplanation(
        oracle.case.name,
        oracle.a,
        oracle.b,
        oracle.variant.name,
        oracle.found,
        location,
        nodes,
        passes,
        workaround,
        oracle.runs,
    )


def _passes_behind(oracle: CostOracle) -> tuple[str, ...]:
    """They are turned off on both sides, which finds a pass that harms on B and one that helps only on A alike."""
    knobs, whole = oracle.b.profile.diagnosis, oracle.figure

    def levels_them(passes: list[str]) -> bool:
        try:
            a, b = (side.with_options(_without(side, passes)) for side in (oracle.a, oracle.b))
        except UsageError:
            return False
        figure = oracle.probe(oracle.case, a, b)
        return figure is not None and figure.b - figure.a < GONE * (whole.b - whole.a)

    if (
        not knobs.disable_passes
        or oracle.a.profile.name != oracle.b.profile.name
        or not levels_them(list(knobs.passes))
    ):
        return ()
    passes = fewest(knobs.passes, levels_them, _MOST_PASSES)
    # One noisy answer sends the search astray, so its result is put to the test once more.
    return tuple(passes) if len(passes) <= _MOST_PASSES and levels_them(passes) else ()


def _without(side: Toolchain, passes: Sequence[str]) -> dict[str, OptionValue]:
    option = side.profile.diagnosis.disable_passes
    already = side.options.get(option)
    return {option: tuple(dict.fromkeys((*(already if isinstance(already, tuple) else ()), *passes)))}


def _candidates(
    b: Toolchain, passes: Sequence[str], also_try: Mapping[str, Sequence[OptionValue]]
) -> Iterator[dict[str, OptionValue]]:
    """The narrowest change first."""
    knobs = b.profile.diagnosis
    if passes:
        yield _without(b, passes)
    levels = b.profile.options[knobs.optimization].choices[::-1] if knobs.optimization in b.profile.options else ()
    for name, values in (*also_try.items(), *knobs.worth_trying.items(), (knobs.optimization, levels)):
        yield from ({name: value} for value in values if value != b.options.get(name))


def _tried(oracle: CostOracle, options: Mapping[str, OptionValue]) -> Workaround | None:
    try:
        changed = oracle.b.with_options(options)
    except UsageError:
        return None
    glimpse = oracle.probe(oracle.case, b=changed)
    if not glimpse or glimpse.ratio > (glimpse.limit or 1):
        return None
    figure = oracle.ask(changed).figure(glimpse.cost)
    if not figure or figure.standing is not Standing.WITHIN or not oracle.keeps_values(changed):
        return None
    spelt = {changed.vendor_spelling(name): option_text(changed.options[name]) for name in options}
    return Workaround(spelt, changed, figure)
