"""One judged run, and two of them compared."""

from collections.abc import Mapping
from dataclasses import dataclass

from sdkdiff._check.change import change_between
from sdkdiff._check.difference import Difference
from sdkdiff._check.offload import Offload
from sdkdiff._core.outcome import NodePlacement, Outcome
from sdkdiff._core.status import Change, Status
from sdkdiff._toolchains.toolchain import Toolchain
from sdkdiff._verdict.layers import Layers
from sdkdiff._verdict.tasks.marks import Marks
from sdkdiff._verdict.verdict import Verdict


@dataclass(frozen=True)
class Checked:
    toolchain: Toolchain
    outcome: Outcome
    verdict: Verdict
    runs: int = 1
    """The compiles that it took on this toolchain, cached or not: confirmations and layer-wise runs count."""
    cached: bool = False
    cache_key: str = ""
    """Empty if nothing about it may be cached."""
    offload: Offload | None = None
    layers: Layers | None = None
    difference: Difference | None = None
    """From the run before it, if it was compared with one."""
    marks: Marks | None = None
    """On the case's labels."""

    @property
    def status(self) -> Status:
        return self.verdict.status

    @property
    def placement(self) -> Mapping[str, NodePlacement]:
        return self.outcome.placement


@dataclass(frozen=True)
class Compared:
    a: Checked
    b: Checked

    @property
    def difference(self) -> Difference:
        return self.b.difference or Difference()

    @property
    def change(self) -> Change:
        return change_between(self.a, self.b, self.difference)
