"""Which sample a label's file name means."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from sdkdiff._cases.files import folded
from sdkdiff._cases.unread import not_used
from sdkdiff._core.errors import CaseError

Label = TypeVar("Label")
_Parts = tuple[str, ...]


def by_file(
    labels: Sequence[tuple[str, Label]], origins: Sequence[Path], subject: Path, notes: list[str]
) -> list[Label | None]:
    """For each sample, by the file that it came from, its label. Names may lack folders or the extension."""
    files = {origin: _parts(os.path.abspath(origin)) for origin in origins}
    shared = _agreeing(*(parts[:-1] for parts in files.values()))
    by_stem: dict[_Parts, list[Path]] = defaultdict(list)
    for origin, parts in files.items():
        by_stem[_stem(parts[-1]),].append(origin)
        by_stem[(*parts[-2:-1], _stem(parts[-1]))].append(origin)
    chosen: dict[Path, tuple[tuple[int, bool], str, Label]] = {}
    for written, label in labels:
        key = _parts(written) or ("",)
        # With its folder first: every class may have a 1.jpg.
        tails = ([(*folder, stem) for stem in (_stem(key[-1]), key[-1])] for folder in (key[-2:-1], ()))
        near = next(filter(None, ([one for tail in both for one in by_stem.get(tail, ())] for both in tails)), [])
        fits = {origin: fit for origin in near if (fit := _fit(key, files[origin], shared))}
        closest = max(fits.values(), default=None)
        best = [origin for origin in fits if fits[origin] == closest]
        if len(best) > 1:
            raise CaseError(f"{subject}: {written} could be {best[0]} or {best[1]}. Write more of its path.")
        for origin in best:
            fit, other, rival = chosen.setdefault(origin, (fits[origin], written, label))
            if fit == fits[origin] and rival is not label and str(rival) != str(label):
                raise CaseError(f"{subject}: gives {origin.name} two labels, as {other} and as {written}. Keep one.")
            if fit < fits[origin]:
                chosen[origin] = (fits[origin], written, label)
    if not chosen:
        example = f"such as {labels[0][0]}, " if labels else ""
        raise CaseError(f"{subject}: none of its files, {example}is a sample, such as {origins[0]}.")
    used = {_parts(written) for _, written, _ in chosen.values()}
    spare = [written for written, _ in labels if _parts(written) not in used]
    notes.extend(not_used(spare, f"{subject.name} has labels for them, and there are no such samples."))
    unlabelled = [origin for origin in files if origin not in chosen]
    notes.extend(not_used(unlabelled, f"{subject.name} has no label for them, so they count for no score."))
    return [chosen[origin][2] if origin in chosen else None for origin in origins]


def _parts(written: str) -> _Parts:
    parts = (" ".join(part.split()) for part in folded(written).replace("\\", "/").split("/"))
    return tuple(part for part in parts if part not in ("", ".", ".."))


def _stem(name: str) -> str:
    return os.path.splitext(name)[0]


def _agreeing(*paths: _Parts) -> int:
    columns = list(zip(*paths, strict=False))
    return next((at for at, parts in enumerate(columns) if len(set(parts)) > 1), len(columns))


def _fit(key: _Parts, file: _Parts, shared: int) -> tuple[int, bool] | None:
    """How many parts agree from the end, and whether the extension does. None if a folder of the samples' differs."""
    agreeing = 1 + _agreeing(key[-2::-1], file[-2::-1])
    return (agreeing, key[-1] == file[-1]) if agreeing >= min(len(key), len(file) - shared) else None
