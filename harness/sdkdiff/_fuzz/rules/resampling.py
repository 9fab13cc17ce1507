"""Operators that change the extent of an image: Pad, Resize and GridSample."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sdkdiff._fuzz.draft import F32, ModelDraft, Operand, Tensor, Unfit, ints
from sdkdiff._fuzz.rules.operands import scalar

_TRANSFORMS = ("asymmetric", "align_corners", "pytorch_half_pixel", "tf_crop_and_resize")
_TIE_MARGIN = 1e-3


def pad(d: ModelDraft, x: Tensor) -> Tensor:
    modes = ("reflect", "edge", "wrap") if d.opset >= 19 else ("reflect", "edge")
    mode = d.choose("mode", d.dice.choice((None, "constant")), *modes)
    constant = mode in (None, "constant")
    axes = list(range(2 if x.rank > 2 and d.choose("axes", "spatial", "all") == "spatial" else 0, x.rank))
    amounts = d.choose("amounts", "even", "uneven", "none", *(["cropping"] if constant else []))
    width = d.dice.randint(1, 2)
    before, after = [0] * x.rank, [0] * x.rank
    for axis in axes:
        most = 3 if constant or mode == "edge" else min(3, x.shape[axis] - 1)
        least = -((x.shape[axis] - 1) // 2) if amounts == "cropping" else 0
        if amounts != "none":
            before[axis], after[axis] = (
                min(width, most) if amounts == "even" else d.dice.randint(least, most) for _ in range(2)
            )
    result = x.shaped([size + a + b for size, a, b in zip(x.shape, before, after, strict=True)])
    value = d.choose("value", d.dice.choice((None, 0)), 1, -1 if x.dtype.kind in "fi" else 0) if constant else None
    operands: list[Operand] = [x, ints(before + after), None if value is None else scalar(x, value)]
    if d.opset >= 18 and d.flag("axes input"):
        d.dice.shuffle(axes)
        operands[1] = ints([side[axis] for side in (before, after) for axis in axes])
        operands.append(ints([d.spell_axis(axis, x.rank) for axis in axes]))
    return d.emit("Pad", operands, result.including(value or 0) if constant else result, mode=mode)


def resize(d: ModelDraft, x: Tensor) -> Tensor:
    smooth = ["linear"] if x.is_float and x.rank > 3 else []
    if x.rank == 4 and x.dtype == F32:
        smooth.append("cubic")
    mode = d.choose("mode", d.dice.choice(("nearest", *smooth[:1])), "nearest", *smooth)
    transforms = (*_TRANSFORMS, "half_pixel_symmetric") if d.opset > 18 else _TRANSFORMS
    transform = d.choose("coordinate_transformation_mode", None, *transforms)
    axes = [1, 2] if x.rank == 4 and mode != "cubic" and d.chance(0.1) else list(range(min(2, x.rank - 1), x.rank))
    factor = d.choose("factor", 2.0, 0.5, 1.0, 1.5, 3.0, 0.75, 1.7, 0.6, 4.0)
    scales = [1.0] * x.rank
    for axis in axes:
        scales[axis] = float(
            np.float32(max(factor if d.chance(0.8) else d.dice.choice((1, 2, 0.5)), 1 / x.shape[axis]))
        )
    sizes = [max(math.floor(size * scale), 1) for size, scale in zip(x.shape, scales, strict=True)]
    inexact = [size * scale for size, scale in zip(x.shape, scales, strict=True) if not (size * scale).is_integer()]
    # The text leaves open whether these transforms use the output's length before or after it is rounded down.
    by_size = d.chance(0.5) or bool(inexact and transform in _TRANSFORMS[1:])
    if any(abs(length - round(length)) < _TIE_MARGIN for length in inexact) or by_size:
        by_size, scales = True, [new / old for new, old in zip(sizes, x.shape, strict=True)]
    attributes = _resize_attributes(d, mode, transform)
    roi = None
    if transform == "tf_crop_and_resize":
        if mode == "nearest" or any(sizes[axis] == x.shape[axis] for axis in axes):
            raise Unfit
        end = d.choose("roi end", 0.83, 1.37)
        roi = [0.11 * (axis in axes) for axis in range(x.rank)] + [end if axis in axes else 1 for axis in range(x.rank)]
    if mode == "nearest" and any(_has_tie(x.shape[a], sizes[a], scales[a], attributes) for a in axes):
        raise Unfit
    if not (roi is None and d.has("axes") and d.flag("axes")):
        axes = list(range(x.rank))
    else:
        attributes["axes"] = axes
    nothing = np.zeros(0, F32) if d.opset < 13 else None
    operands = [
        x,
        nothing if roi is None else np.array(roi, F32),
        nothing if by_size else np.array([scales[axis] for axis in axes], F32),
        ints([sizes[axis] for axis in axes]) if by_size else None,
    ]
    result = x.shaped(sizes) if mode == "nearest" else x.shaped(sizes).computed(-x.peak - 0.1, x.peak + 0.1)
    return d.emit("Resize", operands, result, **attributes)


def _resize_attributes(d: ModelDraft, mode: str, transform: str | None) -> dict[str, Any]:
    attributes: dict[str, Any] = {"mode": mode, "coordinate_transformation_mode": transform}
    if mode == "nearest":
        attributes["nearest_mode"] = d.choose("nearest_mode", None, "floor", "ceil", "round_prefer_ceil")
    elif transform == "tf_crop_and_resize":
        attributes["extrapolation_value"] = d.choose("extrapolation_value", None, 0.5)
    elif d.has("antialias"):
        attributes["antialias"] = d.choose("antialias", None, 1)
    if mode == "cubic":
        attributes["cubic_coeff_a"] = d.choose("cubic_coeff_a", None, -0.5)
        attributes["exclude_outside"] = d.choose("exclude_outside", None, 1)
    return attributes


def _has_tie(old: int, new: int, scale: float, attributes: dict[str, Any]) -> bool:
    """Whether float rounding could decide which pixel is nearest. With a power of two nothing is rounded."""
    transform = attributes["coordinate_transformation_mode"]
    if transform == "align_corners":
        scale = (new - 1) / (old - 1) if min(old, new) > 1 else 1
    if math.log2(scale).is_integer() and (transform != "half_pixel_symmetric" or old * scale == new):
        return False
    at = np.arange(new)
    source = at / scale if transform in ("asymmetric", "align_corners") else (at + 0.5) / scale - 0.5
    if transform == "half_pixel_symmetric":
        source += old / 2 * (1 - new / (old * scale))
    shifted = source + (0 if attributes["nearest_mode"] in ("floor", "ceil") else 0.5)
    return bool(np.any((np.abs(shifted - np.round(shifted)) < _TIE_MARGIN) & (source != 0)))


def grid_sample(d: ModelDraft, x: Tensor) -> Tensor:
    modes: Sequence[str] = ("linear", "cubic") if d.opset >= 20 else ("bilinear", "bicubic")
    height, width = d.dice.randint(1, 5), d.dice.randint(1, 5)
    if min(x.shape[2:]) < 2:
        raise Unfit
    grid = d.random_constant((x.shape[0], height, width, 2), F32, -1.2, 1.2)
    return d.emit(
        "GridSample",
        [x, grid],
        x.shaped([*x.shape[:2], height, width]).computed(-x.peak, x.peak),
        mode=d.choose("mode", *modes),
        padding_mode=d.choose("padding_mode", None, "border", "reflection"),
        align_corners=d.choose("align_corners", None, 1),
    )
