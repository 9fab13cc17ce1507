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
    def __init__(self, seed):
        super().__init__(seed)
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
        outputs = [onnx.ValueInfoProto(name=name) for name in self.nodes[-1].output]
        graph = helper.make_graph(self.nodes, "generated", [x], outputs, self.weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)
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


def generated(operators, seed):
    """A case that may hold one of `operators`; any case if there are none."""
    sketch = Sketch(seed)
    sketch.choice([build for made, build in FAMILIES if not operators or made.intersection(operators)])(sketch)
    return sketch.case()
