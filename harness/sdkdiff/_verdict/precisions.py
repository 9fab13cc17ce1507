"""What each precision means in numbers."""

from sdkdiff._core.numerics import Numerics, Precision

BITS = {Precision.INT16: 16, Precision.INT8: 8}

FLOAT_NOISE = {Precision.FLOAT32: 2.0**-18, Precision.FLOAT16: 2.0**-10}
"""The relative error that one operator may add. float32 kernels reorder sums and approximate functions, which costs
some tens of units in the last place. float16 kernels do that in float32, and lose about one unit to storage."""

_ORDER = list(Precision)


def coarsest(*precisions: Precision) -> Precision:
    return max(precisions, key=_ORDER.index)


def coarsest_of(numerics: Numerics) -> Precision:
    return coarsest(numerics.precision, *numerics.node_precisions.values())
