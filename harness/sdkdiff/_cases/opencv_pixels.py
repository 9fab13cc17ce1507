"""OpenCV's arithmetic on pixels, bit for bit. OpenCV itself is no dependency: its four wheels overwrite each other."""

import numpy as np

from sdkdiff._core.outcome import Array

_ONE = 1 << 11
"""The weights of 8-bit pixels are in this fixed point."""
_LUMA, _LUMA_BITS = (9798, 19235, 3735), 15


def resize_linear(pixels: Array, height: int, width: int) -> Array:
    """`cv2.resize` with INTER_LINEAR, of [height, width, channels]. It does not antialias. Exact for uint8."""
    if pixels.shape[:2] == (height, width):
        return pixels
    top, bottom, down = _neighbours(pixels.shape[0], height)
    left, right, across = _neighbours(pixels.shape[1], width)
    across[left == right] = 0  # Beyond an edge, a column is copied, while a row is blended with itself.
    weights = [1 - across[:, None], across[:, None], 1 - down[:, None, None], down[:, None, None]]
    is_exact = pixels.dtype == np.uint8
    of_left, of_right, of_top, of_bottom = (np.rint(w * _ONE).astype(np.int32) if is_exact else w for w in weights)
    upper, lower = (
        rows.take(left, axis=1) * of_left + rows.take(right, axis=1) * of_right
        for rows in (pixels[top], pixels[bottom])
    )
    if not is_exact:
        return np.asarray(upper * of_top + lower * of_bottom)
    # Each product is cut to 16 bits before the sum is rounded.
    quarters = ((upper >> 4) * of_top >> 16) + ((lower >> 4) * of_bottom >> 16)
    return np.asarray((quarters + 2) >> 2, np.uint8)


def _neighbours(old: int, new: int) -> tuple[Array, Array, Array]:
    """For each new pixel, the old ones before and after it, and how far it is from the first."""
    places = ((np.arange(new) + 0.5) * (1 / (new / old)) - 0.5).astype(np.float32)
    before = np.floor(places)
    return before.astype(int).clip(0, old - 1), (before.astype(int) + 1).clip(0, old - 1), places - before


def to_grey(pixels: Array) -> Array:
    """`cv2.cvtColor` with COLOR_RGB2GRAY, as [height, width, 1]."""
    if pixels.dtype != np.uint8:
        return np.asarray(pixels @ np.array(_LUMA, np.float32) / (1 << _LUMA_BITS))[..., None]
    return np.asarray((pixels @ np.array(_LUMA, np.int32) + (1 << _LUMA_BITS - 1)) >> _LUMA_BITS, np.uint8)[..., None]
