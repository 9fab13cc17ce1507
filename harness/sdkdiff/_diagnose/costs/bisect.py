"""Which release made a case dearer. Each is measured side by side with A, so small rises add up."""

from collections.abc import Callable

from sdkdiff._check.costs.oracle import CostOracle
from sdkdiff._check.costs.records import Standing
from sdkdiff._core.errors import UsageError
from sdkdiff._core.status import Status
from sdkdiff._diagnose.bisect import Bisection, toolchain_at, versions_between
from sdkdiff._diagnose.timeline import Mark, Release, search

_MARKS = {Standing.WITHIN: Mark.GOOD, Standing.WORSE: Mark.BAD, Standing.UNRESOLVED: Mark.SKIPPED}


def bisect_cost(oracle: CostOracle, *, scan: bool, on_run: Callable[[int, str], None]) -> Bisection:
    def run(version: str) -> Release:
        on_run(oracle.runs, version)
        try:
            toolchain = toolchain_at(oracle.variant, version)
            if toolchain.name == oracle.a.name:
                return Release(version, Status.PASS, mark=Mark.GOOD)
            found = oracle.found if toolchain.name == oracle.b.name else oracle.ask(toolchain)
        except UsageError as error:
            return Release(version, Status.BROKEN, str(error), Mark.SKIPPED)
        figure = found.figure(oracle.figure.cost)
        if figure is None or found.failure:
            return Release(version, Status.BROKEN, found.failure or found.notes[-1], Mark.SKIPPED)
        return Release(version, Status.PASS, figure.text, _MARKS[figure.standing])

    timeline = search(versions_between(oracle.a, oracle.b), run, scan=scan)
    return Bisection(oracle.case.name, oracle.variant, timeline, oracle.runs)
