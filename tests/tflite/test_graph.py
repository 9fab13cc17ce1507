"""Reading, writing and lowering `.tflite` files, each held to what LiteRT makes of the original."""

import numpy as np
import pytest

from sdkdiff._cases.case import Case
from sdkdiff._core.errors import CaseError
from sdkdiff._core.numerics import Precision
from sdkdiff._graph.cut import with_outputs
from sdkdiff._graph.tflite.lowering import lowered
from sdkdiff._graph.tflite.model import TfliteModel
from sdkdiff._graph.work import work_of_nodes
from tests.helpers import normal
from tests.toolchains.tflite_models import Network, _schema, chain_tflite, ssd_tflite

X = (1, 7, 6, 4)
SAME, VALID, RELU6 = 0, 1, 3


def ints(*values):
    return np.array(values, np.int32)


def strides(height, width):
    return {"strideH": height, "strideW": width}


# The operator, its operands with 0 for the input, the shapes of its results, its table of options, and those.
OPERATORS = [
    (
        "CONV_2D",
        [0, normal(5, 3, 2, 4), normal(5)],
        [(1, 4, 2, 5)],
        "Conv2D",
        {**strides(2, 3), "fusedActivationFunction": RELU6},
    ),
    (
        "CONV_2D",
        [0, normal(6, 3, 2, 2), normal(6)],
        [(1, 4, 6, 6)],
        "Conv2D",
        {**strides(2, 1), "dilationHFactor": 2, "dilationWFactor": 3},
    ),
    (
        "DEPTHWISE_CONV_2D",
        [0, normal(1, 3, 3, 8), normal(8)],
        [(1, 5, 4, 8)],
        "DepthwiseConv2D",
        {**strides(1, 1), "padding": VALID, "depthMultiplier": 2},
    ),
    (
        "TRANSPOSE_CONV",
        [ints(1, 14, 12, 3), normal(3, 3, 3, 4), 0, normal(3)],
        [(1, 14, 12, 3)],
        "TransposeConv",
        strides(2, 2),
    ),
    ("FULLY_CONNECTED", [0, normal(3, 4), -1], [(1, 7, 6, 3)], "FullyConnected", {"keepNumDims": True}),
    ("BATCH_MATMUL", [0, normal(5, 4)], [(1, 7, 6, 5)], "BatchMatMul", {"adjY": True}),
    ("AVERAGE_POOL_2D", [0], [(1, 4, 3, 4)], "Pool2D", {**strides(2, 2), "filterHeight": 3, "filterWidth": 2}),
    (
        "MAX_POOL_2D",
        [0],
        [(1, 3, 5, 4)],
        "Pool2D",
        {**strides(2, 1), "padding": VALID, "filterHeight": 3, "filterWidth": 2},
    ),
    ("RESIZE_BILINEAR", [0, ints(9, 13)], [(1, 9, 13, 4)], "ResizeBilinear", {"halfPixelCenters": True}),
    ("RESIZE_BILINEAR", [0, ints(9, 13)], [(1, 9, 13, 4)], "ResizeBilinear", {"alignCorners": True}),
    ("RESIZE_NEAREST_NEIGHBOR", [0, ints(14, 12)], [(1, 14, 12, 4)], "ResizeNearestNeighbor", {}),
    ("DEPTH_TO_SPACE", [0], [(1, 14, 12, 1)], "DepthToSpace", {"blockSize": 2}),
    ("PAD", [0, ints([0, 0], [1, 2], [0, 1], [3, 0])], [(1, 10, 7, 7)], "", {}),
    ("MIRROR_PAD", [0, ints([0, 0], [1, 2], [0, 1], [0, 0])], [(1, 10, 7, 4)], "MirrorPad", {}),
    ("SLICE", [0, ints(0, 2, 1, 0), ints(1, 3, -1, 2)], [(1, 3, 5, 2)], "", {}),
    (
        "STRIDED_SLICE",
        [0, ints(0, 5, 0, -1), ints(1, 0, 6, 0), ints(1, -2, 2, 1)],
        [(1, 3, 3)],
        "StridedSlice",
        {"endMask": 2, "shrinkAxisMask": 8},
    ),
    ("SPLIT", [np.array(2, np.int32), 0], [(1, 7, 3, 4)] * 2, "Split", {"numSplits": 2}),
    ("UNPACK", [0], [(1, 7, 6)] * 4, "Unpack", {"num": 4, "axis": 3}),
    ("PACK", [0, normal(*X)], [(1, 2, 7, 6, 4)], "Pack", {"valuesCount": 2, "axis": 1}),
    ("CONCATENATION", [0, normal(1, 7, 6, 2)], [(1, 7, 6, 6)], "Concatenation", {"axis": -1}),
    ("RESHAPE", [0], [(42, 4)], "Reshape", {"newShape": [42, 4]}),
    ("TRANSPOSE", [0, ints(0, 3, 1, 2)], [(1, 4, 7, 6)], "", {}),
    ("GATHER", [0, ints(3, 0)], [(1, 7, 2, 4)], "Gather", {"axis": 2}),
    ("MEAN", [0, ints(1, 2)], [(1, 4)], "Reducer", {}),
    ("SOFTMAX", [0], [X], "Softmax", {"beta": 0.7}),
    ("LEAKY_RELU", [0], [X], "LeakyRelu", {"alpha": 0.15}),
    ("L2_NORMALIZATION", [0], [X], "L2Norm", {}),
    ("GELU", [0], [X], "Gelu", {"approximate": True}),
    ("SUB", [normal(4), 0], [X], "Sub", {"fusedActivationFunction": 1}),
    *((kind, [0, normal(6, 4)], [X], "", {}) for kind in ("PRELU", "MAXIMUM", "SQUARED_DIFFERENCE")),
    *((kind, [0], [X], "", {}) for kind in ("LOGISTIC", "TANH", "HARD_SWISH", "RELU_N1_TO_1", "SQUARE", "EXP")),
]


