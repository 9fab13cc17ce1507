"""Pictures whose pixels are classes."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sdkdiff._cases import arrays, limits
from sdkdiff._cases.case import UNLABELLED_PIXEL
from sdkdiff._cases.files import checked_size
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array

SUFFIXES = (".png", ".bmp", ".gif", ".tif", ".tiff", ".pgm", ".npy")
"""Not JPEG, whose compression invents classes along every edge."""
_DECORATION = re.compile(r"[_.-](mask|label|labels|seg|gt)(?=\.\w+$)", re.IGNORECASE)


def sample_name(mask: Path) -> str:
    """The name of the sample that a mask belongs to."""
    return _DECORATION.sub("", mask.as_posix())


def read_mask(path: Path) -> Array:
    """As [1, height, width]."""
    if path.suffix.lower() == ".npy":
        return as_masks(arrays.read_npy(path), path)
    from PIL import Image, ImageOps

    checked_size(path, limits.TENSOR_BYTES, "one picture")
    try:
        with Image.open(path) as opened:
            picture = ImageOps.exif_transpose(opened)
            pixels = np.asarray(picture.convert("RGB") if len(picture.getbands()) > 1 else picture)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise CaseError(f"{path}: cannot be read as a picture ({error}). Replace or remove it.") from error
    if pixels.ndim == 3 and (pixels != pixels[..., :1]).any():
        raise CaseError(
            f"{path}: has colours, which do not tell the classes' numbers. Save it in grey or with a palette."
        )
    return as_masks(pixels[..., 0] if pixels.ndim == 3 else pixels, path)


def as_masks(array: Array, subject: object) -> Array:
    """As [masks, height, width]. A negative class, such as PyTorch's -100, is unlabelled."""
    if array.ndim < 2 or not array.size or array.dtype.kind not in "biuf" or not np.array_equal(array, np.rint(array)):
        raise CaseError(f"{subject}: is not a mask. It needs a height and a width, and whole numbers for classes.")
    plane = array[..., 0] if array.ndim > 2 and array.shape[-1] == 1 else array
    whole = plane.reshape(-1, *plane.shape[-2:]).astype(np.int64)
    whole[whole < 0] = UNLABELLED_PIXEL
    return whole.astype(np.min_scalar_type(whole.max()))


def with_white_as_foreground(masks: Sequence[Array | None]) -> list[Array | None]:
    """If all are black and white. Otherwise white marks what is unlabelled."""
    if all(np.isin(mask, (0, UNLABELLED_PIXEL)).all() for mask in masks if mask is not None):
        return [None if mask is None else (mask > 0).astype(np.uint8) for mask in masks]
    return list(masks)
