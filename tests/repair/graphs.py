"""Seeded random graphs around the operators that the rewrites replace. Some are invalid, and the test skips those."""

import math
import random

import numpy as np
import onnx
from onnx import helper, numpy_helper

from sdkdiff._cases.case import Case
from sdkdiff._graph.model import Model

FAMILIES = []


def family(*operators):
    def register(build):
        FAMILIES.append((set(operators), build))
        return build

    return register


class Sketch(random.Random):
    def __init__(self, seed, operators):
        super().__init__(seed)
        self.operators = operators
        self.numbers = np.random.default_rng(self.getrandbits(32))
        self.opset = self.choice([9, 11, 13, 17, 18, 20, 21])
        self.nodes, self.weights = [], []

    def input(self, *shape, dtype=np.float32):
        self.shape, self.dtype = shape, dtype
        self.dynamic = self.choice([(), (), (0,), (0, *range(2, len(shape)))])
        return "x"

    def values(self, *shape, dtype=np.float32):
        if np.dtype(dtype).kind == "f":
            return self.numbers.standard_normal(shape).astype(dtype)
        return self.numbers.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)

    def add(self, operator, *inputs, outputs=1, **attributes):
        names = [item if isinstance(item, str) else self.constant(item) for item in inputs if item is not None]
        results = [f"t{len(self.nodes)}_{at}" for at in range(outputs)]
        given = {key: value for key, value in attributes.items() if value is not None}
        self.nodes.append(helper.make_node(operator, names, results, self.choice(["", f"n{len(self.nodes)}"]), **given))
        return results[0]

    def constant(self, value):
        array = np.float32(value) if isinstance(value, float) else np.asarray(value)
        if self.random() < 0.2:
            return self.add("Constant", value=numpy_helper.from_array(np.asarray(array)))
        self.weights.append(numpy_helper.from_array(np.asarray(array), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def wanted(self, *operators):
        return self.choice([name for name in operators if name in self.operators] or operators)

    def maybe(self, value):
        return self.choice([value, None])

    def some(self, count, *choices):
        return [self.choice(choices) for _ in range(count)]

    def input_since(self, opset, operator, x, name, value, **attributes):
        if self.opset >= opset:
            return self.add(operator, x, value, **attributes)
        return self.add(operator, x, **{name: value}, **attributes)

    def clip(self, x, low, high):
        return self.add("Clip", x, low, high) if self.opset >= 11 else self.add("Clip", x, min=low, max=high)

    def case(self):
        """Its second sample is larger on every dynamic axis."""
        declared = [f"axis{at}" if at in self.dynamic else size for at, size in enumerate(self.shape)]
        x = helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype)), declared)
        outputs = [onnx.ValueInfoProto(name=name) for name in self.nodes[-1].output if name]
        if domain := self.nodes[-1].domain:  # ONNX cannot infer these.
            outputs = [helper.make_value_info(value.name, x.type) for value in outputs]
            for dim in (dim for value in outputs for dim in value.type.tensor_type.shape.dim):
                dim.Clear()
        graph = helper.make_graph(self.nodes, "generated", [x], outputs, self.weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)
        model.opset_import.extend([helper.make_opsetid(domain, 1)] if domain else [])
        larger = [size + 3 * (at in self.dynamic) for at, size in enumerate(self.shape)]
        samples = tuple({"x": self.values(*shape, dtype=self.dtype)} for shape in (self.shape, larger))
        return Case("generated", Model.from_proto(model), samples)


def window(s, rank, *, largest=3):
    kernel = s.some(rank, *range(1, largest + 1))
    attributes = {"kernel_shape": kernel, "strides": s.maybe(s.some(rank, 1, 2, 3))}
    if s.random() < 0.25:
        return {**attributes, "auto_pad": s.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}
    return {**attributes, "pads": s.maybe([s.randrange(size) for size in kernel * 2])}


