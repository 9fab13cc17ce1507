"""ONNX values that are not plain tensors, as the named arrays that the rest of sdkdiff works on.

A value `y` becomes an array of that name. What the array cannot say goes into parts beside it:

    sequence   its tensors stacked; if their shapes differ, flat and end to end, with `y#shapes`
    map        its values in the order of its sorted keys, with `y#keys`; a sequence of maps has a row for each
    optional   its content; if it has none, an empty array, with `y#absent`
    bfloat16   float32, which holds every such number exactly
    sparse     dense
"""

from typing import Any, Dict, Iterable, List, Mapping, Sequence

import numpy as np

SHAPES, KEYS, ABSENT = PARTS = ("#shapes", "#keys", "#absent")
_NO_AXIS = -1
"""Pads the rows of `#shapes` where the tensors' ranks differ."""


def to_arrays(values: Mapping[Any, Any]) -> Dict[str, Any]:
    """Named values, as runtimes give them, as named arrays. Arrays pass through. Raises ValueError."""
    return {str(name) + part: array for name, value in values.items() for part, array in _parts(value).items()}


def to_values(arrays: Mapping[str, Any], types: Mapping[str, str]) -> Dict[str, Any]:
    """The inverse: lists, dicts and None, as runtimes take them. Raises ValueError.

    `types` is in ONNX's notation, such as `seq(tensor(float))`, and may leave out tensors.
    """
    values = dict(arrays)
    for name in (name for name in types if name in arrays):
        parts = {part: values.pop(name + part) for part in PARTS if name + part in values}
        try:
            values[name] = _value(types[name], arrays[name], parts)
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError("the arrays of {} do not make up a {}".format(name, types[name])) from error
    return values


def owner(name: str) -> str:
    """The name of the value that an array belongs to."""
    return next((name[: -len(part)] for part in PARTS if name.endswith(part)), name)


def select(arrays: Mapping[str, Any], names: Iterable[str]) -> Dict[str, Any]:
    """The arrays of the named values, parts included."""
    return {name + part: arrays[name + part] for name in names for part in ("", *PARTS) if name + part in arrays}


def _parts(value: Any) -> Dict[str, Any]:
    if value is None:
        return {"": np.zeros(0, np.float32), ABSENT: np.array(True)}
    if isinstance(value, dict):
        keys = sorted(value)
        return {"": _map_values([value[key] for key in keys]), KEYS: _tensor(keys)}
    if not isinstance(value, list) or not any(isinstance(item, (dict, np.ndarray)) for item in value):
        return {"": _tensor(value)}
    items = [_parts(item) for item in value]
    parts = _joined([item[""] for item in items])
    keys = [item[KEYS] for item in items if KEYS in item]
    if keys:
        shared = all(np.array_equal(own, keys[0]) for own in keys)
        parts[KEYS] = keys[0] if shared else np.concatenate(keys)
    return parts


def _tensor(value: Any) -> Any:
    array = np.asarray(value)
    if array.dtype.kind == "V" and array.dtype.name == "bfloat16":  # The kind is far quicker to get.
        return array.astype(np.float32)
    return array.astype(object) if array.dtype.kind == "U" else array


def _map_values(items: Sequence[Any]) -> Any:
    """Runtimes hand a map's float32 values over as Python floats, which numpy would take for float64."""
    return np.array(items, np.float32) if all(type(item) is float for item in items) else _tensor(items)


def _joined(arrays: Sequence[Any]) -> Dict[str, Any]:
    if len({array.shape for array in arrays}) == 1:
        return {"": np.stack(arrays)}
    rank = max(array.ndim for array in arrays)
    shapes = [array.shape + (_NO_AXIS,) * (rank - array.ndim) for array in arrays]
    return {"": np.concatenate([array.ravel() for array in arrays]), SHAPES: np.array(shapes, np.int64)}


def _value(kind: str, array: Any, parts: Mapping[str, Any]) -> Any:
    outer, _, inner = kind.partition("(")
    if outer == "optional":
        return None if ABSENT in parts else _value(inner, array, parts)
    if outer == "map":
        return _map(parts[KEYS], array)
    if outer != "seq":
        return array
    items = _split(array, parts[SHAPES]) if SHAPES in parts else [array[row, ...] for row in range(len(array))]
    if not (items and inner.startswith("map")):
        return items
    keys = parts[KEYS]
    if len(keys) < sum(item.size for item in items):  # They are shared.
        return [_map(keys, item) for item in items]
    return [_map(own, item) for own, item in zip(_split(keys, [item.shape for item in items]), items)]


def _map(keys: Any, array: Any) -> Dict[Any, Any]:
    if keys.shape != array.shape:
        raise ValueError
    return dict(zip(keys.tolist(), array.tolist()))


def _split(flat: Any, padded_shapes: Any) -> List[Any]:
    shapes = [[size for size in shape if size != _NO_AXIS] for shape in padded_shapes]
    ends = np.cumsum([np.prod(shape, dtype=np.int64) for shape in shapes])
    return [piece.reshape(shape) for piece, shape in zip(np.split(flat, ends[:-1]), shapes)]
