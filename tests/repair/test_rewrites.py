"""Wherever its preconditions hold, a rewrite keeps the model's function and interface."""

import contextlib
import itertools

import numpy as np
import onnx
import pytest

from sdkdiff._cases.case import Case, Encoding
from sdkdiff._core.errors import CaseError
from sdkdiff._graph.model import Model
from sdkdiff._repair.graph import ModelFacts
from sdkdiff._repair.rewrite import applied, compatible, operator_of
from sdkdiff._repair.rewrites import LIBRARY
from tests.helpers import case_of, model_from_text, normal
from tests.repair.graphs import generated

_MOST_GRAPHS_FOR_AN_EXAMPLE = 150


def everywhere(name, case, reference, operator=""):
    graph = ModelFacts(case, reference)
    sites = compatible(filter(None, (LIBRARY[name].at(graph, position) for position in case.model.index.live_nodes)))
    sites = [site for site in sites if operator in ("", operator_of(site.node))]
    return applied(case, sites) if sites else None


def fits(declared, array):
    """Before opset 22, shape inference gives a pool with ceil_mode a window that runtimes leave out."""
    dims = declared.type.tensor_type.shape.dim
    return all(dim.dim_value in (0, size) for dim, size in zip(dims, array.shape, strict=False))


def valid_cases(name, reference, graphs, operator):
    for seed in range(graphs):
        case = generated([operator] if operator else LIBRARY[name].operators, f"{name} {seed}")
        try:
            typed = onnx.shape_inference.infer_shapes(case.model.proto, check_type=True, strict_mode=True)
            onnx.checker.check_model(typed)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
            continue
        case = Case(f"seed {seed}", Model.from_proto(typed), case.inputs)
        if rewritten := everywhere(name, case, reference, operator):
            with contextlib.suppress(CaseError):
                expected = reference.computed(case)
                if all(fits(value, expected[0][value.name]) for value in typed.graph.output):
                    yield case, expected, rewritten


