"""Scaling before a square. float16 ends at 65504, so the square of 256 is infinite although its root is not."""

import functools

from sdkdiff._graph.edit import attribute
from sdkdiff._repair.rewrite import Site, require, rewrite
from sdkdiff._repair.rewrites._operators import times

_NORMALISATIONS = (
    "LayerNormalization",
    "InstanceNormalization",
    "GroupNormalization",
    "RMSNormalization",
    "SimplifiedLayerNormalization",
)
_SUMS = ("ReduceMean", "ReduceSum", "GlobalAveragePool")


def scale_before_square(site: Site, factor: float) -> str:
    """What a normalisation or a norm squares is made smaller first, and its epsilon with it."""
    node, x = site.node, site.node.input[0]
    require(site.dtype(x).kind == "f")
    if node.op_type in _NORMALISATIONS:
        epsilon = attribute(node, "epsilon", 1e-5) * factor**2
        return site.again(node, times(site, x, factor), *node.input[1:], epsilon=epsilon)
    if node.op_type == "LpNormalization":
        return site.again(node, times(site, x, factor))
    inner = times(site, x, factor) if node.op_type == "ReduceL2" else _scaled_squares(site, x, factor)
    root = site.again(node, inner, *node.input[1:])
    site.encodings.clear()  # They are for the ranges before scaling.
    return times(site, root, 1 / factor)


def _scaled_squares(site: Site, tensor: str, factor: float) -> str:
    """A sum of squares and constants, times the square of the factor."""
    if tensor in site.graph.index.constants:
        return site.store(site.typed(site.floats(tensor) * factor**2))
    node = site.absorb(tensor, "Add", "Mul", "Pow", "ReduceSumSquare", *_SUMS)
    first, *others = node.input
    if node.op_type == "Add":
        return site.again(node, *(_scaled_squares(site, name, factor) for name in node.input))
    if node.op_type in _SUMS:
        return site.again(node, _scaled_squares(site, first, factor), *others)
    require(node.op_type != "Mul" or others == [first])
    require(node.op_type != "Pow" or (site.constant(others[0]) == 2).all())
    scaled = times(site, first, factor)
    return site.again(node, scaled, *([scaled] if node.op_type == "Mul" else others))


# Powers of two change no rounding. 256 is for values that 16 leaves too large, and loses more small ones.
for _divisor in (16, 256):
    rewrite(f"scale-square-by-{_divisor}", "Sqrt", "ReduceL2", "LpNormalization", *_NORMALISATIONS)(
        functools.partial(scale_before_square, factor=1 / _divisor)
    )
