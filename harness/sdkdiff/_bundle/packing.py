"""A bundle as a zip file: bundle.json, in which it describes itself, and the checksums that show it to be whole."""

import hashlib
import json
import os
import tempfile
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field

from sdkdiff._cases.archive import read_member
from sdkdiff._cases.arrays import ZIP_ERRORS
from sdkdiff._check.costs.records import Cost
from sdkdiff._core.errors import UsageError
from sdkdiff._core.status import Status, Worse
from sdkdiff._core.textfiles import Schema, check_format, validate

BUNDLE_FORMAT = 2
FORMAT_OF_ONE_SIDE = 1
"""For a fault that B shows by itself. A release that knows only this format would replay any other as a pass."""
MANIFEST_FILE = "bundle.json"
CHECKSUMS_FILE = "SHA256SUMS"
_UNIX = 3
_READABLE_FILE = 0o100644
_LEFT_BY_ARCHIVERS = ("__MACOSX/", ".DS_Store")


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


def check_destination(path: Path) -> None:
    """Before any work is done. An earlier bundle may be replaced; any other file may not."""
    if path.suffix.lower() != ".zip" or path.is_dir():
        raise UsageError(f"--out {path}: a bundle is one file, whose name ends in .zip.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise UsageError(f"cannot write to {path.parent}: {error.strerror}. Choose another --out.") from error
    if os.path.lexists(path):
        try:
            read_manifest(path)
        except UsageError as error:
            raise UsageError(
                f"{path} is there already, and sdkdiff did not write it or it was edited since. "
                "Move it, or choose another --out."
            ) from error


def write_bundle(files: Mapping[str, bytes], path: Path, verify: Callable[[Path], None]) -> None:
    """The file appears only once `verify` has returned."""
    checksums = "".join(f"{hashlib.sha256(content).hexdigest()}  {name}\n" for name, content in files.items())
    try:
        with tempfile.TemporaryDirectory(prefix=".sdkdiff-staging-", dir=path.parent) as staging:
            partial = Path(staging, path.name)
            with zipfile.ZipFile(partial, "w") as archive:
                for name, content in {**files, CHECKSUMS_FILE: checksums.encode()}.items():
                    member = zipfile.ZipInfo(name)
                    member.create_system, member.external_attr = _UNIX, _READABLE_FILE << 16
                    archive.writestr(member, content, zipfile.ZIP_DEFLATED)
            verify(partial)
            partial.replace(path)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}. Make room or choose another --out.") from error


def read_manifest(path: Path) -> Manifest:
    """Raises UsageError unless the file is a whole bundle in a format that this release knows."""
    if not path.is_file():
        raise UsageError(f"{path}: no such file. Give a zip that `sdkdiff bundle` wrote.")
    text = read_member(path, MANIFEST_FILE)
    if text is None:
        raise UsageError(f"{path}: is no bundle, since it has no {MANIFEST_FILE}. For a zipped case use --cases.")
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: {MANIFEST_FILE} is damaged. Ask for the bundle again.") from error
    check_format(path, data.get("format") if isinstance(data, dict) else None, BUNDLE_FORMAT)
    _check_sums(path)
    return validate(Manifest, data, path / MANIFEST_FILE)


def _check_sums(path: Path) -> None:
    """They find damage and careless edits. They prove nothing about the sender."""
    lines = (read_member(path, CHECKSUMS_FILE) or b"").decode(errors="replace").splitlines()
    listed = {name: checksum for checksum, _, name in (line.partition("  ") for line in lines)}

    def refusal(name: str, problem: str) -> UsageError:
        return UsageError(f"{path}: is damaged or was edited: {name!r} {problem}. Ask for the bundle again.")

    try:
        with zipfile.ZipFile(path) as archive:
            members = [item for item in archive.infolist() if not item.is_dir() and item.filename != CHECKSUMS_FILE]
            members = [item for item in members if not item.filename.startswith(_LEFT_BY_ARCHIVERS)]
            for name in sorted(listed.keys() ^ {item.filename for item in members}):
                raise refusal(name, "is missing" if name in listed else f"is not in {CHECKSUMS_FILE}")
            for item in members:
                with archive.open(item) as file:
                    if hashlib.file_digest(file, "sha256").hexdigest() != listed[item.filename]:  # type: ignore[call-overload]
                        raise refusal(item.filename, "does not match its checksum")
    except ZIP_ERRORS as error:
        raise UsageError(f"{path}: is damaged ({error}). Ask for the bundle again.") from error
