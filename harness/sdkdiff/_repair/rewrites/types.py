"""The same values in another element type."""

import numpy as np
import onnx

from sdkdiff._graph.edit import is_standard
from sdkdiff._graph.qdq_groups import QUANTISERS
from sdkdiff._repair.rewrite import Price, Site, require, rewrite
from sdkdiff._repair.rewrites._operators import cast

_WIDER = {"float16": "float32", "bool": "int32", "int8": "int32", "uint8": "int32", "int16": "int32", "int32": "int64"}
_EXACT_IN_FLOAT = ("bool", "int8", "uint8", "int16", "uint16")
_KEEP_THEIR_VALUES = (
    "Abs",
    "ArgMax",
    "ArgMin",
    "Clip",
    "Concat",
    "Equal",
    "Expand",
    "Flatten",
    "Gather",
    "GatherElements",
    "GatherND",
    "Greater",
    "Less",
    "Max",
    "MaxPool",
    "Min",
    "Pad",
    "ReduceMax",
    "ReduceMin",
    "Relu",
    "Reshape",
    "Slice",
    "Split",
    "Squeeze",
    "Tile",
    "Transpose",
    "Unsqueeze",
)
_CHANGE_THE_TYPE = ("Cast", "CastLike", "Identity", "Shape", "Size", "BitShift", "ConstantOfShape", *QUANTISERS)


@rewrite("wider-type", price=Price.ARITHMETIC)
def wider_type(site: Site) -> list[str]:
    """A node on float16 or on narrow integers runs in the next wider type, between Casts."""
    require(site.node.input and site.node.op_type not in _CHANGE_THE_TYPE)
    name = site.dtype(site.node.input[site.node.op_type == "Where"]).name
    require(name in _WIDER)
    return _computed_in(site, _WIDER[name])


@rewrite("integers-as-floats", *_KEEP_THEIR_VALUES, price=Price.FLOAT)
def integers_as_floats(site: Site) -> list[str]:
    """A node that only moves or compares narrow integers runs in float32, which holds each of them."""
    require(site.dtype(site.node.input[0]).name in _EXACT_IN_FLOAT)
    return _computed_in(site, "float32")


@rewrite("cast-in-steps", "Cast", "CastLike")
def cast_in_steps(site: Site) -> str:
    """A Cast goes by way of a type that loses nothing, or is told how to round and what is true."""
    x = site.node.input[0]
    old, new = site.dtype(x), site.dtype(site.node.output[0])
    require(old != new and old.kind in "fiub" and new.kind in "fiub")
    if new.kind == "b":
        require(old.kind == "f" or old.itemsize >= 4)
        require(site.graph.opset >= 11)
        return site.add("Not", site.add("Equal", x, np.zeros((), old)))
    if old.kind == "f" and new.kind != "f":
        above, below = (site.add("Floor", site.add("Relu", side)) for side in (x, site.add("Neg", x)))
        return cast(site, site.add("Sub", above, below), new)
    between = np.dtype("float32" if old.kind == "f" else "int32" if old.itemsize < 4 else "int64")
    require(between not in (old, new) and np.can_cast(old, between))
    return cast(site, cast(site, x, between), new)


def _computed_in(site: Site, wider: str) -> list[str]:
    node, opset = site.node, site.graph.opset
    require(
        is_standard(node)
        and onnx.defs.has(node.op_type, opset)
        and not any(item.HasField("g") for item in node.attribute)
    )
    schema = onnx.defs.get_schema(node.op_type, opset)
    kind = schema.inputs[node.op_type == "Where"].type_str
    allowed = [
        name for each in schema.type_constraints if each.type_param_str == kind for name in each.allowed_type_strs
    ]
    require(f"tensor({wider.replace('float32', 'float')})" in allowed)

    def widened(name: str) -> str:
        if name in site.graph.index.initializers:
            return site.store(site.constant(name).astype(wider), like=name)
        return cast(site, name, wider)

    reads = [schema.inputs[min(at, len(schema.inputs) - 1)].type_str == kind for at in range(len(node.input))]
    results = site.again_with_all_outputs(
        *(widened(name) if name and reads[at] else name for at, name in enumerate(node.input))
    )
    outputs = [(name, schema.outputs[min(at, len(schema.outputs) - 1)]) for at, name in enumerate(node.output) if name]
    return [
        cast(site, result, site.dtype(name)) if formal.type_str == kind else result
        for result, (name, formal) in zip(results, outputs, strict=True)
    ]
