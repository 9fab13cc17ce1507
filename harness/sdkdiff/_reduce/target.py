"""The failure that a command is asked to work on: which variant shows it, and that it repeats."""

from collections.abc import Sequence
from dataclasses import dataclass

from sdkdiff._cases.case import Case
from sdkdiff._check.checked import Checked
from sdkdiff._check.checker import Checker
from sdkdiff._check.oracle import Oracle, choose_variant
from sdkdiff._core.status import Status
from sdkdiff._reduce.reduce import NothingToReduce, require_failure
from sdkdiff._toolchains.sweeps import variants_matching
from sdkdiff._toolchains.toolchain import Toolchain


@dataclass(frozen=True)
class Target:
    oracle: Oracle
    """Its runs cover the variants that passed, too."""
    variant: str

    @property
    def case(self) -> Case:
        return self.oracle.case

    @property
    def a(self) -> Toolchain | None:
        return self.oracle.a

    @property
    def b(self) -> Toolchain:
        return self.oracle.b

    @property
    def failure(self) -> Checked:
        """What B did. Its status is a pass if B is only worse than A."""
        return self.oracle.failure.b


def find_target(checker: Checker, toolchains: Sequence[Toolchain], case: Case, variant: str | None) -> Target:
    """Raises NothingToReduce."""
    choice = choose_variant(checker, variants_matching(toolchains, variant), case)
    seen = choice.oracle.seen
    if not seen.fails and seen.b.verdict.lost:
        raise NothingToReduce(
            f"{case.name}: {seen.reason}. That is within what a correct toolchain may do, so there is no fault to "
            "reduce. `sdkdiff explain` says why."
        )
    if not seen.fails and seen.b.status.passing:
        swept = f" in any of {choice.variants_tried} variants" * (choice.variants_tried > 1)
        raise NothingToReduce(
            f"{case.name} does not fail on {toolchains[-1].label}{swept}. There is nothing to reduce."
        )
    if not seen.fails and seen.b.status is Status.UNSUPPORTED:
        label, reason = seen.b.toolchain.label, seen.reason.rstrip(".")
        raise NothingToReduce(f"{case.name} is unsupported on {label}, which is no fault: {reason}.")
    require_failure(seen)
    return Target(choice.oracle, choice.variant.name)
