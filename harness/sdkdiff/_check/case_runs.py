"""One case on all the toolchains that are compared, ready to be settled. A long case is streamed first."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence

from sdkdiff._cases.case import Case
from sdkdiff._check.checker import Checked, Checker
from sdkdiff._check.streaming.stream import Streamed, stream, streams
from sdkdiff._core.threads import Cores
from sdkdiff._toolchains.toolchain import Toolchain

Row = Sequence[int]
"""Positions among the toolchains. Each is compared with the one before it."""


class CaseRuns:
    def __init__(
        self,
        checker: Checker,
        case: Case,
        wholes: Sequence[Checked],
        rows: Sequence[Row],
        cores: Cores,
        streamed: Streamed | None = None,
    ) -> None:
        self.case = case
        """What `wholes` are the runs of. For a long case, the samples that were chosen."""
        self.numbers = streamed.numbers if streamed else ()
        """Those samples' numbers in it."""
        self.wholes, self.cores = wholes, cores
        self._checker, self._streamed = checker, streamed
        pairs = [(wholes[a], wholes[b]) for row in rows for a, b in itertools.pairwise(row)]
        self._check = checker.of_case(case, cores, pairs)

    def settled(self, row: Row, *, layerwise: bool = True, strict: bool = False) -> list[Checked]:
        checks = self._check.settled([self.wholes[at] for at in row], layerwise=layerwise, strict=strict)
        return self._streamed.with_differences(row, checks) if self._streamed else checks

    def with_layers(self, row: Row) -> list[Checked]:
        """Not settled, since their neighbours are run elsewhere."""
        return [dataclasses.replace(self.wholes[at], layers=self._check.layers(self.wholes[at])) for at in row]

    @property
    def float_score(self) -> float | None:
        if self._streamed:
            return self._streamed.float_score
        right = self._checker.scorer.of_reference(self.case)
        return right.score if right else None


def run_case(
    checker: Checker,
    case: Case,
    toolchains: Sequence[Toolchain],
    rows: Sequence[Row],
    *,
    confirm: bool = True,
    strict: bool = False,
) -> CaseRuns:
    if not streams(case, toolchains):
        return run_unstreamed(
            checker, case, toolchains, rows, lambda at, held: checker.whole(toolchains[at], held, confirm=confirm)
        )
    streamed = stream(checker, case, toolchains, rows, confirm=confirm, strict=strict)
    return CaseRuns(checker, streamed.case, streamed.wholes, rows, checker.cores_for(case, toolchains), streamed)


def run_unstreamed(
    checker: Checker,
    case: Case,
    toolchains: Sequence[Toolchain],
    rows: Sequence[Row],
    whole: Callable[[int, Case], Checked],
) -> CaseRuns:
    """With every sample in memory. `whole` makes or fetches the run of the toolchain at a position."""
    held, cores = case.in_memory(), checker.cores_for(case, toolchains)
    return CaseRuns(checker, held, cores.map(lambda at: whole(at, held), range(len(toolchains))), rows, cores)
