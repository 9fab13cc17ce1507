"""AIMET `.encodings` files, versions 0.4 to 2.0."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from sdkdiff._cases.case import Encoding
from sdkdiff._cases.files import read_json
from sdkdiff._core.errors import CaseError
from sdkdiff._core.textfiles import check_depth

_NEWEST_MAJOR = 2
_SECTIONS = ("activation_encodings", "param_encodings", "encodings")
_BLOCK_KEYS = ("block_size", "per_block_int_scale", "per_channel_float_scale", "compressed_bw")
_BITS = range(2, 33)
_NARROWEST_RANGE = 1e-8
_Entry = Mapping[str, Any]


def read_encodings(path: Path) -> dict[str, Encoding]:
    document = read_json(path, "Give the .encodings file that AIMET exported.")
    check_depth(document, path)
    return parse_encodings(document, path)


def parse_encodings(document: object, subject: object) -> dict[str, Encoding]:
    """Each entry is read by its own keys, since hand-edited files often keep another version's number."""
    if not isinstance(document, dict) or not any(section in document for section in _SECTIONS):
        raise CaseError(f"{subject}: has none of {', '.join(_SECTIONS)}, so it is not an AIMET encodings file.")
    major = str(document.get("version", "0")).partition(".")[0]
    if major not in map(str, range(_NEWEST_MAJOR + 1)):
        raise CaseError(
            f"{subject}: has version {document['version']}, and 0.4 to 2.0 can be read. Export one of those."
        )
    encodings = {}
    for name, entries in _entries(document, subject):
        try:
            encodings[name] = _encoding(entries)
        except KeyError as error:
            raise CaseError(f"{subject}: the encoding of {name} has no {error.args[0]}.") from error
        except (ValueError, TypeError, OverflowError) as error:
            raise CaseError(f"{subject}: the encoding of {name} cannot be used: {error}.") from error
    return encodings


def _entries(document: _Entry, subject: object) -> Iterator[tuple[str, list[_Entry]]]:
    for section in _SECTIONS:
        content = document.get(section) or {}
        if isinstance(content, list) and all(isinstance(entry, dict) and "name" in entry for entry in content):
            content = {str(entry["name"]): entry for entry in content}
        if not isinstance(content, dict):
            raise CaseError(f"{subject}: {section} must be a map by tensor name, or a list of entries with a name.")
        for name, value in content.items():
            entries = value if isinstance(value, list) else [value]
            if not all(isinstance(entry, dict) for entry in entries):
                raise CaseError(f"{subject}: the encoding of {name} must be an object or a list of them.")
            if entries:
                yield name, entries


def _encoding(entries: Sequence[_Entry]) -> Encoding:
    first = entries[0]
    if str(first.get("enc_type")).upper() in ("PER_BLOCK", "LPBQ") or any(first.get(key) for key in _BLOCK_KEYS):
        raise ValueError("it is a block encoding, and only per-tensor and per-channel ones are supported")
    if "output_dtype" in first:
        return _from_onnx_style(first)
    bits = _bits(first["bw"] if "bw" in first else first["bitwidth"])
    if str(first.get("dtype")).lower() == "float":
        return Encoding(bits, is_float=True)
    symmetric = str(first.get("is_sym", first.get("is_symmetric"))).lower() == "true"
    grids = [grid for entry in entries for grid in _grids(entry, bits, symmetric)]
    return _checked(bits, [scale for scale, _ in grids], [zero for _, zero in grids], symmetric)


def _grids(entry: _Entry, bits: int, symmetric: bool) -> list[tuple[float, int]]:
    """Scales and zero points. Old files have offsets of the wrong sign and off by one, so the range comes first."""
    if "min" in entry and "max" in entry:
        (low,), (high,) = _numbers(entry["min"]), _numbers(entry["max"])
        if low > high:
            raise ValueError(f"its min {low:g} is above its max {high:g}")
        return [_grid_of_range(min(low, 0.0), max(high, 0.0), bits, symmetric, entry.get("scale"))]
    if "scale" not in entry:
        return []
    scales = _numbers(entry["scale"])
    offsets = _one_each(_numbers(entry["offset"]), scales)
    return [(scale, abs(round(offset))) for scale, offset in zip(scales, offsets, strict=True)]


