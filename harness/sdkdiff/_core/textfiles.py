"""Reading text files as people save them, into checked types."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from sdkdiff._core.errors import UsageError, suggest


class Schema(BaseModel):
    """Base of every file format: frozen, and unknown keys are refused."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


SchemaT = TypeVar("SchemaT", bound=BaseModel)
_DEEPEST = 32
"""No format here nests a quarter as deep, and code that walks a file's tables can then recurse freely."""
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")


def first_and_more(names: Sequence[str], most: int = 1) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def printable(text: str) -> str:
    """`text` with each byte of a file's name that is not UTF-8 written as in a URL, so that any report can hold it."""
    return _UNDECODED_BYTE.sub(lambda match: f"%{ord(match[0]) & 0xFF:02X}", text)


def read_text(path: Path) -> str:
    """The file's text with plain line ends, in whichever encoding it was saved."""
    import chardet  # Slow to import, and workers use this module only for its schemas.

    try:
        raw = path.read_bytes()
    except OSError as error:
        raise UsageError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error
    encoding = chardet.detect(
        raw,
        max_bytes=len(raw) + 1,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        exclude_encodings=["utf-7"],  # No editor saves it, and plain text with a + in it can look like it.
        no_match_encoding=None,
    )["encoding"]
    if not encoding:
        raise UsageError(f"{path}: is not text. Check the path, or save it as UTF-8.")
    return raw.decode(encoding).replace("\r\n", "\n").replace("\r", "\n")


def read_toml(path: Path) -> dict[str, Any]:
    return parse_toml(read_text(path), path)


def parse_toml(text: str, path: Path) -> dict[str, Any]:
    try:
        data = tomllib.loads(text)
    except RecursionError:
        raise nested_too_deeply(path) from None
    except ValueError as error:
        hint = " Put text that holds backslashes in 'single quotes'." if "\\" in text else ""
        raise UsageError(f"{path}: not valid TOML: {error}.{hint}") from error
    check_depth(data, path)
    return data


def check_depth(data: object, path: object) -> None:
    """Refuse parsed TOML, JSON or YAML whose lists and tables go deeper than any format's."""
    level = [data]
    for _ in range(_DEEPEST):
        nests = {id(item): item for item in level if isinstance(item, dict | list)}  # YAML can repeat one many times.
        level = [inner for nest in nests.values() for inner in (nest.values() if isinstance(nest, dict) else nest)]
        if not level:
            return
    raise nested_too_deeply(path)


def nested_too_deeply(path: object) -> UsageError:
    """What a parser's RecursionError means."""
    return UsageError(f"{path}: has lists or tables nested over {_DEEPEST} deep. Check its brackets.")


def check_format(path: Path, found: object, newest: int) -> None:
    """Refuse a file written in a format version that this release cannot read."""
    if not isinstance(found, int) or isinstance(found, bool) or found < 1:
        raise UsageError(f"{path}: format must be a whole number from 1 to {newest}, not {found!r}.")
    if found > newest:
        raise UsageError(f"{path}: has format {found}, and this sdkdiff reads up to {newest}. Upgrade sdkdiff.")


def validate(schema: type[SchemaT], data: Mapping[str, Any], path: Path) -> SchemaT:
    """`data` as a `schema`, or one error that lists all the file's problems."""
    try:
        return schema.model_validate(data)
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            where = ".".join(str(part + 1 if isinstance(part, int) else part) for part in problem["loc"])
            if problem["type"] == "extra_forbidden":
                valid = _keys_at(schema, problem["loc"][:-1])
                problems.append(f"unknown key {where}. {suggest(str(problem['loc'][-1]), valid)}")
            else:
                problems.append(f"{where}: {problem['msg'].removeprefix('Value error, ')}.".removeprefix(": "))
        raise UsageError(f"{path}: {' '.join(problems)}") from error


def _keys_at(schema: type[BaseModel], location: tuple[int | str, ...]) -> list[str]:
    for part in location:
        if part in schema.model_fields:
            schema = _nested_schema(schema.model_fields[str(part)].annotation) or schema
    return [field.alias or name for name, field in schema.model_fields.items()]


def _nested_schema(annotation: object) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_nested_schema, get_args(annotation))), None)
