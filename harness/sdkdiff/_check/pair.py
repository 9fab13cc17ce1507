"""One case on the toolchains that are compared, from its samples to what each upgrade did.

1. `run_case` runs and judges each side as a whole. A long set is streamed, or sequences are run step by step, and
   a few of the samples stand for them.
2. `CaseRuns.settled` compares each run with the one before it, by the rules of `settle`.
3. Where those rules ask for it, `CaseRuns.layers_of` has a toolchain run the model again, cut into subgraphs.
"""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from functools import partial

from sdkdiff._cases.case import Case
from sdkdiff._check.agreement import distinct_values, most_different
from sdkdiff._check.checked import Checked
from sdkdiff._check.checker import Checker
from sdkdiff._check.class_order import with_class_order
from sdkdiff._check.sequences.stepping import Stepped, runs_in_steps
from sdkdiff._check.settle import settle
from sdkdiff._check.streaming.stream import Streamed, stream, streams
from sdkdiff._core.digest import digest
from sdkdiff._core.outcome import Outcome
from sdkdiff._core.threads import Cores, Once
from sdkdiff._toolchains.forms import converter_for, why_only_whole
from sdkdiff._toolchains.toolchain import Toolchain
from sdkdiff._verdict.layers import Layers
from sdkdiff._verdict.layerwise import Layerwise, Tiling

Row = Sequence[int]
"""Positions among the toolchains. Each is compared with the one before it."""

_FEWEST_TELLING_VALUES = 100
"""Two runs that agree on so many different values did the same arithmetic. Fewer could agree by chance."""


def run_case(
    checker: Checker,
    case: Case,
    toolchains: Sequence[Toolchain],
    rows: Sequence[Row],
    *,
    confirm: bool = True,
    fetch: Callable[[int, Case], Checked] | None = None,
) -> "CaseRuns":
    """`fetch` makes or finds the run of the toolchain at a position, for a caller that needs every sample's outputs."""
    cores, streamed = checker.cores_for(case, toolchains), None
    if runs_in_steps(case, toolchains, side_by_side=not fetch):
        stepped = Stepped(checker, case, toolchains, rows, confirm)
        return CaseRuns(checker, stepped.case, stepped.wholes, rows, cores, stepped)
    case = with_class_order(checker, case.flattened)
    if streams(case, toolchains) and not fetch:
        streamed = stream(checker, case, toolchains, rows, confirm=confirm)
        case, wholes = streamed.case, streamed.wholes
    else:
        case = case.in_memory()
        whole = fetch or (lambda at, held: checker.whole(toolchains[at], held, confirm=confirm))
        wholes = cores.map(lambda at: whole(at, case), range(len(toolchains)))
    return CaseRuns(checker, case, wholes, rows, cores, streamed)