@pytest.mark.parametrize("examples", [4, pytest.param(30, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", LIBRARY)
def test_a_rewrite_keeps_the_function(checker, name, examples):
    assert_keeps_the_function(checker.reference, name, examples)


@pytest.mark.parametrize("name", ["other-function", "other-logic", "other-reduction", "unfuse-gelu", "unroll"])
def test_each_operator_with_a_formula_of_its_own_keeps_the_function(checker, name):
    for operator in LIBRARY[name].operators:
        assert_keeps_the_function(checker.reference, name, 2, operator)


@pytest.mark.parametrize("operator", ["Sqrt", "ReduceL2", "LayerNormalization"])
def test_scaling_before_a_square_takes_epsilon_along(checker, operator):
    assert_keeps_the_function(checker.reference, "scale-square-by-16", 3, operator)


def assert_keeps_the_function(reference, name, examples, operator=""):
    cases = valid_cases(name, reference, examples * _MOST_GRAPHS_FOR_AN_EXAMPLE, operator)
    found = list(itertools.islice(cases, examples))
    assert len(found) == examples, operator
    for case, expected, rewritten in found:
        before, after = case.model.proto, rewritten.model.proto
        shown = f"{case.name}\n{onnx.printer.to_text(before)[-700:]}"
        onnx.checker.check_model(after, full_check=True)
        assert after.graph.node != before.graph.node
        assert (after.graph.input, after.graph.output) == (before.graph.input, before.graph.output)
        assert after.opset_import == before.opset_import
        for wanted, got in zip(expected, reference.computed(rewritten), strict=True):
            for output, values in wanted.items():
                rounding = 4e-6 * np.abs(values).max(initial=0) + 2e-7 if values.dtype.kind == "f" else 0
                np.testing.assert_allclose(got[output], values, rtol=0, atol=rounding, strict=True, err_msg=shown)


def conv_and_batchnorm(outputs="float[1, 40, 4, 4] y", **fields):
    text = f"""g (float[1, 2, 4, 4] x) => ({outputs}) {{
        [conv] t = Conv (x, w) [norm] y = BatchNormalization (t, g, b, b, v) }}"""
    weights = {"w": normal(40, 2, 1, 1), "g": normal(40), "b": normal(40, seed=1), "v": np.abs(normal(40, seed=2))}
    return case_of(model_from_text(text, **weights), **fields)


def test_nodes_and_weights_keep_their_names_and_dead_ones_go(checker):
    index = everywhere("fold-batchnorm", conv_and_batchnorm(), checker.reference).model.index
    assert (index.labels, index.nodes[0].input[:2], len(index.initializers)) == (["conv"], ["x", "w"], 2)


def test_a_tensor_that_is_an_output_or_has_an_encoding_is_not_folded_away(checker):
    cases = [conv_and_batchnorm(encodings={name: Encoding(8, (0.1,), (128,))}) for name in ("t", "w")]
    cases.append(conv_and_batchnorm("float[1, 40, 4, 4] y, float[1, 40, 4, 4] t"))
    assert [everywhere("fold-batchnorm", case, checker.reference) for case in cases] == [None] * 3


def test_encodings_follow_the_channels_of_a_split_layer(checker):
    scales, whole = tuple(np.linspace(0.1, 0.2, 40)), Encoding(8, (0.5,), (3,))
    case = conv_and_batchnorm(encodings={"w": Encoding(8, scales, (128,) * 40), "t": whole})
    split = everywhere("split-outputs-by-32", case, checker.reference)
    convs = [node for node in split.model.index.nodes if node.op_type == "Conv"]
    assert [split.encodings[node.input[1]].scales for node in convs] == [scales[:32], scales[32:]]
    assert [split.encodings[name] for name in ("t", convs[0].output[0], convs[1].output[0])] == [whole] * 3


def test_a_split_quantised_layer_stays_quantised(checker):
    text = """g (uint8[2, 4] x) => (uint8[2, 40] y) <float s = {0.125}, uint8 z = {128}> {
        a = DequantizeLinear (x, s, z) w = DequantizeLinear (codes, s, z)
        t = MatMul (a, w) y = QuantizeLinear (t, s, z) }"""
    case = Case("toy", model_from_text(text, codes=np.ones((4, 40), np.uint8)), ({"x": np.ones((2, 4), np.uint8)},))
    operators = [node.op_type for node in everywhere("split-outputs-by-32", case, checker.reference).model.index.nodes]
    part = ["DequantizeLinear", "MatMul", "QuantizeLinear", "DequantizeLinear"]
    assert operators == ["DequantizeLinear", *part, *part, "Concat", "QuantizeLinear"]


def test_a_local_function_is_inlined(checker):
    proto = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 16, "my": 1]>
        g (float[3] x) => (float[3] y) { y = my.Block <slope = 0.5> (x) }
        <domain: "my", opset_import: ["": 16]>
        Block <slope> (a) => (b) { t = Neg (a) b = LeakyRelu <alpha: float = @slope> (t) }""")
    case = Case("toy", Model.from_proto(proto), ({"x": np.float32([1, -2, 4])},))
    inlined = everywhere("inline-function", case, checker.reference)
    assert [node.op_type for node in inlined.model.index.nodes] == ["Neg", "LeakyRelu"]
    assert checker.reference.computed(inlined)[0]["y"].tolist() == [-0.5, 2, -2]


def test_blocks_keep_their_size_when_the_sign_is_flipped(checker):
    text = "g (uint8[2, 4] x) => (float[2, 4] y) { y = DequantizeLinear <axis = 1, block_size = 2> (x, s, z) }"
    model = model_from_text(text, opset=21, s=np.float32([[1, 2], [3, 4]]), z=np.uint8([[0, 9], [128, 255]]))
    case = Case("toy", model, ({"x": np.arange(8, dtype=np.uint8).reshape(2, 4) * 30},))
    before, after = (
        checker.reference.computed(each) for each in (case, everywhere("flip-signedness", case, checker.reference))
    )
    assert np.array_equal(before[0]["y"], after[0]["y"])
