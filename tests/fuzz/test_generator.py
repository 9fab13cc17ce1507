import itertools
from collections import Counter

import numpy as np
import onnx
import pytest

from sdkdiff._fuzz.cause import Footprint
from sdkdiff._fuzz.draft import Coverage
from sdkdiff._fuzz.generate import Generator
from sdkdiff._fuzz.operators import FUSED, NEIGHBOURS, OPERATORS, SEE_THROUGH, Family
from sdkdiff._fuzz.scope import NEWEST_OPSET, Scope, likeness_of
from tests.helpers import model_from_text, normal


def generated(count, seed=0, opset=NEWEST_OPSET, **scope):
    generator = Generator(seed, Scope(opset, **scope))
    return [generator.next_case() for _ in range(count)]


def nodes_of(cases, op=None):
    return [node for case in cases for node in case.model.proto.graph.node if op in (None, node.op_type)]


def values_of(cases, op, name):
    found = (onnx.helper.get_attribute_value(a) for n in nodes_of(cases, op) for a in n.attribute if a.name == name)
    return {tuple(value) if isinstance(value, list) else value for value in found}


@pytest.fixture(scope="module")
def cases():
    return generated(3000)


def test_every_model_passes_the_full_onnx_check(cases):
    for case in cases:
        onnx.checker.check_model(case.model.proto, full_check=True)


def test_the_reference_runs_them_to_finite_outputs_of_the_declared_shape(checker, cases):
    for case in cases[:400]:
        outputs = checker.reference.outputs(case)[0]
        for value in case.model.proto.graph.output:
            declared = [dim.dim_value for dim in value.type.tensor_type.shape.dim]
            assert np.isfinite(outputs[value.name]).all(), case.name
            assert all(size in (0, got) for size, got in zip(declared, outputs[value.name].shape, strict=True))


def test_every_operator_in_the_table_is_generated(cases):
    wanted = {name for name in OPERATORS if name[0].isupper()}
    assert len(wanted) >= 60
    assert wanted - {node.op_type for node in nodes_of(cases)} == set()
    assert set(NEIGHBOURS) == set(Family)
    assert {*SEE_THROUGH, *" ".join(FUSED).replace("|", " ").split()} <= wanted


def test_neighbours_that_optimisers_fuse_are_common(cases):
    edges = Counter(edge for case in cases for edge in Footprint.of(case.model).edges)
    for pair in [("Pad", "Conv"), ("Pad", "MaxPool"), ("Conv", "BatchNormalization"), ("Transpose", "Gemm")]:
        assert edges[pair] >= 10, pair


def test_the_right_factor_of_a_quantised_product_keeps_to_seven_bits(checker, cases):
    """Or x86 without VNNI saturates, which is documented and no finding."""
    checked = 0
    for case in cases:
        index = case.model.index
        for node in (node for node in index.nodes if node.op_type == "MatMul" and node.input[1] in index.producer):
            source = index.nodes[index.producer[node.input[1]]]
            if source.op_type == "DequantizeLinear" and source.input[0] not in index.constants:
                (codes,) = checker.reference.activations(case.model, source.input[:1], case.inputs)[0].values()
                checked += 1
                assert codes.dtype != np.int8 or np.abs(codes.astype(int)).max() <= 64, case.name
    assert checked > 20


def test_attributes_sizes_types_and_symbolic_axes_are_explored(cases):
    assert values_of(cases, "Conv", "auto_pad") == {b"VALID", b"SAME_UPPER", b"SAME_LOWER"}
    assert values_of(cases, "Pad", "mode") == {b"constant", b"reflect", b"edge", b"wrap"}
    assert values_of(cases, "Resize", "mode") == {b"nearest", b"linear", b"cubic"}
    assert len(values_of(cases, "Resize", "coordinate_transformation_mode")) == 5
    assert any(pads[: len(pads) // 2] != pads[len(pads) // 2 :] for pads in values_of(cases, "AveragePool", "pads"))
    arrays = [array for case in cases for array in case.inputs[0].values()]
    assert {size for array in arrays for size in array.shape} >= {1, 15, 16, 17, 31, 32, 33, 63, 64, 65}
    assert {array.ndim for array in arrays} >= {0, 1, 2, 3, 4, 5}
    assert {array.dtype.name for array in arrays} >= {"float16", "float64", "int8", "uint8", "int64", "bool"}
    dims = [dim for case in cases for value in case.model.index.inputs for dim in value.type.tensor_type.shape.dim]
    assert any(dim.dim_param for dim in dims)


def test_a_seed_decides_the_models(cases):
    digests = [case.run_digest for case in cases[:50]]
    assert [case.run_digest for case in generated(50)] == digests
    assert not {case.run_digest for case in generated(50, seed=1)} & set(digests)


@pytest.mark.parametrize(("opset", "ir_version"), [(11, 6), (17, 8), (19, 9)])
def test_models_stay_inside_the_opset_and_its_ir_version(opset, ir_version):
    cases = generated(200, opset=opset)
    assert max(case.model.opset for case in cases) == opset
    assert max(case.model.proto.ir_version for case in cases) == ir_version
    for case in cases:
        onnx.checker.check_model(case.model.proto, full_check=True)


def test_a_toolchain_that_rounds_gets_no_step_function_of_a_float():
    steps = {name for name, row in OPERATORS.items() if row.jumps}
    seen = 0
    for case in generated(600, exact_floats=False):
        graph = onnx.shape_inference.infer_shapes(case.model.proto).graph
        types = {v.name: v.type.tensor_type.elem_type for v in (*graph.input, *graph.value_info, *graph.output)}
        assert not {onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE} & set(types.values())
        for node in graph.node:
            seen += node.op_type in steps
            assert node.op_type not in steps or types[node.input[0]] != onnx.TensorProto.FLOAT
    assert seen


def test_steering_reaches_more_operator_pairs_than_chance(monkeypatch):
    def pairs():
        generator = Generator(0, Scope(NEWEST_OPSET))
        for _ in range(500):
            generator.next_case()
        return len(generator.coverage.pairs)

    monkeypatch.setattr("sdkdiff._fuzz.generate._FUSED_SHARE", 0)  # That share is not steered.
    steered = pairs()
    monkeypatch.setattr(Coverage, "fresher_follower", lambda self, before, candidates: candidates[0])
    assert steered > 1.1 * pairs()


def test_like_draws_on_a_models_operators_sizes_and_opset_but_not_its_weights():
    graph = """g (float[1,37,20,20] x) => (float[?,?,?,?] y) {
        a = Conv <kernel_shape = [5,5]> (x, w)
        b = HardSigmoid (a)
        c = MaxPool <kernel_shape = [2,2]> (b)
        y = Shrink (c)
    }"""
    weights = normal(43, 37, 5, 5)
    like = likeness_of([model_from_text(graph, opset=14, w=weights)])
    cases = generated(200, like=like)
    counts = Counter(node.op_type for node in nodes_of(cases))
    assert like.unknown == ["Shrink"]
    assert {op for op, _ in counts.most_common(3)} == {"Conv", "HardSigmoid", "MaxPool"}
    assert {case.model.opset for case in cases} == {14}
    assert {37, 43} <= set(
        itertools.chain.from_iterable(case.inputs[0]["x1"].shape for case in cases if "x1" in case.inputs[0])
    )
    assert not any(weights.tobytes()[:8] in case.model.to_bytes() for case in cases)
