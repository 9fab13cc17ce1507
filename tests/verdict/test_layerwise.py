"""The layer-wise comparison of one toolchain with the reference."""

import copy
import dataclasses
import sys
import threading

import numpy as np
import onnx
import pytest

from benchmarks import faulty_sdk, real_models
from sdkdiff._cases.discover import load_case
from sdkdiff._check.pair import CaseRuns
from sdkdiff._core.outcome import Failure, NodePlacement, Outcome
from sdkdiff._core.status import Status
from sdkdiff._core.threads import Cores
from sdkdiff._graph.model import Model
from sdkdiff._toolchains.toolchain import parse_toolchain
from sdkdiff._verdict.error_size import ErrorSize
from sdkdiff._verdict.layerwise import Tiling, _rules_out
from tests.helpers import case_of, check, model_from_text, normal
from tests.runs.support import deep_model
from tests.verdict.judging import outcome_of


@pytest.fixture(scope="module")
def chaotic():
    """Each layer amplifies the rounding of the last. A shape is computed half way, as exporters do."""
    lines, last = [], "x"
    for n in range(9):
        lines.append(f"[layer{n}] m{n} = MatMul ({last}, w{n}) [tanh{n}] t{n} = Tanh (m{n})")
        last = f"t{n}"
        if n == 4:
            lines.append(f"s = Shape (x) [reshape] r = Reshape ({last}, s)")
            last = "r"
    graph = f"net (float[4,32] x) => (float[4,32] {last}) {{ {' '.join(lines)} }}"
    return case_of(model_from_text(graph, **{f"w{n}": normal(32, 32, seed=n, scale=0.9) for n in range(9)}))


class Sdk:
    """onnxruntime's quantiser, with a fault in `layer` whenever `also` is read straight from it."""

    def __init__(self, layer=None, also=None, most_inputs=None, size=0.1):
        self.size = 0.5 if also else size
        self.layer, self.also, self.most_inputs, self.cases = layer, also, most_inputs, []

    def __call__(self, case):
        self.cases.append(case)
        if self.most_inputs is not None and len(case.model.input_names) > self.most_inputs:
            return Outcome(failure=Failure(Status.ERROR, "compile", "too many inputs"))
        model = faulty_sdk.quantised(case.model.copy(), case.calibration_samples, "asymmetric")
        nodes = {node.name: node for node in case.model.index.nodes}
        joined = not self.also or (self.also in nodes and nodes[self.also].input[0] in case.model.index.producer)
        if self.layer in nodes and joined:
            healthy = faulty_sdk.healthy_layer(case.model.copy(), self.layer, case.inputs[0])
            model = faulty_sdk.with_fault(model, self.layer, healthy, "wrong-scale", self.size)
        return outcome_of(faulty_sdk.run(model, case.inputs), "int8")


def runs_on(checker, case, sdk, cores=1):
    own = copy.copy(checker)
    own.run_part = lambda _, subgraphs: sdk(subgraphs)
    return CaseRuns(own, case, cores=Cores(cores))


def layerwise(checker, case, whole, sdk, kept=None):
    kept = kept or runs_on(checker, case, sdk)
    return kept.settled([checker.judged(parse_toolchain("command:run=true"), case, whole)])[0].verdict


def test_it_is_inconclusive_whole_and_passes_layerwise_with_three_runs(checker, chaotic):
    sdk = Sdk()
    whole = sdk(chaotic)
    assert checker.judge.judge(chaotic, whole).status is Status.INCONCLUSIVE
    verdict = layerwise(checker, chaotic, whole, sdk)
    assert (verdict.status, len(sdk.cases)) == (Status.PASS, 4)
    assert "layer-wise" in verdict.reason
    assert all(array.dtype == np.float32 for case in sdk.cases for array in case.inputs[0].values())


@pytest.mark.parametrize(("gain", "status"), [(0.9, Status.PASS), (0.6, Status.INCONCLUSIVE)])
def test_a_layer_with_too_wide_a_budget_passes_only_if_it_is_near_the_reference(checker, gain, status):
    """One huge weight, whose input is always zero, leaves no step for the others in a quantiser with one scale."""
    weights = normal(32, 32)
    weights[0, 0] = 2000
    graph = "g (float[4,32] x) => (float[4,32] y) { [layer] m = MatMul (x, w) y = Neg (m) }"
    case = case_of(model_from_text(graph, w=weights))
    case = dataclasses.replace(
        case, inputs=tuple({"x": np.where(np.arange(32) > 0, each["x"], 0)} for each in case.inputs)
    )

    def sdk(subgraphs):
        model = subgraphs.model.copy()
        for stored in (tensor for tensor in model.graph.initializer if tensor.dims == [32, 32]):
            stored.CopyFrom(onnx.numpy_helper.from_array(weights * np.float32(gain), stored.name))
        return outcome_of(faulty_sdk.run(model, subgraphs.inputs), "int8")

    assert checker.judge.judge(case, sdk(case)).status is Status.INCONCLUSIVE
    assert layerwise(checker, case, sdk(case), sdk).status is status


