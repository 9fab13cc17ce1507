"""What each precision means in numbers."""

import onnx

from sdkdiff._core.numerics import NumberFormat, Numerics, Precision
from sdkdiff._verdict.operators import WITH_WEIGHTS

RELATIVE_NOISE = {
    NumberFormat.FLOAT32: 2.0**-18,
    NumberFormat.FLOAT16: 2.0**-10,
    NumberFormat.BFLOAT16: 2.0**-7,
    NumberFormat.FLOAT8: 2.0**-3,
}
"""The relative error that one operator may add. float32 kernels reorder sums and approximate functions, which costs
some tens of units in the last place. The others do that in float32, and lose about one unit to storage."""

FLOAT_NOISE = {each: RELATIVE_NOISE[each.activations] for each in Precision if not each.is_fixed_point}

_ORDER = list(Precision)


def coarsest(*precisions: Precision) -> Precision:
    return max(precisions, key=_ORDER.index)


def coarsest_of(numerics: Numerics) -> Precision:
    return coarsest(numerics.precision, *numerics.node_precisions.values())


def format_of_constants(node: onnx.NodeProto, precision: Precision) -> NumberFormat:
    """Only weights get as few as four bits. The constant of an Add or a Mul has at least eight."""
    is_operand = precision.weights is NumberFormat.INT4 and node.op_type not in WITH_WEIGHTS
    return NumberFormat.INT8 if is_operand else precision.weights
