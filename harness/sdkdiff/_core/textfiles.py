"""Reading text files as people save them, into checked types."""

import json
import logging
import os
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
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
_MOST_YAML_BYTES, _MOST_YAML_VALUES = 4 << 20, 100_000
_LONGEST_EXAMPLE = 30
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")


def first_and_more(names: Sequence[str], most: int = 1) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def printable(text: str) -> str:
    """`text` with each byte of a file's name that is not UTF-8 written as in a URL, so that any report can hold it."""
    return _UNDECODED_BYTE.sub(lambda match: f"%{ord(match[0]) & 0xFF:02X}", text)


def read_text(path: Path) -> str:
    """The file's text with plain line ends, in whichever encoding it was saved."""
    text, guess = read_text_and_guess(path)
    if guess:
        logging.getLogger(__name__).warning("%s", guess)
    return text


def read_text_and_guess(path: Path) -> tuple[str, str]:
    """With words for the user if its encoding could only be guessed, as a few old bytes fit several."""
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
    text = raw.decode(encoding).replace("\r\n", "\n").replace("\r", "\n")
    if encoding.lower().startswith(("ascii", "utf")):
        return text, ""
    example = next((word for word in text.split() if not word.isascii()), "")[:_LONGEST_EXAMPLE]
    return (
        text,
        f"{path.name} was guessed to be {encoding}, which gives {example!r}. If that is wrong, save it as UTF-8.",
    )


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


def read_yaml(path: Path) -> object:
    """YAML or JSON. Every value stays text: guessing types would make a number of the version 10_01_00_01."""
    import yaml

    if os.path.isfile(path) and path.stat().st_size > _MOST_YAML_BYTES:
        raise UsageError(f"{path}: is over {_MOST_YAML_BYTES >> 20} MB, too big for settings. Check the path.")
    # Text copied from a web page has no-break spaces, and editors allow // comments in JSON.
    text = re.sub(r"(?m)^[ \t]*//.*", "", read_text(path).replace("\N{NO-BREAK SPACE}", " "))
    try:
        try:
            data = json.loads(text, parse_int=str, parse_float=str)
        except ValueError:
            data = yaml.load(text.expandtabs(2), Loader=yaml.BaseLoader)
    except RecursionError:
        raise nested_too_deeply(path) from None
    except yaml.YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", "it is not text")
        where = f"line {mark.line + 1}: " if mark else ""
        raise UsageError(f"{path}: is neither YAML nor JSON: {where}{problem}.") from error
    check_depth(data, path)
    # A few lines of aliases can stand for billions of values.
    level, count = [data], 0
    while level := [it for nest in level if isinstance(nest, dict | list) for it in _inside(nest)]:
        if (count := count + sum(len(nest) for nest in level if isinstance(nest, dict | list))) > _MOST_YAML_VALUES:
            raise UsageError(f"{path}: expands to over {_MOST_YAML_VALUES} entries. Keep only the settings.")
    return data


def _inside(nest: dict[Any, Any] | list[Any]) -> Iterable[Any]:
    return nest.values() if isinstance(nest, dict) else nest


def check_depth(data: object, path: object) -> None:
    """Refuse parsed TOML, JSON or YAML whose lists and tables go deeper than any format's."""
    level = [data]
    for _ in range(_DEEPEST):
        nests = {id(item): item for item in level if isinstance(item, dict | list)}  # YAML can repeat one many times.
        level = [inner for nest in nests.values() for inner in _inside(nest)]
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
