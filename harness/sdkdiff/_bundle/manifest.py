"""bundle.json: what a bundle says about itself."""

from typing import Any

from pydantic import ConfigDict

from sdkdiff._core.status import Status
from sdkdiff._core.textfiles import Schema

BUNDLE_FORMAT = 1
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


class Manifest(_Growing):
    format: int = BUNDLE_FORMAT
    sdkdiff: str
    emulated: bool
    a: Side | None
    b: Side
    kind: str = ""
    """The symptom of a mismatch, or the stage of another failure."""
    first_bad: str | None = None
    reference: str
    cpu: str
    os: str
    reduced: bool
    verified: bool
    """The case in this bundle was seen to fail on B."""
    real_values: bool
    real_names: bool
