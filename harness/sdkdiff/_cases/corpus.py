"""Cases written as text: TOML files that hold ONNX text graphs. The built-in corpus is a folder of them."""

import functools
import itertools
import string
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import Field

from sdkdiff._cases import limits
from sdkdiff._cases.case import Case, CaseRef
from sdkdiff._cases.files import checked_size
from sdkdiff._cases.text_case import load_text_case
from sdkdiff._core.errors import UsageError
from sdkdiff._core.paths import data_dir
from sdkdiff._core.textfiles import Schema, check_format, read_toml, validate

CORPUS_FORMAT = 1
_NOT_CORPUS = "known-issues.toml"
_Value = str | int | float | list[int | float]


class _Template(Schema):
    """What listing needs of a `[[case]]`. The rest is checked when the case is loaded."""

    model_config = Schema.model_config | {"extra": "ignore"}

    name: str = Field(pattern=r"^[\w$][\w.${}+-]*$")
    description: str = ""
    tags: list[str] = []
    grid: dict[str, list[_Value]] = {}
    rows: list[dict[str, _Value]] = [{}]


class _CorpusFile(Schema):
    format: int
    tags: list[str] = []
    case: list[_Template] = []


def builtin_cases() -> list[CaseRef]:
    return list(_builtin_cases(data_dir("cases")))


@functools.cache
def _builtin_cases(folder: Path) -> list[CaseRef]:
    files = sorted(path for path in folder.rglob("*.toml") if path.name != _NOT_CORPUS)
    return [ref for path in files for ref in read_corpus_file(path, builtin=True)]


def read_corpus_file(path: Path, *, builtin: bool = False) -> Iterator[CaseRef]:
    checked_size(path, limits.TEXT_BYTES, "a text file")
    data = read_toml(path)
    check_format(path, data.get("format"), CORPUS_FORMAT)
    file = validate(_CorpusFile, data, path)
    for template, table in zip(file.case, data.get("case", ()), strict=True):
        body = {key: value for key, value in table.items() if key not in ("grid", "rows")}
        body["tags"] = [*file.tags, *template.tags]
        for parameters in _parameter_sets(template):
            heading = _filled([template.name, template.description, body["tags"]], parameters)
            name, description, tags = heading[0], heading[1], tuple(dict.fromkeys(heading[2]))
            if "$" in name:
                raise UsageError(f"{path}: the name {name} uses a parameter that neither grid nor rows gives.")
            load = functools.partial(_load, body, parameters, path, builtin)
            yield CaseRef(name, load, name if builtin else f"{path}::{name}", builtin, description, tags)


def _load(body: Mapping[str, Any], parameters: Mapping[str, str], path: Path, builtin: bool) -> Case:
    return load_text_case(_filled(body, parameters), path, builtin=builtin)


def _parameter_sets(template: _Template) -> Iterator[dict[str, str]]:
    """Each of the rows with each combination of the grid."""
    for row, values in itertools.product(template.rows, itertools.product(*template.grid.values())):
        chosen = {**row, **dict(zip(template.grid, values, strict=True))}
        yield {key: ",".join(map(str, v)) if isinstance(v, list) else str(v) for key, v in chosen.items()}


def _filled(value: Any, parameters: Mapping[str, str]) -> Any:
    if not parameters:
        return value
    if isinstance(value, str):
        return string.Template(value).safe_substitute(parameters) if "$" in value else value
    if isinstance(value, list):
        return [_filled(item, parameters) for item in value]
    return {key: _filled(item, parameters) for key, item in value.items()} if isinstance(value, dict) else value
