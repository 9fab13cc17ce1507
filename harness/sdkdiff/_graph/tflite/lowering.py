"""A TFLite model's arithmetic in ONNX's operators, for the simulations that give its noise budget.

Nothing is ever held to its values: the reference is LiteRT. The converters that exist need TensorFlow.
Tensors keep their names and their layout, and a quantised operator becomes DequantizeLinear, itself and QuantizeLinear.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from sdkdiff._core.outcome import Array
from sdkdiff._graph.builder import NodeBuilder
from sdkdiff._graph.edit import remove_unused
from sdkdiff._graph.model import Model
from sdkdiff._graph.tflite.model import TfliteModel
from sdkdiff._graph.tflite.tensors import attributes_of, biased_operands

_OPSET, _IR_VERSION = 21, 10
_TO_NCHW, _TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)
_SAME_PADDING = 0
_ACTIVATIONS = {1: "RELU", 2: "RELU_N1_TO_1", 3: "RELU6", 4: "TANH"}
_BOUNDS = {"RELU_N1_TO_1": (-1, 1), "RELU6": (0, 6), "RELU_0_TO_1": (0, 1)}
_SPELT_ALIKE = "Abs Add Ceil Cos Div Elu Equal Exp Floor Greater Less Log Mul Neg Pow Relu Round Sin Sqrt Sub Tanh"
_ALIKE = {name.upper(): name for name in _SPELT_ALIKE.split()}
_ALIKE |= {"ADD_N": "Sum", "LOGISTIC": "Sigmoid", "MAXIMUM": "Max", "MINIMUM": "Min", "PRELU": "PRelu"}
_ALIKE |= {"HARD_SWISH": "HardSwish", "LOG_SOFTMAX": "LogSoftmax", "SELECT_V2": "Where"}
_ALIKE |= {"GREATER_EQUAL": "GreaterOrEqual", "LESS_EQUAL": "LessOrEqual", "LOGICAL_AND": "And", "LOGICAL_OR": "Or"}
_ALIKE |= dict.fromkeys(("DENSIFY", "DEQUANTIZE", "QUANTIZE"), "Identity")
_REDUCTIONS = {"MEAN": "ReduceMean", "SUM": "ReduceSum", "REDUCE_MAX": "ReduceMax", "REDUCE_MIN": "ReduceMin"}


class _NoRule(Exception):
    """For this operator, or for these operands."""


class Lowered(NamedTuple):
    model: Model
    """It lacks the outputs that come from an operator for which there is no rule."""
    exact: Sequence[str]
    """The tensors that no toolchain rounds: quantised operands, and what lies inside an integer kernel."""
    results: Mapping[str, str]
    """By the name of what such a kernel gives, the tensor that holds its codes."""
    operators: Mapping[str, str]
    """By the first output of each node, that of the operator which it is a part of."""


def lowered(model: TfliteModel) -> Lowered:
    index, lowering = model.index, _IntoOnnx(model)
    for node in index.nodes:
        lowering.add(node)
    outputs = [value for value in index.graph.output if value.name in lowering.known]
    graph = helper.make_graph(lowering.build.nodes, "lowered", index.inputs, outputs)
    graph.initializer.extend([*lowering.build.initializers, *index.initializers.values()])
    remove_unused(graph)
    opsets = [helper.make_opsetid("", _OPSET)]
    proto = helper.make_model(graph, ir_version=_IR_VERSION, opset_imports=opsets)
    return Lowered(Model.from_proto(proto), lowering.exact, lowering.results, lowering.operators)


class _IntoOnnx:
    def __init__(self, model: TfliteModel) -> None:
        self.model, self.build = model, NodeBuilder("lowered/")
        self.known = {*model.input_names, *model.index.initializers}
        self.types = {
            value.name: value.type.tensor_type for value in (*model.index.graph.value_info, *model.index.inputs)
        }
        self.exact: list[str] = []
        self.results: dict[str, str] = {}
        self.operators: dict[str, str] = {}
        self._made_of: dict[str, str] = {}

    def add(self, node: onnx.NodeProto) -> None:
        if not self.known.issuperset(filter(None, node.input)):
            return
        first = len(self.build.nodes)
        try:
            results = _RULES.get(node.op_type, _no_rule)(_Operator(self, node))
        except _NoRule:
            return
        for name, result in zip(node.output, [results] if isinstance(results, str) else results, strict=True):
            if found := self.model.quantisations.get(name):
                self.exact += [each.output[0] for each in self.build.nodes[first:]]
                self.results[result] = name
                zero_point = np.array(found.zero_points[0], helper.tensor_dtype_to_np_dtype(self.types[name].elem_type))
                operands = self.build.names_of([result, np.array(found.scales[0], np.float32), zero_point])
                self.build.append("QuantizeLinear", operands, [name])
            else:
                self.build.append("Identity", [result], [name])
            if node.op_type in ("DENSIFY", "DEQUANTIZE") and self.stored(node.input[0]):
                self._made_of[name] = self.stored(node.input[0])
            self.known.add(name)
        self.operators.update({each.output[0]: node.output[0] for each in self.build.nodes[first:]})

    def stored(self, name: str) -> str:
        """The initializer whose values the tensor holds, if there is one."""
        return name if name in self.model.index.initializers else self._made_of.get(name, "")

    def real(self, name: str, order: Sequence[int] | None = None) -> str:
        """The tensor's real values, with its axes in that order."""
        build, stored = self.build, self.stored(name)
        found = self.model.quantisations.get(stored or name)
        if stored:  # Simulations round only those weights that an operator reads straight from the file.
            values = numpy_helper.to_array(self.model.index.initializers[stored])
            values = values.transpose(order) if order else values
            dtype, name = values.dtype, build.store(values.astype(np.float32) if values.dtype == np.float16 else values)
        if found:
            dtype = dtype if stored else helper.tensor_dtype_to_np_dtype(self.types[name].elem_type)
            if stored and dtype.itemsize > 2:
                return build.store(found.real(values))
            shape = [-1] if len(found.scales) > 1 else []
            scales, zero_points = np.array(found.scales, np.float32), np.array(found.zero_points, dtype)
            axis = list(order).index(found.axis) if order and stored else found.axis
            name = build.add("DequantizeLinear", name, scales.reshape(shape), zero_points.reshape(shape), axis=axis)
            self.exact.append(name)
        return build.add("Transpose", name, perm=order) if order and not stored else name


