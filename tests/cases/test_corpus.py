import numpy as np
import onnx
import pytest

from sdkdiff._cases.discover import find_cases
from sdkdiff._cases.node_tests import record_of
from sdkdiff._core.status import Status
from sdkdiff._toolchains.toolchain import parse_toolchain
from tests.cases.support import load, put, refusal
from tests.helpers import check, model_from_text, normal

TIDL_OPERATORS = """
    Conv ConvTranspose BatchNormalization Relu PRelu LeakyRelu Sigmoid Tanh HardSigmoid Elu Clip MaxPool AveragePool
    GlobalAveragePool Add Mul Sub Div Sum Max Gemm MatMul Softmax Concat Split Slice Flatten Reshape Transpose Upsample
    Resize ArgMax DepthToSpace Pad Gather ScatterND ScatterElements LayerNormalization Erf ReduceMax ReduceMin Abs Asin
    Asinh Exp Floor HardSwish Log Mish Pow Sin Sqrt Squeeze TopK GridSample Cast
"""
FAULTS_ON_RECORD = {"thread", "regression", "fuzz"}


@pytest.fixture(scope="module")
def corpus():
    return [ref.load() for ref in find_cases([])]


@pytest.fixture(scope="module")
def probes(corpus):
    """The cases that were not built round a fault."""
    return [case for case in corpus if not FAULTS_ON_RECORD.intersection(case.tags)]


def test_the_corpus_is_broad_described_and_valid(corpus, probes):
    assert len({case.run_digest for case in probes}) == len(probes) >= 200
    assert {node.op_type for case in probes for node in case.model.index.nodes} >= set(TIDL_OPERATORS.split())
    assert [case.name for case in corpus if not case.tags or not case.description or "$" in case.description] == []
    for case in probes:
        onnx.checker.check_model(case.model.proto, full_check=True)
        assert case.model.opset <= 19, case.name
        assert len(case.inputs) >= 2, case.name


def failures(checker, toolchain, cases):
    checked = ((case.name, check(checker, parse_toolchain(toolchain), case)) for case in cases)
    return {name: result.verdict.reason for name, result in checked if not result.status.passing}


def test_unoptimised_onnxruntime_passes_every_probe_with_outputs_worth_judging(checker, probes):
    toolchain = parse_toolchain("onnxruntime:optimization=none")
    for case in probes:
        result = check(checker, toolchain, case)
        assert result.status is Status.PASS, (case.name, result.verdict.reason)
        values = np.concatenate([array.ravel() for sample in result.outcome.outputs for array in sample.values()])
        assert values.size >= 30, case.name
        assert 0 < values.std() < np.inf, case.name


@pytest.mark.parametrize(
    ("name", "guilty_pass"),
    [
        ("fuse-pad-zeros-maxpool", "Pad_Fusion"),
        ("fuse-transpose-first-matmul-float16", "MatmulTransposeFusion"),
        ("qdq-activations-only-gemm-per-channel", "WeightBiasQuantization"),
        ("avgpool-pads-end-count1-opset19", None),
    ],
)
def test_the_probes_find_distinct_real_regressions(checker, name, guilty_pass):
    cases = [load(name)]
    assert not failures(checker, "onnxruntime@1.16.3", cases)
    assert failures(checker, "onnxruntime@1.22.1", cases)
    if guilty_pass:
        assert not failures(checker, f"onnxruntime@1.22.1:disabled_optimizers={guilty_pass}", cases)
    else:
        assert failures(checker, "onnxruntime@1.22.1:optimization=none", cases)


TEMPLATE = """format = 1
[[case]]
name = "t-$op-$n"
rows = [{ op = "Abs" }, { op = "my.Op" }]
grid.n = [2, 3]
graph = '(float[$n] x) => (float[$n] y) { t = $op (x)  y = Add (t, w) }'
weights.w = "float[$n] full(0.5)"
"""


def test_rows_and_grids_multiply_and_values_never_change(tmp_path):
    path = put(tmp_path / "t.toml", TEMPLATE + 'inputs.x = "integers(0, 999)"\ncalibration_samples = 3')
    assert [ref.name for ref in find_cases([str(path)])] == ["t-Abs-2", "t-Abs-3", "t-my.Op-2", "t-my.Op-3"]
    case = load(f"{path}::t-my.Op-3")
    assert [(entry.domain, entry.version) for entry in case.model.proto.opset_import] == [("", 11), ("my", 1)]
    assert case.model.index.labels == ["op_t", "add_y"]
    assert len(case.calibration) == 3
    assert case.inputs[1]["x"].tolist() == [606.0, 869.0, 460.0]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("full(0.5)", "ful(0.5)", "ful is none of"),
        ("full(0.5)", "{1}", "cannot be read"),
        ('"float[$n] full', '"flaot[$n] full', "Did you mean float"),
        ("weights.w", "weigths.w", "Did you mean weights"),
        ("weights.w", "weights.v", "reads w, which nothing produces"),
        ("=>", "->", "not valid ONNX text"),
    ],
)
def test_a_mistake_in_a_text_case_names_the_file_and_the_case(tmp_path, old, new, expected):
    path = put(tmp_path / "t.toml", TEMPLATE.replace(old, new))
    message = refusal(f"{path}::t-Abs-2")
    assert message.startswith(f"{path}: case t-Abs-2: ")
    assert expected in message


def test_the_listing_shows_descriptions_and_tags(sdkdiff):
    (line,) = sdkdiff("cases", "conv-k3-s2").stdout.splitlines()
    assert line == "conv-k3-s2  A 3x3 Conv with stride 2 and even padding. [conv]"


@pytest.mark.parametrize(
    ("node", "lowest"),
    [
        ("Add (x, z)", 13),
        ("Mod <fmod = 1> (x, z)", 13),
        ("Mod (x, z)", 28),
        ("HardSwish (x)", 14),
        ("AveragePool <kernel_shape = [1,1], dilations = [1,1]> (x)", 19),
        ('GridSample <mode = "nearest"> (x, z)', 20),
    ],
)
def test_an_operator_test_is_frozen_and_lowered_only_as_far_as_it_means_the_same(node, lowest):
    kind = "float[1,2,2,2]"
    model = model_from_text(f"g ({kind} x, {kind} z) => ({kind} y) {{ y = {node} }}", opset=28)
    record = record_of(model.proto, [normal(1, 2, 2, 2)] * 2, [normal(1, 2, 2, 2)])
    proto = onnx.ModelProto.FromString(record["model"].tobytes())
    assert proto.opset_import[0].version == lowest
    assert ([value.name for value in proto.graph.input], proto.graph.initializer[0].name) == (["x"], "z")


@pytest.mark.slow
def test_onnx_operator_tests_run_on_an_old_release(checker):
    assert len(find_cases(["onnx:*"])) > 1500
    cases = [ref.load() for ref in find_cases(["onnx:conv_with_strides*", "onnx:test_relu", "onnx-gemm_alpha"])]
    assert len(cases) >= 5
    assert failures(checker, "onnxruntime@1.16.3", cases) == {}
