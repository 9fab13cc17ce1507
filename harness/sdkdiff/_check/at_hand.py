"""Observing outcomes that are at hand and cannot be had again, such as a board's under other names."""

from sdkdiff._cases.case import Case
from sdkdiff._check.checked import Compared
from sdkdiff._check.checker import Checker
from sdkdiff._check.observation import Observation
from sdkdiff._core.outcome import Outcome
from sdkdiff._toolchains.toolchain import Toolchain


def observe_outcomes(checker: Checker, case: Case, *sides: tuple[Toolchain, Outcome]) -> Observation:
    """Of B alone, or of A and then B. Nothing is run on either, so the comparison is of the whole model only."""
    judged = [checker.judged(toolchain, case, outcome) for toolchain, outcome in sides]
    if len(judged) == 1:
        return Observation(case, judged[0])
    compared = Compared(*checker.of_case(case).settled(judged, layerwise=False))
    return Observation(case, compared.b, compared.a, compared.change, compared.difference)
