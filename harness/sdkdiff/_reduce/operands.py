"""What a constant is for: a weight, which is the user's, or a shape, an axis or a bound, which is structure."""

from collections.abc import Iterator

import onnx

from sdkdiff._graph.edit import all_graphs
from sdkdiff._graph.index import GraphIndex, subgraphs

SHAPE_READERS = ("Shape", "Size", "SHAPE")
_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")

# By operator, the positions of the inputs that give its geometry.
_STRUCTURAL_INPUTS: dict[str, tuple[int, ...]] = {
    **{f"Reduce{name}": (1,) for name in _REDUCTIONS},
    **dict.fromkeys(("CumSum", "Expand", "OneHot", "Reshape", "Split", "Squeeze", "Tile", "TopK"), (1,)),
    **dict.fromkeys(("AffineGrid", "CenterCropPad", "Trilu", "Unsqueeze", "Upsample"), (1,)),
    "Col2Im": (1, 2),
    "ConstantOfShape": (0,),
    "DFT": (1, 2),
    "Loop": (0, 1),
    "MaxUnpool": (2,),
    "NonMaxSuppression": (2,),
    "Pad": (1, 3),
    "Range": (0, 1, 2),
    "Resize": (1, 2, 3),
    "Slice": (1, 2, 3, 4),
    "STFT": (1, 3),
    **dict.fromkeys(("ARG_MAX", "ARG_MIN", "BROADCAST_TO", "EXPAND_DIMS", "MIRROR_PAD", "PAD", "PADV2"), (1,)),
    **dict.fromkeys(("MEAN", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "SUM", "CUMSUM", "REVERSE_V2"), (1,)),
    **dict.fromkeys(("RESHAPE", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "TILE", "TOPK_V2", "TRANSPOSE"), (1,)),
    **dict.fromkeys(("BATCH_TO_SPACE_ND", "SLICE", "SPACE_TO_BATCH_ND", "SPLIT_V"), (1, 2)),
    **dict.fromkeys(("FILL", "SPLIT", "TRANSPOSE_CONV"), (0,)),
    "STRIDED_SLICE": (1, 2, 3),
}


def structural_tensors(graph: onnx.GraphProto) -> set[str]:
    """The tensors that are read only as shapes, axes, pads and the like, or to compute those."""
    structural: set[str] = set()
    data = {value.name for each in all_graphs(graph) for value in each.output}
    for node in _readers_first(graph):
        computes_structure = not data.intersection(node.output) and node.op_type not in SHAPE_READERS
        positions = _STRUCTURAL_INPUTS.get(node.op_type, ())
        for position, name in enumerate(node.input):
            (structural if computes_structure or position in positions else data).add(name)
    return structural - data


def _readers_first(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in reversed(graph.node):
        for inner in subgraphs(node):
            yield from _readers_first(inner)
        yield node


def shape_tensors(index: GraphIndex) -> set[str]:
    """The tensors that depend on the inputs' shapes but not on their values."""
    found: set[str] = set()
    for node, names in zip(index.nodes, index.reads, strict=True):
        varying = [name for name in names if name not in index.constants]
        if varying and (node.op_type in SHAPE_READERS or found.issuperset(varying)):
            found.update(filter(None, node.output))
    return found
