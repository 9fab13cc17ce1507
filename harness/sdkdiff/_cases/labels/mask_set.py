"""A case's masks: checked as a whole, and fitted to the model's view of each picture."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sdkdiff._cases import images
from sdkdiff._cases.labels import masks
from sdkdiff._cases.labels.geometry import Frame, frames_of, in_proportion
from sdkdiff._cases.labels.on_demand import OnDemand
from sdkdiff._cases.picture_file import upright_size
from sdkdiff._core.digest import file_digest
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array
from sdkdiff._core.progress import activity
from sdkdiff._core.settings import UserSettings

_RECENT_BYTES = 32 << 20
"""Of masks that are kept, since each toolchain in turn is scored on the same batch."""


@dataclass(frozen=True)
class MaskSet:
    path: Path
    shapes: Sequence[tuple[int, ...]]
    origins: Sequence[Path]
    settings: UserSettings
    notes: list[str]

    def from_arrays(self, found: Sequence[Array]) -> list[Array]:
        is_binary = self._check(found)
        return [_fitted(mask, frame, is_binary) for mask, frame in zip(found, self._frames(), strict=True)]

    def from_files(self, paths: Sequence[Path | None]) -> OnDemand:
        """Each is read once to check it, and again when it is scored."""
        files = _Files()
        is_binary = self._check(files.first(path) if path else None for path in paths)

        def read(path: Path, frame: Frame | None) -> Array:
            return _fitted(files.again(path), frame, is_binary)

        placed = zip(paths, self._frames(), strict=True)
        return OnDemand(self.path, (functools.partial(read, path, frame) if path else None for path, frame in placed))

    def _check(self, found: Iterable[Array | None]) -> bool:
        """Returns whether all are black and white, so that white is the foreground and not what is unlabelled."""
        is_binary, misshapen = True, []
        with activity(f"Reading {self.path}", len(self.origins)) as update:
            for number, mask in enumerate(found):
                if mask is not None:
                    is_binary = is_binary and masks.is_black_and_white(mask)
                    if self._is_misshapen(mask, number):
                        misshapen.append(self.origins[number])
                update(number + 1, f"{number + 1:,} of {len(self.origins):,}")
        if misshapen:
            self.notes.append(
                f"{len(misshapen)} mask(s) have other proportions than their pictures, such as that of {misshapen[0]}. "
                "Check that each shows the same view."
            )
        return is_binary

    def _is_misshapen(self, mask: Array, number: int) -> bool:
        if self.origins[number].suffix.lower() not in images.SUFFIXES:
            return False
        sizes = [upright_size(self.origins[number])]
        if self.settings.resize == "stretch":  # Then a mask may also be as the model is fed.
            sizes.append(images.height_and_width(self.shapes[number], self.settings))
        return not any(in_proportion(mask.shape[1:], size) for size in sizes)

    def _frames(self) -> Sequence[Frame | None]:
        """A mask that is stretched keeps its size until it meets the output."""
        if self.settings.resize == "stretch":
            return [None] * len(self.shapes)
        return frames_of(self.shapes, self.settings, self.path)


def _fitted(mask: Array, frame: Frame | None, is_binary: bool) -> Array:
    classes = (mask > 0).astype(np.uint8) if is_binary else mask
    return frame.masks(classes) if frame else classes


class _Files:
    def __init__(self) -> None:
        self._digests: dict[Path, str] = {}
        self._largest = 1

    def first(self, path: Path) -> Array:
        mask = masks.read_mask(path)
        self._digests[path], self._largest = file_digest(path), max(self._largest, mask.nbytes)
        return mask

    @functools.cached_property
    def again(self) -> Callable[[Path], Array]:
        return functools.lru_cache(_RECENT_BYTES // self._largest + 1)(self._unchanged)

    def _unchanged(self, path: Path) -> Array:
        try:
            if file_digest(path) == self._digests[path]:
                return masks.read_mask(path)
        except OSError as error:
            raise CaseError(f"{path}: cannot be read ({error.strerror}).") from error
        raise CaseError(f"{path}: it changed while it was being run. Run it again.")
