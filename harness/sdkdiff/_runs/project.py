"""The project file, `sdkdiff.toml`: a matrix that is kept beside the models instead of typed as flags."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from sdkdiff._cases.settings import read_keys
from sdkdiff._check.costs.limits import CostLimits
from sdkdiff._core.errors import UsageError
from sdkdiff._core.settings import UserSettings
from sdkdiff._core.textfiles import Schema, check_format, read_toml
from sdkdiff._runs.plan import Group

PROJECT_FILE = Path("sdkdiff.toml")
_PROJECT_FORMAT = 1


class _Matrix(Schema):
    toolchains: tuple[str, ...] = ()
    vary: dict[str, tuple[int | float | str, ...]] = {}


class _ProjectFile(_Matrix):
    format: int = _PROJECT_FORMAT
    matrix: tuple[_Matrix, ...] = ()


def read_project(
    path: Path, vary: tuple[str, ...] = (), toolchains: Sequence[str] = ()
) -> tuple[tuple[Group, ...], UserSettings]:
    """Paths in the file are relative to it. `vary` adds to the sweep of each matrix that has the option.

    `toolchains` stand in for the file's own, and all else in it holds for them.
    """
    if not path.is_file():
        raise UsageError(f"{path}: no such project file. Name toolchains on the command line, or write that file.")
    table = read_toml(path)
    check_format(path, table.get("format", _PROJECT_FORMAT), _PROJECT_FORMAT)
    file, settings = read_keys(_ProjectFile, table, path)
    for number, matrix in enumerate((file, *file.matrix)):
        if (number or (matrix.vary and (file.matrix or not toolchains))) and not matrix.toolchains:
            where = f"[[matrix]] {number}" if number else "`vary` at the top"
            fix = "Give it toolchains, or delete it" if number else "Move it into each [[matrix]] that it is for"
            raise UsageError(f"{path}: {where} has no toolchains beside it, so it would have no effect. {fix}.")
    matrices = [matrix for matrix in (file, *file.matrix) if matrix.toolchains]
    if not matrices and not toolchains:
        raise UsageError(f'{path}: names no toolchain. Add a line such as toolchains = ["v8.6", "v9.1"].')
    typed = (_typed_group(toolchains, (file, *file.matrix), vary, path),) if toolchains else ()
    try:
        groups = typed or _groups(matrices, vary, path.parent)
        CostLimits.parse(settings.cost_limits.items())
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from error
    beside = UserSettings.of(
        cases=[_beside(path.parent, case) for case in settings.cases],
        reference=settings.reference and _toolchain_beside(path.parent, settings.reference),
    )
    return groups, UserSettings({**settings.given, **beside.given})


def _groups(matrices: list[_Matrix], vary: tuple[str, ...], folder: Path) -> tuple[Group, ...]:
    names = [[_toolchain_beside(folder, name) for name in matrix.toolchains] for matrix in matrices]
    plain = [Group.of(group) for group in names]

    # An option that no matrix has goes to them all, to be refused with the nearest names.
    typos = [item for item in vary if not any(_has(group, item) for group in plain)]
    return tuple(
        Group.of(
            group_names,
            _sweep_items(matrix.vary) + [item for item in vary if _has(group, item) or item in typos],
        )
        for matrix, group_names, group in zip(matrices, names, plain, strict=True)
    )


def _typed_group(names: Sequence[str], matrices: Sequence[_Matrix], vary: tuple[str, ...], path: Path) -> Group:
    """They take every value that the file sweeps of the options that they have."""
    swept: dict[str, tuple[object, ...]] = {}
    for matrix in matrices:
        swept.update({key: (*swept.get(key, ()), *values) for key, values in matrix.vary.items()})
    plain = Group.of(names)
    taken = {key: values for key, values in swept.items() if _has(plain, key)}
    if idle := [key for key in swept if key not in taken]:
        logging.warning("Not used: `vary` of %s in %s. These toolchains have no such option.", ", ".join(idle), path)
    return Group.of(names, [*_sweep_items(taken), *vary])


def _sweep_items(vary: Mapping[str, Sequence[object]]) -> list[str]:
    return [f"{key}={','.join(map(str, values))}" for key, values in vary.items()]


def _has(group: Group, item: str) -> bool:
    key = item.partition("=")[0]
    return any(side.canonical_option(key) or side.profile.open_options for side in group.toolchains)


def _toolchain_beside(folder: Path, name: str) -> str:
    base, colon, options = name.partition(":")
    if not base.lower().endswith(".toml"):
        return name
    path = _beside(folder, base)
    return (f"./{path}" if path.startswith("-") else path) + colon + options  # Printed commands repeat the name.


def _beside(folder: Path, argument: str) -> str:
    """A path from the file's folder; a built-in name or glob stays as it is."""
    path = folder / argument.replace("\\", "/")
    return str(path) if path.exists() or "/" in argument.replace("\\", "/") else argument