class _Operator:
    """What a rule needs to know of one node."""

    def __init__(self, lowering: _IntoOnnx, node: onnx.NodeProto) -> None:
        self._lowering, self.node = lowering, node
        self.options: dict[str, Any] = defaultdict(int, attributes_of(node))  # As LiteRT reads a missing table.
        self.add, self.real = lowering.build.add, lowering.real

    def input(self, slot: int = 0, order: Sequence[int] | None = None) -> str:
        return self.real(self.node.input[slot], order)

    def inputs(self) -> list[str]:
        return [self.real(name) for name in self.node.input]

    def constant(self, slot: int) -> Array:
        if not (stored := self._lowering.stored(self.node.input[slot])):
            raise _NoRule
        return numpy_helper.to_array(self._lowering.model.index.initializers[stored]).astype(np.int64)

    def shape(self, name: str) -> tuple[int, ...]:
        return self._lowering.model.shapes[name]

    def reshaped(self, tensor: str, slot: int = 0) -> str:
        """To the shape of an output. Only one size can be left open."""
        dims = self._lowering.types[self.node.output[slot]].shape.dim
        sizes = [dim.dim_value if dim.HasField("dim_value") else -1 for dim in dims]
        if sizes.count(-1) > 1:
            raise _NoRule
        return self.add("Reshape", tensor, np.array(sizes, np.int64))

    def activated(self, tensor: str, kind: str = "") -> str:
        kind = kind or _ACTIVATIONS.get(self.options.get("fused_activation_function", 0), "")
        if kind in _BOUNDS:
            return self.add("Clip", tensor, *(np.array(bound, np.float32) for bound in _BOUNDS[kind]))
        return self.add(_ALIKE[kind], tensor) if kind else tensor

    def channels_last(self, tensor: str) -> str:
        return self.add("Transpose", self.activated(tensor), perm=_TO_NHWC)

    def pair(self, name: str) -> list[int]:
        """Of the option for the height and that for the width."""
        return [self.options.get(name.format(side), 1) for side in "hw"]

    def window(self, kernel: Sequence[int], dilations: Sequence[int] = (1, 1)) -> dict[str, Any]:
        strides, sizes = self.pair("stride_{}"), self.shape(self.node.input[0])[1:3]
        if self.options["padding"] != _SAME_PADDING or max(dilations) == 1:
            return {"strides": strides, "auto_pad": "VALID" if self.options["padding"] else "SAME_UPPER"}
        totals = [
            max((size - 1) // stride * stride + (width - 1) * dilation + 1 - size, 0)
            for size, stride, width, dilation in zip(sizes, strides, kernel, dilations, strict=True)
        ]
        return {"strides": strides, "pads": [*(each // 2 for each in totals), *(each - each // 2 for each in totals)]}


def _no_rule(op: _Operator) -> str:
    raise _NoRule


def _convolution(op: _Operator) -> str:
    given, weights, bias = biased_operands(op.node)
    is_depthwise, dilations = op.node.op_type == "DEPTHWISE_CONV_2D", op.pair("dilation_{}_factor")
    group = op.shape(given)[3] // (1 if is_depthwise else op.shape(weights)[3])
    operands = op.real(given, _TO_NCHW), op.real(weights, (3, 0, 1, 2) if is_depthwise else _TO_NCHW)
    window = op.window(op.shape(weights)[1:3], dilations)
    return op.channels_last(
        op.add("Conv", *operands, bias and op.real(bias), group=group, dilations=dilations, **window)
    )


def _transposed_convolution(op: _Operator) -> str:
    given, weights, bias = biased_operands(op.node)
    return _spread(op, given, weights, bias, op.pair("stride_{}"))


def _spread(op: _Operator, given: str, weights: str, bias: str, strides: Sequence[int]) -> str:
    sizes = (op.shape(name)[1:3] for name in (given, weights, op.node.output[0]))
    spare = [(size - 1) * stride + width - wanted for stride, size, width, wanted in zip(strides, *sizes, strict=True)]
    cut, added = [max(each, 0) for each in spare], [max(-each, 0) for each in spare]
    pads = [*(each // 2 for each in cut), *(each - each // 2 for each in cut)]
    operands = op.real(given, _TO_NCHW), op.real(weights, (3, 0, 1, 2)), bias and op.real(bias)
    return op.channels_last(op.add("ConvTranspose", *operands, strides=strides, pads=pads, output_padding=added))


def _mediapipes_transposed_convolution(op: _Operator) -> str:
    """Its options are a C structure of the padding and the two strides."""
    _, width, height = np.frombuffer(numpy_helper.to_array(op.options["custom_options"])[:12].tobytes(), "<i4").tolist()
    return _spread(op, op.node.input[0], op.node.input[1], op.node.input[2], [height, width])


def _fully_connected(op: _Operator) -> str:
    given, weights, bias = biased_operands(op.node)
    rows = op.add("Reshape", op.real(given), np.array([-1, op.shape(weights)[1]], np.int64))
    return op.reshaped(op.activated(op.add("Gemm", rows, op.real(weights), bias and op.real(bias), transB=1)))


def _matrix_product(op: _Operator) -> str:
    def operand(slot: int, option: str) -> str:
        rank = len(op.shape(op.node.input[slot]))
        return op.input(slot, [*range(rank - 2), rank - 1, rank - 2] if op.options.get(option) else None)

    return op.add("MatMul", operand(0, "adj_x"), operand(1, "adj_y"))


def _pool(op: _Operator) -> str:
    kernel = [op.options["filter_height"], op.options["filter_width"]]
    kind = "MaxPool" if op.node.op_type == "MAX_POOL_2D" else "AveragePool"
    return op.channels_last(op.add(kind, op.input(0, _TO_NCHW), kernel_shape=kernel, **op.window(kernel)))


def _resize(op: _Operator) -> str:
    corners, centres = op.options.get("align_corners"), op.options.get("half_pixel_centers")
    coordinates = "align_corners" if corners else "half_pixel" if centres else "asymmetric"
    how = {"mode": "nearest", "nearest_mode": "round_prefer_ceil" if corners or centres else "floor"}
    how = {"mode": "linear"} if op.node.op_type == "RESIZE_BILINEAR" else how
    operands = op.input(0, _TO_NCHW), "", "", op.constant(1)
    return op.channels_last(op.add("Resize", *operands, axes=[2, 3], coordinate_transformation_mode=coordinates, **how))


def _blocks(op: _Operator) -> str:
    kind = "DepthToSpace" if op.node.op_type == "DEPTH_TO_SPACE" else "SpaceToDepth"
    return op.channels_last(op.add(kind, op.input(0, _TO_NCHW), blocksize=op.options["block_size"]))


def _pad(op: _Operator) -> str:
    if op.node.op_type == "MIRROR_PAD":
        return op.add("Pad", op.input(), op.constant(1).T.ravel(), mode="edge" if op.options["mode"] else "reflect")
    return op.add("Pad", op.input(), op.constant(1).T.ravel(), op.input(2) if len(op.node.input) > 2 else "")


def _slice(op: _Operator) -> str:
    starts, sizes = op.constant(1), op.constant(2)
    return op.add("Slice", op.input(), starts, np.where(sizes < 0, np.iinfo(np.int32).max, starts + sizes))


def _strided_slice(op: _Operator) -> str:
    if any(op.options.get(name) for name in ("ellipsis_mask", "new_axis_mask", "offset")):
        raise _NoRule
    starts, ends, steps = map(op.constant, (1, 2, 3))
    axes, far = np.arange(len(starts)), np.iinfo(np.int32).max * np.sign(steps)
    from_first, to_last, single = (op.options[f"{name}_mask"] >> axes & 1 for name in ("begin", "end", "shrink_axis"))
    starts, ends = np.where(from_first, -far, starts), np.where(to_last, far, ends)
    ends = np.where(single, np.where(starts == -1, far, starts + 1), ends)
    return op.reshaped(op.add("Slice", op.input(), starts, ends, axes, steps))


def _split(op: _Operator) -> list[str]:
    kind, start, pieces = op.node.op_type, 0, []
    data = op.input(1 if kind == "SPLIT" else 0)
    axis = np.array([op.options["axis"]]) if kind == "UNPACK" else op.constant(0 if kind == "SPLIT" else 2).ravel()
    for slot, name in enumerate(op.node.output):
        end = start + (1 if kind == "UNPACK" else op.shape(name)[int(axis[0])])
        pieces.append(op.reshaped(op.add("Slice", data, np.array([start]), np.array([end]), axis), slot))
        start = end
    return pieces


def _pack(op: _Operator) -> str:
    axis = op.options["axis"]
    return op.add("Concat", *(op.add("Unsqueeze", each, np.array([axis])) for each in op.inputs()), axis=axis)


def _reduction(op: _Operator) -> str:
    axes, keeps = np.unique(op.constant(1)), op.options.get("keep_dims", 0)
    return op.add(_REDUCTIONS[op.node.op_type], op.input(), axes, keepdims=keeps)


def _softmax(op: _Operator) -> str:
    beta = np.array(op.options["beta"], np.float32)
    return op.add("Softmax", op.input() if beta == 1 else op.add("Mul", op.input(), beta))


def _position(op: _Operator) -> str:
    kind = "ArgMax" if op.node.op_type == "ARG_MAX" else "ArgMin"
    found = op.add(kind, op.input(), axis=int(op.constant(1).ravel()[0]), keepdims=0)
    return op.add("Cast", found, to=op.options["output0_type"])


def _gather(op: _Operator) -> str:
    if op.options.get("batch_dims"):
        raise _NoRule
    return op.add("Gather", *op.inputs(), axis=op.options.get("axis", 0))


def _squared(op: _Operator, tensor: str) -> str:
    return op.add("Mul", tensor, tensor)


_RULES: dict[str, Callable[[_Operator], str | list[str]]] = {
    **dict.fromkeys(_ALIKE, lambda op: op.activated(op.add(_ALIKE[op.node.op_type], *op.inputs()))),
    **dict.fromkeys(_BOUNDS, lambda op: op.activated(op.input(), op.node.op_type)),
    **dict.fromkeys(_REDUCTIONS, _reduction),
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D"), _convolution),
    **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D"), _pool),
    **dict.fromkeys(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), _resize),
    **dict.fromkeys(("DEPTH_TO_SPACE", "SPACE_TO_DEPTH"), _blocks),
    **dict.fromkeys(("PAD", "PADV2", "MIRROR_PAD"), _pad),
    **dict.fromkeys(("SPLIT", "SPLIT_V", "UNPACK"), _split),
    **dict.fromkeys(("ARG_MAX", "ARG_MIN"), _position),
    **dict.fromkeys(("RESHAPE", "SQUEEZE", "EXPAND_DIMS"), lambda op: op.reshaped(op.input())),
    "TRANSPOSE_CONV": _transposed_convolution,
    "Convolution2DTransposeBias": _mediapipes_transposed_convolution,
    "FULLY_CONNECTED": _fully_connected,
    "BATCH_MATMUL": _matrix_product,
    "SLICE": _slice,
    "STRIDED_SLICE": _strided_slice,
    "PACK": _pack,
    "SOFTMAX": _softmax,
    "GATHER": _gather,
    "CAST": lambda op: op.add("Cast", op.input(), to=op.options["output0_type"]),
    "CONCATENATION": lambda op: op.activated(op.add("Concat", *op.inputs(), axis=op.options["axis"])),
    "GELU": lambda op: op.add("Gelu", op.input(), approximate="tanh" if op.options.get("approximate") else "none"),
    "L2_NORMALIZATION": lambda op: op.add("LpNormalization", op.input()),
    "LEAKY_RELU": lambda op: op.add("LeakyRelu", op.input(), alpha=op.options["alpha"]),
    "RSQRT": lambda op: op.add("Reciprocal", op.add("Sqrt", op.input())),
    "SHAPE": lambda op: op.add("Cast", op.add("Shape", op.node.input[0]), to=op.options["output0_type"]),
    "SQUARE": lambda op: _squared(op, op.input()),
    "SQUARED_DIFFERENCE": lambda op: _squared(op, op.add("Sub", *op.inputs())),
    "TILE": lambda op: op.add("Tile", op.input(), op.constant(1)),
    "TRANSPOSE": lambda op: op.input(0, op.constant(1).tolist()),
}