def model_of(kind, operands, shapes, table, options):
    net = Network()
    net.input("x", X)
    results = [net.tensor(f"y{number}", shape) for number, shape in enumerate(shapes)]
    net.add(kind, operands, results, table, **options)
    return TfliteModel.of_file(net.file(*results))


def outputs(checker, model, sample):
    return checker.reference.computed(Case("one", model, (sample,)))[0]


@pytest.mark.parametrize("row", OPERATORS, ids=[row[0] for row in OPERATORS])
def test_an_operator_is_written_and_lowered_as_litert_runs_it(checker, row):
    model, sample = model_of(*row), {"x": normal(*X, seed=5, scale=3)}
    right, written = outputs(checker, model, sample), model.edited(model.copy())
    assert written.to_bytes() != model.to_bytes()
    in_onnx = outputs(checker, lowered(model).model, sample)
    for name, array in right.items():
        np.testing.assert_array_equal(outputs(checker, written, sample)[name], array, strict=True)
        np.testing.assert_allclose(in_onnx[name], array, rtol=1e-4, atol=1e-4, strict=True)


def test_a_quantised_model_keeps_its_scales_in_a_cut_and_in_onnx(checker):
    model = TfliteModel.of_file(chain_tflite(3, quantised=True))
    sample = {"secret/picture": np.random.default_rng(0).integers(-128, 128, (1, 16, 16, 3), np.int8)}
    cut = TfliteModel.of_file(with_outputs(model, ["secret/layer1"]).to_bytes())
    assert (len(cut.index.nodes), cut.precision) == (2, Precision.INT8)
    assert cut.quantisations.items() <= model.quantisations.items()
    right, in_onnx = (outputs(checker, each, sample)["secret/layer1"] for each in (cut, lowered(cut).model))
    assert np.abs(right.astype(int) - in_onnx).max() <= 1 < right.std()


def test_depthwise_weights_keep_their_scales_on_the_last_axis(checker):
    net, random, steps = Network(), np.random.default_rng(0), np.float32([1, 2, 4, 8]) / 1000
    x = net.input("x", X, np.int8, scale=1 / 64)
    weights = net.constant(random.integers(-127, 128, (1, 3, 3, 4), np.int8), scale=steps, axis=3)
    operands = [x, weights, net.constant(ints(0, 0, 0, 0), scale=steps / 64)]
    y = net.tensor("y", X, np.int8, scale=1 / 20)
    net.add("DEPTHWISE_CONV_2D", operands, [y], "DepthwiseConv2D", 3, **strides(1, 1), depthMultiplier=1)
    model, sample = TfliteModel.of_file(net.file(y)), {"x": random.integers(-128, 128, X, np.int8)}
    right = outputs(checker, model, sample)["y"].astype(int)
    for other in (model.edited(model.copy()), lowered(model).model):
        assert np.abs(right - outputs(checker, other, sample)["y"]).max() <= 1 < right.std()


