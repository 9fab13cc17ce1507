import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from benchmarks.repair import network_faults
from sdkdiff._cases.case import Case
from sdkdiff._cases.discover import load_case
from sdkdiff._cases.write import write_case
from sdkdiff._check.oracle import Oracle
from sdkdiff._core.errors import UsageError
from sdkdiff._graph.model import Model
from sdkdiff._repair.candidates import candidates
from sdkdiff._repair.graph import ModelFacts
from sdkdiff._repair.proof import Proof
from sdkdiff._repair.result import read_recipe, with_steps
from sdkdiff._repair.rewrite import Rewrite, applied
from sdkdiff._repair.rewrites import LIBRARY
from sdkdiff._repair.search import find_repair
from sdkdiff._toolchains.toolchain import parse_toolchain
from tests.helpers import model_from_text, normal

SPECIMEN = Path(__file__).parents[1] / "formats/repair-1.json"


def network(seed=0, prefix=""):
    text = f"""g (float[n, 3, 4, 4] x) => (float[n, 3, 4, 4] y) {{
        [{prefix}conv] a = Conv (x, w) [{prefix}norm] b = BatchNormalization (a, g, g, g, v) [{prefix}selu] c = Selu (b)
        [{prefix}soft] y = Softplus (c) }}"""
    weights = {"w": normal(3, 3, 1, 1, seed=seed), "g": normal(3, seed=seed), "v": np.abs(normal(3, seed=seed)) + 1}
    return Case("toy", model_from_text(text, **weights), ({"x": normal(1, 3, 4, 4)},))


def repaired(checker, a, b, case, **options):
    oracle = Oracle.about(checker, a and parse_toolchain(a), parse_toolchain(b), case)
    assert oracle.seen.regressed or not oracle.seen.b.status.passing
    return find_repair(oracle, **options), oracle


@pytest.mark.parametrize("fault", ["wrong", "crash", "refuse"])
def test_each_kind_of_failure_is_repaired_with_the_smallest_change(checker, npu, fault):
    repair, _ = repaired(checker, npu, f"{npu}:{fault}=BatchNormalization", network())
    assert (repair.rewrites, repair.nodes, repair.offloaded) == (["fold-batchnorm"], ("conv", "norm"), 1)
    before, after = network().model.proto.graph, repair.case.model.proto.graph
    assert (after.input, after.output) == (before.input, before.output)


def test_a_rewrite_is_tried_on_a_few_samples_and_proved_on_all(checker, npu, monkeypatch):
    case = Case("toy", network().model, tuple({"x": normal(1, 3, 4, 4, seed=seed)} for seed in range(12)))
    oracle = Oracle.about(checker, parse_toolchain(npu), parse_toolchain(f"{npu}:wrong=BatchNormalization"), case)
    run, counts = checker.runner.run, []

    def counting(toolchain, sent, **options):
        counts.extend([len(sent.inputs)] * (toolchain is oracle.b))
        return run(toolchain, sent, **options)

    monkeypatch.setattr(checker.runner, "run", counting)
    assert find_repair(oracle).rewrites == ["fold-batchnorm"]
    assert (set(counts[:-1]), counts[-1]) == ({4}, 12)


def test_lost_offload_is_won_back(checker, npu):
    repair, oracle = repaired(checker, npu, f"{npu}:host=Conv", network())
    assert oracle.seen.worse == ("offload",)
    assert (repair.rewrites, repair.offloaded) == (["conv-as-matmul"], 1)


def test_offload_counts_for_more_than_a_small_change(checker, npu):
    found = [repaired(checker, None, f"{npu}:wrong=Selu{host}", network())[0] for host in ("", ",host=Elu")]
    assert [(repair.rewrites, repair.offloaded) for repair in found] == [(["selu-as-elu"], 1), (["elu-as-exp"], 1)]


def test_a_fault_that_another_hid_is_repaired_too_and_also_where_a_fails(checker, npu):
    b = f"{npu}:crash=Selu,wrong=BatchNormalization"
    repair, _ = repaired(checker, b, b, network())
    assert sorted(repair.rewrites) == ["fold-batchnorm", "selu-as-elu"]
    assert with_steps(network(), repair.steps, checker.reference).model.digest == repair.case.model.digest


