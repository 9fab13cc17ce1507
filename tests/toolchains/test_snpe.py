"""The SNPE driver, against stand-ins that enforce Qualcomm's documented protocol. The SDK itself is not run."""

import pickle
from pathlib import Path

import numpy as np
import pytest

from sdkdiff._cases.case import Encoding
from sdkdiff._cases.discover import load_case
from sdkdiff._core.numerics import Precision
from sdkdiff._core.status import Status
from sdkdiff._toolchains.toolchain import parse_toolchain
from tests.helpers import case_of, model_from_text, normal
from tests.toolchains.samples import conv_case, logged, unknown_operator_case, write_program
from tests.toolchains.vendor_sdks import install_snpe, unexpected_failures

RELEASES = ("1.61", "2.5", "2.25")
GRAPHS = {
    "several ports": """(float[1,3,4,4] "image:0", float[1,4] shift) => ("head/map", mean) {
        "head/map" = Conv ("image:0", w2)
        pooled = ReduceMean <axes = [2,3], keepdims = 0> ("head/map")
        mean = Add (pooled, shift)
    }""",
    "three and five axes": "(float[1,3,3] x, float[1,3,3,3,3] z) => (y, v) { y = Conv (x, w1)  v = Conv (z, w3) }",
    "a transposed output": "(float[1,3,3,3] x) => (y) { r = Relu (x)  y = Transpose <perm = [0,1,3,2]> (r) }",
    "a batch": "(float[2,3,4,5] x) => (y) { y = Conv (x, w2) }",
    "a first axis that is no batch": "(float[3,4] x) => (y, z) { y = Softmax <axis = 0> (x)  z = ReduceSum (x) }",
}


def graph_case(name, **fields):
    weights = {f"w{axes}": normal(3 + (axes == 2), 3, *[1] * axes) for axes in (1, 2, 3) if f"w{axes}" in GRAPHS[name]}
    return case_of(model_from_text(f"g {GRAPHS[name]}", **weights), **fields)


@pytest.fixture(scope="module")
def sdks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("snpe")
    return {release: install_snpe(folder, release, device=1) for release in RELEASES}


@pytest.fixture
def check(checker, sdks):
    return lambda options, case: checker.whole(parse_toolchain(f"{sdks['2.25']}:{options}"), case, confirm=False)


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("graph", GRAPHS)
def test_every_rank_and_batch_comes_back_in_the_models_layout(run, checker, sdks, release, graph):
    case = graph_case(graph, samples=11 if graph == "several ports" else 2)
    outcome = run(f"{sdks[release]}:precision=float32", case)
    assert outcome.sdk_version == f"{release}.0"
    for actual, expected in zip(outcome.outputs, checker.reference.outputs(case), strict=True):
        for name in expected:
            np.testing.assert_allclose(actual[name], expected[name], atol=1e-5, strict=True)


def test_the_quantiser_gets_a_batch_of_one_and_the_encodings(check):
    encodings = {"x": Encoding(8, (0.5,), (10,)), "w2": Encoding(8, (0.25,), (128,), symmetric=True)}
    overrides = logged(check("", graph_case("a batch", encodings=encodings)).outcome, "quantised")["overrides"]
    (x,), (w,) = overrides["activation_encodings"]["x_as_one_row"], overrides["param_encodings"]["w2"]
    assert (x["bitwidth"], x["min"], x["max"], x["offset"]) == (8, -5, 122.5, -10)
    assert (w["min"], w["max"], w["is_symmetric"]) == (-32, 31.75, "True")


@pytest.mark.parametrize("runtime", ["dsp", "cpu"])
def test_a_qdq_model_keeps_its_scales(check, checker, runtime):
    case = load_case("t5-uint8")
    outputs = check(f"runtime={runtime}", case).outcome.outputs
    np.testing.assert_allclose(outputs[0]["y"], checker.reference.outputs(case)[0]["y"], atol=1e-6)


