"""Sequences, maps, optionals, sparse and bfloat16 tensors: as arrays, in files, and on real runtimes."""

import dataclasses

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from sdkdiff._cases.case import Case
from sdkdiff._cases.results import read_results
from sdkdiff._cases.write import write_case
from sdkdiff._core.outcome import Outcome
from sdkdiff._core.status import Status
from sdkdiff._graph.model import Model
from sdkdiff._graph.value_types import special_values, uses_bfloat16
from sdkdiff._toolchains.toolchain import parse_toolchain
from sdkdiff._verdict.subgraphs import Subgraphs
from sdkdiff._worker.values import to_arrays, to_values
from tests.cases.support import load, put, refusal, same
from tests.helpers import check, model_from_text, save_model

F = np.float32
ZIP_MAP = """(float[2,2] x) => (seq(map(string, float)) y) {
    y = ai.onnx.ml.ZipMap <classlabels_strings = ["dog", "cat"]> (x)
}"""


def model_of(graph):
    proto = model_from_text(f"g {graph}", opset=18).copy()
    proto.opset_import.extend([helper.make_opsetid("ai.onnx.ml", 1), helper.make_opsetid("com.microsoft", 1)])
    return Model.from_proto(proto)


def words(*items):
    return np.array(items, object)


VALUES = [
    ("seq(float[N])", "seq(tensor(float))", [F([1, 2]), F([3, 4])], {"x": F([[1, 2], [3, 4]])}),
    (
        "seq(float[])",
        "seq(tensor(float))",
        [F([[1, 2]]), F([]), np.array(3, F)],
        {"x": F([1, 2, 3]), "x#shapes": np.array([[1, 2], [0, -1], [-1, -1]])},
    ),
    ("seq(int64[N])", "seq(tensor(int64))", [], {"x": np.zeros(0)}),
    ("optional(float[N])", "optional(tensor(float))", F([]), {"x": F([])}),
    ("optional(float[N])", "optional(tensor(float))", None, {"x": F([]), "x#absent": np.array(True)}),
    ("optional(seq(float[N]))", "optional(seq(tensor(float)))", [F([1])], {"x": F([[1]])}),
    (
        "map(string, float)",
        "map(string,tensor(float))",
        {"b": 1.0, "a": 2.0},
        {"x": F([2, 1]), "x#keys": words("a", "b")},
    ),
    (
        "seq(map(int64, float))",
        "seq(map(int64,tensor(float)))",
        [{7: 1.0, 5: 2.0}, {5: 3.0, 7: 4.0}],
        {"x": F([[2, 1], [3, 4]]), "x#keys": np.array([5, 7])},
    ),
    (
        "seq(map(int64, float))",
        "seq(map(int64,tensor(float)))",
        [{7: 1.0}, {5: 3.0}],
        {"x": F([[1], [3]]), "x#keys": np.array([7, 5])},
    ),
    ("sparse_tensor(float[2,2])", "sparse_tensor(float)", F([[0, 2], [1, 0]]), {"x": F([[0, 2], [1, 0]])}),
    ("bfloat16[2]", "tensor(bfloat16)", F([1.5, -2]), {"x": F([1.5, -2])}),
]


@pytest.mark.parametrize(("declared", "notation", "value", "arrays"), VALUES)
def test_a_value_becomes_arrays_and_survives_a_folder(tmp_path, declared, notation, value, arrays):
    assert same(to_arrays({"x": value}), arrays)
    assert same(to_values(arrays, {"x": notation}), {"x": value})
    model = model_of(f"({declared} x) => ({declared} y) {{ y = Identity (x) }}")
    answer = to_arrays({"y": value})
    write_case(Case("c", model, (arrays,), calibration=(arrays,), expected=(answer,)), tmp_path / "c")
    back = load(tmp_path / "c")
    assert same([back.inputs, back.calibration, back.expected], [[arrays], [arrays], [answer]])
    assert same(read_results(tmp_path / "c", dataclasses.replace(back, expected=())), [answer])


def test_onnxs_own_files_are_read(tmp_path):
    graph = "(seq(float[N]) x, bfloat16[2] h) => (int64 n) { n = SequenceLength (x) }"
    folder = save_model(model_of(graph), tmp_path / "model.onnx").parent
    put(folder / "test_data_set_0/input_0.pb", numpy_helper.from_list([F([1]), F([2])]).SerializeToString())
    put(folder / "test_data_set_0/input_1.pb", np.array([0x3FC0, 0xC000], np.uint16))
    assert same(load(folder).inputs, [{"x": F([[1], [2]]), "h": F([1.5, -2])}])
    put(folder / "test_data_set_0/input_0.pb", F([1, 2, 3, 4]))
    assert "is not the SequenceProto that x (seq of float32 [N]) needs" in refusal(folder)


