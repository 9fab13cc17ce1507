"""The table of operators that the fuzzer knows. To add one, add a row, and a rule if none of those there fits."""

import functools
import math
from dataclasses import dataclass
from enum import Enum, auto

import onnx

from sdkdiff._fuzz.draft import BOOL, F16, F32, F64, I8, I32, I64, U8, DType
from sdkdiff._fuzz.rules import elementwise as each
from sdkdiff._fuzz.rules import idioms, linear, movement, quantised, reductions, resampling, windows
from sdkdiff._fuzz.rules.elementwise import Rule, unary
from sdkdiff._fuzz.rules.operands import Domain


class Family(Enum):
    ACTIVATION = auto()
    ARITHMETIC = auto()
    CAST = auto()
    CONV = auto()
    LAYOUT = auto()
    LOGIC = auto()
    MATHS = auto()
    MATMUL = auto()
    NORM = auto()
    PAD = auto()
    POOL = auto()
    QUANTISE = auto()
    REDUCE = auto()
    RESIZE = auto()
    SELECT = auto()
    TRANSPOSE = auto()


ACTIVATION, ARITHMETIC, CAST, CONV, LAYOUT, LOGIC, MATHS, MATMUL = list(Family)[:8]
NORM, PAD, POOL, QUANTISE, REDUCE, RESIZE, SELECT, TRANSPOSE = list(Family)[8:]

NEIGHBOURS = {
    ACTIVATION: (ACTIVATION, QUANTISE, POOL, ARITHMETIC),
    ARITHMETIC: (ARITHMETIC, ACTIVATION, MATMUL, NORM, CONV),
    CAST: (CAST, MATMUL, ARITHMETIC, LOGIC),
    CONV: (NORM, ARITHMETIC, ACTIVATION, POOL, CONV),
    LAYOUT: (LAYOUT, TRANSPOSE, MATMUL, SELECT),
    LOGIC: (LOGIC, CAST),
    MATHS: (ARITHMETIC, MATHS, REDUCE),
    MATMUL: (ARITHMETIC, NORM, ACTIVATION, TRANSPOSE, LAYOUT),
    NORM: (ACTIVATION, ARITHMETIC, CONV),
    PAD: (CONV, POOL, PAD, SELECT),
    POOL: (CONV, LAYOUT, ACTIVATION),
    QUANTISE: (QUANTISE, TRANSPOSE, LAYOUT, POOL, MATMUL, CONV),
    REDUCE: (LAYOUT, ARITHMETIC, REDUCE),
    RESIZE: (CONV, TRANSPOSE, ARITHMETIC),
    SELECT: (SELECT, LAYOUT, TRANSPOSE),
    TRANSPOSE: (MATMUL, MATMUL, TRANSPOSE, LAYOUT, REDUCE, SELECT, PAD, RESIZE, POOL, ARITHMETIC, NORM),
}
"""What optimisers fuse with, fold into or move past each family."""

FUSED = (
    "Pad Conv|MaxPool|AveragePool",
    "Pad Conv|MaxPool|AveragePool Relu|Pad|Transpose",
    "Conv|ConvTranspose BatchNormalization|Add|Mul Relu|Clip|LeakyRelu|HardSigmoid|Sigmoid",
    "Conv|ConvTranspose BatchNormalization|Add|Mul|Relu|Clip",
    "Add|Mul|BatchNormalization Conv|MatMul|Gemm",
    "MatMul|Gemm Add|Sum|Mul|Div|BatchNormalization",
    "MatMul|Gemm Add|Reshape Relu|Gelu|Softmax|BatchNormalization|LayerNormalization",
    "Transpose MatMul|Gemm",
    "Transpose Cast|Mul MatMul",
    "Transpose Pad|Resize|Slice|Concat|Softmax|ReduceMean|Squeeze|Tile|MaxPool|Add Transpose",
    "Reshape|Flatten|Unsqueeze Reshape|Transpose|Gemm Reshape|Squeeze",
    "Relu|Clip|Min|Max Clip|Relu|Max|QuantizeLinear",
    "Add|Sub|Mul|Div Add|Sub|Mul|Div|Softmax|LayerNormalization",
    "Cast Cast",
    "Slice|Concat|Split|Gather Slice|Concat",
)
"""Rows of operators for which optimisers commonly have a rule, with `|` between the choices for each place."""

SEE_THROUGH = ("Cast", "Cast", "Cast", "Identity", "Reshape", "Transpose", "QuantizeLinear")
"""What optimisers look through to find a neighbour."""

