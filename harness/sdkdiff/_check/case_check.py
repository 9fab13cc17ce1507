"""Settling the runs of one case, with the subgraphs that its toolchains have to run for that."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial

from sdkdiff._cases.case import Case
from sdkdiff._check.agreement import distinct_values
from sdkdiff._check.checked import Checked
from sdkdiff._check.gaps import most_different
from sdkdiff._check.settle import Evidence, settle
from sdkdiff._core.digest import digest
from sdkdiff._core.outcome import Outcome
from sdkdiff._core.threads import Cores, Once
from sdkdiff._verdict.judge import Judge
from sdkdiff._verdict.layers import Layers
from sdkdiff._verdict.layerwise import Layerwise
from sdkdiff._verdict.tiling import Tiling

Pairs = Sequence[tuple[Checked, Checked]]

_FEWEST_TELLING_VALUES = 100
"""Two runs that agree on so many different values did the same arithmetic. Fewer could agree by chance."""


class CaseCheck:
    """Keeps what was found layer-wise, so that the variants and neighbours of a run need not repeat it."""

    def __init__(
        self,
        case: Case,
        judge: Judge,
        run_subgraphs: Callable[[Checked, Case], Outcome],
        cores: Cores | None = None,
        pairs: Pairs = (),
    ) -> None:
        self._cores = cores or Cores()
        self._case = case
        self._judge = judge
        self._run_subgraphs = run_subgraphs
        self._tiling = Tiling(case, judge.reference, lambda: most_different((a.outcome, b.outcome) for a, b in pairs))
        self._layerwise: Once[Layerwise] = Once()

    def settled(self, wholes: Sequence[Checked], *, layerwise: bool = True, strict: bool = False) -> list[Checked]:
        """Each run compared with the one before it."""
        compiles = [0] * len(wholes)

        def layers(at: int, thorough: bool) -> Layers | None:
            found, cost = self._layers(wholes[at], thorough) if layerwise else (None, 0)
            compiles[at] += cost
            return found

        runs = [
            Evidence(run.outcome, run.verdict, run.offload, partial(layers, at), run.marks)
            for at, run in enumerate(wholes)
        ]
        results = settle(runs, len(self._case.model.index.live_nodes), strict=strict, cores=self._cores)
        return [
            dataclasses.replace(run, **vars(result), runs=run.runs + cost)
            for run, result, cost in zip(wholes, results, compiles, strict=True)
        ]

    def layers(self, whole: Checked) -> Layers | None:
        """All that `settle` could ask for, for a run whose neighbours are run elsewhere."""
        return self._layers(whole, True)[0] if whole.verdict.hides_layers else None

    def _layers(self, whole: Checked, thorough: bool) -> tuple[Layers, int]:
        if whole.layers:
            return whole.layers if thorough else whole.layers.singly, 0
        if not whole.toolchain.profile.takes_any_model:
            return Layers(obstacle=f"{whole.toolchain.profile.name} has the outputs of the whole model only"), 0
        key = _computation(whole.outcome) or digest(whole.toolchain.name, whole.outcome.outputs_digest)
        run, title = partial(self._run_subgraphs, whole), f"{self._case.name} on {whole.toolchain.label}"
        start = partial(self._judge.layerwise, self._tiling, whole.outcome, run, title, self._cores)
        return self._layerwise.get(key, start).layers(thorough=thorough)


def _computation(outcome: Outcome) -> str:
    """Equal for runs that did the same arithmetic on the same cores. Empty if too little is known to tell."""
    if not outcome.placement or distinct_values(outcome.outputs, "f") < _FEWEST_TELLING_VALUES:
        return ""
    cores = {node: place.core for node, place in outcome.placement.items()}
    return digest(outcome.outputs_digest, outcome.numerics, cores)
