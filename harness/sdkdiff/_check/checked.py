"""One judged run of a case."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from sdkdiff._cases.case import Case
from sdkdiff._check.difference import Difference
from sdkdiff._check.offload import Offload
from sdkdiff._core.digest import digest
from sdkdiff._core.outcome import NodePlacement, Outcome
from sdkdiff._core.status import Status
from sdkdiff._toolchains.toolchain import Toolchain
from sdkdiff._verdict.layers import Layers
from sdkdiff._verdict.precisions import coarsest_of
from sdkdiff._verdict.tasks.marks import Marks
from sdkdiff._verdict.verdict import Verdict

NOT_ABOUT_THE_SDK = ("run", "dir", "python", "image", "mounts", "memory_mb")
"""Options that say where a toolchain is, and not what it is asked to do."""


@dataclass(frozen=True, slots=True)
class Setup:
    """What the user asked of a toolchain, as far as a comparison with another needs it. Stored in run folders."""

    sdk: str = ""
    """Equal for two releases of one SDK on one kind of device, and for any two of the user's own drivers."""
    options: str = ""
    """A digest of those that the user set."""
    unasked_precision: bool = False
    """It computed in a coarser format than its options or its model call for."""

    @classmethod
    def of(cls, toolchain: Toolchain, case: Case, outcome: Outcome) -> "Setup":
        driver = toolchain.profile.driver
        sdk = "own" if driver.endswith(".py") else f"{driver} {toolchain.options.get('provider', '')}".strip()
        options = sorted((key, str(value)) for key, value in toolchain.pinned.items() if key not in NOT_ABOUT_THE_SDK)
        is_coarser = coarsest_of(outcome.numerics).coarser_than(toolchain.numerics.precision)
        return cls(sdk, digest(options)[:8] if options else "", is_coarser and not _sets_its_own_precision(case))


def _sets_its_own_precision(case: Case) -> bool:
    return bool(case.encodings or case.flatbuffer) or case.model.is_quantised


@dataclass(frozen=True, kw_only=True)
class Judged:
    """All that it takes to compare a run with another. It needs no toolchain, so `merge` can read it from a folder."""

    outcome: Outcome
    verdict: Verdict
    setup: Setup = field(default_factory=Setup)
    offload: Offload | None = None
    marks: Marks | None = None
    """On the case's labels."""
    layers: Layers | None = None
    difference: Difference | None = None
    """From the run before it, if it was compared with one."""

    @property
    def status(self) -> Status:
        return self.verdict.status

    @property
    def placement(self) -> Mapping[str, NodePlacement]:
        return self.outcome.placement


@dataclass(frozen=True, kw_only=True)
class Checked(Judged):
    """With the toolchain that made it."""

    toolchain: Toolchain
    runs: int = 1
    """The compiles that it took on this toolchain, cached or not: confirmations and layer-wise runs count."""
    cached: bool = False
    cache_key: str = ""
    """Empty if nothing about it may be cached."""
    at_its_best: "Checked | None" = None
    """If it is flaky, one of its runs that passed."""