# The specification allows more types than these, but the reference has no kernel for them.
SINGLE = (F32,)
NARROW = (F32, F16)
FLOATS = (F32, F16, F64)
NUMBERS = (*FLOATS, I32, I64)
ORDERED = (*NUMBERS, I8, U8)
ANY = (*ORDERED, BOOL)

IMAGES = (3, 4, 5)
AXES = (1, 2, 3, 4, 5)
MATRICES = (2, 3, 4, 5)


@dataclass(frozen=True)
class Operator:
    name: str
    """An ONNX operator's, or in lower case that of a group of nodes."""
    family: Family
    rule: Rule
    types: tuple[DType, ...] = FLOATS
    ranks: tuple[int, ...] = (0, *AXES, 6)
    weight: float = 1
    domain: Domain = Domain.ANY
    jumps: bool = False
    """It is a step function, so it may read only exact tensors."""

    def types_at(self, opset: int) -> tuple[DType, ...]:
        """Empty if the opset does not have the operator."""
        return _allowed(self.name, self.types, opset) if self.name[0].isupper() else self.types


@functools.cache
def _allowed(op: str, types: tuple[DType, ...], opset: int) -> tuple[DType, ...]:
    if not onnx.defs.has(op, opset):
        return ()
    schema = onnx.defs.get_schema(op, opset)
    allowed = {name for constraint in schema.type_constraints for name in constraint.allowed_type_strs}
    if "Integer" in op or op.startswith("QLinear"):
        return types
    spelling = {F32: "float", F64: "double"}
    return tuple(dtype for dtype in types if f"tensor({spelling.get(dtype, dtype.name)})" in allowed)


