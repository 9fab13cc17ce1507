"""Where a picture lands in the model's input. Its pixels, its boxes and its masks all go by this one answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sdkdiff._cases import limits, opencv_pixels
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array
from sdkdiff._core.settings import UserSettings

if TYPE_CHECKING:
    from PIL.Image import Image

LETTERBOX_GREY = 114
PADDED = ("pad", "letterbox")


class Place(NamedTuple):
    """Of the whole picture, in the input's pixels. It reaches outside the input where it is cropped."""

    left: float
    top: float
    width: float
    height: float


@dataclass(frozen=True)
class Resizing:
    way: str = "stretch"
    interpolation: str = "bilinear"
    crop_from: tuple[int, ...] = ()
    """The shorter side, or the height and the width."""

    @classmethod
    def of(cls, settings: UserSettings) -> "Resizing":
        way = "crop" if settings.crop_from and "resize" not in settings.given else settings.resize
        return cls(way, settings.interpolation, (settings.crop_from or ()) if way == "crop" else ())

    @property
    def _is_fractional(self) -> bool:
        """Pillow can resize a part of a picture whose edges lie between pixels."""
        return self.way == "crop" and not self.crop_from and self.interpolation != "opencv"

    def place(self, picture: Sequence[float], size: Sequence[int]) -> Place:
        """Each is a height and a width. Every way rounds as the library does that its users know it from."""
        (height, width), (rows, columns) = picture, size
        if self.way == "stretch":
            return Place(0, 0, columns, rows)
        scale = (max if self.way == "crop" else min)(rows / height, columns / width)
        if self._is_fractional:
            return Place((columns - width * scale) / 2, (rows - height * scale) / 2, width * scale, height * scale)
        tall, wide = max(round(height * scale), 1), max(round(width * scale), 1)
        if self.way == "letterbox":  # Ultralytics
            return Place((columns - wide) // 2, (rows - tall) // 2, wide, tall)
        if self.way == "pad":  # Pillow's ImageOps.pad
            tall = max(min(round(height / width * columns), rows), 1)
            wide = max(min(round(width / height * rows), columns), 1)
        elif len(self.crop_from) == 1:  # torchvision's Resize and CenterCrop
            tall, wide = (int(self.crop_from[0] * side / min(picture)) for side in picture)
        elif self.crop_from:
            tall, wide = self.crop_from
        return Place(round((columns - wide) / 2), round((rows - tall) / 2), wide, tall)

    def visible_part(self, planes: Sequence["Image"], size: tuple[int, int], subject: object) -> Array:
        """As [height, width, channels], in the picture's own type. It is smaller than `size` if it is to be padded."""
        from PIL import Image, ImageOps

        if self._is_fractional:
            how = Image.Resampling[self.interpolation.upper()]
            return np.dstack([np.asarray(ImageOps.fit(plane, size[::-1], how)) for plane in planes])
        left, top, wide, tall = map(int, self.place(planes[0].size[::-1], size))
        if self.crop_from and (tall < size[0] or wide < size[1]):
            raise CaseError(
                f"{subject}: is resized to {tall}x{wide}, from which {size[0]}x{size[1]} cannot be cropped. "
                "Raise --crop-from, or give --image-size."
            )
        limits.check_tensor_size(subject, (3, tall, wide), 4)
        if self.interpolation == "opencv":
            whole = opencv_pixels.resize_linear(np.dstack([np.asarray(plane) for plane in planes]), tall, wide)
        else:
            how = Image.Resampling[self.interpolation.upper()]
            whole = np.dstack([np.asarray(plane.resize((wide, tall), how)) for plane in planes])
        return whole[max(-top, 0) :, max(-left, 0) :][: size[0], : size[1]]

    def padded(self, part: Array, picture: Sequence[int], size: tuple[int, int], colour: Array | float) -> Array:
        """The `visible_part` in its place, as float32."""
        if part.shape[:2] == size:
            return part.astype(np.float32)
        left, top, wide, tall = map(int, self.place(picture, size))
        pixels = np.full((*size, part.shape[-1]), colour, np.float32)
        pixels[top : top + tall, left : left + wide] = part
        return pixels
