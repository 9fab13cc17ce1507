"""Pictures whose pixels are classes."""

import functools
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from sdkdiff._cases import arrays, images
from sdkdiff._cases.case import UNLABELLED_PIXEL
from sdkdiff._cases.labels.geometry import Frame, Views, in_proportion
from sdkdiff._cases.picture_file import WHITE_16_BITS, has_wide_channels, opened, upright_size
from sdkdiff._cases.sample_set import OnDemand
from sdkdiff._core.digest import file_digest
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array
from sdkdiff._core.progress import activity

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = (".png", ".bmp", ".gif", ".tif", ".tiff", ".pgm", ".npy")
"""Not JPEG, whose compression invents classes along every edge."""
_DECORATION = re.compile(r"[_.-](masks?|labels?|seg|segmentation|gt)(?=\.\w+$)", re.IGNORECASE)
_CITYSCAPES = re.compile(r"_gt(?:Fine|Coarse)_(?:labelIds|labelTrainIds|color|instanceIds)(?=\.\w+$)")
_RECENT_BYTES = 32 << 20
"""Of masks that are kept, since each toolchain in turn is scored on the same batch."""


def sample_name(mask: str) -> str:
    """The name of the sample that a mask belongs to."""
    return _DECORATION.sub("", _CITYSCAPES.sub("_leftImg8bit", mask))


def of_classes(files: Sequence[Path]) -> list[Path]:
    """Cityscapes has several files for a picture, and models are trained on its train ids."""
    found = [path for path in files if path.suffix.lower() in SUFFIXES]
    wanted = "_labelTrainIds" if any(path.stem.endswith("_labelTrainIds") for path in found) else "_labelIds"
    return [path for path in found if not _CITYSCAPES.search(path.name) or path.stem.endswith(wanted)]


def read_mask(path: Path) -> Array:
    """As [masks, height, width]."""
    if path.suffix.lower() == ".npy":
        return as_masks(arrays.read_npy(path), path)
    from PIL import ImageOps

    with opened(path) as file:
        if getattr(file, "n_frames", 1) > 1:
            raise CaseError(f"{path}: has several pages. Give each picture and each mask a file of its own.")
        if has_wide_channels(file):
            raise CaseError(f"{path}: has several channels of 16 bits. Save it in grey or with a palette.")
        return as_masks(_classes_in(ImageOps.exif_transpose(file), path), path)


def _classes_in(picture: "Image", path: Path) -> Array:
    if picture.mode == "P":
        # GIF and PNG optimisers turn greys into a palette, in any order.
        palette = np.reshape(picture.getpalette() or [], (-1, 3))
        return np.asarray(picture.convert("L") if palette.size and (palette == palette[:, :1]).all() else picture)
    if len(picture.getbands()) == 1:
        return np.asarray(picture)
    pixels = np.asarray(picture.convert("RGBA"))
    grey, alpha = pixels[..., 0], pixels[..., 3]
    if (pixels[..., 1] != grey).any() or (pixels[..., 2] != grey).any():
        raise CaseError(
            f"{path}: has colours, which do not tell the classes' numbers. Save it in grey or with a palette."
        )
    if np.ptp(alpha) and not np.ptp(grey):
        raise CaseError(f"{path}: only its transparency varies. Save its alpha channel as a grey picture.")
    return grey


def as_masks(array: Array, subject: object) -> Array:
    """As [masks, height, width]. A negative class, such as PyTorch's -100, is unlabelled, and so is white."""
    kind = array.dtype.kind
    if array.ndim < 2 or not array.size or kind not in "biuf" or (kind == "f" and (array != np.rint(array)).any()):
        raise CaseError(f"{subject}: is not a mask. It needs a height and a width, and whole numbers for classes.")
    plane = array[..., 0] if array.ndim > 2 and array.shape[-1] == 1 else array
    whole = plane.reshape(-1, *plane.shape[-2:])
    if (highest := whole.max().item()) > WHITE_16_BITS:
        raise CaseError(f"{subject}: has the value {highest}, which is too high for a class. Number them from 0.")
    if highest == WHITE_16_BITS or whole.min() < 0:
        whole = np.where((whole < 0) | (whole == np.uint16(WHITE_16_BITS)), np.uint8(UNLABELLED_PIXEL), whole)
    return np.ascontiguousarray(whole, np.min_scalar_type(int(whole.max())))


def is_black_and_white(mask: Array) -> bool:
    return not ((mask != 0) & (mask != UNLABELLED_PIXEL)).any()


@dataclass(frozen=True)
class MaskSet:
    """A case's masks: checked as a whole, and fitted to the model's view of each picture."""

    path: Path
    views: Views
    notes: list[str]

    @property
    def origins(self) -> Sequence[Path]:
        return self.views.origins

    def from_arrays(self, found: Sequence[Array]) -> list[Array]:
        is_binary = self._check(found)
        return [_fitted(*each, is_binary) for each in zip(found, self._frames(), self.origins, strict=True)]

    def from_files(self, paths: Sequence[Path | None]) -> OnDemand:
        """Each is read once to check it, and again when it is scored."""
        files = _Files()
        is_binary = self._check(files.first(path) if path else None for path in paths)

        def read(path: Path, frame: Frame | None, origin: Path) -> Array:
            return _fitted(files.again(path), frame, origin, is_binary)

        placed = zip(paths, self._frames(), self.origins, strict=True)
        readers = (functools.partial(read, path, frame, origin) if path else None for path, frame, origin in placed)
        return OnDemand(self.path, readers)

    def _check(self, found: Iterable[Array | None]) -> bool:
        """Returns whether all are black and white, so that white is the foreground and not what is unlabelled."""
        is_binary, misshapen = True, []
        with activity(f"Reading {self.path}", len(self.origins)) as update:
            for number, mask in enumerate(found):
                if mask is not None:
                    is_binary = is_binary and is_black_and_white(mask)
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
        if self.views.are_stretched:  # Then a mask may also be as the model is fed.
            sizes.append(images.height_and_width(self.views.shapes[number], self.views.settings))
        return not any(in_proportion(mask.shape[1:], size) for size in sizes)

    def _frames(self) -> Sequence[Frame | None]:
        """A mask that is stretched keeps its size until it meets the output."""
        return [None] * len(self.origins) if self.views.are_stretched else self.views.frames(self.path, self.notes)


def _fitted(mask: Array, frame: Frame | None, origin: Path, is_binary: bool) -> Array:
    classes = (mask > 0).astype(np.uint8) if is_binary else mask
    if frame is None:
        return classes
    return frame.masks(classes, upright_size(origin) if origin.suffix.lower() in images.SUFFIXES else None)


class _Files:
    def __init__(self) -> None:
        self._digests: dict[Path, str] = {}
        self._largest = 1

    def first(self, path: Path) -> Array:
        mask = read_mask(path)
        self._digests[path], self._largest = file_digest(path), max(self._largest, mask.nbytes)
        return mask

    @functools.cached_property
    def again(self) -> Callable[[Path], Array]:
        return functools.lru_cache(_RECENT_BYTES // self._largest + 1)(self._unchanged)

    def _unchanged(self, path: Path) -> Array:
        try:
            if file_digest(path) == self._digests[path]:
                return read_mask(path)
        except OSError as error:
            raise CaseError(f"{path}: cannot be read ({error.strerror}).") from error
        raise CaseError(f"{path}: it changed while it was being run. Run it again.")