_ROWS = (
    Operator("Relu", ACTIVATION, unary(each.rectified, exact=True), (*FLOATS, I32, I8), weight=5),
    Operator("Clip", ACTIVATION, each.clip, ORDERED, weight=4),
    Operator("LeakyRelu", ACTIVATION, unary(each.leaky, alpha=(0.2, 0.0, 1.5, -0.5)), NARROW, weight=1.5),
    Operator("PRelu", ACTIVATION, each.prelu, NARROW),
    Operator("Sigmoid", ACTIVATION, unary((0, 1)), weight=1.5),
    Operator("Tanh", ACTIVATION, unary((-1, 1))),
    Operator("HardSigmoid", ACTIVATION, unary((0, 1), alpha=(1 / 6, 0.5), beta=(0.25,)), NARROW),
    Operator("HardSwish", ACTIVATION, unary(each.leaky), NARROW, weight=0.5),
    Operator("Elu", ACTIVATION, unary(each.leaky, alpha=(0.5, 2.0)), NARROW, weight=0.4),
    Operator("Selu", ACTIVATION, unary(each.leaky, alpha=(1.0,), gamma=(2.0,)), NARROW, weight=0.3),
    Operator("Celu", ACTIVATION, unary(each.leaky, alpha=(0.5, 2.0)), SINGLE, weight=0.3),
    Operator("Gelu", ACTIVATION, unary(each.leaky, approximate=("tanh",)), NARROW, weight=0.5),
    Operator("Mish", ACTIVATION, unary(each.leaky), SINGLE, weight=0.3, domain=Domain.SMALL),
    Operator("Softplus", ACTIVATION, unary(lambda x: (0, x.peak + 1)), NARROW, weight=0.3),
    Operator("Softsign", ACTIVATION, unary((-1, 1)), NARROW, weight=0.3),
    Operator("ThresholdedRelu", ACTIVATION, unary(each.magnitude, alpha=(0.3,)), NARROW, weight=0.3, jumps=True),
    Operator("gelu", ACTIVATION, idioms.gelu, NARROW, domain=Domain.SMALL),
    Operator("gated", ACTIVATION, idioms.gated, NARROW),
    Operator("Add", ARITHMETIC, each.arithmetic, NUMBERS, weight=5),
    Operator("Mul", ARITHMETIC, each.arithmetic, NUMBERS, weight=4),
    Operator("Sub", ARITHMETIC, each.arithmetic, NUMBERS, weight=2),
    Operator("Div", ARITHMETIC, each.divide, NUMBERS, weight=2),
    Operator("Pow", ARITHMETIC, each.power),
    Operator("Mod", ARITHMETIC, each.modulo, (F32, F64, I32, I64), weight=0.3, jumps=True),
    *(Operator(name, ARITHMETIC, each.variadic, NUMBERS, weight=0.7) for name in ("Min", "Max")),
    *(Operator(name, ARITHMETIC, each.variadic, NARROW, weight=0.5) for name in ("Sum", "Mean")),
    Operator("Abs", MATHS, unary(each.magnitude, exact=True), ORDERED),
    Operator("Neg", MATHS, unary(each.negated, exact=True), NUMBERS),
    Operator("Exp", MATHS, unary(each.exponential), weight=0.5, domain=Domain.SMALL),
    Operator("Log", MATHS, unary(lambda x: (-1.5, math.log(x.high + 2))), weight=0.5, domain=Domain.POSITIVE),
    Operator("Sqrt", MATHS, unary(lambda x: (0.25, math.sqrt(x.high))), weight=0.5, domain=Domain.POSITIVE),
    Operator("Reciprocal", MATHS, unary((0, 4)), weight=0.5, domain=Domain.POSITIVE),
    *(Operator(name, MATHS, unary((-1.6, 1.6)), NARROW, weight=0.2) for name in ("Erf", "Atan")),
    *(Operator(name, MATHS, unary((-1, 1)), NARROW, weight=0.2, domain=Domain.SMALL) for name in ("Sin", "Cos")),
    *(
        Operator(name, MATHS, unary((-3, 3)), SINGLE, weight=0.1, domain=Domain.UNIT)
        for name in ("Tan", "Asin", "Acos", "Atanh", "Sinh", "Cosh", "Asinh")
    ),
    *(
        Operator(name, MATHS, unary(each.rounded, exact=True), NARROW, weight=0.3, jumps=True)
        for name in ("Floor", "Ceil", "Round")
    ),
    Operator("Sign", MATHS, unary((-1, 1), exact=True), NUMBERS, weight=0.3, jumps=True),
    *(
        Operator(name, LOGIC, each.predicate, (F32, F64, I32, I64), weight=0.4, jumps=True)
        for name in ("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual")
    ),
    *(Operator(name, LOGIC, each.predicate, (BOOL,), weight=0.3) for name in ("And", "Or", "Xor")),
    Operator("Not", LOGIC, unary((0, 1), exact=True), (BOOL,), weight=0.5),
    Operator("Where", LOGIC, each.where, (F32, F64, I32, I64, U8, BOOL), weight=1.5),
    Operator("If", LOGIC, idioms.branch, SINGLE, AXES),
    Operator("Cast", CAST, each.cast, ANY, weight=3),
    Operator("CastLike", CAST, each.cast, ANY, weight=0.3),
    Operator("Conv", CONV, windows.conv, NARROW, IMAGES, weight=8),
    Operator("ConvTranspose", CONV, windows.conv_transpose, NARROW, IMAGES, weight=2),
    *(Operator(name, CONV, windows.integer_conv, SINGLE, IMAGES, 0.4) for name in ("QLinearConv", "ConvInteger")),
    Operator("MaxPool", POOL, windows.pool, (*FLOATS, I8, U8), IMAGES, weight=3),
    Operator("AveragePool", POOL, windows.pool, NARROW, IMAGES, weight=3),
    Operator("LpPool", POOL, windows.pool, SINGLE, IMAGES, weight=0.6),
    Operator("GlobalAveragePool", POOL, windows.global_pool, NARROW, IMAGES),
    Operator("GlobalMaxPool", POOL, windows.global_pool, NARROW, IMAGES, weight=0.5),
    Operator("Pad", PAD, resampling.pad, ORDERED, AXES, weight=4),
    Operator("Resize", RESIZE, resampling.resize, (F32, I32, I8, U8), MATRICES, weight=4),
    Operator("GridSample", RESIZE, resampling.grid_sample, SINGLE, (4,), weight=0.4),
    Operator("MatMul", MATMUL, linear.matmul, NUMBERS, AXES, weight=6),
    Operator("Gemm", MATMUL, linear.gemm, FLOATS, (2,), weight=4),
    Operator("Einsum", MATMUL, linear.einsum, (F32, F64), AXES, weight=0.5),
    *(
        Operator(name, MATMUL, linear.integer_matmul, SINGLE, MATRICES, 0.4)
        for name in ("QLinearMatMul", "MatMulInteger")
    ),
    *(Operator(name, MATMUL, linear.recurrent, SINGLE, (3,), 0.2, Domain.SMALL) for name in ("RNN", "GRU", "LSTM")),
    Operator("attention", MATMUL, idioms.attention, NARROW, MATRICES, 0.6, Domain.SMALL),
    Operator("BatchNormalization", NORM, linear.batch_norm, FLOATS, MATRICES, weight=4),
    Operator("InstanceNormalization", NORM, linear.instance_norm, NARROW, IMAGES, weight=0.7),
    Operator("LayerNormalization", NORM, linear.layer_norm, FLOATS, AXES, weight=2),
    Operator("LRN", NORM, linear.local_response_norm, SINGLE, (4,), weight=0.3),
    Operator("Softmax", NORM, linear.softmax, FLOATS, AXES, 2, Domain.SMALL),
    Operator("LogSoftmax", NORM, linear.softmax, FLOATS, AXES, 0.5, Domain.SMALL),
    Operator("Hardmax", NORM, linear.softmax, SINGLE, AXES, weight=0.2, jumps=True),
    Operator("spelt-out norm", NORM, idioms.spelt_out_norm, FLOATS, MATRICES, 1.5, Domain.SMALL),
    *(Operator(f"Reduce{name}", REDUCE, reductions.reduce, NUMBERS, AXES) for name in ("Sum", "Max", "Min")),
    Operator("ReduceMean", REDUCE, reductions.reduce, FLOATS, AXES, weight=1.5),
    *(
        Operator(f"Reduce{name}", REDUCE, reductions.reduce, NARROW, AXES, 0.3, Domain.SMALL)
        for name in ("Prod", "L1", "L2", "SumSquare", "LogSumExp")
    ),
    Operator("ReduceLogSum", REDUCE, reductions.reduce, NARROW, AXES, 0.3, Domain.POSITIVE),
    *(
        Operator(name, REDUCE, reductions.arg_extreme, (F32, I32, I8, U8), AXES, weight=0.6, jumps=True)
        for name in ("ArgMax", "ArgMin")
    ),
    Operator("TopK", REDUCE, reductions.top_k, (F32, F64, I32, I64), AXES, weight=0.5),
    Operator("CumSum", REDUCE, reductions.cumulative_sum, (F32, F64, I32, I64), AXES, weight=0.5),
    Operator("Transpose", TRANSPOSE, movement.transpose, ANY, MATRICES, weight=8),
    Operator("Reshape", LAYOUT, movement.reshape, ANY, weight=4),
    Operator("computed reshape", LAYOUT, idioms.computed_reshape, ANY, MATRICES),
    Operator("Flatten", LAYOUT, movement.flatten, ANY, AXES),
    Operator("Squeeze", LAYOUT, movement.squeeze, ANY, AXES, weight=1.5),
    Operator("Unsqueeze", LAYOUT, movement.unsqueeze, ANY, weight=1.5),
    Operator("Expand", LAYOUT, movement.expand, ANY),
    Operator("Tile", LAYOUT, movement.tile, (F32, F64, I32, I64, I8, U8, BOOL), AXES, weight=0.7),
    Operator("DepthToSpace", LAYOUT, movement.depth_to_space, (F32, F64), (4,), weight=0.5),
    Operator("SpaceToDepth", LAYOUT, movement.space_to_depth, (F32, F64), (4,), weight=0.5),
    Operator("Identity", LAYOUT, unary(each.unchanged, exact=True), ANY, weight=0.6),
    Operator("Dropout", LAYOUT, unary(each.unchanged, exact=True), weight=0.4),
    Operator("Concat", SELECT, movement.concat, ANY, AXES, weight=2.5),
    Operator("Split", SELECT, movement.split, ANY, AXES, weight=1.5),
    Operator("Slice", SELECT, movement.slice_, ANY, AXES, weight=2.5),
    Operator("Gather", SELECT, movement.gather, ANY, AXES, weight=1.5),
    Operator("unstack", SELECT, idioms.unstack, ANY, AXES, weight=1.5),
    Operator("GatherElements", SELECT, movement.gather_elements, ANY, AXES, weight=0.5),
    Operator("GatherND", SELECT, movement.gather_nd, ANY, AXES, weight=0.3),
    *(Operator(name, SELECT, movement.scatter, NUMBERS, AXES, 0.3) for name in ("ScatterND", "ScatterElements")),
    Operator("Trilu", SELECT, movement.triangle, (F32, F64, I64), MATRICES, weight=0.3),
    Operator("QuantizeLinear", QUANTISE, quantised.round_trip, SINGLE, weight=2),
)
OPERATORS = {row.name: row for row in _ROWS}
