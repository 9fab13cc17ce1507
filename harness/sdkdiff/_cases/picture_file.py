"""Decoding pictures, with all their bits and their transparency."""

import contextlib
import re
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from sdkdiff._cases import limits
from sdkdiff._cases.files import checked_size
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array

if TYPE_CHECKING:
    from PIL.Image import Image
    from PIL.ImageFile import ImageFile

WHITE, WHITE_16_BITS = 255, 65535
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "PPM")
_LUMA = (0.299, 0.587, 0.114)
_LIGHT = 0.75
"""As a share of white. A drawing that is lighter would be lost on a white ground."""
_WIDE_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")
_OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
QUARTER_TURNS = (5, 6, 7, 8)
"""Of EXIF's orientations."""


@dataclass(frozen=True)
class Picture:
    """Pillow has no colour mode of 16 bits, so such a picture is one image of floats for each channel."""

    planes: tuple["Image", ...]
    alpha: "Image | None" = None

    @property
    def white(self) -> int:
        return WHITE_16_BITS if self.planes[0].mode == "F" else WHITE

    def in_grey(self) -> tuple["Image", ...]:
        if len(self.planes) == 1:
            return self.planes if self.white > WHITE else (self.planes[0].convert("L"),)
        return (_floats(sum(share * np.asarray(plane) for share, plane in zip(_LUMA, self.planes, strict=True))),)

    def in_colour(self) -> tuple["Image", ...]:
        if self.white == WHITE:
            return (self.planes[0].convert("RGB"),)
        return self.planes * 3 if len(self.planes) == 1 else self.planes

    def opacity(self) -> "Image":
        from PIL import Image

        return self.alpha or Image.new("F" if self.white > WHITE else "L", self.planes[0].size, self.white)

    @property
    def has_cut_outs(self) -> bool:
        """Some programs write an alpha of all zeros and mean nothing by it."""
        return self.alpha is not None and len(set(self.alpha.getextrema())) > 1

    def flattened(self) -> "Picture":
        """As a viewer shows it, on a ground that it stands out from."""
        from PIL import Image

        if not self.has_cut_outs:
            return Picture(self.planes)
        share = np.asarray(self.alpha, np.float32) / self.white
        is_light = np.average(np.asarray(self.in_grey()[0]), weights=share) > _LIGHT * self.white
        if self.white == WHITE:
            ground = Image.new(self.planes[0].mode, self.planes[0].size, "black" if is_light else "white")
            return Picture((Image.composite(self.planes[0], ground, self.opacity()),))
        behind = (1 - share) * (0 if is_light else self.white)
        return Picture(tuple(_floats(np.asarray(plane) * share + behind) for plane in self.planes))

    def for_display(self) -> "Image":
        """In RGB. Sixteen bits are stretched, since most such pictures use only the lowest."""
        from PIL import Image

        planes = self.flattened().in_colour()
        if self.white == WHITE:
            return planes[0]
        pixels = np.dstack([np.asarray(plane) for plane in planes])
        return Image.fromarray((pixels * (WHITE / max(pixels.max(), 1))).astype(np.uint8))


@contextlib.contextmanager
def opened(path: Path) -> Iterator["ImageFile"]:
    """Not yet decoded, and within the limits. What goes wrong in the block becomes a CaseError."""
    from PIL import Image

    checked_size(path, limits.TENSOR_BYTES, "one picture")
    # Pillow's own limit, which has no setting but this, is below a phone's photograph.
    if Image.MAX_IMAGE_PIXELS and Image.MAX_IMAGE_PIXELS < limits.PIXELS:
        Image.MAX_IMAGE_PIXELS = limits.PIXELS
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
    try:
        with Image.open(path, formats=_FORMATS) as file:
            _check_pixels(file, path)
            yield file
    except Image.DecompressionBombError as error:
        raise _too_many_pixels(path) from error
    except (OSError, ValueError, SyntaxError, TypeError, EOFError) as error:
        raise CaseError(f"{path}: cannot be read as a picture ({error}). Replace or remove it.") from error


