"""The builder for each kind of layer."""

from collections.abc import Callable

from sdkdiff._emulator.kernels import delegated, elementwise, linear, reductions
from sdkdiff._emulator.kernels.site import Kernel, Site
from sdkdiff._emulator.kinds import Kind

_BUILDERS: dict[Kind | None, Callable[[Site], Kernel]] = {
    Kind.CONV: linear.convolution,
    Kind.DENSE: linear.dense,
    Kind.MATMUL: linear.matrix_product,
    Kind.AFFINE: elementwise.affine,
    Kind.SLOPE: elementwise.slope,
    Kind.SUM: elementwise.total,
    Kind.PRODUCT: elementwise.product,
    Kind.EXTREME: elementwise.joined,
    Kind.CONCAT: elementwise.joined,
    Kind.QUANTISE: elementwise.affine,
    Kind.DEQUANTISE: elementwise.dequantise,
    Kind.AVERAGE: reductions.average,
    Kind.SOFTMAX: reductions.softmax,
    Kind.NORMALISE: reductions.normalise,
    Kind.LOOKUP: delegated.lookup,
    Kind.MOVE: delegated.move,
}


def build_kernel(site: Site) -> Kernel:
    kernel = _BUILDERS[site.layer.kind](site)
    return elementwise.storing(kernel) if site.layer.quantised_to else kernel
