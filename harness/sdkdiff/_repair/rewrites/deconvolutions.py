"""ConvTranspose without its cropping, or as a Conv."""

import numpy as np

from sdkdiff._graph.edit import attribute, operand
from sdkdiff._repair.rewrite import Price, Site, known, require, rewrite
from sdkdiff._repair.rewrites._operators import TO_THE_END, padded, reshaped, sliced, with_one_free_size


@rewrite("crop-as-slice", "ConvTranspose")
def crop_as_slice(site: Site) -> str:
    """ConvTranspose gives its whole result, and a Slice does what its pads or output shape did."""
    node, pads = site.node, _crop(site)
    rank = len(pads) // 2
    require(any(pads) and min(pads) >= 0)
    whole = site.again(node, *node.input[:2], operand(node, 2), auto_pad=None, pads=None, output_shape=None)
    return sliced(site, whole, pads[:rank], [-pad or TO_THE_END for pad in pads[rank:]], range(2, rank + 2))


@rewrite("convtranspose-as-shuffle", "ConvTranspose")
def convtranspose_as_shuffle(site: Site) -> str:
    """A ConvTranspose whose square windows only touch becomes a 1x1 Conv and DepthToSpace."""
    node, old = site.node, site.constant(site.node.input[1])
    block = old.shape[-1]
    require(list(old.shape[2:]) == attribute(node, "strides") == [block, block] and attribute(node, "group", 1) == 1)
    require(
        block > 1
        and not any((*_crop(site), *_each(site, "output_padding", 0)))
        and _each(site, "dilations", 1) == [1, 1]
    )
    require(node.input[1] not in site.graph.case.encodings)
    weights = old.transpose(2, 3, 1, 0).reshape(-1, len(old), 1, 1)
    bias = np.tile(site.constant(node.input[2]), block**2) if operand(node, 2) else ""
    planes = site.add("Conv", node.input[0], weights, bias, like=node.output[0], kernel_shape=[1, 1])
    return site.add("DepthToSpace", planes, blocksize=block)


@rewrite("convtranspose-as-conv", "ConvTranspose", price=Price.ARITHMETIC)
def convtranspose_as_conv(site: Site) -> str:
    """ConvTranspose becomes a Conv with the mirrored kernel, on its input with zeros between the elements."""
    node, x, old = site.node, site.node.input[0], site.constant(site.node.input[1])
    shape, groups, kernel = list(site.shape(x)), attribute(node, "group", 1), old.shape[2:]
    rank, crop, strides, dilations = len(kernel), _crop(site), _each(site, "strides", 1), _each(site, "dilations", 1)
    pads = [(size - 1) * step - cut for size, step, cut in zip(kernel * 2, dilations * 2, crop, strict=True)]
    for at, (stride, extra) in enumerate(zip(strides, _each(site, "output_padding", 0), strict=True)):
        pads[at + rank] += extra - (stride - 1)  # The last element gets zeros after it too.
        if stride > 1:
            # Four axes, which is all that many SDKs pad.
            inner = int(np.prod([known(size) for size in shape[at + 3 :]]))
            rows = reshaped(site, x, [1, -1, 1, inner])
            shape[at + 2] = known(shape[at + 2]) * stride
            x = reshaped(site, padded(site, rows, [0, 0, 0, 0, 0, 0, stride - 1, 0]), with_one_free_size(shape))
    by_group = old.reshape(groups, -1, *old.shape[1:]).swapaxes(1, 2)
    mirrored = np.flip(by_group.reshape(-1, len(old) // groups, *kernel), tuple(range(2, rank + 2)))
    geometry = {"kernel_shape": kernel, "dilations": dilations, "pads": [max(pad, 0) for pad in pads]}
    result = site.add(
        "Conv",
        x,
        site.store(mirrored, like=node.input[1]),
        operand(node, 2),
        like=node.output[0],
        group=groups,
        **geometry,
    )
    if min(pads) >= 0:
        return result
    ends = [pad if pad < 0 else TO_THE_END for pad in pads[rank:]]
    return sliced(site, result, [max(-pad, 0) for pad in pads[:rank]], ends, range(2, rank + 2))


def _each(site: Site, name: str, default: int) -> list[int]:
    return list(attribute(site.node, name, [default] * (len(site.shape(site.node.input[1])) - 2)))


def _crop(site: Site) -> list[int]:
    """As the attribute `pads`, which `auto_pad` and `output_shape` take the place of."""
    node, kernel = site.node, site.fixed_shape(site.node.input[1])[2:]
    rank, mode, wanted = len(kernel), attribute(node, "auto_pad", "NOTSET"), attribute(node, "output_shape")
    strides, dilations, extra = _each(site, "strides", 1), _each(site, "dilations", 1), _each(site, "output_padding", 0)
    pads: list[int] = attribute(node, "pads", [0] * 2 * rank)
    for at in range(rank) if wanted or mode.startswith("SAME") else ():
        total = (kernel[at] - 1) * dilations[at] + 1 + extra[at] - strides[at]
        if wanted:
            total += known(site.shape(node.input[0])[2 + at]) * strides[at] - wanted[at - rank]
        require(total >= 0)
        pads[at] = total // 2 if mode == "SAME_UPPER" else total - total // 2
        pads[at + rank] = total - pads[at]
    return pads
