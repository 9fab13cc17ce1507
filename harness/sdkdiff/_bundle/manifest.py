"""bundle.json: what a bundle says about itself."""

from typing import Any

from pydantic import ConfigDict, Field

from sdkdiff._check.costs.records import Cost
from sdkdiff._core.status import Status, Worse
from sdkdiff._core.textfiles import Schema

BUNDLE_FORMAT = 2
FORMAT_OF_ONE_SIDE = 1
"""For a fault that B shows by itself. A release that knows only this format would replay any other as a pass."""
MANIFEST_FILE = "bundle.json"
CHECKSUMS_FILE = "SHA256SUMS"


class _Growing(Schema):
    """A later release may add keys without changing the format."""

    model_config = ConfigDict(extra="ignore")


class Side(_Growing):
    toolchain: str
    """Its name, with only what may be made public."""
    complete: bool
    """Nothing that decides its results was left out of that name."""
    version: str
    emulated: bool
    options: dict[str, Any]
    """Those in force, defaults too, in the vendor's spelling."""
    withheld: tuple[str, ...] = ()
    """The options, and anything else, that were left out."""
    status: Status
    reason: str = ""

    @property
    def label(self) -> str:
        return f"{self.toolchain} (emulated)" if self.emulated else self.toolchain


class Workaround(_Growing):
    """It was seen to work on the bundle's own model."""

    options: dict[str, str]
    """In the vendor's spelling."""
    cures_original: bool
    """Whether it also works on the reporter's model, on which it was tried too."""


class Manifest(_Growing):
    format: int = BUNDLE_FORMAT
    sdkdiff: str
    emulated: bool
    a: Side | None
    b: Side
    kind: str = ""
    """The symptom of a mismatch, or the stage of another failure."""
    worse: tuple[Worse, ...] = ()
    """How B is worse than A, if the fault shows only side by side."""
    cost_limit: float | None = Field(default=None, gt=1, allow_inf_nan=False)
    """If that is a cost: the ratio that B was allowed."""
    workaround: Workaround | None = None
    first_bad: str | None = None
    reference: str
    cpu: str
    os: str
    reduced: bool
    verified: bool
    """The case in this bundle was seen to fail on B."""
    real_values: bool
    real_names: bool

    @property
    def dearer(self) -> list[Cost]:
        return [Cost(kind) for kind in self.worse if kind in map(str, Cost)]

    @property
    def headline(self) -> str:
        return f"regressed ({'+'.join(self.worse)})" if self.worse else self.b.status