def test_a_subgraph_finds_a_small_fault_and_names_its_node(checker, chaotic):
    sdk = Sdk("layer6")
    verdict = layerwise(checker, chaotic, sdk(chaotic), sdk)
    assert (verdict.status, verdict.piece, len(sdk.cases)) == (Status.MISMATCH, ("layer6",), 2)
    assert verdict.budget_ratio > 1


def test_a_longer_subgraph_finds_a_fault_of_two_joined_nodes(checker, chaotic):
    sdk = Sdk("layer2", also="tanh2")
    verdict = layerwise(checker, chaotic, Sdk()(chaotic), sdk)
    assert verdict.status is Status.MISMATCH
    assert {"layer2", "tanh2"} <= set(verdict.piece)


def test_an_sdk_that_limits_inputs_gets_fewer_subgraphs_at_a_time(checker, chaotic):
    sdk = Sdk("layer8", most_inputs=8)
    assert layerwise(checker, chaotic, sdk(chaotic), sdk).piece == ("layer8",)


def test_subgraphs_that_cannot_run_prove_nothing(checker, chaotic):
    verdict = layerwise(checker, chaotic, Sdk()(chaotic), Sdk(most_inputs=0))
    assert verdict.status is Status.INCONCLUSIVE
    assert "could not be run alone" in verdict.notes[0]


def test_a_run_equal_to_one_that_passed_layerwise_needs_no_more(checker, chaotic):
    case = dataclasses.replace(chaotic, inputs=tuple({"x": normal(4, 32, seed=seed)} for seed in range(4)))
    whole = dataclasses.replace(Sdk()(case), placement={"layer0": NodePlacement("NPU")})
    sdk, compiles = Sdk(), []
    kept = runs_on(checker, case, sdk)
    for run in (whole, whole, dataclasses.replace(whole, placement={})):
        assert layerwise(checker, case, run, sdk, kept).status is Status.PASS
        compiles.append(len(sdk.cases))
    assert compiles == [3, 3, 6]


def test_a_fault_that_the_whole_model_cannot_have_is_a_note(checker):
    case, sdk = case_of(deep_model(2)), Sdk("layer0", size=0.5)
    verdict = layerwise(checker, case, Sdk()(case), sdk)
    assert (verdict.status, "when that is cut out" in verdict.notes[0]) == (Status.PASS, True)


@pytest.mark.parametrize(
    ("seen", "implied", "values", "refuted"),
    [(0.01, 0.05, 100, True), (0.01, 0.03, 100, False), (0.12, 0.9, 100, False), (1e-4, 0.9, 2, False)],
    ids=["far too right", "too near", "later layers may saturate", "too few values"],
)
def test_what_it_takes_to_dismiss_the_fault_of_a_subgraph(seen, implied, values, refuted):
    assert _rules_out(ErrorSize(seen), ErrorSize(implied, count=values)) is refuted


def test_the_bias_of_rounding_twice_is_no_fault_after_a_long_mean(checker, tmp_path):
    graph = """g (float[4,4096] x) => (float[4,4096] y) {
        a = Tanh (x) b = Add (a, x) m = ReduceMean <axes = [1]> (b) n = Add (m, m) c = Sub (x, n) d = Tanh (c)
        y = Add (d, x) }"""
    case, options = case_of(model_from_text(graph)), {"store": tmp_path, "quantiser": "asymmetric", "rounding": "twice"}

    def sdk(part):
        _, model = faulty_sdk.compiled(part.model.to_bytes(), part.calibration_samples, part.inputs, options)
        return outcome_of(faulty_sdk.run(model, part.inputs), "int8")

    verdict = layerwise(checker, case, sdk(case), sdk)
    assert verdict.status is Status.PASS, verdict.reason


def test_an_attention_mask_may_overflow_to_minus_infinity(checker):
    lowest = np.finfo(np.float32).min
    graph = "g (float[4,8] x) => (float[4,8] y) { y = Add (x, mask) }"
    case = case_of(model_from_text(graph, mask=np.float32([0, lowest] * 4)))
    right = checker.reference.outputs(case)
    for wrong, status in ((-np.inf, Status.PASS), (np.inf, Status.MISMATCH), (np.nan, Status.MISMATCH)):
        outputs = [{"y": np.where(each["y"] == lowest, np.float32(wrong), each["y"])} for each in right]
        assert checker.judge.judge(case, outcome_of(outputs)).status is status


def test_a_qdq_layer_keeps_the_quantisers_on_both_sides(checker):
    case = case_of(deep_model(2))
    case = dataclasses.replace(
        case, model=Model.from_proto(faulty_sdk.quantised(case.model.copy(), case.inputs, "asymmetric"))
    )
    tiling = Tiling(case, checker.judge)
    batches = list(tiling.batches(fused=False))
    assert [[tiling.labels(nodes) for nodes in batch] for batch in batches] == [
        [("layer0",), ("layer1",)],
        [("tanh0",), ("tanh1",)],
    ]
    index = tiling.side_by_side(batches[0][1:]).case.model.index
    pair = ["QuantizeLinear", "DequantizeLinear"]
    assert [index.nodes[node].op_type for node in index.live_nodes] == [*pair, "MatMul", *pair]


