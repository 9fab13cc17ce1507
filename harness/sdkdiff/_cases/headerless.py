"""`.raw` and `.bin` files. They say nothing about themselves, so one is read only where a single meaning fits."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sdkdiff._cases import limits
from sdkdiff._cases.files import read_bytes
from sdkdiff._cases.signature import DType, Port, kind_of
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array
from sdkdiff._worker import layout

SUFFIXES = (".raw", ".bin")
_FLOAT32 = np.dtype("<f4")
_SIGNATURES = {
    "an .npy file": rb"\x93NUMPY",
    "a zip or .npz file": rb"PK\x03\x04",
    "a picture": rb"\x89PNG\r\n|\xff\xd8\xff[\xe0\xe1]..(JFIF|Exif)|GIF8[79]a|II\*\0\x08\0\0\0",
    "a sound or video file": rb"RIFF....(WAVE|WEBP|AVI )|fLaC\0|OggS\0",
}
_NUMBERS_AS_TEXT = re.compile(rb"(\xef\xbb\xbf)?(?=.*[,;\s])[-+0-9.,;eE\s\[\]]{8,}", re.DOTALL)
_USUAL_MAGNITUDES = (1e-30, 1e30)
"""Other data taken for float32 soon has an exponent beyond these, and small integers always do."""


def read_headerless(
    path: Path,
    port: Port,
    *,
    channels_last: bool = False,
    stored_as: str | None = None,
    strict: bool = True,
    continued_in: Sequence[Path] = (),
) -> Array:
    """The file's values in `port`'s shape and type. SDKs write float32 whatever the type, so that is read too.

    `stored_as` is `native` or `float32`, if the user said. Values that do not fill the shape are returned flat
    if `strict` is off.
    """
    data = b"".join(read_bytes(part, limits.TENSOR_BYTES, "one tensor") for part in (path, *continued_in))
    declared = _FLOAT32 if port.dtype is None else port.dtype
    if kind_of(declared) == "string" or {"seq", "map"} & set(port.containers):
        raise CaseError(f"{path}: a headerless file cannot hold {port}. Use .npz or .pb.")
    _refuse_other_formats(data, declared, path)
    readings = {kind: values for kind, values in _readings(data, declared).items() if stored_as in (None, kind)}
    shapes = {kind: shape for kind, values in readings.items() if (shape := _shape(values.size, port)) is not None}
    if shapes:
        kind = _meant(data, shapes, port, path) if stored_as is None else stored_as
        return (
            to_channels_first(readings[kind], shapes[kind]) if channels_last else readings[kind].reshape(shapes[kind])
        )
    if not strict:
        return np.frombuffer(data, declared, len(data) // declared.itemsize).copy()
    if port.shape is None:
        raise CaseError(f"{path}: has no header, and its {len(data)} bytes do not settle {port}. Give --shape.")
    needed = math.prod(port.shape) * declared.itemsize
    raise CaseError(f"{path}: has {len(data)} bytes, and the model expects {needed} for {port}.")


def _refuse_other_formats(data: bytes, declared: DType, path: Path) -> None:
    found = next((name for name, start in _SIGNATURES.items() if re.match(start, data, re.DOTALL)), None)
    # Bytes are free to be anything, and wider numbers are never spelt with these few alone.
    if not found and declared.itemsize > 1 and _NUMBERS_AS_TEXT.fullmatch(data):
        found = "text"
    if found:
        raise CaseError(
            f"{path}: is {found}, not bare numbers. Give it its true extension, or save it with numpy.save."
        )


def _readings(data: bytes, declared: DType) -> dict[str, Array]:
    """What the bytes could mean, in the declared type."""
    readings = {"native": np.frombuffer(data, declared).copy()} if len(data) % declared.itemsize == 0 else {}
    if len(data) % _FLOAT32.itemsize == 0:
        floats = np.frombuffer(data, _FLOAT32)
        with np.errstate(all="ignore"):
            converted = readings["native"] if declared == _FLOAT32 else floats.astype(declared)
            if kind_of(declared) == "float" or np.array_equal(converted, floats):
                readings["float32"] = converted
    return readings


def _meant(data: bytes, shapes: dict[str, tuple[int, ...]], port: Port, path: Path) -> str:
    """Which reading the file was written for. A fixed shape vouches for a size; a dynamic one fits too much to."""
    if len(data) % _FLOAT32.itemsize:
        return "native"
    floats = np.frombuffer(data, _FLOAT32)
    is_whole = "float32" in shapes and port.dtype is not None and kind_of(port.dtype) != "float"
    if port.shape is not None or (is_whole and floats.any()):
        # Integers taken for floats are tiny fractions or NaN, so whole numbers show that floats were meant.
        return "float32" if "float32" in shapes else "native"
    usual = _are_usual(floats)
    if port.dtype in (None, _FLOAT32):
        if usual:
            return "float32"
        problem = "as float32 it holds numbers that look like another type's bytes"
    elif "native" not in shapes or (not floats.any() and shapes["native"] == shapes.get("float32")):
        return "float32"
    elif not usual or _shape(floats.size, port) is None:
        return "native"
    else:
        problem = "it may hold that type or float32"
    advice = "Give --shape, or raw_type (--raw-type) as native or float32, or save it as .npy."
    raise CaseError(f"{path}: has no header, and {port} is dynamic: {problem}. {advice}")


def _are_usual(floats: Array) -> bool:
    with np.errstate(all="ignore"):
        sizes = np.abs(floats[(floats != 0) & ~np.isinf(floats)])
        return bool(((sizes > _USUAL_MAGNITUDES[0]) & (sizes < _USUAL_MAGNITUDES[1])).all())


def _shape(count: int, port: Port) -> tuple[int, ...] | None:
    """The port's shape that holds this many values."""
    if port.dims is None:
        return None
    sizes = [-1 if isinstance(dim, str) else dim for dim in port.dims]
    if sizes.count(-1) > 1 and sizes[0] == -1:
        sizes[0] = 1
    known = abs(math.prod(sizes))
    if sizes.count(-1) == 1 and known and count and count % known == 0:
        sizes[sizes.index(-1)] = count // known
    return tuple(sizes) if -1 not in sizes and math.prod(sizes) == count else None


def to_channels_first(values: Array, shape: tuple[int, ...], ranks: tuple[int, ...] = (4,)) -> Array:
    """Flat values that are channels-last as a channels-first array of `shape`. Other ranks keep their order."""
    if len(shape) not in ranks:
        return values.reshape(shape)
    return np.ascontiguousarray(layout.to_channels_first(values.reshape(layout.channels_last_shape(shape))))