def layer(s, x, kind, inputs, rank, *, weigh=lambda values, axis: values):
    """Returns its result, and how many channels that has."""
    outputs = s.choice([2, 6, 20, 40, 70])

    def weights(axis, *shape):
        ranges = 2.0 ** s.numbers.integers(-3, 3, [size if at == axis else 1 for at, size in enumerate(shape)])
        return weigh((s.values(*shape) * ranges).astype(np.float32), axis)

    if kind == "MatMul":
        return s.add("MatMul", x, weights(1, inputs, outputs)), outputs
    if kind == "Gemm":
        flipped, bias = s.maybe(1), s.maybe(s.values(*s.choice([(outputs,), (1, outputs), (1,), ()])))
        matrix = weights(0, outputs, inputs) if flipped else weights(1, inputs, outputs)
        return s.add("Gemm", x, matrix, bias, transB=flipped, alpha=s.maybe(1.5), beta=s.maybe(0.75)), outputs
    groups = s.choice([1, 1, 1, 2, inputs])
    outputs = inputs * s.choice([1, 2]) if groups == inputs else outputs
    attributes = window(s, rank - 2) if s.random() < 0.8 else {"kernel_shape": [1] * (rank - 2)}
    dilations = None if "auto_pad" in attributes else s.maybe(s.some(rank - 2, 1, 2))
    kernel = weights(0, outputs, inputs // groups, *attributes["kernel_shape"])
    return s.add(
        "Conv", x, kernel, s.maybe(s.values(outputs)), group=groups, dilations=dilations, **attributes
    ), outputs


def layer_input(s, dtype=np.float32):
    kind, channels = s.choice(["Conv", "Conv", "Gemm", "MatMul"]), s.choice([4, 18, 40, 66])
    shape = {"Conv": [2, channels, *s.some(s.choice([1, 2, 2]), 5, 6, 7)], "Gemm": [3, channels]}
    shape["MatMul"] = [*s.some(s.choice([1, 2]), 2, 3), channels]
    return s.input(*shape[kind], dtype=dtype), kind, channels, len(shape[kind])


@family("Conv", "Gemm", "MatMul")
def one_layer(s):
    def computed(values, axis):
        return s.add("Neg", values) if s.random() < 0.2 else values

    layer(s, *layer_input(s), weigh=computed)


@family("Conv", "Gemm", "MatMul")
def two_layers(s):
    x, kind, channels, rank = layer_input(s)
    x, channels = layer(s, x, kind, channels, rank)
    layer(s, s.add(s.choice(["Relu", "LeakyRelu", "Tanh"]), x), kind, channels, rank)


@family("Conv", "Gemm", "MatMul", "QuantizeLinear", "DequantizeLinear")
def quantised_layer(s):
    s.opset, dtype = s.choice([13, 21]), s.choice([np.uint8, np.int8])
    x, *rest = layer_input(s, dtype)

    def quantised(values, axis):
        # With scales that are powers of two the sums are exact, so their order cannot decide a tie.
        count = s.choice([(), values.shape[axis : axis + 1]])
        scales = (2.0 ** s.numbers.integers(-9, -7, count)).astype(np.float32)
        return s.add(
            "DequantizeLinear", s.values(*values.shape, dtype=np.int8), scales, np.zeros(count, np.int8), axis=axis
        )

    y, _ = layer(s, s.add("DequantizeLinear", x, 2.0**-5, s.values(dtype=dtype)), *rest, weigh=quantised)
    scale, zero = s.constant(0.25), s.constant(dtype(100))
    s.add("DequantizeLinear", s.add("QuantizeLinear", y, scale, zero), scale, zero)


@family("QuantizeLinear", "DequantizeLinear")
def requantisation(s):
    s.opset, dtype = 13, s.choice([np.uint8, np.int8])
    x = s.input(2, 3, 3, dtype=dtype)
    s.dynamic = ()
    for operator in ("DequantizeLinear", "QuantizeLinear"):
        count = s.choice([(), (3,)])
        scales = s.numbers.uniform(0.01, 0.03, count).astype(np.float32)
        x = s.add(operator, x, scales, s.values(*count, dtype=dtype), axis=s.choice([1, -1, None]))


@family("QLinearConv", "QLinearMatMul")
def fused_quantised_layer(s):
    s.opset, count = 13, s.choice([(), (3,)])
    x, is_conv = s.input(1, 4, 4, 4, dtype=np.uint8), s.random() < 0.5
    s.dynamic = (0,)
    codes = s.values(*((3, 4, 2, 2) if is_conv else (4, 3)), dtype=np.uint8)
    scales = (2.0 ** s.numbers.integers(-7, -5, count)).astype(np.float32)
    operands = [x, 2.0**-5, np.uint8(120), codes, scales, np.full(count, 128, np.uint8), 0.125, np.uint8(99)]
    s.add(
        "QLinearConv" if is_conv else "QLinearMatMul", *operands, s.maybe(np.int32([9, -900, 70])) if is_conv else None
    )


@family("BatchNormalization", "Add", "Sub", "Mul", "Div")
def layer_and_affine(s):
    x, kind, channels, rank = layer_input(s)
    x, channels = layer(s, x, kind, channels, rank)
    operator = s.choice(["BatchNormalization"] * 3 + ["Add", "Sub", "Mul", "Div"])
    if operator == "BatchNormalization":
        s.add(operator, x, *s.values(3, channels), np.abs(s.values(channels)) + 0.1, epsilon=s.maybe(0.25))
    else:
        values = np.abs(s.values(*s.choice([(), (channels,), (channels, *[1] * (rank - 2))]))) + np.float32(0.5)
        s.add(operator, *s.sample([x, values], 2))


@family("Conv", "MaxPool", "AveragePool", "Pad")
def padding_and_window(s):
    rank = s.choice([1, 2, 2, 2])
    x = s.input(1, 4, *s.some(rank, 7, 8, 9, 12))
    if s.random() < 0.5:
        widths, value = s.some(2 * rank, 0, 1, 1, 2), s.choice([0.0, 0.0, 1.5])
        pads = [0, 0, *widths[:rank], 0, 0, *widths[rank:]]
        if s.opset >= 18 and s.random() < 0.7:
            x = s.add("Pad", x, widths, value, list(range(-rank, 0)))
        else:
            x = s.add("Pad", x, pads, value) if s.opset >= 11 else s.add("Pad", x, pads=pads, value=value)
    operator = s.choice(["Conv", "MaxPool", "AveragePool"])
    if operator == "Conv":
        layer(s, x, operator, 4, rank + 2)
        return
    attributes = window(s, rank, largest=s.choice([3, 7]))
    if "auto_pad" not in attributes and s.opset >= 11:
        attributes["ceil_mode"] = s.maybe(1)
        attributes["dilations"] = s.some(rank, 1, 2) if s.opset >= 19 and s.random() < 0.3 else None
    s.add(operator, x, count_include_pad=s.maybe(1) if operator == "AveragePool" else None, **attributes)


@family("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool")
def large_pool(s):
    x, operator = s.input(1, 3, *s.some(2, 12, 14, 20, 25)), s.choice(["MaxPool", "AveragePool"])
    kernel = s.some(2, 5, 6, 8, 12)
    s.add(operator, x, kernel_shape=kernel, strides=kernel) if s.random() < 0.5 else s.add(f"Global{operator}", x)


@family("ConvTranspose")
def transposed_convolution(s):
    x, attributes = s.input(1, 2, 4, 5), window(s, 2, largest=4)
    if s.random() < 0.3:
        attributes.update(strides=[2, 2], output_shape=[8, 10], pads=None)
    elif attributes["strides"]:
        attributes["output_padding"] = s.maybe([s.randrange(stride) for stride in attributes["strides"]])
    s.add("ConvTranspose", x, s.values(2, 3, *attributes["kernel_shape"]), s.maybe(s.values(3)), **attributes)


_UNARY = {
    **dict.fromkeys(["Relu", "Sigmoid", "Tanh", "HardSwish", "Mish", "Softplus"], ()),
    **dict.fromkeys(["Elu", "Celu", "LeakyRelu"], ("alpha",)),
    "Selu": ("alpha", "gamma"),
    "HardSigmoid": ("alpha", "beta"),
}


@family(*_UNARY, "Gelu", "PRelu", "Clip", "Pow", "Sum", "Mean", "Softmax", "LogSoftmax")
def activation(s):
    x = s.add("Mul", s.input(2, 3, 4), 3.0)
    operator = s.choice(list(_UNARY))
    s.choice(
        [
            *[lambda: s.add(operator, x, **{name: s.maybe(s.uniform(0.1, 2)) for name in _UNARY[operator]})] * 6,
            lambda: s.add("Gelu", x, approximate=s.maybe("tanh")),
            lambda: s.add("PRelu", x, s.values(3, 1)),
            lambda: s.clip(x, -1.0, s.maybe(2.5)),
            lambda: s.add("Pow", x, s.choice([2.0, 3.0, 4.0])),
            lambda: s.add(s.choice(["Sum", "Mean"]), x, *s.values(s.randrange(3), 4)),
            lambda: s.add(s.choice(["Softmax", "LogSoftmax"]), x, axis=s.choice([None, 0, 1, -1])),
        ]
    )()


@family("LayerNormalization", "InstanceNormalization")
def normalisation(s):
    x, axis = s.input(2, 3, 4, 5), s.choice([-1, 2])
    s.dynamic = s.dynamic[:1]
    if s.opset < 17:
        s.add("InstanceNormalization", x, *s.values(2, 3), epsilon=s.maybe(0.25))
    else:
        scale, bias = s.values(2, *s.shape[axis:])
        s.add("LayerNormalization", x, scale, s.maybe(bias), axis=axis, epsilon=s.maybe(0.25))


@family("Div", "Mul")
def exported_function(s):
    """Now and then with another constant, which must not be taken for the function."""
    x, kind = s.add("Mul", s.input(2, 3, 8), 3.0), s.randrange(3)
    s.dynamic = s.dynamic[:1]

    def about(number):
        return number if s.random() < 0.85 else number * 2

    def either_way(operator, *operands):
        return s.add(operator, *s.sample(operands, 2))

    def mean(tensor):
        return s.input_since(18, "ReduceMean", tensor, "axes", [s.choice([-1, -1, 2, 1])])

    if kind == 0:
        s.add("Div", either_way("Mul", x, s.clip(either_way("Add", x, about(3.0)), 0.0, about(6.0))), about(6.0))
    elif kind == 1:
        gate = either_way("Add", s.add("Erf", s.add("Div", x, about(math.sqrt(2)))), about(1.0))
        either_way("Mul", either_way("Mul", x, gate), about(0.5))
    else:
        centred = s.add("Sub", x, mean(x))
        s.add("Div", centred, s.add("Sqrt", either_way("Add", mean(s.add("Pow", centred, about(2.0))), 0.25)))


@family("Split", "Tile", "Transpose", "Reshape", "Flatten", "ReduceMean", "ReduceMax")
def movement(s):
    x, axis = s.input(*s.some(3, 1, 1, 6, 9)), s.choice([0, 1, -1])
    reduction = s.choice(["ReduceMean", "ReduceMax"])
    s.choice(
        [
            lambda: s.add("Split", x, outputs=3, axis=axis, num_outputs=3 if s.opset >= 18 else None),
            lambda: s.input_since(13, "Split", x, "split", [2, s.shape[axis] - 2], outputs=2, axis=axis),
            lambda: s.add("Tile", x, s.some(3, 1, 2, 3)),
            lambda: s.add("Transpose", x, perm=s.maybe(s.sample(range(3), 3))),
            lambda: s.add("Reshape", s.add("Flatten", x), [-1, s.shape[2]]),
            lambda: s.add("Reshape", x, s.add("Shape", x)),
            lambda: s.input_since(18, reduction, x, "axes", [axis], keepdims=s.maybe(0)),
            lambda: s.add(reduction, x, noop_with_empty_axes=s.maybe(1)),
        ]
    )()


@family("DepthToSpace", "SpaceToDepth")
def pixel_shuffle(s):
    x = s.input(2, 8, 4, 6)
    s.add("DepthToSpace", x, blocksize=2, mode=s.maybe("CRD")) if s.random() < 0.6 else s.add(
        "SpaceToDepth", x, blocksize=2
    )


@family("Resize", "Upsample", "GridSample")
def resampling(s):
    x, scales = s.input(2, 3, 5, 6), np.float32([1, 1, *s.some(2, 1, 1.5, 2, 3)])
    if s.opset == 9:
        s.add("Upsample", x, scales, mode=s.choice(["nearest", "linear"]))
    elif s.opset >= 17 and s.random() < 0.5:
        s.dynamic = ()
        grid = s.values(2, 4, 3, 2) * np.float32(0.7)
        s.add("GridSample", x, grid, mode=s.maybe("nearest"), padding_mode=s.maybe("border"), align_corners=s.maybe(1))
    else:
        target = s.choice([(scales,), (np.float32([]), [2, 3, *s.some(2, 3, 5, 8, 13)])])
        s.add(
            "Resize",
            *(x, np.float32([]), *target),
            mode=s.choice(["nearest", "linear", "cubic"]),
            nearest_mode=s.choice(["floor", "round_prefer_ceil", None]),
            coordinate_transformation_mode=s.choice(["align_corners", "asymmetric", None]),
        )


_REDUCTIONS = [
    f"Reduce{name}" for name in ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSum", "LogSumExp")
]


@family(*_REDUCTIONS, "ArgMax", "ArgMin", "CumSum", "TopK", "LpNormalization", "Hardmax")
def reduction(s):
    rank = s.choice([2, 3, 4])
    x, operator = (
        s.input(*s.some(rank, 2, 3, 5)),
        s.wanted(*_REDUCTIONS, "ArgMax", "ArgMin", "CumSum", "TopK", "LpNormalization", "Hardmax"),
    )
    axes = [axis - s.choice([0, rank]) for axis in s.sample(range(rank), s.randint(1, rank))]
    if operator in _REDUCTIONS:
        x = s.add("Exp", x) if operator == "ReduceLogSum" else x
        s.input_since(
            13 if operator == "ReduceSum" else 18,
            operator,
            x,
            "axes",
            s.choice([axes, axes, None]),
            keepdims=s.maybe(0),
        )
    elif operator == "CumSum":
        s.add(operator, x, axes[0], exclusive=s.maybe(1), reverse=s.maybe(1))
    elif operator == "TopK":
        s.add(operator, x, [2], outputs=2, axis=s.maybe(axes[0]))
    else:
        s.add(operator, x, axis=s.maybe(axes[0]), keepdims=s.maybe(0) if operator.startswith("Arg") else None)


_FUNCTIONS = {
    **dict.fromkeys(
        ["Abs", "Asinh", "Atan", "Ceil", "Cos", "Cosh", "Erf", "Exp", "Floor", "Mish", "Neg", "Sign"], "Identity"
    ),
    **dict.fromkeys(["Sin", "Sinh", "Softplus", "Softsign", "ThresholdedRelu", "Dropout"], "Identity"),
    **dict.fromkeys(["Acos", "Asin", "Atanh", "Tan"], "Softsign"),
    **dict.fromkeys(["Log", "Reciprocal", "Sqrt", "Pow"], "Exp"),
}
"""Each with what brings its input into its domain."""


@family(*_FUNCTIONS)
def function(s):
    operator = s.wanted(*_FUNCTIONS)
    x = s.add(_FUNCTIONS[operator], s.input(*s.some(s.randint(1, 5), 2, 3)))
    s.add(operator, x, s.choice([-2.0, -0.5, 0.5, 1.0, 1.5]) if operator == "Pow" else None)


_BINARY = (
    "Add",
    "Sub",
    "Mul",
    "Div",
    "Min",
    "Max",
    "Where",
    "Less",
    "Greater",
    "LessOrEqual",
    "GreaterOrEqual",
    "Equal",
    "And",
    "Or",
    "Xor",
)


@family(*_BINARY)
def two_operands(s):
    x, operator = s.input(*s.some(s.randint(1, 5), 2, 3)), s.wanted(*_BINARY)
    shape = [s.choice([1, size]) for size in s.shape[s.randrange(len(s.shape)) :]]
    s.dynamic, other = (), s.choice([x, s.values(*shape), s.add("Cos", s.values(*shape)), s.add("Cos", x)])
    if operator in _BINARY[7:]:
        to = onnx.TensorProto.BOOL if operator in _BINARY[-3:] else onnx.TensorProto.INT32
        x, other = (s.add("Cast", s.add("Floor", each), to=to) for each in (x, other))
    s.add(operator, s.add("Less", x, 0.3) if operator == "Where" else None, x, other)


@family("Cast", "Abs", "Max", "Transpose", "MaxPool", "Split")
def other_types(s):
    s.opset, dtype = 13, s.choice([np.int8, np.uint8, np.int32, np.float32])
    x = s.input(2, 4, 4, dtype=dtype)
    s.choice(
        [
            lambda: s.add("Cast", s.add("Mul", x, 3.0) if dtype is np.float32 else x, to=s.choice([1, 6, 7, 9, 11])),
            lambda: s.add("Max", x, s.values(4, dtype=dtype)),
            lambda: s.add("Transpose", x),
            lambda: s.add("Split", x, outputs=2, axis=1),
            lambda: s.add("Abs", s.input(2, 3, dtype=np.float16)),
        ]
    )()


@family("Mod")
def remainder(s):
    s.opset = 13
    s.add("Mod", s.input(2, 4, dtype=np.int32), np.int32([3, -3, 7, -1000]), fmod=s.maybe(1))


@family("ArgMax", "ArgMin")
def tied_extremes(s):
    s.opset = 13
    s.add(s.choice(["ArgMax", "ArgMin"]), s.add("Sign", s.input(3, 6)), axis=s.choice([0, -1]), select_last_index=1)


@family("If")
def branches(s):
    x, bodies = s.input(2, 3), {}
    for name, operator in (("then_branch", "Add"), ("else_branch", "Mul")):
        node, weights = helper.make_node(operator, [x, "k"], ["out"]), numpy_helper.from_array(s.values(3), "k")
        result = helper.make_tensor_value_info("out", onnx.TensorProto.FLOAT, None)
        bodies[name] = helper.make_graph([node], name, [], [result], [weights])
    s.add("If", s.choice([True, False, s.add("Less", s.add("ReduceSum", x, keepdims=0), 0.0)]), **bodies)


@family("QuantizeLinear", "DequantizeLinear")
def no_zero_point(s):
    s.opset, scale = 13, s.choice([0.03, np.float32([0.01, 0.02, 0.03])])
    s.add("DequantizeLinear", s.add("QuantizeLinear", s.input(2, 3), scale), scale)


@family("Transpose")
def many_axes(s):
    s.add("Transpose", s.input(*s.some(5, 1, 2, 3)), perm=s.sample(range(5), 5))


@family("Resize")
def doubling(s):
    s.opset, scale = 13, s.choice([2, 3])
    s.add(
        *("Resize", s.input(2, 3, 4, 5), "", np.float32([1, 1, scale, scale])),
        nearest_mode=s.maybe("floor"),
        coordinate_transformation_mode=s.maybe("asymmetric"),
    )


@family("Add")
def shared_constant(s):
    shared = s.constant(s.values(3))
    s.add("Add", s.add("Mul", s.input(2, 3), shared), shared)


@family("Sqrt", "LRN")
def root_of_squares(s):
    x = s.input(2, 5, 3, 3)
    if s.wanted("Sqrt", "LRN") == "LRN":
        s.add("LRN", x, size=s.choice([3, 5]), alpha=0.5, beta=s.maybe(0.5), bias=s.maybe(2.0))
        return
    square = s.add(*s.choice([("Mul", x, x), ("Pow", x, 2.0), ("Pow", x, 4.0), ("Mul", x, s.add("Tanh", x))]))
    s.add("Sqrt", s.add("Add", s.input_since(18, "ReduceMean", square, "axes", [1]), 0.25))


_PICKERS = (
    "Slice",
    "Gather",
    "Pad",
    "Tile",
    "Expand",
    "Concat",
    "GatherElements",
    "GatherND",
    "ScatterND",
    "Trilu",
    "Shape",
    "Size",
    "ConstantOfShape",
    "Range",
)


@family(*_PICKERS)
def picking(s):
    s.opset, x, axis = max(s.opset, 11), s.input(3, 4, 5), s.choice([0, 1, -1])
    {
        "Slice": lambda: s.add(
            "Slice", x, *zip(s.choice([(1, 99, 1, 2), (-1, -99, 1, -1), (-9, -99, 1, -1)]), (-3, 4, -1, 1), strict=True)
        ),
        "Gather": lambda: s.add("Gather", x, s.choice([-1, [2, 0, 1], [1, -1], [[0, 1], [2, 2]]]), axis=axis),
        "Pad": lambda: s.add(
            "Pad",
            x,
            [0, *s.some(2, -1, 0, 2), 0, *s.some(2, 0, 1)],
            s.maybe(1.5),
            mode=s.choice(["edge", "reflect", None]),
        ),
        "Tile": lambda: s.add("Tile", x, s.some(3, 1, 2)),
        "Expand": lambda: s.add("Expand", s.input(3, 1, 5), s.choice([[4, 1], [2, 1, 2, 5]])),
        "Concat": lambda: s.add("Concat", x, *s.sample([s.add("Neg", x), s.add("Abs", x)], s.randrange(3)), axis=axis),
        "GatherElements": lambda: s.add("GatherElements", x, s.numbers.integers(-3, 3, (3, 4, 5)), axis=axis),
        "GatherND": lambda: s.add("GatherND", x, [[0, 1], [2, 3]]),
        "ScatterND": lambda: s.add("ScatterND", x, [[0, 1], [2, 3]], s.values(2, 5)),
        "Trilu": lambda: s.add("Trilu", x, s.maybe(1), upper=s.maybe(0)),
        "Shape": lambda: s.add("Shape", x, start=s.maybe(1)),
        "Size": lambda: s.add("Size", x),
        "ConstantOfShape": lambda: s.add("Add", x, s.add("ConstantOfShape", [4, 5])),
        "Range": lambda: s.add("Add", x, s.add("Range", 1.0, 6.0, 1.0)),
    }[s.wanted(*_PICKERS)]()


@family("MatMul", "Einsum")
def product(s):
    if s.wanted("MatMul", "Einsum") == "MatMul":
        left, right = s.choice([(4,), (3, 4), (2, 1, 3, 4)]), s.choice([(4,), (4, 5), (3, 4, 5)])
        x = s.input(*left)
        s.add("MatMul", x, s.choice([s.values(*right), s.add("Neg", s.values(*right))]))
    else:
        equation, *other = s.choice(
            [("bij,bkj->bki", 2, 5, 4), ("...j,jk", 4, 5), ("ijk,k->j", 4), ("ijk->ki",), ("bij,ci->cjb", 5, 3)]
        )
        s.add("Einsum", s.input(2, 3, 4), s.values(*other) if other else None, equation=equation)
    s.dynamic = ()


@family("ConvTranspose", "LpPool", "Conv", "BatchNormalization", "InstanceNormalization")
def other_windows(s):
    rank, operator = (
        s.choice([1, 2, 2, 3]),
        s.wanted("ConvTranspose", "LpPool", "Conv", "BatchNormalization", "InstanceNormalization"),
    )
    x, attributes = s.input(2, 4, *s.some(rank, 4, 5)), window(s, rank)
    if operator.endswith("Normalization"):
        s.add(operator, x, *np.abs(s.values(4 if operator.startswith("Batch") else 2, 4)))
    elif operator == "LpPool":
        s.add(operator, x, p=s.maybe(3), **attributes)
    else:
        if s.random() < 0.4:
            attributes = dict.fromkeys(["kernel_shape", "strides"], [s.choice([2, 3])] * rank)
        elif "auto_pad" not in attributes:
            attributes["dilations"] = s.maybe(s.some(rank, 1, 2))
        groups = s.choice([1, 1, 2])
        s.add(
            operator,
            x,
            s.values(4, 4 // groups, *attributes["kernel_shape"]),
            s.maybe(s.values(4)),
            group=groups,
            **attributes,
        )


@family("RNN", "GRU", "LSTM")
def recurrent_layer(s):
    operator, direction = s.wanted("RNN", "GRU", "LSTM"), s.choice([None, "reverse", "bidirectional"])
    count, rows, is_lstm = (
        1 + (direction == "bidirectional"),
        3 * {"RNN": 1, "GRU": 3, "LSTM": 4}[operator],
        operator == "LSTM",
    )
    x, s.dynamic = s.input(4, 2, 5), ()
    optional = [(count, 2 * rows), None, (count, 2, 3), *([(count, 2, 3), (count, 9)] if is_lstm else [])]
    operands = [s.values(*shape) if shape and s.random() < 0.6 else "" for shape in optional]
    s.add(
        *(operator, x, s.values(count, rows, 5) / 2, s.values(count, rows, 3) / 2, *operands),
        outputs=s.randint(1, 2 + is_lstm),
        hidden_size=3,
        direction=direction,
        linear_before_reset=s.maybe(1) if operator == "GRU" else None,
    )


@family("MatMulInteger", "ConvInteger", "DynamicQuantizeLinear")
def integer_layer(s):
    s.opset, operator = 13, s.wanted("MatMulInteger", "ConvInteger", "DynamicQuantizeLinear")
    if operator == "DynamicQuantizeLinear":
        s.add(operator, s.input(2, 9), outputs=3)
        return
    x, s.dynamic = s.input(1, 4, 4, 4, dtype=np.uint8), (0,)
    codes = s.values(*((3, 4, 2, 2) if operator == "ConvInteger" else (4, 3)), dtype=np.uint8)
    s.add(
        operator, x, codes, *s.choice([(), (np.uint8(9), np.uint8(130))]), pads=[1, 0, 0, 1] if codes.ndim > 2 else None
    )


_CONTRIB = (
    "MatMulNBits",
    "SkipLayerNormalization",
    "SkipSimplifiedLayerNormalization",
    "Gelu",
    "BiasGelu",
    "FastGelu",
    "QuickGelu",
    "FusedMatMul",
    "QLinearAdd",
    "QLinearMul",
    "QLinearLeakyRelu",
    "QLinearGlobalAveragePool",
)


@family(*(f"com.microsoft.{name}" for name in _CONTRIB))
def contrib(s):
    s.opset, x = 17, s.input(2, 3, 160)
    operator = s.wanted(*(f"com.microsoft.{name}" for name in _CONTRIB)).rpartition(".")[2]
    if operator == "MatMulNBits":
        block = s.choice([32, 64, 128])
        count = math.ceil(160 / block)
        zeros = s.choice(["", s.values(6 * math.ceil(count / 2), dtype=np.uint8), s.values(6 * count)])
        operands = s.values(6, count, block // 2, dtype=np.uint8), s.values(6 * count), zeros, "", s.maybe(s.values(6))
        s.add(operator, x, *operands, K=160, N=6, bits=4, block_size=block)
    elif operator.startswith("Skip"):
        s.add(
            operator,
            x,
            s.add("Cos", x),
            *s.values(s.randint(1, 2 if "Simplified" in operator else 3), 160),
            epsilon=0.25,
            outputs=s.choice([1, 4]),
        )
        s.nodes[-1].output[1:3] = [""] * len(s.nodes[-1].output[1:3])
    elif operator == "FusedMatMul":
        s.add(operator, x, s.values(5, 160), transB=1, alpha=s.maybe(0.5))
    elif operator.startswith("QLinear"):
        # Scales with which no result is a tie.
        x, s.dynamic = s.input(1, 3, 3, 3, dtype=np.uint8), ()
        other = (s.values(3, dtype=np.uint8), 2.0**-6, np.uint8(100)) if operator[7:] in ("Add", "Mul") else ()
        s.add(operator, x, 2.0**-5, np.uint8(120), *other, 0.0731, np.uint8(99))
    else:
        s.add(operator, x, s.values(160) if operator in ("BiasGelu", "FastGelu") else None)
    s.nodes[-1].domain = "com.microsoft"


def generated(operators, seed):
    """A case that may hold one of `operators`; any case if there are none."""
    sketch = Sketch(seed, operators)
    sketch.choice([build for made, build in FAMILIES if not operators or made.intersection(operators)])(sketch)
    return sketch.case()