def test_a_map_without_its_keys_is_refused(tmp_path):
    model = save_model(model_of(ZIP_MAP), tmp_path / "net.onnx")
    given = {"inputs": put(tmp_path / "x.npy", F([[1, 2], [3, 4]])), "outputs": put(tmp_path / "y.npy", F([[2, 1]]))}
    assert "also holds y#keys" in refusal(model, **given)


def test_inner_values_that_are_not_plain_tensors_are_known():
    model = model_of(
        "(float[2] x) => (float[2] y) { h = Cast <to = 16> (x)  y = Cast <to = 1> (h)  s = SequenceConstruct (x) }"
    )
    assert sorted(special_values(model)) == ["h", "s"]
    assert uses_bfloat16(model)
    assert not uses_bfloat16(model_of(ZIP_MAP))


@pytest.mark.parametrize(
    ("graph", "answer"),
    [
        (ZIP_MAP, lambda x: x["x"][:, ::-1]),
        ("(seq(float[2]) x) => (float[6] y) { y = ConcatFromSequence <axis = 0> (x) }", lambda x: x["x"].ravel()),
        (
            "(float[3] x) => (seq(float[N]) y) <int64[2] k = {1, 2}> { y = SplitToSequence (x, k) }",
            lambda x: x["x"],
        ),
        ("(optional(float[2]) x) => (float[2] y) { y = OptionalGetElement (x) }", lambda x: x["x"]),
        ("(bfloat16[2,3] x) => (bfloat16[3,2] y) { y = Transpose (x) }", lambda x: x["x"].T),
        (
            """(map(string, float) x) => (float[1,2] y) {
                y = ai.onnx.ml.DictVectorizer <string_vocabulary = ["b", "a"]> (x)
            }""",
            lambda x: x["x"][None, ::-1],
        ),
        (
            """(sparse_tensor(float[2,2]) x) => (float[2,2] y) <float[2,2] w = {2, 0, 0, 2}> {
                y = com.microsoft.SparseToDenseMatMul (x, w)
            }""",
            lambda x: 2 * x["x"],
        ),
    ],
    ids=["zip-map", "sequence-in", "sequence-out", "optional", "bfloat16", "map-in", "sparse"],
)
def test_such_a_model_gets_a_verdict_with_made_up_inputs(checker, tmp_path, graph, answer):
    case = load(save_model(model_of(graph), tmp_path / "net.onnx"))
    checked = check(checker, parse_toolchain("onnxruntime@1.22.1"), case)
    assert checked.status is Status.PASS, checked.verdict.reason
    for given, got in zip(case.inputs, checked.outcome.outputs, strict=True):
        assert given["x"].any()
        np.testing.assert_array_equal(got["y"], answer(given))
    wrong = tuple({**sample, "y": sample["y"] * 2} for sample in checked.outcome.outputs)
    assert checker.judge.judge(case, Outcome(wrong)).status is Status.MISMATCH


def test_other_class_labels_are_a_mismatch_and_both_references_know_zip_map(checker, tmp_path):
    case = load(save_model(model_of(ZIP_MAP), tmp_path / "net.onnx"))
    right = checker.reference.computed(case)
    assert same(checker.reference.second_opinion(case).outputs, right)
    relabelled = tuple({**sample, "y#keys": words("cat", "cow")} for sample in right)
    assert checker.judge.judge(case, Outcome(relabelled)).status is Status.MISMATCH


def test_a_sparse_output_is_compared_as_dense(checker):
    stored = helper.make_sparse_tensor(*map(numpy_helper.from_array, (F([5, 6]), np.array([1, 2]))), [2, 2])
    output = helper.make_sparse_tensor_value_info("y", onnx.TensorProto.FLOAT, [2, 2])
    graph = helper.make_graph([helper.make_node("Constant", [], ["y"], sparse_value=stored)], "g", [], [output])
    model = Model.from_proto(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)]))
    assert same(checker.reference.run(model, [{}]), [{"y": F([[0, 5], [6, 0]])}])


def test_a_graph_can_be_cut_at_an_uneven_sequence_and_at_bfloat16(checker, tmp_path):
    graph = """(float[3] x) => (float[3] y) <int64[2] k = {1, 2}> {
        s = SplitToSequence (x, k)  c = ConcatFromSequence <axis = 0> (s)  h = Cast <to = 16> (c)  y = Cast <to = 1> (h)
    }"""
    case = load(save_model(model_of(graph), tmp_path / "net.onnx"))
    subgraphs = Subgraphs(case, checker.reference)
    apart = subgraphs.apart([[0], [1], [2], [3]])
    whole = checker.reference.activations(case.model, ["s", "c", "h", "y"], case.inputs)
    assert same(checker.reference.computed(apart), whole)
    assert same(checker.reference.computed(subgraphs.subgraph([1]))[0]["c"], case.inputs[0]["x"])
