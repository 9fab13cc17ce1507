"""Regressions that B's own status does not show, drifts, and nodes that only seem to be at fault."""

import dataclasses

import numpy as np
import pytest

from benchmarks import real_models
from sdkdiff._cases.case import LabelKind, Labels, Tolerance
from sdkdiff._cases.discover import load_case
from sdkdiff._check.checker import Checker, Settings
from sdkdiff._check.observation import observe
from sdkdiff._check.oracle import Oracle, choose_variant
from sdkdiff._diagnose.bisect import bisect
from sdkdiff._diagnose.explain import QUICK, SearchEffort, explain_failure
from sdkdiff._diagnose.option_search import precision_settings
from sdkdiff._reduce.folder import write_reduction
from sdkdiff._reduce.reduce import reduce_case
from sdkdiff._toolchains.sweeps import Variant
from sdkdiff._toolchains.toolchain import parse_toolchain
from tests.diagnose.upgrades import NORMALISED, chain, explain, sdk
from tests.helpers import case_of, model_from_text, normal

COARSE = chain(second="coarse_from_6", channels=16)
LENIENT = {"*": Tolerance(atol=10)}


@pytest.fixture
def coarser(checker):
    oracle = Oracle.about(checker, sdk(precision="int8"), sdk("7", precision="int8"), COARSE)
    assert (oracle.seen.a.status, oracle.seen.b.status, oracle.seen.worse) == ("pass", "pass", ("values",))
    return oracle


def test_a_layer_that_is_within_budget_but_worse_than_a_s_is_named_and_cured(coarser):
    found = explain_failure(coarser, QUICK)
    assert (found.nodes, found.cause) == (("coarse_from_6",), "a larger error than A's from Conv")
    assert (found.headline, found.best_trial.changes) == ("regressed (values)", {"calibrator": "old"})


def test_it_is_bisected(checker, coarser):
    timeline = bisect(checker, [Variant({}, (coarser.a, coarser.b))], COARSE).timeline
    assert (timeline.last_good, timeline.first_bad) == ("5", "6")


@pytest.mark.slow
def test_it_is_reduced_to_a_case_that_still_regresses_and_not_by_chance(checker, coarser):
    reduced = reduce_case(coarser).case
    assert reduced.model.index.labels == ["coarse_from_6"]
    assert observe(checker, coarser.a, coarser.b, reduced).change == "regressed"
    assert next(iter(checker.reference.outputs(reduced)[0].values())).size >= 64


def test_lost_offload_is_put_down_to_the_node_that_takes_the_others_along(checker):
    found = explain(checker, sdk(), sdk("7"), chain(between="Softsign"), QUICK)
    assert (found.nodes, found.pattern) == (("act",), "moved from NPU to CPU: no kernel")
    assert (found.worse, found.best_trial.changes) == (("offload",), {"partitioner": "old"})
    assert found.notes[0].startswith("4 more fell back")


def test_lost_offload_is_reduced(checker):
    reduction = reduce_case(Oracle.about(checker, sdk(), sdk("7"), chain(between="Softsign")))
    assert (reduction.case.model.index.labels, reduction.private) == (["act"], ())
    assert "fell from 100% to 0%" in reduction.reason


def test_a_drift_is_traced_to_its_first_layer_and_each_finding_is_told_at_once(checker):
    told, case = [], dataclasses.replace(chain(), tolerances=LENIENT)
    oracle = Oracle.about(checker, sdk(), sdk(scales="second", by=1.01), case)
    found = explain_failure(oracle, on_finding=told.append)
    assert (found.change, found.blame, found.nodes, found.workaround) == ("drifted", "none", ("second",), None)
    assert told == ["second: B first differs from A by 0.01 of the signal: 1.01 times A's values"]
    sizes = {row.node: row.difference for row in found.differences}
    assert (sizes["act"], sizes["second"], sizes["last"]) == pytest.approx((0, 0.01, 0.01), abs=1e-5)
    assert found.difference == pytest.approx(0.01, abs=1e-5)


