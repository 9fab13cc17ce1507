"""Faults hidden in a toolchain, which explain may only find by running it."""

import dataclasses

import numpy as np
import pytest

from benchmarks import networks
from benchmarks.hidden_faults import Trigger, as_option, write_profile
from sdkdiff._cases.case import Tolerance
from sdkdiff._diagnose.explain import QUICK, SearchEffort
from sdkdiff._diagnose.explanation import NothingFails
from sdkdiff._diagnose.layers import layer_errors
from sdkdiff._graph.model import Model
from sdkdiff._toolchains.toolchain import parse_toolchain
from tests.diagnose.upgrades import explain
from tests.helpers import case_of, check, model_from_text, normal

NETWORK = networks.as_case(networks.four_branches("{ [gate] y = Sigmoid (x) }", channels=8, size=4))
CHAIN = case_of(
    model_from_text(
        """g (float[1,4,5,5] x) => (float[1,4,5,5] y) {
            [first] a = Conv (x, w)
            [second] b = Tanh (a)
            [third] c = Conv (b, v)
            [last] y = Sigmoid (c) }""",
        w=normal(4, 4, 1, 1, scale=0.5),
        v=normal(4, 4, 1, 1, seed=1, scale=0.5),
    )
)
DRIVER = """
import onnxruntime

def version(settings):
    return "1"

def run(job):
    session = onnxruntime.InferenceSession(job.model, providers=["CPUExecutionProvider"])
    def infer(sample):
        return dict(zip(job.output_names, session.run(job.output_names, sample)))
    return [%s for sample in job.inputs]
"""


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    return parse_toolchain(str(write_profile(tmp_path_factory.mktemp("hidden") / "sdk.toml")))


@pytest.fixture
def explained(checker, healthy):
    def run(*triggers, case=NETWORK, effort=QUICK):
        return explain(checker, healthy, healthy.with_options({"faults": as_option(triggers)}), case, effort)

    return run


def toolchain_computing(folder, expression):
    (folder / "driver.py").write_text(DRIVER % expression)
    (folder / "sdk.toml").write_text('driver = "driver.py"\ncacheable = false\n')
    return parse_toolchain(str(folder / "sdk.toml"))


def test_one_layer_is_named_and_the_layers_after_it_only_inherit(explained):
    found = explained(Trigger("zeroed-channels", "b1_conv3"))
    assert (found.nodes, found.pattern, found.blame) == (("b1_conv3",), "channels 6 to 7 are zero", "SDK")
    assert (found.cause, found.workaround, found.runs) == ("wrong result from Conv", None, 4)
    after = next(layer for layer in found.layers if layer.node == "b1_conv4")
    assert after.own < 1e-5 < 0.05 < after.accumulated


def test_a_fault_that_exposure_hides_and_another_are_both_named(explained):
    found = explained(Trigger("wrong-scale", after="Sigmoid"), Trigger("shifted-pixel", "b0_conv1"))
    assert [fault.nodes for fault in found.faults] == [("b0_conv1",), ("gate", "b2_conv5")]
    assert found.pattern == "b0_conv1: shifted by one pixel, right; gate + b2_conv5: 0.75 times the reference"
    assert found.runs <= 25


def test_a_wrong_layer_behind_a_compile_error_is_named_too(explained):
    found = explained(Trigger("error", after="Sigmoid"), Trigger("wrong-scale", "b3_conv2"))
    assert [(fault.nodes, fault.pattern.kind) for fault in found.faults] == [
        (("gate", "b2_conv5"), "error"),
        (("b3_conv2",), "scaled"),
    ]


def test_a_crash_is_located(explained):
    found = explained(Trigger("crash", "third"), case=CHAIN)
    assert (found.nodes, found.cause) == (("third",), "crash in Conv")
    assert "SIGSEGV" in found.pattern


def test_running_out_of_runs_blames_no_innocent_node_and_says_so(explained):
    found = explained(Trigger("error", "b3_conv2"), effort=dataclasses.replace(QUICK, most_runs=2))
    assert (found.nodes, found.runs) == ((), 2)
    assert "--max-runs" in found.notes[0]


def test_the_count_of_runs_is_true(checker, explained, monkeypatch):
    run, runs = checker.runner.run, []

    def counting(toolchain, *arguments, **options):
        runs.append("faults" in toolchain.options)
        return run(toolchain, *arguments, **options)

    monkeypatch.setattr(checker.runner, "run", counting)
    assert explained(Trigger("wrong-scale", after="Sigmoid"), effort=SearchEffort()).runs == sum(runs)


def test_a_healthy_toolchain_has_nothing_to_explain(explained):
    with pytest.raises(NothingFails):
        explained()


