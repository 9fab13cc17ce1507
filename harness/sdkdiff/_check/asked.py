"""From what the user asked for to the rules by which cases are checked."""

import contextlib
from collections.abc import Iterable

from sdkdiff._cases.case import CaseRef
from sdkdiff._cases.settings import tolerances_of
from sdkdiff._check.checker import Settings
from sdkdiff._check.costs.limits import CostLimits
from sdkdiff._core.errors import UsageError, suggest
from sdkdiff._core.setting_kinds import EVERY
from sdkdiff._core.settings import UserSettings
from sdkdiff._toolchains.runner import DEFAULT_TIMEOUT
from sdkdiff._toolchains.toolchain import parse_toolchain
from sdkdiff._verdict.verdict import Policy


def checker_settings(asked: UserSettings) -> Settings:
    reference = parse_toolchain(asked.reference) if asked.reference else None
    policy = Policy(reference, asked.exact, tolerances_of(asked))
    return Settings(
        asked.timeout or DEFAULT_TIMEOUT, asked.cache, asked.repeat or 1, policy, asked.jobs, asked.time_limit
    )


def cost_limits(asked: UserSettings, switch: str = "--measure") -> CostLimits | None:
    """None unless costs are to be measured. `switch` is how this user would ask for that."""
    if asked.cost_limits and not asked.measure:
        raise UsageError(f"a limit on costs does nothing unless they are measured. Add {switch}.")
    return CostLimits.parse(asked.cost_limits.items()) if asked.measure else None


def check_tolerances(asked: UserSettings, refs: Iterable[CaseRef]) -> None:
    """A tolerance for a misspelt output would leave the real one to the noise budget."""
    unused, seen = {*asked.atol, *asked.rtol} - {EVERY}, []
    for ref in refs:
        if not unused:
            return
        with contextlib.suppress(UsageError):
            seen += (names := ref.load().model.output_names)
            unused.difference_update(names)
    if unused and seen:
        name = min(unused)
        raise UsageError(f"--atol or --rtol names the output {name!r}, which no case has. {suggest(name, seen)}")