def test_a_board_that_goes_away_halfway_is_no_pass(checker, chaotic):
    down = Outcome(failure=Failure(Status.BROKEN, "run", "no route to the board", transient=True))
    assert layerwise(checker, chaotic, Sdk()(chaotic), lambda _: down).status is Status.BROKEN


def test_nodes_that_are_never_offloaded_alone_are_tried_again_only_once(checker, chaotic):
    sdk = Sdk()

    def fusing(case):
        """Tanh is offloaded only after another node."""
        index = case.model.index
        lone = {node.name for node in index.nodes if node.op_type == "Tanh" and node.input[0] not in index.producer}
        placement = {label: NodePlacement("CPU" if label in lone else "NPU") for label in index.labels}
        return dataclasses.replace(sdk(case), placement=placement)

    assert layerwise(checker, chaotic, fusing(chaotic), fusing).status is Status.PASS
    assert len(sdk.cases) == 6  # The whole, three tilings, and the nine Tanh nodes in two batches.


@pytest.mark.slow
def test_a_mask_whose_edge_moves_is_no_alarm(checker):
    case = load_case(str(real_models.ppocr_case("det")))
    assert check(checker, parse_toolchain("v8.6:tensor_bits=8"), case, layerwise=False).status.passing


@pytest.mark.slow
def test_a_real_network_behind_a_command(checker, tmp_path, monkeypatch, request):
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath))
    case = load_case(str(real_models.ppocr_case("cls")))
    options = {"run": f"'{sys.executable}' -m benchmarks.faulty_sdk", "store": str(tmp_path), "quantiser": "asymmetric"}
    healthy = parse_toolchain("command:precision=int8,run=true").with_options(options)
    assert check(checker, healthy, case).status is Status.PASS
    faulty = healthy.with_options({"fault": "wrong-scale", "layer": "Conv@20"})
    assert check(checker, faulty, case, confirm=False).verdict.piece == ("Conv@20",)


@pytest.mark.slow
def test_float_noise_between_releases_is_no_alarm_on_minilm(checker):
    case = load_case(str(real_models.minilm_case()))
    stored = dataclasses.replace(case, expected=checker.reference.outputs(case))
    for release in ("1.16.3", "1.22.1"):
        checked = check(checker, parse_toolchain(f"onnxruntime@{release}"), stored)
        assert checked.status is Status.PASS
    name = case.model.output_names[0]
    for change in (lambda y: 2 * y, lambda y: np.where(np.arange(y.size).reshape(y.shape) == 5, 0, y)):
        outputs = [{name: change(sample[name])} for sample in checked.outcome.outputs]
        assert checker.judge.judge(stored, outcome_of(outputs)).status is Status.MISMATCH


@pytest.mark.slow
def test_minilm_outputs_near_a_millionth_that_became_zero_are_caught(checker):
    case = load_case(str(real_models.minilm_case()))
    proto, name = case.model.copy(), case.model.output_names[0]
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(1e-6), "millionth"))
    proto.graph.node.append(onnx.helper.make_node("Mul", [name, "millionth"], ["tiny"]))
    proto.graph.output[0].name = "tiny"
    tiny = dataclasses.replace(case, model=Model.from_proto(proto))
    checked = check(checker, parse_toolchain("onnxruntime@1.16.3"), tiny)
    assert checked.status is Status.PASS
    zeroed = [{"tiny": np.zeros_like(sample["tiny"])} for sample in checked.outcome.outputs]
    assert checker.judge.judge(tiny, outcome_of(zeroed)).status is Status.MISMATCH


def test_quick_simulations_and_more_cores_change_no_verdict(checker, chaotic, monkeypatch):
    def verdict(sdk, cores):
        lock = threading.Lock()  # onnxruntime's quantiser is not meant for threads.

        def run(subgraphs):
            with lock:
                return sdk(subgraphs)

        found = layerwise(checker, chaotic, sdk(chaotic), sdk, runs_on(checker, chaotic, run, cores))
        return found.status, found.piece

    monkeypatch.setattr("sdkdiff._verdict.comparison._SLOW_TO_SIMULATE", 0)
    assert verdict(Sdk(), 3) == (Status.PASS, ())
    assert verdict(Sdk("layer6"), 3) == (Status.MISMATCH, ("layer6",))


def test_a_fault_stands_though_a_batch_that_ran_beside_it_cannot_be_compared(checker, chaotic, monkeypatch):
    monkeypatch.setattr("sdkdiff._verdict.layerwise._MOST_SUBGRAPHS_PER_RUN", 10)
    sdk = Sdk("layer0")

    def run(subgraphs):
        return (
            sdk(subgraphs) if "layer0" in subgraphs.model.index.labels else outcome_of([{"other": np.zeros(1)}], "int8")
        )

    verdict = layerwise(checker, chaotic, sdk(chaotic), sdk, runs_on(checker, chaotic, run, 2))
    assert verdict.piece == ("layer0",)