@pytest.mark.parametrize(
    ("expression", "border", "node"),
    [
        ("infer({name: array[..., ::-1].copy() for name, array in sample.items()})", "input", "first"),
        ("{name: array + 0.5 for name, array in infer(sample).items()}", "output", "last"),
    ],
)
def test_a_fault_on_a_border_is_not_put_down_to_every_node(checker, tmp_path, expression, border, node):
    found = explain(checker, None, toolchain_computing(tmp_path, expression), CHAIN, QUICK)
    assert (found.border, found.nodes, found.cause) == (border, (node,), f"{border} conversion")


def test_a_fault_that_needs_the_whole_model_is_blamed_where_it_stands(checker, healthy, tmp_path):
    driver = """
from benchmarks import hidden_faults
from benchmarks.hidden_faults import version

def run(job):
    if not all(name in job.model for name in (b"stem_conv", b"head_conv", b"b0_conv3", b"b3_conv3")):
        job.options["faults"] = "[]"
    return hidden_faults.run(job)
"""
    (tmp_path / "driver.py").write_text(driver)
    (tmp_path / "sdk.toml").write_text(f'extends = "{healthy.name}"\ndriver = "driver.py"\n')
    faults = as_option([Trigger("wrong-scale", "b1_conv3")])
    found = explain(
        checker, None, parse_toolchain(str(tmp_path / "sdk.toml")).with_options({"faults": faults}), NETWORK
    )
    assert (found.nodes, found.pattern, found.faults[0].confirmed) == (("b1_conv3",), "0.75 times the reference", False)
    assert found.runs < 10


def test_a_failure_that_comes_and_goes_is_not_searched(checker, tmp_path):
    marker = tmp_path / "ran"
    once = f"(infer(sample) if open({str(marker)!r}, 'a+').tell() else open({str(marker)!r}, 'w').write('x') / 0)"
    found = explain(checker, None, toolchain_computing(tmp_path, once), CHAIN)
    assert (found.status, found.nodes, found.runs) == ("flaky", (), 2)


def test_stored_outputs_that_the_graph_cannot_give_blame_the_model(checker, healthy):
    expected = tuple({"y": sample["y"] + 1} for sample in checker.reference.outputs(CHAIN))
    found = explain(checker, None, healthy, dataclasses.replace(CHAIN, expected=expected), QUICK)
    assert (found.blame, found.nodes, found.pattern) == ("model", (), "the reference minus 1")


def test_the_sdk_is_not_cleared_when_the_reference_cannot_run_the_model(checker, tmp_path):
    model = model_from_text("g (float[2,3] x) => (float[2,3] y) { a = Abs (x)  y = vendor.Magic (a) }")
    proto = model.copy()
    proto.opset_import.add(domain="vendor", version=1)
    case = case_of(Model.from_proto(proto))
    case = dataclasses.replace(case, expected=tuple({"y": sample["x"]} for sample in case.inputs))
    (tmp_path / "toy").mkdir()
    for number, sample in enumerate(case.inputs):
        np.savez(tmp_path / "toy" / f"Result_{number}.npz", y=sample["x"] / 2)
    found = explain(checker, None, parse_toolchain(f"recorded:dir={tmp_path}"), case)
    assert (found.blame, found.pattern) == ("SDK", "half the reference")


def test_the_layer_that_needs_16_bits_is_named(checker):
    # One huge channel, which the next layer ignores, leaves the others a few codes each.
    spread, ignoring = normal(4, 4, 1, 1, seed=2, scale=0.5), normal(4, 4, 1, 1, seed=3, scale=0.5)
    spread[0] *= 100
    ignoring[:, 0] = 0
    graph = """g (float[1,4,8,8] x) => (float[1,4,8,8] y) {
        [first] a = Conv (x, u)  [wide] b = Conv (a, spread)
        [narrow] c = Conv (b, ignoring)  [last] y = Conv (c, u) }"""
    model = model_from_text(graph, u=np.eye(4, dtype=np.float32)[..., None, None], spread=spread, ignoring=ignoring)
    case = case_of(model, tolerances={"*": Tolerance(atol=0.3)})
    b = parse_toolchain("v9.2:tensor_bits=8,add_data_convert_ops=3,accuracy_level=0")
    found = explain(checker, None, b, case, QUICK)
    assert (found.blame, found.widen) == ("precision", ("wide",))
    assert found.best_trial.vendor_options == {"advanced_options:output_feature_16bit_names_list": "b"}
    assert check(checker, parse_toolchain(found.workaround), case).status.passing


def test_accumulated_error_starts_at_the_faulty_layer(checker, healthy):
    faulty = healthy.with_options({"faults": as_option([Trigger("wrong-scale", "third")])})
    errors = {layer.node: layer.accumulated for layer in layer_errors(checker, faulty, CHAIN)}
    assert list(errors) == ["first", "second", "third", "last"]
    assert (errors["second"], errors["third"]) == pytest.approx((0, 0.25), abs=1e-5)
