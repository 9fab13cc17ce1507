"""The files that TIDL writes at `debug_level` 3 and 4, and the tensors that they stand for.

Source: docs/tidl_osr_debug.md and scripts/tidl_debug_scripts in github.com/TexasInstruments/edgeai-tidl-tools.
"""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from sdkdiff._cases.files import read_limited_text

_TRACE = re.compile(
    r"(?:c7x_\d+_)?tidl_trace(?P<head>.*?)_(?P<width>\d+)x(?P<height>\d+)(?:(?P<float>_float\.bin)|\.y)", re.IGNORECASE
)
_LAYER = re.compile(r"\s*\d+\s+(?P<data_id>\d+)\s+(?P<tensor>\S.*?)\s*")
_TABLE_ENDING = "layer_info.txt"
_CONVERTED = "_netFormat"


@dataclass(frozen=True)
class Trace:
    path: Path
    subgraph: str
    """Empty in the older form of name."""
    data_id: int
    size: int
    is_float: bool


@dataclass(frozen=True)
class _Layer:
    subgraph: str
    data_id: int
    tensor: str


def parse_trace(path: Path) -> Trace | None:
    """The numbers are read from the right: a subgraph's name may end in one, and older releases give two fewer axes."""
    match = _TRACE.fullmatch(path.name)
    numbers = match and re.search(r"(\d+_)*\d+$", match["head"])
    if not match or not numbers or numbers[0].count("_") < 1:
        return None
    fields = numbers[0].split("_")
    data_id, *axes = map(int, fields[-5:] if len(fields) >= 5 else fields[-3:])
    subgraph = match["head"].rsplit("_", len(axes))[0].rstrip("0123456789").strip("_")
    return Trace(
        path, subgraph, data_id, math.prod(axes) * int(match["width"]) * int(match["height"]), bool(match["float"])
    )


def is_layer_table(path: Path) -> bool:
    return path.name.lower().endswith(_TABLE_ENDING)


def tensors_listed(tables: Sequence[Path]) -> set[str]:
    names = {layer.tensor for table in tables for layer in _layers(table)}
    return names | {name.removesuffix(_CONVERTED) for name in names}


def traces_by_tensor(traces: Iterable[Trace], tables: Sequence[Path], sizes: Mapping[str, int]) -> dict[str, Trace]:
    """`sizes` gives the number of values in each of the model's tensors. A float trace is preferred."""
    layers = [layer for table in tables for layer in _layers(table)]
    subgraphs = {layer.subgraph for layer in layers}
    found = {}
    for trace in sorted(traces, key=lambda trace: trace.is_float):
        names = {
            layer.tensor if layer.tensor in sizes else layer.tensor.removesuffix(_CONVERTED)
            for layer in layers
            if layer.data_id == trace.data_id and (layer.subgraph == trace.subgraph or trace.subgraph not in subgraphs)
        }
        fitting = [name for name in names if sizes.get(name) == trace.size]
        if len(fitting) == 1:
            found[fitting[0]] = trace
    return found


def _layers(table: Path) -> Iterator[_Layer]:
    subgraph = table.name.partition("_tidl_net")[0]
    for line in read_limited_text(table).splitlines():
        if match := _LAYER.fullmatch(line):
            yield _Layer(subgraph, int(match["data_id"]), match["tensor"])
