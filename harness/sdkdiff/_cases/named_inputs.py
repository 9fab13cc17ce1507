"""Made-up values for inputs whose name says what they must be: masks, positions, lengths and rates."""

import re

import numpy as np

from sdkdiff._cases.guessed_shapes import GuessedShapes, Shape, is_mask
from sdkdiff._cases.signature import Port, kind_of
from sdkdiff._core.outcome import Array

_SAMPLE_RATE = 16_000  # What speech models are trained at.


def named_values(port: Port, shape: Shape, number: int, shapes: GuessedShapes) -> Array | None:
    """For sample `number`. None if the name says nothing."""
    name, kind = port.name.lower(), "float" if port.dtype is None else kind_of(port.dtype)
    if is_mask(port) and kind != "string":
        kept = _kept_tokens(shape, number, pad_at_start=shapes.past > 0)
        return 1 - kept if "padding" in name else kept
    if kind == "bool" and "use_cache" in name:
        return np.full(shape, shapes.past > 0)
    if kind == "float" and len(shape) <= 1 and re.fullmatch(r"scales?|speed|temperature|length_scale", name):
        return np.ones(shape)
    if kind != "integer":
        return None
    if shape and re.fullmatch(r"(\w*_)?(position_ids|cache_position|positions)", name):
        return np.broadcast_to(shapes.past + np.arange(shape[-1]), shape)
    size = _size_named(name, shapes) if np.prod(shape[1:]) == 1 else None
    return None if size is None else np.full(shape, size)


def _size_named(name: str, shapes: GuessedShapes) -> int | None:
    if re.fullmatch(r"sr|sampl(e|ing)_rate", name):
        return _SAMPLE_RATE
    if name == "seqlens_k":  # GroupQueryAttention's: the position of the last token.
        return shapes.past + shapes.tokens - 1
    if not re.search(r"(^|_)(seq)?len(s|gths?)?$", name):
        return None
    return shapes.past if "past" in name else shapes.tokens + (shapes.past if "total" in name else 0)


def _kept_tokens(shape: Shape, number: int, *, pad_at_start: bool) -> Array:
    """All ones; after the first sample, with a quarter padded out as in a short sentence. Decoders pad the start."""
    mask = np.ones(shape)
    if number:
        mask[..., shape[-1] - shape[-1] // 4 :] = 0
    return mask[..., ::-1] if pad_at_start else mask
