"""Pictures as input tensors."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sdkdiff._cases import limits, opencv_pixels
from sdkdiff._cases.picture_file import WHITE, Picture, pages
from sdkdiff._cases.resizing import LETTERBOX_GREY, Resizing
from sdkdiff._cases.signature import Dim, Port, kind_of
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array
from sdkdiff._core.settings import UserSettings

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".ppm", ".pgm")
SCALED_BY_DEFAULT = "Pixels were scaled to 0..1. If the model expects something else, give --mean and --scale."
_GREY, _WITH_ALPHA = 1, 4
"""Numbers of channels."""
_BRIGHTEST_OF_12_BITS = 4095


def read_images(path: Path, port: Port, settings: UserSettings, notes: list[str]) -> list[Array]:
    """One for each page or frame. What the settings leave open is taken from the input's declared shape and type."""
    arrays: list[Array] = []
    for page in pages(path):
        arrays.append(_as_tensor(page, path, port, settings, notes))
        limits.check_size(path, len(arrays) * arrays[-1].nbytes, limits.SAMPLES_BYTES, "one set of samples")
    return arrays


def _as_tensor(picture: Picture, path: Path, port: Port, settings: UserSettings, notes: list[str]) -> Array:
    """Copies fill a fixed batch."""
    dims = port.dims if port.dims is not None else ("?",) * 4
    if len(dims) not in (3, 4) or port.dtype is None or kind_of(port.dtype) not in ("float", "integer"):
        raise CaseError(f"{path}: a picture cannot feed the input {port}. Give that input as .npy files.")
    channels_last = _is_channels_last(dims, settings)
    channels, height, width = (dims[-1], dims[-3], dims[-2]) if channels_last else dims[-3:]
    if picture.has_cut_outs and channels != _WITH_ALPHA:
        if settings.interpolation == "opencv":
            notes.append("The pictures' transparency was ignored, as cv2.imread ignores it.")
        else:
            notes.append("Transparent pictures were laid on white, or on black where they are light themselves.")
            picture = picture.flattened()
    size = settings.image_size or _target_size(picture.planes[0], height, width)
    limits.check_tensor_size(path, (3, *size), 4)
    pixels = _resized(picture, size, channels, settings, path)
    notes.extend(_assumptions(port.dtype, settings, picture.white))
    values = _normalised(pixels, picture.white, port.dtype, settings, path)
    values = np.ascontiguousarray(values if channels_last else values.transpose(2, 0, 1))
    if len(dims) == 4:
        batch = dims[0] if isinstance(dims[0], int) else 1
        limits.check_tensor_size(path, (batch, *values.shape), values.itemsize)
        values = values[np.newaxis].repeat(batch, axis=0)
    if not port.accepts(values.shape):
        advice = "Check --image-size, --channels and --layout."
        raise CaseError(f"{path}: becomes {list(values.shape)}, and the model expects {port}. {advice}")
    return values


def _is_channels_last(dims: Sequence[Dim], settings: UserSettings) -> bool:
    if settings.layout:
        return settings.layout == "nhwc"
    if dims[-3] in (1, 3):
        return False
    return dims[-1] in (1, 3) or dims[-1] == _WITH_ALPHA != dims[-3]


def height_and_width(shape: Sequence[int], settings: UserSettings) -> tuple[int, int]:
    return (shape[-3], shape[-2]) if _is_channels_last(shape, settings) else (shape[-2], shape[-1])


def _assumptions(dtype: np.dtype[Any], settings: UserSettings, white: int) -> Iterator[str]:
    """What the user should be told if the pictures' preprocessing was left to chance or looks mistaken."""
    is_float, is_given = kind_of(dtype) == "float", settings.mean or settings.scale
    if is_float and not is_given:
        yield SCALED_BY_DEFAULT
    if is_float and settings.mean and 0 < max(settings.mean) < 1:
        yield f"The mean is below 1, but is subtracted from pixels of 0 to {white}. Multiply it by {white} if need be."
    if white > WHITE and is_given:
        yield f"The mean and scale were applied to 16-bit pictures, whose pixels run from 0 to {white}."
    elif white > WHITE and dtype.itemsize == 1:
        yield "16-bit pictures were scaled to the input's 8 bits."


