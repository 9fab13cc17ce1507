"""Settings as the keys of a table: in `case.toml`, in `sdkdiff.toml`, and as the keywords of `sdkdiff.compare`."""

import functools
import operator
import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field, create_model

from sdkdiff._cases.case import Tolerance
from sdkdiff._cases.files import locate, read_limited_text
from sdkdiff._core.errors import CaseError, UsageError, suggest
from sdkdiff._core.setting_kinds import EVERY, FilePath, Setting
from sdkdiff._core.settings import INPUTS, SETTINGS, UserSettings, settings_about
from sdkdiff._core.textfiles import Schema, SchemaT, check_format, parse_toml, validate

CASE_FILE = "case.toml"
CASE_FORMAT = 1
PLUGIN_KEY = "postprocess"
"""The key of `[task]` that names the user's own code."""
_OF_ONE_CASE = tuple(settings_about(INPUTS, UserSettings.atol, UserSettings.rtol))
_PATH_KEYS = (*(setting.name for setting in _OF_ONE_CASE if isinstance(setting, FilePath)), PLUGIN_KEY)
_QUOTED_PATH = re.compile(rf'^[ \t]*({"|".join(_PATH_KEYS)})[ \t]*=[ \t]*"[^"\n]*"', re.MULTILINE)


class _OutputTolerance(Schema):
    atol: float | None = Field(default=None, ge=0)
    rtol: float | None = Field(default=None, ge=0)


class ToleranceTable(_OutputTolerance):
    """`atol` and `rtol`, written output by output."""

    outputs: dict[str, _OutputTolerance] = {}

    def as_settings(self) -> UserSettings:
        tables = {EVERY: self, **self.outputs}
        atol = {name: limits.atol for name, limits in tables.items() if limits.atol is not None}
        rtol = {name: limits.rtol for name, limits in tables.items() if limits.rtol is not None}
        return UserSettings.of(atol=atol, rtol=rtol)


def tolerances_of(settings: UserSettings) -> dict[str, Tolerance]:
    """By output. One that has only an `atol` of its own shares the `rtol` of all, and the reverse."""
    atol, rtol = settings.atol, settings.rtol
    return {
        name: Tolerance(atol.get(name, atol.get(EVERY, 0.0)), rtol.get(name, rtol.get(EVERY, 0.0)))
        for name in {**atol, **rtol}
    }


def tolerances_for(outputs: Sequence[str], settings: UserSettings, subject: object) -> dict[str, Tolerance]:
    for name in (tolerances := tolerances_of(settings)):
        if name not in (EVERY, *outputs):
            raise CaseError(f"{subject}: has a tolerance for {name}, which is not an output. {suggest(name, outputs)}")
    return tolerances


def tolerance_table(tolerances: Mapping[str, Tolerance]) -> dict[str, Any]:
    """As `ToleranceTable` reads it."""
    tables = {name: {"atol": limit.atol, "rtol": limit.rtol} for name, limit in sorted(tolerances.items())}
    whole = tables.pop(EVERY, {})
    return {**whole, "outputs": tables} if tables else whole


class RecordingTable(Schema):
    """What `sdkdiff record` says of the run that it made the case from."""

    toolchain: str
    """With its release, if the SDK tells that."""
    command: str = ""
    cpu: str = ""
    calls: int = 0
    """All that the run made, of which the case may hold some."""
    not_replayed: tuple[str, ...] = ()
    made: tuple[str, ...] = ()
    """Digests of the files that the run compiled the model to, so that a later script which loads one is followed."""


class CaseHeading(Schema):
    format: int = CASE_FORMAT
    description: str = ""
    tags: tuple[str, ...] = ()
    link: str = ""
    options: dict[str, dict[str, Any]] = {}
    recording: RecordingTable | None = None


def read_case_file(path: Path) -> tuple[CaseHeading, UserSettings]:
    # TOML takes the backslashes of a Windows path in double quotes for escapes, which nobody means there.
    text = _QUOTED_PATH.sub(lambda match: re.sub(r"\\+", "/", match[0]), read_limited_text(path))
    return read_case_table(parse_toml(text, path), path)


def read_case_table(table: Mapping[str, Any], path: Path) -> tuple[CaseHeading, UserSettings]:
    check_format(path, table.get("format", CASE_FORMAT), CASE_FORMAT)
    # Among them is `reference`, by which a case from someone else could start any program.
    for setting in SETTINGS.values():
        if setting.key in table and setting not in _OF_ONE_CASE:
            raise UsageError(
                f"{path}: {setting.key} holds for a whole run, and not for one case. "
                f"Move it to sdkdiff.toml, or give --{setting.flag}."
            )
    return read_keys(CaseHeading, table, path, _OF_ONE_CASE)


def read_keys(
    schema: type[SchemaT], table: Mapping[str, Any], path: Path, taken: Sequence[Setting[Any]] = (*SETTINGS.values(),)
) -> tuple[SchemaT, UserSettings]:
    """The keys that are the `schema`'s own, and the settings among the rest, whose paths start from `path`'s folder."""
    taken = tuple(setting for setting in taken if setting.key not in schema.model_fields)
    file: Any = validate(_with_settings(schema, taken), table, path)
    written = {setting.name: functools.reduce(getattr, setting.key.split("."), file) for setting in taken}
    settings = UserSettings({name: kept for name, kept in written.items() if kept not in (None, (), {})})
    keys = {name: SETTINGS[name].key.split(".") for name, kept in settings.given.items() if isinstance(kept, Path)}
    typed: dict[str, Any] = {name: functools.reduce(operator.getitem, key, table) for name, key in keys.items()}
    located = {name: locate(os.fspath(text), path.parent) for name, text in typed.items()}
    by_output = file.tolerance.as_settings()
    if twice := by_output.given.keys() & settings.given.keys():
        raise UsageError(f"{path}: has {min(twice)} both at the top and in [tolerance]. Keep one.")
    return file, UserSettings({**settings.given, **located, **by_output.given})


@functools.cache
def _with_settings(schema: type[Schema], taken: tuple[Setting[Any], ...]) -> type[Schema]:
    """So that one message lists all of a file's problems, and the nearest valid key to a misspelt one."""
    tables: dict[str, dict[str, Any]] = defaultdict(dict)
    for setting in taken:
        table, _, key = setting.key.rpartition(".")
        tables[table][key] = Annotated[Any, AfterValidator(functools.partial(_accepted, setting))], None
    top = tables.pop("")
    nested: dict[str, type[Schema]] = {
        name: create_model(name, __base__=Schema, **keys) for name, keys in tables.items()
    }
    nested["tolerance"] = ToleranceTable
    for name, model in nested.items():
        top[name] = model, Field(default_factory=model)
    return create_model(schema.__name__, __base__=schema, **top)


def _accepted(setting: Setting[Any], written: object) -> object:
    is_blank = written is None or (isinstance(setting, FilePath) and written == "")
    return None if is_blank else setting.accept(written)
