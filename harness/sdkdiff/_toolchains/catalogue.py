"""Finding profiles: the shipped ones and those of other packages by name and version, and users' own by path."""

import functools
import glob
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from sdkdiff._core.errors import UsageError, suggest
from sdkdiff._core.paths import data_dir
from sdkdiff._core.textfiles import check_format, read_toml, validate
from sdkdiff._toolchains import packages
from sdkdiff._toolchains.options import FILE_OPTION, HOST_OPTIONS
from sdkdiff._toolchains.profile import PROFILE_FORMAT, Profile

_Table = dict[str, Any]
_DESCRIBE_THE_DRIVER = ("form", "reads_nodes", "artefact", "compile_only")
"""These keys are not inherited by a profile that names another driver."""
_CONDITIONS = ("versions", "or_unknown")
"""The keys of a `[[when]]` that say when. `or_unknown` adds the case of a release with no number."""


def parse_version(text: str) -> Version | None:
    try:
        return Version(text)
    except InvalidVersion:
        return None


def names() -> list[str]:
    return sorted(_shipped())


def aliases() -> dict[str, tuple[str, str]]:
    """Short names such as `v9.1`, each with the name and version that it stands for."""
    return {
        alias: (name, version)
        for name, versions in _shipped().items()
        for version, path in versions.items()
        for alias in _read_shipped(path).get("aliases", ())
    }


def releases(name: str) -> list[str]:
    """The listed releases of a shipped toolchain, oldest first."""
    return sorted(filter(None, _shipped().get(name, ())), key=Version)


def named_profile(name: str, version: str | None) -> Profile:
    """A shipped toolchain, or else another package's."""
    if _is_packaged(name):
        profile = profile_from_file(packages.profile_path(name), version)
        return profile.model_copy(update={"name": name})
    return shipped_profile(name, version)


def _is_packaged(name: str) -> bool:
    return name not in _shipped() and name not in aliases() and name in packages.names()


@functools.cache
def shipped_profile(name: str, version: str | None) -> Profile:
    """With no version, the newest release."""
    path, version = _locate(name, version)
    return _finish(_resolve(path, ()), version, path)


def profile_from_file(path: Path, version: str | None) -> Profile:
    if not os.path.isfile(path):
        nearby = sorted(glob.glob(os.path.join(glob.escape(os.path.dirname(path)), "*.toml")))
        raise UsageError(f"{path}: no such profile file. {suggest(str(path), nearby) if nearby else 'Check the path.'}")
    table = _resolve(path, ())
    table.setdefault("name", path.stem)
    listed = table.get("releases", [])
    return _finish(table, version or table.get("version") or (listed[-1] if listed else ""), path)


@functools.cache
def _read_shipped(path: Path) -> _Table:
    return read_toml(path)


@functools.cache
def _shipped() -> dict[str, dict[str, Path]]:
    """By name, then by version. Files without a name are only there to be extended."""
    found: dict[str, dict[str, Path]] = {}
    for path in sorted(data_dir("toolchains").rglob("*.toml")):
        table = _read_shipped(path)
        if "name" in table:
            for version in table.get("releases") or [table.get("version", "")]:
                found.setdefault(table["name"], {})[version] = path
    return found


def _locate(name: str, version: str | None) -> tuple[Path, str]:
    if version is None and name in aliases():
        name, version = aliases()[name]
    if name not in _shipped():
        raise UsageError(f"unknown toolchain {name!r}. {suggest(name, [*aliases(), *names(), *packages.names()])}")
    paths, listed = _shipped()[name], releases(name)
    if not listed:
        return paths[""], version or ""
    if version is None:
        return paths[listed[-1]], listed[-1]
    wanted = parse_version(version)
    for release in listed:
        if Version(release) == wanted:
            return paths[release], release
    newest = _resolve(paths[listed[-1]], ())
    if wanted and "install" in newest and _is_later_release(wanted, Version(listed[-1])):
        return paths[listed[-1]], version
    raise UsageError(f"{name} has no version {version!r}. {_nearest_releases(version, listed)}")


def _is_later_release(wanted: Version, newest: Version) -> bool:
    """It may have come out since the profile was written. A far-off number is more likely a slip of the finger."""
    if wanted.major == newest.major:
        return wanted > newest and wanted.minor <= newest.minor + 20
    return newest.major < wanted.major <= newest.major + 2


