"""Which sample a label's file name means."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from sdkdiff._cases.files import folded
from sdkdiff._cases.unread import not_used
from sdkdiff._core.errors import CaseError

Label = TypeVar("Label")
_Parts = tuple[str, ...]
_Fit = tuple[int, bool, bool]


def sample_test(origins: Sequence[Path]) -> Callable[[str], bool]:
    """Tells whether a name, whatever its folders, is that of a sample."""
    stems = {_stem(part) for origin in origins for part in _parts(origin.name)}
    return lambda written: any(not stems.isdisjoint(_stems(part)) for part in _parts(written)[-1:])


def by_file(
    labels: Sequence[tuple[str, Label]],
    origins: Sequence[Path],
    subject: Path,
    notes: list[str],
    sample_name: Callable[[str], str] = str,
    *,
    unlabelled_count: bool = False,
) -> list[Label | None]:
    """For each sample, by the file that it came from, its label. Names may lack folders or the extension.

    `unlabelled_count` says that a sample with no label is scored too, so that it needs no note.
    """
    claims = _claims([(written, sample_name(written)) for written, _ in labels], origins, subject)
    chosen: dict[Path, Label] = {}
    for origin, (first, *rivals) in claims.items():
        written, chosen[origin] = labels[first]
        for other, label in (labels[at] for at in rivals):
            if str(label) != str(chosen[origin]):
                raise CaseError(f"{subject}: gives {origin.name} two labels, as {written} and as {other}. Keep one.")
    if not chosen:
        example = f"such as {labels[0][0]}, " if labels else ""
        raise CaseError(f"{subject}: none of its files, {example}is a sample, such as {origins[0]}.")
    used = {at for numbers in claims.values() for at in numbers}
    spare = [written for at, (written, _) in enumerate(labels) if at not in used]
    unlabelled = [origin for origin in dict.fromkeys(origins) if origin not in chosen]
    # Labels for a part of the samples, or samples for a part of the labels, leave only one of the two over.
    if min(len(spare), len(unlabelled)) > len(chosen):
        raise CaseError(
            f"{subject}: only {len(chosen)} of its {len(labels)} files are samples: {spare[0]} is not one, "
            f"and {unlabelled[0]} has no label. Name them alike."
        )
    notes.extend(not_used(spare, f"{subject.name} has labels for them, and there are no such samples."))
    if not unlabelled_count:
        notes.extend(not_used(unlabelled, f"{subject.name} has no label for them, so they count for no score."))
    return [chosen.get(origin) for origin in origins]


def _claims(names: Sequence[tuple[str, str]], origins: Sequence[Path], subject: Path) -> dict[Path, list[int]]:
    """For each sample, the positions of the names that fit it best. Each is given as written and as meant."""
    files = {origin: _parts(os.path.abspath(origin)) for origin in origins}
    shared = _agreeing(*(parts[:-1] for parts in files.values()))
    by_stem: dict[_Parts, list[Path]] = defaultdict(list)
    for origin, parts in files.items():
        by_stem[_stem(parts[-1]),].append(origin)
        by_stem[(*parts[-2:-1], _stem(parts[-1]))].append(origin)
    claims: dict[Path, dict[_Fit, list[int]]] = defaultdict(lambda: defaultdict(list))
    for at, (written, meant) in enumerate(names):
        key = _parts(meant) or ("",)
        # With its folder first: every class may have a 1.jpg.
        tails = ([(*folder, stem) for stem in _stems(key[-1])] for folder in (key[-2:-1], ()))
        near = next(filter(None, ([one for tail in both for one in by_stem.get(tail, ())] for both in tails)), [])
        fits = {origin: fit for origin in near if (fit := _fit(key, files[origin], shared))}
        closest = max(fits.values(), default=None)
        best = [origin for origin in fits if fits[origin] == closest]
        if len(best) > 1:
            raise CaseError(f"{subject}: {written} could be {best[0]} or {best[1]}. Write more of its path.")
        for origin in best:
            claims[origin][fits[origin]].append(at)
    return {origin: by_fit[max(by_fit)] for origin, by_fit in claims.items()}


def _parts(written: str) -> _Parts:
    parts = (" ".join(part.split()) for part in folded(written).replace("\\", "/").split("/"))
    return tuple(part for part in parts if part not in ("", ".", ".."))


def _stem(name: str) -> str:
    return _unpadded(os.path.splitext(name)[0])


def _stems(written: str) -> tuple[str, str]:
    """What follows its last dot may be no extension."""
    return _stem(written), _unpadded(written)


def _unpadded(stem: str) -> str:
    """A spreadsheet turns 0007 into 7."""
    return stem.lstrip("0").zfill(1) if stem.isdecimal() else stem


def _agreeing(*paths: _Parts) -> int:
    columns = list(zip(*paths, strict=False))
    return next((at for at, parts in enumerate(columns) if len(set(parts)) > 1), len(columns))


def _fit(key: _Parts, file: _Parts, shared: int) -> _Fit | None:
    """How many parts agree from the end, and whether the name does, with and without its extension.

    None if a folder of the samples' differs.
    """
    agreeing = 1 + _agreeing(key[-2::-1], file[-2::-1])
    same_stem = os.path.splitext(file[-1])[0] in (key[-1], os.path.splitext(key[-1])[0])
    return (agreeing, key[-1] == file[-1], same_stem) if agreeing >= min(len(key), len(file) - shared) else None