def pages(path: Path) -> Iterator[Picture]:
    """Upright."""
    with opened(path) as file:
        # A camera's JPEG may carry a preview or a depth map as a second picture.
        count = 1 if file.format == "MPO" else getattr(file, "n_frames", 1)
        if count * file.width * file.height > limits.PIXELS_OF_ALL_PAGES:
            raise CaseError(
                f"{path}: has {count:,} pages of {file.width}x{file.height}, and the limit for one file is "
                f"{limits.PIXELS_OF_ALL_PAGES:,} pixels. Save the pages that you need as files of their own."
            )
        for number in range(count):
            file.seek(number)
            _check_pixels(file, path)
            yield _decoded(file, path)


def has_wide_channels(file: "ImageFile") -> bool:
    """Several of 16 bits, of which Pillow keeps only the high bytes."""
    from PIL import ExifTags

    if file.format == "PPM":
        is_wide = any(isinstance(tile.args, tuple) and tile.args[-1] > WHITE for tile in file.tile)
    elif file.format == "TIFF":
        is_wide = 16 in np.ravel(file.getexif().get(ExifTags.Base.BitsPerSample, ()))
    else:
        is_wide = any(";16B" in str(tile.args) for tile in file.tile)
    return is_wide and len(file.getbands()) > 1


def upright_size(path: Path) -> tuple[int, int]:
    """The height and width of a picture, without decoding it."""
    with opened(path) as file:
        return file.size if _orientation(file) in QUARTER_TURNS else (file.height, file.width)


def orientation(path: Path) -> int:
    """EXIF's, where 1 is upright."""
    with opened(path) as file:
        return _orientation(file)


def _orientation(file: "ImageFile") -> int:
    from PIL import ExifTags

    # Asked for its EXIF, a PNG that has none is decoded whole.
    turn = file.getexif().get(ExifTags.Base.Orientation) if "exif" in file.info else None
    return turn if isinstance(turn, int) and 1 <= turn <= max(QUARTER_TURNS) else 1


def _check_pixels(file: "ImageFile", path: Path) -> None:
    if file.width * file.height > limits.PIXELS:
        raise _too_many_pixels(path)


def _too_many_pixels(path: Path) -> CaseError:
    return CaseError(f"{path}: has more pixels than the limit of {limits.PIXELS:,} for one picture. Scale it down.")


def _decoded(file: "ImageFile", path: Path) -> Picture:
    from PIL import ImageOps

    if file.mode == "F" or (file.mode == "I" and file.format == "TIFF"):
        raise CaseError(f"{path}: holds measurements, not pixels of 8 or 16 bits. Save them as .npy.")
    low_bytes = _low_bytes(path, file.tell()) if has_wide_channels(file) else None
    image = ImageOps.exif_transpose(file)
    if low_bytes is not None:
        red, green, blue, *alpha = map(_floats, np.moveaxis(np.asarray(image, np.uint16) << 8 | low_bytes, -1, 0))
        return Picture((red, green, blue), *alpha)
    if image.mode.startswith("I"):
        return Picture((_floats(np.asarray(image)),))
    if image.has_transparency_data:
        image = image.convert("RGBA")
        return Picture((image.convert("RGB"),), image.getchannel("A"))
    return Picture((image if image.mode in ("L", "RGB") else image.convert("RGB"),))


def _low_bytes(path: Path, page: int) -> Array:
    """Told that the bytes are in the other order, Pillow keeps the low ones."""
    from PIL import ExifTags, ImageOps

    with opened(path) as file:
        file.seek(page)
        is_planar = file.format == "TIFF" and file.getexif().get(ExifTags.Base.PlanarConfiguration, 1) != 1
        for at, tile in enumerate(file.tile):
            layout, *rest = tile.args if isinstance(tile.args, tuple) else (tile.args,)
            if is_planar or not (match := _WIDE_COLOUR.fullmatch(str(layout))):
                raise CaseError(
                    f"{path}: has channels of 16 bits in a form that cannot be read whole. "
                    "Save it as a PNG in grey, RGB or RGBA, or as .npy."
                )
            file.tile[at] = tile._replace(args=(match[1] + _OTHER_BYTE[match[2]], *rest))
        return np.asarray(ImageOps.exif_transpose(file))


def _floats(values: object) -> "Image":
    from PIL import Image

    return Image.fromarray(np.asarray(values, np.float32))