def _grid_of_range(low: float, high: float, bits: int, symmetric: bool, stated: object) -> tuple[float, int]:
    half = 1 << (bits - 1)
    if symmetric and low < 0:
        scale = max(high / (half - 1), -low / half, _NARROWEST_RANGE)
        zero_point = half
    else:
        scale = max(high - low, _NARROWEST_RANGE) / (2 * half - 1)
        zero_point = round(-low / scale)
    # Where the two agree, the stated scale has the digits that the exporter computed with.
    (exact,) = _numbers(stated or scale)
    return (exact if math.isclose(exact, scale, rel_tol=1e-5) else scale), zero_point


def _from_onnx_style(entry: _Entry) -> Encoding:
    match = re.fullmatch(r"(uint|int|b?float)([0-9]+)\w*", str(entry["output_dtype"]).lower())
    if not match:
        raise ValueError(f"{entry['output_dtype']!r} is not a type such as uint8 or int16")
    kind, bits = match[1], _bits(match[2])
    if "float" in kind:
        return Encoding(bits, is_float=True)
    if "y_scale" not in entry:
        return Encoding(bits)
    scales = _numbers(entry["y_scale"])
    zeros = [round(zero) for zero in _one_each(_numbers(entry.get("y_zero_point") or 0), scales)]
    shift = 1 << (bits - 1) if kind == "int" else 0
    return _checked(bits, scales, [zero + shift for zero in zeros], symmetric=kind == "int" and not any(zeros))


def _bits(value: Any) -> int:
    if float(value) not in _BITS:
        raise ValueError(f"its bit width is {value}, and must be from {_BITS[0]} to {_BITS[-1]}")
    return int(float(value))


def _numbers(value: Any) -> list[float]:
    items = value if isinstance(value, list) else [value]
    if any(isinstance(item, list | dict) for item in items):
        raise ValueError("it has nested scales, as block encodings do, and those are not supported")
    try:
        numbers = [float(item) for item in items]
    except (ValueError, TypeError):
        raise ValueError(f"it has {json.dumps(value)[:40]} where numbers belong") from None
    if not all(map(math.isfinite, numbers)):
        raise ValueError("it holds a number that is not finite")
    return numbers


def _one_each(values: list[float], scales: list[float]) -> list[float]:
    if len(values) not in (1, len(scales)):
        raise ValueError(f"it has {len(scales)} scales and {len(values)} offsets")
    return values * len(scales) if len(values) == 1 else values


def _checked(bits: int, scales: Sequence[float], zero_points: Sequence[int], symmetric: bool) -> Encoding:
    if not all(0 < scale < math.inf for scale in scales):
        raise ValueError("every scale must be above 0")
    if not all(0 <= zero < 1 << bits for zero in zero_points):
        raise ValueError(f"its offset puts zero outside the {bits}-bit range")
    return Encoding(bits, tuple(scales), tuple(zero_points), symmetric)


def encoding_entry(encoding: Encoding) -> dict[str, Any]:
    """An entry of version 1.0.0, without its name."""
    if encoding.is_float:
        return {"bw": encoding.bits, "dtype": "FLOAT", "enc_type": "PER_TENSOR"}
    kind = "PER_CHANNEL" if len(encoding.scales) > 1 else "PER_TENSOR"
    entry: dict[str, Any] = {"bw": encoding.bits, "dtype": "INT", "enc_type": kind, "is_sym": encoding.symmetric}
    if encoding.scales:
        entry.update(scale=list(map(float, encoding.scales)), offset=[-int(zero) for zero in encoding.zero_points])
    return entry


def encodings_text(encodings: Mapping[str, Encoding], parameters: frozenset[str]) -> str:
    """A file of version 1.0.0. `parameters` names the tensors that are weights."""
    sections: dict[str, list[_Entry]] = {"activation_encodings": [], "param_encodings": []}
    for name, encoding in sorted(encodings.items()):
        sections[_SECTIONS[name in parameters]].append({"name": name, **encoding_entry(encoding)})
    return json.dumps({"version": "1.0.0", **sections}, indent=1) + "\n"