@pytest.mark.parametrize(
    ("options", "precision", "offloaded", "note"),
    [
        ("runtime=gpu,precision=float32", Precision.FLOAT16, 1, "it ran with precision=float16"),
        ("runtime=dsp,precision=float32", Precision.INT8, 1, "it ran with precision=int8"),
        ("run_args=--use_dsp,precision=w8a16", Precision.W8A16, 1, "it ran with runtime=dsp"),
        ("runtime=cpu_fxp,quantise_args=--act_bitwidth 16", Precision.W8A16, None, "it ran with precision=w8a16"),
        ("runtime=cpu,precision=int16", Precision.INT16, 0, "only the weights were quantised"),
        ("runtime=dsp,run_args=--enable_cpu_fallback", Precision.INT8, None, "not known what the accelerator ran"),
    ],
)
def test_it_reports_what_the_sdk_really_did(check, options, precision, offloaded, note):
    checked = check(options, conv_case())
    outcome = checked.outcome
    assert (checked.status, outcome.numerics.precision, outcome.offloaded_share) == (Status.PASS, precision, offloaded)
    assert note in outcome.notes[0]


def test_a_dlc_runs_on_a_later_release_but_not_across_major_versions(run, checker, sdks):
    case = graph_case("several ports")
    outcome = run(f"{sdks['2.25']}:precision=float32,compiled_by={sdks['2.5']}", case)
    np.testing.assert_allclose(
        outcome.outputs[0]["head/map"], checker.reference.outputs(case)[0]["head/map"], atol=1e-5
    )
    failure = run(f"{sdks['2.25']}:compiled_by={sdks['1.61']}", case).failure
    assert (failure.status, failure.stage) == (Status.ERROR, "run")


def test_a_deployed_dlc_with_a_batch_gives_one_result_for_each_element(check, checker, sdks, tmp_path):
    case = graph_case("a batch")
    own = checker.runner.compile(parse_toolchain(f"{sdks['2.5']}:precision=float32"), case).files["model.dlc"]
    ports = {"inputs": {"x": ((2, 4, 5, 3), True)}, "outputs": {"y": ((2, 4, 5, 4), True)}}
    (tmp_path / "mine.dlc").write_bytes(pickle.dumps({**pickle.loads(own), **ports, "model": case.model.to_bytes()}))
    assert check(f"precision=float32,artefact={tmp_path / 'mine.dlc'}", case).status is Status.PASS


@pytest.mark.parametrize(
    ("options", "case", "status", "stage", "message"),
    [
        ("", unknown_operator_case, Status.UNSUPPORTED, "convert", "No translation registered for op type onnx_twist"),
        ("convert_args=--bogus", conv_case, Status.ERROR, "convert", "unrecognized arguments: --bogus"),
        ("sdk=absent", conv_case, Status.BROKEN, "convert", "snpe-onnx-to-dlc is not on PATH"),
    ],
)
def test_failures_name_their_step(check, options, case, status, stage, message):
    failure = check(options, case()).outcome.failure
    assert (failure.status, failure.stage) == (status, stage)
    assert message in failure.message


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo 'Selected runtime not present. Falling back to CPU.'; mkdir output", "runtime=dsp needs a device"),
        ("echo 'ssh: no route to host'; exit 255", "could not be reached"),
    ],
)
def test_a_device_that_is_not_there_is_no_finding(check, tmp_path, script, message):
    failure = check(f"runtime=dsp,net_run={write_program(tmp_path / 'device', script)}", conv_case()).outcome.failure
    assert failure.status is Status.BROKEN
    assert message in failure.message


def test_a_quantiser_that_dies_behind_its_shell_wrapper_is_a_crash(run, tmp_path):
    profile = install_snpe(tmp_path)
    (wrapper,) = Path(tmp_path).rglob("snpe-dlc-quantize")
    write_program(wrapper, "sh -c 'kill -SEGV $$'\nexit 0")
    failure = run(profile, conv_case()).failure
    assert (failure.status, failure.stage) == (Status.CRASH, "quantise")


@pytest.mark.slow
def test_it_works_in_processes_of_its_own(checker, tmp_path):
    assert checker.whole(parse_toolchain(install_snpe(tmp_path, real_processes=1)), conv_case()).status is Status.PASS


@pytest.mark.slow
@pytest.mark.parametrize(("release", "runtime"), [("2.5", "cpu"), ("2.25", "dsp")])
def test_the_whole_corpus_is_clean(checker, sdks, release, runtime):
    assert unexpected_failures(checker, f"{sdks[release]}:runtime={runtime}") == {}