class CaseRuns:
    """Keeps what was found layer-wise, so that the variants and neighbours of a run need not repeat it."""

    def __init__(
        self,
        checker: Checker,
        case: Case,
        wholes: Sequence[Checked] = (),
        rows: Sequence[Row] = (),
        cores: Cores | None = None,
        longer: Streamed | Stepped | None = None,
    ) -> None:
        self.case = case
        """What `wholes` are the runs of. For a long case, the samples that were chosen."""
        self.numbers = longer.numbers if isinstance(longer, Streamed) else ()
        """Those samples' numbers in it."""
        self.wholes, self.cores = wholes, cores or Cores()
        self.stepped = longer if isinstance(longer, Stepped) else None
        self._checker, self._longer = checker, longer
        pairs = [(wholes[a].outcome, wholes[b].outcome) for row in rows for a, b in itertools.pairwise(row)]
        self._tiling = Tiling(case, checker.judge, partial(most_different, pairs))
        self._layerwise: Once[Layerwise] = Once()

    def settled(self, runs: Sequence[Checked], *, layerwise: bool = True, strict: bool = False) -> list[Checked]:
        """Each run with its final verdict, and its difference from the one before it."""
        compiles = [0] * len(runs)
        index = self.case.model.index
        operators = [index.nodes[node].op_type for node in index.live_nodes]

        def settled_as(runs: Sequence[Checked]) -> list[Checked]:
            def layers(at: int, thorough: bool) -> Layers | None:
                found, cost = self._layers(runs[at], thorough) if layerwise else (None, 0)
                compiles[at] += cost
                return found

            return settle(runs, operators, layers, strict=strict, cores=self.cores)

        settled = settled_as(runs)
        if flaky := [at for at, run in enumerate(runs[:-1]) if run.at_its_best]:
            # One crash of A does not excuse B from what A gives when it works.
            at_best = settled_as([run.at_its_best or run for run in runs])
            for at in flaky:
                settled[at + 1] = _also_held_to(settled[at + 1], at_best[at + 1])
        settled = [dataclasses.replace(run, runs=run.runs + cost) for run, cost in zip(settled, compiles, strict=True)]
        return self._longer.with_differences(settled) if self._longer else settled

    def with_layers(self, runs: Sequence[Checked]) -> list[Checked]:
        """With all that `settle` could ask for, since their neighbours are run elsewhere."""
        return [
            dataclasses.replace(run, layers=self.layers_of(run, True)) if run.verdict.hides_layers else run
            for run in runs
        ]

    def layers_of(self, run: Checked, thorough: bool) -> Layers:
        """Single layers or, with `thorough`, longer subgraphs too."""
        return self._layers(run, thorough)[0]

    def _layers(self, run: Checked, thorough: bool) -> tuple[Layers, int]:
        """With the number of compiles that this took."""
        if run.layers:
            return run.layers if thorough else run.layers.singly, 0
        if obstacle := why_only_whole(run.toolchain, self.case):
            return Layers(obstacle=obstacle), 0
        key = _computation(run.outcome) or digest(run.toolchain.name, run.outcome.outputs_digest)
        title = f"{self.case.name} on {run.toolchain.label}"
        start = partial(Layerwise, self._tiling, run.outcome, partial(self._checker.run_part, run), title, self.cores)
        found, compiles = self._layerwise.get(key, start).layers(thorough=thorough)
        return self._without_the_converters_faults(found, run, thorough), compiles

    def _without_the_converters_faults(self, found: Layers, run: Checked, thorough: bool) -> Layers:
        failed = {each.nodes for each in found.subgraphs if each.failure}
        if not (failed and (converter := converter_for(run.toolchain, self.case))):
            return found
        its_own = self.layers_of(self._checker.on_plain_kernels(converter, self.case), thorough).subgraphs
        if not (wrong := [each for each in its_own if each.failure and each.nodes in failed]):
            return found
        others = tuple(each for each in found.subgraphs if all(each.nodes != theirs.nodes for theirs in wrong))
        outage = f"{converter.base} converts {wrong[0].place} wrongly, which is no fault of {run.toolchain.base}"
        return dataclasses.replace(found, subgraphs=others, outage=outage)

    @property
    def float_score(self) -> float | None:
        return self._longer.float_score if self._longer else self._checker.float_scores(self.case).score


def _also_held_to(run: Checked, beside_good_run: Checked) -> Checked:
    assert run.difference
    assert beside_good_run.difference
    found = beside_good_run.difference.with_losses(*run.difference.losses)
    base = run if run.at_its_best else beside_good_run
    return dataclasses.replace(base, difference=dataclasses.replace(found, held_to_a_good_run=True))


def _computation(outcome: Outcome) -> str:
    """Equal for runs that did the same arithmetic on the same cores. Empty if too little is known to tell."""
    if not outcome.placement or distinct_values(outcome.outputs, "f") < _FEWEST_TELLING_VALUES:
        return ""
    cores = {node: place.core for node, place in outcome.placement.items()}
    return digest(outcome.outputs_digest, outcome.numerics, cores)