def test_open_sizes_and_repeated_names_survive_an_edit(checker):
    net = Network()
    x, hidden, y = net.input("x", (1, 4)), net.tensor("twin", (1, 4)), net.tensor("twin", (1, 4))
    for tensor in net._graph.tensors:
        tensor.shapeSignature = [-1, 4]
    net.add("EXP", [net.add("TANH", [x], [hidden])], [y])
    model, sample = TfliteModel.of_file(net.file(y)), {"x": normal(3, 4)}
    written = TfliteModel.of_file(model.edited(model.copy()).to_bytes())
    assert not written.index.inputs[0].type.tensor_type.shape.dim[0].HasField("dim_value")
    (got,) = outputs(checker, written, sample).values()
    np.testing.assert_allclose(got, np.exp(np.tanh(sample["x"])), rtol=1e-5)


def test_a_custom_operator_keeps_its_options(checker):
    model = TfliteModel.of_file(ssd_tflite())
    sample = {name: normal(*model.shapes[name]) for name in model.input_names}
    np.testing.assert_equal(outputs(checker, model.edited(model.copy()), sample), outputs(checker, model, sample))


def test_an_operator_with_no_rule_costs_only_the_outputs_after_it():
    net = Network()
    x = net.input("x", X)
    known, unknown = net.tensor("known", X), net.tensor("unknown", X)
    net.add("TANH", [x], [known])
    net.add("CUMSUM", [known, np.array(1, np.int32)], [unknown], "Cumsum")
    assert lowered(TfliteModel.of_file(net.file(known, unknown))).model.output_names == ["known"]


def test_sparse_weights_are_read_as_litert_reads_them(checker):
    schema, net = _schema(), Network()
    x, sparse = net.input("x", (2, 4)), net.constant(np.float32([1, 2, 3, 4, 5, 6]))
    rows = schema.DimensionMetadataT(
        format=schema.DimensionType.SPARSE_CSR,
        arraySegmentsType=schema.SparseIndexVector.Uint8Vector,
        arraySegments=schema.Uint8VectorT(values=[0, 1, 1, 3]),
        arrayIndicesType=schema.SparseIndexVector.Uint8Vector,
        arrayIndices=schema.Uint8VectorT(values=[1, 0, 1]),
    )
    levels = [schema.DimensionMetadataT(denseSize=3), rows, schema.DimensionMetadataT(denseSize=2)]
    tensor = net._graph.tensors[sparse]
    tensor.shape, tensor.sparsity = [3, 4], schema.SparsityParametersT([0, 1, 2], [1], levels)
    weights = net.add("DENSIFY", [sparse], [net.tensor("weights", (3, 4))])
    model = TfliteModel.of_file(
        net.file(net.add("FULLY_CONNECTED", [x, weights, -1], [net.tensor("y", (2, 3))], "FullyConnected"))
    )
    sample = {"x": normal(2, 4)}
    right = sample["x"] @ np.float32([[0, 0, 1, 2], [0, 0, 0, 0], [3, 4, 5, 6]]).T
    written = TfliteModel.of_file(model.edited(model.copy()).to_bytes())
    assert [node.op_type for node in written.index.nodes] == ["DENSIFY", "FULLY_CONNECTED"]
    for each in (model, written, written.edited(written.copy())):
        np.testing.assert_allclose(outputs(checker, each, sample)["y"], right, rtol=1e-5)


def test_a_model_with_state_is_never_cut():
    net = Network()
    x, state = net.input("x", (1, 4)), net.tensor("state", (1, 4))
    net._graph.tensors[state].isVariable = True
    model = TfliteModel.of_file(net.file(net.add("ADD", [x, state], [net.tensor("y", (1, 4))], "Add")))
    with pytest.raises(CaseError, match="cannot be cut, as it keeps state"):
        with_outputs(model, ["y"])


@pytest.mark.parametrize(("row", "work"), [(0, 40 * 24), (2, 160 * 9), (3, 168 * 27), (4, 126 * 4), (20, 1)])
def test_work_is_counted_in_multiply_adds(row, work):
    assert [each.amount for each in work_of_nodes(model_of(*OPERATORS[row]), {})] == [work]
