"""Which file or array of a sample belongs to which tensor."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from sdkdiff._cases.files import folded, leads_back, listing

Item = TypeVar("Item")
_DEEPEST_NAME = 16


def file_stem(tensor: str) -> str:
    """A tensor's name as QNN writes it in a file's: every odd character becomes `_`."""
    return re.sub(r"[^A-Za-z0-9_]", "_", tensor)


def tensor_files(folder: Path, suffixes: Sequence[str], depth: int = 0) -> dict[str, Path]:
    """The files in `folder` by name without suffix. SNPE makes subfolders of the slashes in a tensor's name."""
    found: dict[str, Path] = {}
    for name, path in listing(folder).items():
        suffix = path.suffix.lower()
        if suffix in suffixes:
            rival = found.get(path.stem)
            if rival is None or suffixes.index(suffix) < suffixes.index(rival.suffix.lower()):
                found[path.stem] = path
        elif depth < _DEEPEST_NAME and path.is_dir() and not leads_back(path, [folder]):
            found.update({f"{name}/{stem}": file for stem, file in tensor_files(path, suffixes, depth + 1).items()})
    return found


def match_names(found: Mapping[str, Item], tensors: Sequence[str], role: str) -> dict[str, str]:
    """For each tensor that has one, its key in `found`: its name as some SDK spells it, or `input_K` or `output_K`."""
    matched = {tensor: tensor for tensor in tensors if tensor in found}
    for spell in (_loosely, _without_port):
        keys = _unambiguous((spell(key), key) for key in found if key not in matched.values())
        wanted = _unambiguous((spell(tensor), tensor) for tensor in tensors if tensor not in matched)
        matched.update({tensor: keys[spelling] for spelling, tensor in wanted.items() if spelling in keys})
    for position, tensor in enumerate(tensors):
        keys = {folded(key): key for key in found if key not in matched.values()}
        for label in (f"{role}_{position}", f"arr_{position}"):
            if tensor not in matched and label in keys:
                matched[tensor] = keys[label]
    return {tensor: matched[tensor] for tensor in tensors if tensor in matched}


def _loosely(name: str) -> str:
    return file_stem(folded(name)).strip("_") or name


def _without_port(name: str) -> str:
    return _loosely(name.removesuffix(":0").removesuffix("_native"))


def _unambiguous(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    listed = list(pairs)
    counts = Counter(spelling for spelling, _ in listed)
    return {spelling: name for spelling, name in listed if counts[spelling] == 1}
