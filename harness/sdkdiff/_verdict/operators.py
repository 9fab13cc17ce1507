"""What the verdict needs to know about ONNX's operators, and TFLite's, whose names are in capitals."""

from collections.abc import Iterable, Set

import onnx

from sdkdiff._graph.index import GraphIndex, subgraphs
from sdkdiff._graph.qdq_groups import QdqGroups
from sdkdiff._graph.topology import branch_by_branch


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


REARRANGING = _names("DepthToSpace Dropout Flatten Identity Reshape SpaceToDepth Squeeze Transpose Unsqueeze")
"""The output holds the very values of the input, so it keeps the input's scale and zero point."""

EXACT = REARRANGING | _names(
    "Abs Cast CastLike Ceil Clip Compress Concat ConstantOfShape Expand EyeLike Floor Gather GatherElements GatherND "
    "GlobalMaxPool Max MaxPool MaxUnpool Min Neg OneHot Pad ReduceMax ReduceMin Relu ReverseSequence Round Sign Slice "
    "Split ThresholdedRelu Tile TopK Trilu Unique Where "
    "ArrayFeatureExtractor Binarizer CategoryMapper FeatureVectorizer Imputer LabelEncoder OneHotEncoder ZipMap"
)
"""In floating point there is one right answer, to the last bit."""

SIMPLE_ARITHMETIC = _names("Add DequantizeLinear Div LeakyRelu Mod Mul Pow PRelu Reciprocal Sqrt Sub")
"""One rounding of the result. Any other inexact operator may round terms that later cancel."""

COUNTING = _names("Add CumSum Gemm MatMul Mul Range ReduceProd ReduceSum Sub Sum")
"""Exact, in any order, on small whole numbers such as lengths and masks."""

ABSOLUTELY_ACCURATE = _names(
    "Acos Acosh Asin Asinh Atan Atanh Celu Cos Elu Erf Gelu GRU HardSigmoid HardSwish Log LogSoftmax LSTM Mish "
    "ReduceLogSum ReduceLogSumExp RNN Selu Sigmoid Sin Sinh Softplus Swish Tan Tanh"
)
"""Computed from terms near 1, so a result near 0 is no more accurate than they are."""

AVERAGING = _names("AveragePool GlobalAveragePool ReduceMean AVERAGE_POOL_2D MEAN")
"""They remove the noise of rounding and keep its bias, which is any SDK's own choice."""

FUSED_ACTIVATIONS = _names("Clip Relu RELU RELU6")
"""Their input has no range in the whole model, so the one that it gets when they are cut out means nothing."""

DOT_PRODUCTS = _names("Conv ConvTranspose Gemm MatMul")

FIXED_RANGES = {"Softmax": (0.0, 1.0), "Sigmoid": (0.0, 1.0), "HardSigmoid": (0.0, 1.0), "Tanh": (-1.0, 1.0)}
"""Many quantisers give these their full range whatever calibration saw."""

WITH_WEIGHTS = DOT_PRODUCTS | _names(
    "BatchNormalization Einsum Gather GRU InstanceNormalization LayerNormalization LSTM RMSNormalization RNN "
    "BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED TRANSPOSE_CONV"
)
"""Quantisers take their constants for weights."""

CHOOSING = _names(
    "ArgMax ArgMin LinearClassifier MaxPool NonMaxSuppression NonZero SVMClassifier TopK TreeEnsembleClassifier Unique "
    "ARG_MAX ARG_MIN TOPK_V2"
)
"""Their integer outputs are positions or classes, not amounts."""

QUANTISING = _names("DynamicQuantizeLinear QuantizeLinear QUANTIZE")

COMPUTING_BEFORE_THEY_DECIDE = QUANTISING | _names("LinearClassifier SVMClassifier")
"""The other discontinuous operators compare their very inputs, so a tie there has one right answer."""

_DISCONTINUOUS = COMPUTING_BEFORE_THEY_DECIDE | _names(
    "ArgMax ArgMin Ceil Equal Floor Greater GreaterOrEqual Hardmax Less LessOrEqual Mod NonMaxSuppression NonZero "
    "Round Shrink Sign ThresholdedRelu TopK Unique "
    "Binarizer LabelEncoder OneHotEncoder TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor"
)
_FLOAT_TYPES = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE)

_FIRST_PARAMETER = {
    "BatchNormalization": 1,
    "CastLike": 1,
    "Clip": 1,
    "DequantizeLinear": 1,
    "Dropout": 1,
    "MaxRoiPool": 1,
    "NonMaxSuppression": 2,
    "OneHot": 0,
    "Pad": 1,
    "Pow": 1,
    "QuantizeLinear": 1,
    "Range": 0,
    "Resize": 1,
    "Shape": 0,
    "Size": 0,
    "Upsample": 1,
}


def is_data(node: onnx.NodeProto, slot: int) -> bool:
    """The input is computed on, and so rounded. The others steer the operator: scales, bounds, exponents."""
    return bool(node.input[slot]) and slot < _FIRST_PARAMETER.get(node.op_type, len(node.input))


def can_jump(node: onnx.NodeProto) -> bool:
    """The smallest change of an input can change the output by a lot."""
    if node.op_type == "Cast":
        return not any(attribute.name == "to" and attribute.i in _FLOAT_TYPES for attribute in node.attribute)
    if node.op_type == "MaxPool":
        return len(node.output) > 1
    return node.op_type in _DISCONTINUOUS or any(can_jump(inner) for graph in subgraphs(node) for inner in graph.node)


def signal_tensors(index: GraphIndex) -> set[str]:
    """The tensors that depend on the inputs' values, rather than only on constants and shapes."""
    signal = {value.name for value in index.inputs}
    for node, names in zip(index.nodes, index.reads, strict=True):
        if makes_activations(node, names, signal):
            signal.update(filter(None, node.output))
    return signal


def computing_nodes(index: GraphIndex) -> list[int]:
    """Branch by branch, the layers that compute on the inputs' values."""
    signal, attached = signal_tensors(index), QdqGroups(index).attached
    order = (node for node in branch_by_branch(index) if node not in attached)
    return [node for node in order if not signal.isdisjoint(index.nodes[node].output)]


def makes_activations(node: onnx.NodeProto, reads: Iterable[str], activations: Set[str]) -> bool:
    return node.op_type not in ("Shape", "Size", "SHAPE") and not activations.isdisjoint(reads)


def read_instead(node: onnx.NodeProto, old: str, new: str) -> None:
    node.input[:] = [new if name == old else name for name in node.input]
    for graph in subgraphs(node):
        for inner in graph.node:
            read_instead(inner, old, new)