def test_a_drift_is_not_put_down_to_a_node_that_is_fused_away(checker):
    case = dataclasses.replace(NORMALISED, tolerances=LENIENT)
    found = explain(checker, sdk(), sdk(lone_sqrt=1.05, scales="div", by=1.01), case)
    assert (found.change, found.nodes) == ("drifted", ("div",))


def test_a_rounding_difference_that_a_quantiser_amplifies_is_told_from_its_amplifier(checker):
    graph = """g (float[64,64] x) => (float[64,64] y) {
        [first] a = MatMul (x, w)  [second] b = MatMul (a, w)
        [round] q = QuantizeLinear (b, scale, zero)  [back] y = DequantizeLinear (q, scale, zero) }"""
    model = model_from_text(graph, w=normal(64, 64, scale=0.125), scale=np.float32(0.03), zero=np.int8(0))
    case = case_of(model, samples=8, tolerances=LENIENT)
    found = explain(checker, sdk(), sdk(scales="first", by=1.000004), case)
    assert (found.nodes, found.faults[0].pattern.kind) == (("first",), "rounding")
    assert found.notes[0].startswith("At round (QuantizeLinear) the difference tips values to the next code")


def test_a_fault_is_not_put_down_to_a_node_that_is_fused_away(checker):
    found = explain(checker, sdk(), sdk(lone_sqrt=2, halves="last"), NORMALISED, QUICK)
    assert found.nodes == ("last",)
    assert found.notes == ("Wrong only when cut out, as B fuses them away: root.",)


CONSTANT = case_of(
    model_from_text(
        """g (float[2,3] x) => (float[2,3] y) {
            [root] r = Abs (w)  [shape] b = Reshape (r, sizes)  [relu] a = Relu (x)  [add] y = Add (a, b) }""",
        w=normal(6),
        sizes=np.array([2, 3]),
    )
)


@pytest.mark.parametrize(
    ("options", "nodes"),
    [
        ({"scales": "shape"}, ("shape",)),
        ({"scales": "shape", "folds": "root"}, ("root", "shape")),
        ({"scales": "add", "folds": "shape"}, ("shape", "add")),
        ({"scales": "add"}, ("add",)),
    ],
)
def test_a_fault_among_constants_is_told_from_one_in_their_reader(checker, options, nodes):
    assert explain(checker, sdk(), sdk(**options), CONSTANT, QUICK).nodes == nodes


def test_constants_are_not_blamed_because_a_model_with_no_input_does_not_compile(checker):
    assert explain(checker, sdk(), sdk(raises="add"), CONSTANT, QUICK).nodes == ("add",)


def test_a_fault_in_an_output_that_is_constant(checker):
    graph = "g (float[6] x) => (float[6] y, float[6] z) { [relu] y = Relu (x)  [abs] a = Abs (w)  [neg] z = Neg (a) }"
    case = case_of(model_from_text(graph, w=normal(6)))
    assert explain(checker, sdk(), sdk(scales="abs"), case, QUICK).nodes == ("abs",)


def test_a_pass_that_takes_the_place_of_a_guilty_one_is_turned_off_too(checker):
    found = explain(checker, sdk(), sdk(rules=("fold", "merge"), rule_at="second"), chain(), QUICK)
    assert found.passes == ("fold", "merge")


@pytest.fixture
def lower_score(checker):
    graph = """g (float[1,4,1,1] x) => (float[1,4] y) {
        [first] a = Conv (x, u)  [act] b = Tanh (a)  [second] c = Conv (b, u)  [flat] y = Flatten (c) }"""
    case = case_of(model_from_text(graph, u=normal(4, 4, 1, 1)), samples=120, tolerances={"*": Tolerance(atol=100)})
    truth = tuple(np.array([str(sample["y"].argmax())], object) for sample in checker.reference.outputs(case))
    case = dataclasses.replace(case, labels=Labels(LabelKind.CLASSES, truth))
    oracle = Oracle.about(checker, sdk(), sdk(first_channel="second"), case)
    assert oracle.seen.worse == ("task",)
    return oracle