def test_a_fault_inside_a_function_takes_two_rewrites(checker, npu):
    proto = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 16, "my": 1]>
        g (float[8] x) => (float[8] y) { y = my.Block (x) }
        <domain: "my", opset_import: ["": 16]> Block (a) => (b) { t = Neg (a) b = Selu (t) }""")
    case = Case("toy", Model.from_proto(proto), ({"x": normal(8)},))
    repair, _ = repaired(checker, None, f"{npu}:wrong=Block+Selu", case)
    assert repair.rewrites == ["inline-function", "selu-as-elu"]


def test_a_rewrite_that_is_right_only_on_the_samples_is_not_a_repair(checker, npu, monkeypatch):
    monkeypatch.setitem(LIBRARY, "drop-abs", Rewrite("drop-abs", ("Abs",), lambda site: site.node.input[0]))
    model = model_from_text("g (float[16] x) => (float[16] y) { y = Abs (x) }")
    tried = []
    case = Case("toy", model, ({"x": np.abs(normal(16))},))
    repair, _ = repaired(checker, None, f"{npu}:wrong=Abs", case, on_trial=tried.append)
    assert (tried[0], repair.rewrites) == ("drop-abs", ["other-function"])


def test_an_operator_with_no_other_form_is_named(checker, npu):
    model = model_from_text("g (float[8, 2, 2] x) => (float[8] y) { t = Relu (x) y = Det (t) }")
    case, formless = Case("toy", model, ({"x": normal(8, 2, 2)},)), []
    assert repaired(checker, None, f"{npu}:wrong=Det", case, on_no_form=formless.append)[0] is None
    assert formless == ["Det"]


def test_a_square_that_overflows_is_mended_from_the_root_three_nodes_on(checker):
    text = """g (float[4, 8] x) => (float[4, 1] y) <float e = {0.5}> {
        p = Mul (x, x) v = ReduceMean <axes = [1]> (p) s = Add (v, e) y = Sqrt (s) }"""
    case = Case("toy", model_from_text(text, opset=13), ({"x": normal(4, 8)},))
    found = {one.rewrite.name: one for one in candidates(ModelFacts(case, checker.reference), [(0,)])}
    scaled = applied(case, found["scale-square-by-16"].all_sites).model.index
    factor = scaled.initializers[scaled.nodes[0].input[1]]
    assert (onnx.numpy_helper.to_array(factor), list(scaled.nodes[1].input)) == (
        1 / 16,
        [scaled.nodes[0].output[0]] * 2,
    )


def test_the_proof_tries_other_sizes_of_a_dynamic_axis(checker):
    original, fixed = (
        model_from_text("g (float[n, 4] x) => (float[?, ?] y) { y = Reshape (x, s) }", s=[rows, -1]) for rows in (0, 1)
    )
    proof = Proof(checker, Case("toy", original, ({"x": normal(1, 4)},)))
    assert (proof.objection(original), "shape" in proof.objection(fixed)) == ("", True)


def test_the_search_keeps_to_its_runs(checker, npu):
    repair, oracle = repaired(checker, None, f"{npu}:wrong=Conv+MatMul", network(), most_runs=9)
    assert (repair, oracle.runs) == (None, 9)


def test_a_stored_repair_fits_a_retrained_model_under_other_names(checker):
    steps = read_recipe(SPECIMEN).steps
    retrained = network(seed=1, prefix="new_")
    again = with_steps(retrained, steps, checker.reference)
    assert again.model.index.labels == ["new_conv", "new_selu", "new_soft"]
    assert Proof(checker, retrained).objection(again.model) == ""
    with pytest.raises(UsageError, match="no single BatchNormalization called 'norm'"):
        with_steps(again, steps, checker.reference)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:-9], "is not JSON"),
        (lambda text: text.replace('"format": 1', '"format": 9'), "Upgrade sdkdiff"),
        (lambda text: text.replace("fold-batchnorm", "fold-all"), "no rewrite called 'fold-all'"),
        (lambda text: '{"format": 1, "steps": []}', "holds no repair"),
    ],
)
def test_a_damaged_recipe_is_refused(tmp_path, change, message):
    (tmp_path / "repair.json").write_text(change(SPECIMEN.read_text()))
    with pytest.raises(UsageError, match=message):
        read_recipe(tmp_path / "repair.json")


@pytest.mark.slow
def test_the_command_writes_a_model_and_says_when_there_is_none(sdkdiff, npu, tmp_path):
    write_case(network(), tmp_path / "case")
    before = (tmp_path / "case/model.onnx").read_bytes()
    assert sdkdiff("repair", npu, f"{npu}:wrong=Selu", "case", "--out", "fixed").returncode == 0
    summary = json.loads((tmp_path / "fixed/repair.json").read_text())
    assert (summary["rewrites"], summary["nodes"], 0 < summary["runs"] < 25) == (["selu-as-elu"], ["selu"], True)
    assert "Selu" not in [node.op_type for node in onnx.load(tmp_path / "fixed/model.onnx").graph.node]
    assert sdkdiff("repair", f"{npu}:wrong=Softplus", "case", "--max-runs", 3, "--out", "fixed").returncode == 1
    assert json.loads((tmp_path / "fixed/repair.json").read_text()) == summary
    assert (tmp_path / "case/model.onnx").read_bytes() == before


@pytest.mark.slow
def test_the_command_refuses_what_it_cannot_do(sdkdiff, npu, tmp_path):
    write_case(network(), tmp_path / "case")
    for words, message in (
        ((npu, npu, "case"), "nothing to repair"),
        ((npu, "case/model.onnx", "--out", "case"), "never touched"),
        (("t3-linear-40", "--apply", SPECIMEN), "does not fit"),
    ):
        done = sdkdiff("repair", *words)
        assert (done.returncode, message in done.stderr) == (2, True)
    assert sdkdiff("repair", f"{npu}:wrong=Selu", "case", "--apply", SPECIMEN).returncode == 1


def test_pad_and_pool_are_repaired_on_a_real_release(checker):
    case = load_case("pad-avgpool-divisor")
    repair, _ = repaired(checker, "onnxruntime@1.16.3", "onnxruntime@1.20.1", case)
    again = Case("repaired", Model(repair.case.model.to_bytes()), case.inputs)
    (outputs,) = checker.runner.run(parse_toolchain("onnxruntime@1.20.1"), again).outputs
    np.testing.assert_allclose(outputs["y"], case.expected[0]["y"], rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("fault", list(network_faults()), ids=lambda fault: fault.name)
def test_networks_are_repaired_with_no_offload_lost(checker, fault):
    repair, _ = repaired(checker, fault.a, fault.b, fault.load())
    assert repair.offloaded in (None, 1)
