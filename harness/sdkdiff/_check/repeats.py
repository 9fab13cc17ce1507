"""Running a case again, to confirm a failure or to look for one. A failure once seen is never forgotten."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Sequence

from sdkdiff._cases.case import Case
from sdkdiff._check.checked import Checked
from sdkdiff._check.failure import gravity_of
from sdkdiff._core.outcome import Outcome
from sdkdiff._core.status import Status
from sdkdiff._toolchains.runner import Runner

_SESSIONS = 4
"""In one process. Three failures in a row after the first are seldom chance."""


def repeated(runner: Runner, first: Checked, case: Case, repeats: int, judged: Callable[[Outcome], Checked]) -> Checked:
    """Each repeat has a process of its own, since one case can damage the heap for the next."""
    toolchain = first.toolchain
    tries = [first, *(judged(runner.run(toolchain, case, fresh=True)) for _ in range(repeats))]
    fresh_ones_pass = all(each.status.passing for each in tries if each.outcome.fresh)
    cause = ""
    # Several repeats that were asked for also look for state that outlives a session.
    if fresh_ones_pass and (first.status.faulty or repeats > 1) and not toolchain.profile.isolated:
        one_process = list(map(judged, runner.sessions(toolchain, case, _SESSIONS)))
        if one_process[0].status.passing and all(each.status.faulty for each in one_process[1:]):
            cause = "it is right only in a process's first session"
        elif all(each.status.passing for each in one_process):
            cause = "it failed only in a process that had run other models"
        tries += one_process
    return dataclasses.replace(_together(tries, cause), runs=len(tries))


def _together(tries: Sequence[Checked], cause: str) -> Checked:
    answered = [each for each in tries if each.status is not Status.BROKEN]
    failures = [each for each in answered if not each.status.passing]
    if not failures:
        return next((each for each in tries if each.status is Status.BROKEN), tries[0])
    gravest = max(failures, key=lambda each: (gravity_of(each.verdict, each.outcome), each.outcome.fresh))
    if all(each.status is gravest.status for each in answered):
        return gravest
    seen = ", ".join(f"{count} x {status}" for status, count in Counter(each.status for each in answered).items())
    reason = f"{cause or 'repeated runs disagree'} ({seen}): {gravest.verdict.reason}"
    passes = len(failures) < len(answered)
    verdict = dataclasses.replace(gravest.verdict, status=Status.FLAKY, reason=reason, sometimes_passes=passes)
    best = next((each for each in answered if each.status.passing), None)
    return dataclasses.replace(gravest, verdict=verdict, at_its_best=best)
