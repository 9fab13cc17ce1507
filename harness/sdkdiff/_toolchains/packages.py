"""Toolchains from other pip packages, found by entry point. None of their code runs in the main process."""

import functools
import importlib.metadata
import importlib.util
from pathlib import Path

from sdkdiff._core.errors import UsageError
from sdkdiff._core.paths import PACKAGE_DIR

ENTRY_POINT_GROUP = "sdkdiff.toolchains"


def names() -> list[str]:
    return sorted(_entry_points())


def profile_path(name: str) -> Path:
    """The entry point `acme = "acme_sdkdiff"` stands for `acme.toml` in that package."""
    entry, *others = _entry_points()[name]
    if others:
        raise UsageError(f"{_owner(entry)} and {_owner(others[0])} both provide the toolchain {name}. Uninstall one.")
    folder = _folder(entry)
    if folder is None or not (folder / f"{name}.toml").is_file():
        raise UsageError(
            f"{_owner(entry)} provides the toolchain {name}, but {entry.value} is not a package that holds "
            f"{name}.toml. Reinstall it, and check that it ships its .toml files."
        )
    return folder / f"{name}.toml"


def files_beside(driver: str) -> dict[str, bytes]:
    """By relative path, every file of the package that a driver is in. Empty for any other driver."""
    path = Path(driver)
    if not driver.endswith(".py") or path.is_relative_to(PACKAGE_DIR):
        return {}
    if path.parent not in [_folder(entry) for entries in _entry_points().values() for entry in entries]:
        return {}
    files = [file for file in sorted(path.parent.rglob("*")) if file.is_file() and file.parent.name != "__pycache__"]
    return {str(file.relative_to(path.parent)): file.read_bytes() for file in files}


@functools.cache
def _entry_points() -> dict[str, list[importlib.metadata.EntryPoint]]:
    found: dict[str, list[importlib.metadata.EntryPoint]] = {}
    for entry in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP):
        found.setdefault(entry.name, []).append(entry)
    return found


def _folder(entry: importlib.metadata.EntryPoint) -> Path | None:
    top, *inner = entry.value.split(".")
    spec = importlib.util.find_spec(top)  # Given a dotted name, it would import the parent.
    places = [Path(place, *inner).absolute() for place in (spec and spec.submodule_search_locations) or ()]
    return next(filter(Path.is_dir, places), None)


def _owner(entry: importlib.metadata.EntryPoint) -> str:
    return f"the package {entry.dist.name if entry.dist else entry.value}"