def _target_size(picture: "Image", height: Dim, width: Dim) -> tuple[int, int]:
    """A dynamic side keeps the picture's proportions."""
    if isinstance(height, int):
        return height, width if isinstance(width, int) else max(1, round(picture.width * height / picture.height))
    if isinstance(width, int):
        return max(1, round(picture.height * width / picture.width)), width
    return picture.height, picture.width


def _resized(picture: Picture, size: tuple[int, int], channels: Dim, settings: UserSettings, path: Path) -> Array:
    """As [height, width, channels], in the model's order."""
    resizing, own_size = Resizing.of(settings), picture.planes[0].size[::-1]
    order = settings.channels or ("gray" if channels == _GREY else "rgb")
    if order == "gray" and resizing.interpolation == "opencv":  # In RKNN's order.
        part = opencv_pixels.to_grey(resizing.visible_part(picture.in_colour(), size, path))
    else:
        part = resizing.visible_part(picture.in_grey() if order == "gray" else picture.in_colour(), size, path)
    colour = settings.pad_colour or (LETTERBOX_GREY if resizing.way == "letterbox" else 0,)
    if len(colour) not in (1, part.shape[-1]):
        raise CaseError(f"{path}: has {part.shape[-1]} channel(s), and pad_colour has {len(colour)} values.")
    part = part[..., ::-1] if order == "bgr" else part
    pixels = resizing.padded(part, own_size, size, np.multiply(colour, picture.white / WHITE))
    if channels != _WITH_ALPHA:
        return pixels
    opacity = resizing.visible_part([picture.opacity()], size, path)
    return np.dstack([pixels, resizing.padded(opacity, own_size, size, 0)])


def _normalised(pixels: Array, white: int, dtype: np.dtype[Any], settings: UserSettings, path: Path) -> Array:
    is_float = kind_of(dtype) == "float"
    if white > WHITE and not is_float and not (settings.mean or settings.scale):
        pixels = _fitted(pixels, white, dtype, path)
    scale = settings.scale or ((1 / white,) if is_float and settings.mean is None else (1.0,))
    mean = settings.mean or ((128.0,) if dtype == np.int8 else (0.0,))
    if dtype == np.int8 and white > WHITE and not settings.mean:
        mean = tuple(128 / (factor or 1) for factor in scale)  # The middle of the scaled range, whatever its bits.
    for name, numbers in (("mean", mean), ("scale", scale)):
        if len(numbers) not in (1, pixels.shape[-1]):
            raise CaseError(f"{path}: has {pixels.shape[-1]} channel(s), and {name} has {len(numbers)} values.")
    values = (pixels - np.array(mean, np.float32)) * np.array(scale, np.float32)
    if not is_float:
        values = np.clip(np.rint(values), np.iinfo(dtype).min, np.iinfo(dtype).max)
    converted: Array = values.astype(dtype)
    return converted


def _fitted(pixels: Array, white: int, dtype: np.dtype[Any], path: Path) -> Array:
    """Sixteen bits for an integer input. Cameras store 10 or 12 in them, and the file does not say how many."""
    brightest = round(float(pixels.max()))
    is_lost = 0 < brightest <= _BRIGHTEST_OF_12_BITS if dtype.itemsize == 1 else brightest > np.iinfo(dtype).max
    if is_lost:
        raise CaseError(
            f"{path}: has 16-bit pixels of up to {brightest}, and most of what they show would be lost in an input "
            f"of {dtype}. Say how they fit with --mean and --scale, such as --scale 1/4 for 10 bits in 8."
        )
    return pixels * (WHITE / white) if dtype.itemsize == 1 else pixels