def _nearest_releases(version: str, listed: list[str]) -> str:
    wanted = parse_version(version)
    if wanted is None:
        return suggest(version, reversed(listed))
    before = [release for release in listed if Version(release) < wanted][-1:]
    after = [release for release in listed if Version(release) > wanted][:1]
    return f"Did you mean {' or '.join(before + after)}?"


def _resolve(path: Path, extending: tuple[Path, ...]) -> _Table:
    """A file's table laid over that of the profile it extends."""
    if path.resolve() in extending:
        raise UsageError(f"{path}: profiles extend each other in a circle. Remove one `extends`.")
    table = dict(_read_shipped(path) if path.is_relative_to(data_dir("toolchains")) else read_toml(path))
    check_format(path, table.get("format", PROFILE_FORMAT), PROFILE_FORMAT)
    _check_outline(path, table)
    base = _parent(path, str(table.pop("extends")), extending) if "extends" in table else {}
    base.pop("aliases", None)
    if table.get("driver", base.get("driver")) != base.get("driver") and "driver" in base:
        base = {key: value for key, value in base.items() if key not in _DESCRIBE_THE_DRIVER}
    if "releases" in table:
        base.pop("version", None)
    merged = {**_overlay(base, table), "when": [*base.get("when", ()), *table.get("when", ())]}
    if str(table.get("driver", "")).endswith(".py"):
        merged["driver"] = _beside(path, table["driver"])
    elif "form" not in merged and str(merged.get("driver")) in names():
        merged["form"] = _read_shipped(_locate(merged["driver"], None)[0]).get("form", "onnx")
    for key, value in table.get("set", {}).items():
        if isinstance(value, str) and _is_path_option(merged, key):
            merged["set"] = {**merged["set"], key: _beside(path, value)}
    return merged


def _check_outline(path: Path, table: _Table) -> None:
    """The keys that are read before the whole is validated."""
    releases, clauses = table.get("releases", []), table.get("when", [])
    if not isinstance(releases, list) or not all(isinstance(v, str) for v in (*releases, table.get("version", ""))):
        raise UsageError(f'{path}: write versions in quotes, as in version = "1.10" or releases = ["1.9", "1.10"].')
    if not isinstance(clauses, list) or not all(map(_has_range, clauses)):
        raise UsageError(f'{path}: each [[when]] needs a range such as versions = ">=1.2,<2".')
    if not all(isinstance(table.get(key, {}), dict) for key in ("set", "options")):
        raise UsageError(f"{path}: [set] and [options] must be tables.")


def _has_range(clause: object) -> bool:
    try:
        return isinstance(clause, dict) and isinstance(text := clause.get("versions"), str) and bool(SpecifierSet(text))
    except InvalidSpecifier:
        return False


def _parent(path: Path, parent: str, extending: tuple[Path, ...]) -> _Table:
    if parent.lower().endswith(".toml"):
        return _resolve(Path(_beside(path, parent)), (*extending, path.resolve()))
    name, _, version = parent.partition("@")
    if _is_packaged(name):
        table = _resolve(packages.profile_path(name), (*extending, path.resolve()))
        return {**table, "name": name, **({"version": version} if version else {})}
    try:
        parent_path, version = _locate(name, version or None)
    except UsageError as error:
        raise UsageError(f"{path}: extends: {error}") from error
    return {**_resolve(parent_path, ()), "version": version}


def _is_path_option(table: _Table, key: str) -> bool:
    declared = table.get("options", {}).get(key)
    return key in FILE_OPTION or (isinstance(declared, dict) and declared.get("type") == "path")


def _beside(profile: Path, relative: str) -> str:
    return str((profile.parent / os.path.expanduser(relative.replace("\\", "/"))).absolute())


def _overlay(base: Mapping[str, Any], over: Mapping[str, Any]) -> _Table:
    """Tables merge key by key; any other value replaces the old one."""
    merged = dict(base)
    for key, value in over.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _overlay(base[key], value) if both_tables else value
    return merged


def _finish(table: _Table, version: str, path: Path) -> Profile:
    table = {**table, "version": version}
    for clause in table.pop("when", ()):
        known = parse_version(version)
        if SpecifierSet(clause["versions"]).contains(known, prereleases=True) if known else clause.get("or_unknown"):
            table = _overlay(table, {key: value for key, value in clause.items() if key not in _CONDITIONS})
    profile = validate(Profile, table, path)
    hosts = {} if profile.driver == "recorded" else HOST_OPTIONS
    return profile.model_copy(update={"options": {**profile.options, **FILE_OPTION, **hosts}})
