"""Channels first (NCHW, as ONNX's convolutions want) against channels last (NHWC, as TFLite and SNPE do)."""

from typing import Any, Dict, Iterable, List, Optional, Sequence

import numpy as np

_CHANNELS_FIRST_OPS = frozenset(
    [
        "AveragePool",
        "BatchNormalization",
        "Conv",
        "ConvInteger",
        "ConvTranspose",
        "DepthToSpace",
        "GlobalAveragePool",
        "GlobalMaxPool",
        "InstanceNormalization",
        "LRN",
        "MaxPool",
        "QLinearConv",
        "SpaceToDepth",
    ]
)
_REORDERING_OPS = frozenset(["Flatten", "Gemm", "MatMul", "Reshape", "Shape", "Squeeze", "Transpose", "Unsqueeze"])
_RANK_CHANGING_OPS = frozenset(["ArgMax", "ArgMin", "Einsum", "Gather", "GatherND", "GRU", "LSTM", "OneHot", "RNN"])
IMAGE_RANKS = (3, 4, 5)


def to_channels_last(array: Any) -> Any:
    return np.moveaxis(array, 1, -1)


def to_channels_first(array: Any) -> Any:
    return np.moveaxis(array, -1, 1)


def channels_last_shape(shape: Sequence[Any]) -> List[Any]:
    return [shape[0], *shape[2:], shape[1]]


def fits(shape: Sequence[int], wanted: Optional[Sequence[Optional[int]]]) -> bool:
    """In `wanted`, None and -1 stand for any size."""
    if wanted is None:
        return True
    return len(shape) == len(wanted) and all(want in (None, -1, size) for size, want in zip(shape, wanted))


def is_channels_first(nodes: List[Dict[str, Any]], tensor: str, known: Iterable[str] = ()) -> bool:
    """It is joined to a convolution or the like, or to one of `known`, with no Transpose or Reshape in between."""
    touching: Dict[str, List[Dict[str, Any]]] = {}
    for node in nodes:
        for name in node["inputs"] + node["outputs"]:
            touching.setdefault(name, []).append(node)
    seen, pending = {tensor}, [tensor]
    while pending:
        for node in touching.get(pending.pop(), ()):
            if node["op_type"] in _CHANNELS_FIRST_OPS:
                return True
            if node["op_type"] not in _REORDERING_OPS:
                fresh = set(node["inputs"] + node["outputs"]) - seen
                seen |= fresh
                pending.extend(fresh)
    return not seen.isdisjoint(known)


def moved_to_channels_last(nodes: List[Dict[str, Any]], input_ranks: Dict[str, int]) -> Dict[str, Optional[int]]:
    """The tensors that a converter such as SNPE's holds channels last, provided that they have the rank given.

    It turns every input of three to five axes, and the result of every convolution or the like, whose rank is given as
    None. Other operators pass their input's layout on, but for those that rearrange axes, which work in the model's.
    """
    moved: Dict[str, Optional[int]] = {name: rank for name, rank in input_ranks.items() if rank in IMAGE_RANKS}
    for node in nodes:
        ranks = [moved[name] for name in node["inputs"] if name in moved]
        drops_axes = node["op_type"] in _RANK_CHANGING_OPS or node["attributes"].get("keepdims") == 0
        if node["op_type"] in _CHANNELS_FIRST_OPS:
            moved.update(dict.fromkeys(node["outputs"]))
        elif ranks and node["op_type"] not in _REORDERING_OPS and not drops_axes:
            moved.update(dict.fromkeys(node["outputs"], ranks[0]))
    return moved