def test_a_lower_score_is_traced_to_the_first_layer_that_differs(lower_score):
    found = explain_failure(lower_score, QUICK)
    assert (found.nodes, found.cause) == (("second",), "a lower score, from a drift that starts in Conv")


@pytest.mark.slow
def test_a_lower_score_is_reduced_to_a_case_on_disk_that_still_regresses(checker, lower_score, tmp_path):
    reduction = reduce_case(lower_score)
    write_reduction(lower_score, reduction, tmp_path)
    reduced = load_case(str(tmp_path))
    assert len(reduced.inputs) <= 20
    assert observe(checker, lower_score.a, lower_score.b, reduced).change == "regressed"


@pytest.mark.slow
def test_minilm_at_8_bits_drifts_from_a_fused_layer_normalisation(checker):
    case = load_case(str(real_models.minilm_case("model_quantized")))
    found = explain(checker, parse_toolchain("onnxruntime@1.20.1"), parse_toolchain("onnxruntime@1.32.0"), case)
    assert (found.change, found.nodes) == ("drifted", ("/embeddings/LayerNorm/Add_1",))
    assert found.differences[0].difference < 1e-6 < 1e-3 < found.differences[-1].difference


@pytest.fixture
def shared(checker):
    """A fault that both releases have, and that the noise of the other layers hides."""
    a, b = (sdk(version, precision="int8", scales="conv3", by=1.1) for version in "12")
    layers = " ".join(f"[conv{n}] c{n} = Conv (t{n}, w{n}) t{n + 1} = Tanh (c{n})" for n in range(6))
    weights = {f"w{n}": normal(16, 16, 1, 1, seed=n, scale=0.6) for n in range(6)}
    case = case_of(model_from_text(f"g (float[1,16,8,8] t0) => (float[1,16,8,8] t6) {{ {layers} }}", **weights))
    compared = observe(checker, a, b, case)
    assert (compared.change, compared.b.status.passing, compared.b.layers) == ("same", True, None)
    return a, b, case


def test_a_hidden_fault_that_both_sides_share_is_explained(checker, shared):
    a, b, case = shared
    found = explain_failure(choose_variant(checker, [Variant({}, (a, b))], case), QUICK)
    assert (found.status, found.change, found.nodes) == ("mismatch", "still-failing", ("conv3",))
    assert explain(checker, a, b, case, QUICK).nodes == ("conv3",)


def test_it_is_not_called_fixed_in_the_release_that_gives_the_same_outputs(checker, shared):
    a, b, case = shared
    timeline = bisect(checker, [Variant({}, (a, b))], case).timeline
    assert (timeline.first_bad, timeline.last_good, timeline.fixed_in) == ("1", None, None)


def test_beside_a_float_toolchain_one_faulty_layer_settles_it_without_longer_subgraphs(checker, shared):
    _, b, case = shared
    compared = observe(checker, sdk(), b, case)
    assert (compared.change, compared.difference.nodes, compared.b.runs) == ("regressed", ("conv3",), 2)


def test_options_tried_side_by_side_give_the_same_table(monkeypatch):
    monkeypatch.setattr("sdkdiff._check.checker._LARGE_MODEL_NODES", 0)
    effort = SearchEffort(extra_options={"by": ["3", "1", "4", "1"]})

    def table(jobs):
        with Checker(Settings(jobs=jobs)) as checker:
            found = explain(checker, sdk(), sdk(scales="second"), chain(), effort)
        return found.runs, [(dict(trial.changes), trial.status, trial.status_a) for trial in found.trials]

    runs, trials = table(3)
    assert trials[1:3] == [({"by": "3"}, "mismatch", "pass"), ({"by": "1"}, "pass", "pass")]
    assert (runs, trials) == table(1)


def test_four_bit_weights_are_tried_only_on_a_toolchain_that_has_them():
    tried = [
        {options["precision"] for options in precision_settings(parse_toolchain(f"qnn@2.4.0:precision={precision}"))}
        for precision in ("int16", "w4a8")
    ]
    assert tried[0] == {"float16", "int16", "w8a16", "int8"}
    assert tried[1] - tried[0] == {"w4a16", "w4a8"}
