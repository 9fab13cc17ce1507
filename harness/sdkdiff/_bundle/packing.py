"""A bundle as a zip file: writing one, and reading what one says of itself after checking that it is whole."""

import hashlib
import json
import os
import tempfile
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path

from sdkdiff._bundle.manifest import BUNDLE_FORMAT, CHECKSUMS_FILE, MANIFEST_FILE, Manifest
from sdkdiff._cases.archive import read_member
from sdkdiff._cases.arrays import ZIP_ERRORS
from sdkdiff._core.errors import UsageError
from sdkdiff._core.textfiles import check_format, validate

_UNIX = 3
_READABLE_FILE = 0o100644
_LEFT_BY_ARCHIVERS = ("__MACOSX/", ".DS_Store")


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
