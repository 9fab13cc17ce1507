"""Asking about thousands of models of which few fail, as fuzzing does. Only what B's own status shows is a fault here.

A toy model has too few values for its error to be compared with A's: among thousands, some would be worse by chance.
"""

from collections.abc import Sequence

from sdkdiff._cases.case import Case
from sdkdiff._check.checked import Checked
from sdkdiff._check.checker import Checker
from sdkdiff._check.observation import Observation, observe
from sdkdiff._check.worse import is_new_failure
from sdkdiff._core.outcome import Outcome
from sdkdiff._core.status import Status
from sdkdiff._toolchains.runner import DEFAULT_TIMEOUT
from sdkdiff._toolchains.toolchain import Toolchain
from sdkdiff._verdict.verdict import Verdict

_STEADY_RUNS = 12
"""An A that fails a third of its runs passes this many less than once in a hundred times."""


def start(checker: Checker, toolchains: Sequence[Toolchain]) -> None:
    """Installs and starts them now, so that no timing includes it. Raises SetupError."""
    for toolchain in toolchains:
        checker.runner.prepare(toolchain)


def shorten_timeout(checker: Checker, seconds: float) -> None:
    """Unless the user chose one."""
    if checker.runner.timeout == DEFAULT_TIMEOUT:
        checker.runner.timeout = min(DEFAULT_TIMEOUT, seconds)


def glance(checker: Checker, a: Toolchain | None, b: Toolchain, case: Case) -> Observation | None:
    """One run on each side, and no more judging than it takes. None if B is no worse: it passes, or gives A's bits."""
    before = checker.runner.run(a, case) if a else None
    after = checker.runner.run(b, case)
    if a and before and before.failure and before.failure.status.faulty:
        unjudged = Checked(toolchain=b, outcome=after, verdict=Verdict(Status.INCONCLUSIVE))
        return Observation(case, unjudged, Checked(toolchain=a, outcome=before, verdict=Verdict(before.failure.status)))
    if before and _same(before, after):
        return None
    judged = checker.judged(b, case, after)
    if judged.status.passing:
        return None
    return Observation(case, judged, checker.judged(a, case, before) if a and before else None)


def is_new_fault(seen: Observation) -> bool:
    """B does not pass where A does, or is at fault where A refuses cleanly or there is no A."""
    if seen.a is None:
        return seen.b.status.faulty
    return seen.b.status is not Status.BROKEN and is_new_failure(seen.a.status, seen.b.status)


def confirmed(checker: Checker, a: Toolchain | None, b: Toolchain, case: Case) -> Observation | None:
    """The fault as `compare` sees it, if A did not merely get lucky."""
    seen = observe(checker, a, b, case)
    if not (seen.fails and is_new_fault(seen)):
        return None
    if seen.a and seen.a.status.passing:
        for _ in range(_STEADY_RUNS):
            again = checker.runner.run(seen.a.toolchain, case, fresh=True)
            if not (_same(again, seen.a.outcome) or checker.judged(seen.a.toolchain, case, again).status.passing):
                return None
    return seen


def _same(first: Outcome, second: Outcome) -> bool:
    """At another precision the same bits are held to another budget."""
    if first.failure or second.failure:
        return False
    return first.numerics == second.numerics and first.outputs_digest == second.outputs_digest
