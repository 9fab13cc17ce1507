"""SNPE and QNN input lists: one sample a line, as a bare path or as `name:=path` items."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from sdkdiff._cases.files import locate, no_such_path, read_limited_text
from sdkdiff._cases.tensor_files import file_stem
from sdkdiff._core.errors import CaseError, suggest

INPUT_LIST = "input_list.txt"
SUFFIXES = (".txt", ".list", ".lst")
_OUTPUT_LINE_MARKS = ("#", "%")
_NEXT_ITEM = re.compile(r"\s+(?=\S+:=)")


def read_input_list(path: Path, names: Sequence[str]) -> list[dict[str, Path]]:
    """For each sample, the file of each input. Lines that choose the outputs are skipped: all outputs are compared."""
    samples = []
    for number, line in enumerate(read_limited_text(path).split("\n"), start=1):
        if (text := line.strip()) and not text.startswith(_OUTPUT_LINE_MARKS):
            where = f"{path}, line {number}"
            items = _items(text, names, where)
            samples.append({name: _find(items[name], path, where) for name in names})
    if not samples:
        raise CaseError(f"{path}: lists no samples. Write the path of one on each line.")
    return samples


def _items(text: str, names: Sequence[str], where: str) -> dict[str, str]:
    if ":=" not in text:
        paths = [text] if len(names) == 1 else text.split()
        if len(paths) != len(names):
            raise CaseError(f"{where}: has {len(paths)} path(s) for {', '.join(names)}. Write NAME:=PATH for each.")
        return dict(zip(names, paths, strict=True))
    spellings = {**{file_stem(name): name for name in names}, **{name: name for name in names}}
    items = {}
    for item in _NEXT_ITEM.split(re.sub(r"\s*:=\s*", ":=", text)):
        name, _, written = item.partition(":=")
        if name not in spellings:
            raise CaseError(f"{where}: the model has no input {name}. {suggest(name, names)}")
        if spellings[name] in items:
            raise CaseError(f"{where}: gives the input {name} twice.")
        items[spellings[name]] = written
    if missing := [name for name in names if name not in items]:
        raise CaseError(f"{where}: gives no file for {', '.join(missing)}. Add {missing[0]}:=PATH.")
    return items


def _find(written: str, listed_in: Path, where: str) -> Path:
    """SNPE reads paths from where it is started, and lists often keep the absolute paths of the board."""
    written = written.strip("\"'").replace("\0", "")
    parts = written.replace("\\", "/").split("/")
    is_absolute = not parts[0] or parts[0].endswith(":")
    tails = ["/".join(parts[start:]) for start in range(1, len(parts))] if is_absolute else []
    places = [(written, listed_in.parent), (written, Path()), (written, listed_in.absolute().parent.parent)]
    for candidate, base in [*places, *((tail, listed_in.parent) for tail in tails)]:
        if os.path.isfile(found := locate(candidate, base)):
            return found
    raise CaseError(f"{where}: {no_such_path(locate(written, listed_in.parent))}")
