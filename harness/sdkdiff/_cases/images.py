"""Pictures as input tensors."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from sdkdiff._cases import limits
from sdkdiff._cases.files import checked_size
from sdkdiff._cases.settings import ImageSettings
from sdkdiff._cases.signature import Dim, Port, kind_of
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".ppm", ".pgm")
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "PPM")
_WHITE = 255
_QUARTER_TURNS = (5, 6, 7, 8)
"""Of EXIF's orientations."""


def read_images(path: Path, port: Port, settings: ImageSettings) -> list[Array]:
    """One for each page or frame. What the settings leave open is taken from the input's declared shape and type."""
    arrays: list[Array] = []
    for page in pages(path):
        arrays.append(_as_tensor(page, path, port, settings))
        limits.check_size(path, len(arrays) * arrays[-1].nbytes, limits.SAMPLES_BYTES, "one set of samples")
    return arrays


def _as_tensor(page: "Image", path: Path, port: Port, settings: ImageSettings) -> Array:
    """Copies fill a fixed batch."""
    dims = port.dims if port.dims is not None else ("?",) * 4
    if len(dims) not in (3, 4) or port.dtype is None or kind_of(port.dtype) not in ("float", "integer"):
        raise CaseError(f"{path}: a picture cannot feed the input {port}. Give that input as .npy files.")
    channels_last = _is_channels_last(dims, settings)
    channels, height, width = (dims[-1], dims[-3], dims[-2]) if channels_last else dims[-3:]
    order = settings.channels or ("gray" if channels == 1 else "rgb")
    picture = page.convert("L" if order == "gray" else "RGB")
    size = settings.size or _target_size(picture, height, width)
    limits.check_tensor_size(path, (3, *size), 4)
    pixels = np.asarray(_resized(picture, size, settings.resize), np.float32).reshape(*size, -1)
    values = _normalised(pixels[..., ::-1] if order == "bgr" else pixels, port, settings, path)
    values = np.ascontiguousarray(values if channels_last else values.transpose(2, 0, 1))
    if len(dims) == 4:
        batch = dims[0] if isinstance(dims[0], int) else 1
        limits.check_tensor_size(path, (batch, *values.shape), values.itemsize)
        values = values[np.newaxis].repeat(batch, axis=0)
    if not port.accepts(values.shape):
        advice = "Check --image-size, --channels and --layout."
        raise CaseError(f"{path}: becomes {list(values.shape)}, and the model expects {port}. {advice}")
    return values


def _is_channels_last(dims: Sequence[Dim], settings: ImageSettings) -> bool:
    return settings.layout == "nhwc" if settings.layout else dims[-1] in (1, 3) and dims[-3] not in (1, 3)


def height_and_width(shape: Sequence[int], settings: ImageSettings) -> tuple[int, int]:
    return (shape[-3], shape[-2]) if _is_channels_last(shape, settings) else (shape[-2], shape[-1])


def assumption(port: Port, settings: ImageSettings) -> str | None:
    """What the user should be told if the pictures' preprocessing was left to chance or looks mistaken."""
    if port.dtype is None or kind_of(port.dtype) != "float":
        return None
    if settings.mean is None and settings.scale is None:
        return "Pixels were scaled to 0..1. If the model expects something else, give --mean and --scale."
    if settings.mean and 0 < max(settings.mean) < 1:
        return "The mean is below 1, but it is subtracted from pixels of 0 to 255. Multiply it by 255 if need be."
    return None


def pages(path: Path) -> Iterator["Image"]:
    from PIL import Image, ImageOps, ImageSequence

    checked_size(path, limits.TENSOR_BYTES, "one picture")
    try:
        with Image.open(path, formats=_FORMATS) as opened:
            # A camera's JPEG may carry a preview or a depth map as a second picture.
            for page in [opened] if opened.format == "MPO" else ImageSequence.Iterator(opened):
                if page.mode == "F" or (page.mode == "I" and opened.format == "TIFF"):
                    raise CaseError(f"{path}: holds measurements, not pixels of 8 or 16 bits. Save them as .npy.")
                picture = ImageOps.exif_transpose(page)
                if picture.mode.startswith("I"):  # 16-bit grey, which Pillow would clip rather than scale.
                    picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
                yield picture if picture.mode in ("L", "RGB") else picture.convert("RGBA")
    except (OSError, ValueError, SyntaxError, TypeError, EOFError, Image.DecompressionBombError) as error:
        raise CaseError(f"{path}: cannot be read as a picture ({error}). Replace or remove it.") from error


def upright_size(path: Path) -> tuple[int, int]:
    """The height and width of a picture that was read before, without decoding it again."""
    from PIL import ExifTags, Image

    with Image.open(path, formats=_FORMATS) as opened:
        # Asked for its EXIF, a PNG that has none is decoded whole.
        turn = opened.getexif().get(ExifTags.Base.Orientation) if "exif" in opened.info else None
        return opened.size if turn in _QUARTER_TURNS else (opened.height, opened.width)


def _target_size(picture: "Image", height: Dim, width: Dim) -> tuple[int, int]:
    """A dynamic side keeps the picture's proportions."""
    if isinstance(height, int):
        return height, width if isinstance(width, int) else max(1, round(picture.width * height / picture.height))
    if isinstance(width, int):
        return max(1, round(picture.height * width / picture.width)), width
    return picture.height, picture.width


def _resized(picture: "Image", size: tuple[int, int], how: str) -> "Image":
    from PIL import Image, ImageOps

    box, method = (size[1], size[0]), Image.Resampling.BILINEAR
    if how == "crop":
        return ImageOps.fit(picture, box, method)
    return ImageOps.pad(picture, box, method) if how == "pad" else picture.resize(box, method)


def _normalised(pixels: Array, port: Port, settings: ImageSettings, path: Path) -> Array:
    assert port.dtype is not None
    is_float = kind_of(port.dtype) == "float"
    mean = settings.mean or ((128.0,) if port.dtype == np.int8 else (0.0,))
    scale = settings.scale or ((1 / _WHITE,) if is_float and settings.mean is None else (1.0,))
    for name, numbers in (("mean", mean), ("scale", scale)):
        if len(numbers) not in (1, pixels.shape[-1]):
            raise CaseError(f"{path}: has {pixels.shape[-1]} channel(s), and {name} has {len(numbers)} values.")
    values = (pixels - np.array(mean, np.float32)) * np.array(scale, np.float32)
    if not is_float:
        values = np.clip(np.rint(values), np.iinfo(port.dtype).min, np.iinfo(port.dtype).max)
    converted: Array = values.astype(port.dtype)
    return converted
