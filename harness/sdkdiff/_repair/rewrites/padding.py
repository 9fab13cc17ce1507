"""Moving padding between a Pad node, attributes and Concat."""

import numpy as np
import onnx

from sdkdiff._graph.builder import Operand
from sdkdiff._graph.edit import attribute, operand
from sdkdiff._repair.rewrite import rewrite
from sdkdiff._repair.rewrites._operators import integers, padded, setting
from sdkdiff._repair.rewrites._windows import Axis, overhangs_counted_padding, pads_of, window_of
from sdkdiff._repair.site import Site, known, require

_WINDOWED = ("Conv", "MaxPool", "AveragePool")


@rewrite("explicit-pads", *_WINDOWED)
def explicit_pads(site: Site) -> str:
    """`auto_pad` and `ceil_mode` become plain `pads`."""
    window = window_of(site)
    require(attribute(site.node, "ceil_mode") or attribute(site.node, "auto_pad", "NOTSET") != "NOTSET")
    require(not overhangs_counted_padding(site, window))
    return _with_pads(site, site.node.input[0], window, pads_of(window))


@rewrite("pads-as-node", *_WINDOWED)
def pads_as_node(site: Site) -> str:
    """A node's own padding becomes a Pad before it."""
    node, window = site.node, window_of(site)
    pads, rank = pads_of(window), len(window)
    require(any(pads) and not overhangs_counted_padding(site, window))
    require(node.op_type != "AveragePool" or attribute(node, "count_include_pad"))
    # A copy of the edge never changes a maximum, and unlike minus infinity it can be quantised.
    is_max = node.op_type == "MaxPool"
    require(not is_max or all(axis.dilation == 1 for axis in window))
    x = padded(site, node.input[0], [0, 0, *pads[:rank], 0, 0, *pads[rank:]], "edge" if is_max else "constant")
    return _with_pads(site, x, window, [0] * 2 * rank)


@rewrite("pad-into-attributes", "Conv", "AveragePool")
def pad_into_attributes(site: Site) -> str:
    """A Pad of zeros becomes padding of the node after it."""
    node, window = site.node, window_of(site)
    pad = site.absorb(node.input[0], "Pad")
    before, after = _widths(site, pad)
    require(_value(site, pad) == 0 and not any((*before[:2], *after[:2])) and min(*before, *after) >= 0)
    own, is_pool = pads_of(window), node.op_type == "AveragePool"
    require(
        not is_pool or (not attribute(node, "ceil_mode") and (attribute(node, "count_include_pad") or not any(own)))
    )
    pads = [first + second for first, second in zip(own, (*before[2:], *after[2:]), strict=True)]
    return _with_pads(site, pad.input[0], window, pads, count_include_pad=1 if is_pool else None)


@rewrite("pad-as-concat", "Pad")
def pad_as_concat(site: Site) -> str:
    """A Pad with a constant becomes a Concat with blocks of it, on each axis."""
    x, value, (before, after) = site.node.input[0], _value(site, site.node), _widths(site, site.node)
    require(min(*before, *after) >= 0 and any((*before, *after)))
    shape, dtype = list(site.fixed_shape(x)), site.dtype(x)
    for axis, widths in enumerate(zip(before, after, strict=True)):
        if any(widths):
            first, last = (np.full([*shape[:axis], width, *shape[axis + 1 :]], value, dtype) for width in widths)
            parts: list[Operand] = [*[first] * bool(widths[0]), x, *[last] * bool(widths[1])]
            x = site.add("Concat", *parts, like=site.node.output[0], axis=axis)
            shape[axis] += sum(widths)
    return x


@rewrite("pad-all-axes", "Pad")
def pad_all_axes(site: Site) -> str:
    """A Pad that lists its axes gives widths for all of them."""
    require(operand(site.node, 3))
    before, after = _widths(site, site.node)
    return site.again(site.node, site.node.input[0], integers([*before, *after]), site.node.input[2])


def _with_pads(site: Site, x: str, window: list[Axis], pads: list[int], **changes: int | None) -> str:
    # Runtimes refuse a pool with a window that could hold only padding.
    require(site.node.op_type == "Conv" or all(pad < axis.kernel for pad, axis in zip(pads, window * 2, strict=True)))
    return site.again(site.node, x, *site.node.input[1:], auto_pad=None, ceil_mode=None, pads=pads, **changes)


def _widths(site: Site, pad: onnx.NodeProto) -> tuple[list[int], list[int]]:
    given = known(setting(site, pad, "pads", 1)).reshape(2, -1)
    if (axes := setting(site, pad, "axes", 3)) is not None:
        spread = np.zeros((2, len(site.shape(pad.input[0]))), np.int64)
        spread[:, axes] = given
        given = spread
    return given[0].tolist(), given[1].tolist()


def _value(site: Site, pad: onnx.NodeProto) -> float:
    require(attribute(pad, "mode", "constant") == "constant")
    value = setting(site, pad, "value", 2)
    return 0 if value is None else value.item()
