"""Pictures whose pixels are classes."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from sdkdiff._cases import arrays
from sdkdiff._cases.case import UNLABELLED_PIXEL
from sdkdiff._cases.picture_file import WHITE_16_BITS, has_wide_channels, opened
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = (".png", ".bmp", ".gif", ".tif", ".tiff", ".pgm", ".npy")
"""Not JPEG, whose compression invents classes along every edge."""
_DECORATION = re.compile(r"[_.-](masks?|labels?|seg|segmentation|gt)(?=\.\w+$)", re.IGNORECASE)
_CITYSCAPES = re.compile(r"_gt(?:Fine|Coarse)_(?:labelIds|labelTrainIds|color|instanceIds)(?=\.\w+$)")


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
