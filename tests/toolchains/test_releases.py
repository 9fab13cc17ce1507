"""Real releases of onnxruntime and OpenVINO, and an SDK that a user added."""

import dataclasses
import sys

import pytest

from sdkdiff._core.errors import SetupError
from sdkdiff._core.status import Status
from sdkdiff._graph.model import Model
from sdkdiff._toolchains.environments import Environment
from sdkdiff._toolchains.toolchain import parse_toolchain
from sdkdiff._worker.placement import place_nodes
from tests.helpers import case_of, check, model_from_text, normal
from tests.toolchains.samples import ROOT, conv_case, cores, relu_case, unknown_operator_case

ONNXRUNTIME = ["1.15.0", "1.16.3", "1.18.0", "1.22.1", "1.24.4", "1.32.0"]
OPENVINO = ["2023.0.2", "2023.3.0", "2025.4.1", "2026.5.1"]


@pytest.mark.parametrize(
    "name", [*(f"onnxruntime@{v}" for v in ONNXRUNTIME), *(f"openvino@{v}:precision=float32" for v in OPENVINO)]
)
def test_a_release_installs_runs_and_refuses_cleanly(checker, run, name):
    checked = check(checker, parse_toolchain(name), conv_case())
    assert (checked.status, checked.outcome.sdk_version) == (Status.PASS, parse_toolchain(name).version)
    assert run(name, unknown_operator_case()).failure.status is Status.UNSUPPORTED


@pytest.mark.parametrize("release", ONNXRUNTIME)
def test_the_ceilings_in_the_profile_are_the_releases_own(run, release):
    profile = parse_toolchain(f"onnxruntime@{release}").profile

    def failure(ir_version, opset):
        proto = relu_case().model.copy()
        proto.ir_version, proto.opset_import[0].version = ir_version, opset
        return run(f"onnxruntime@{release}", dataclasses.replace(relu_case(), model=Model.from_proto(proto))).failure

    assert failure(profile.max_ir, profile.max_opset) is None
    assert failure(profile.max_ir + 1, 13).status is Status.UNSUPPORTED
    assert failure(profile.max_ir, profile.max_opset + 1).status is Status.UNSUPPORTED


def test_openvino_is_installed_without_telemetry_and_shows_its_pooling_fault(checker):
    """https://github.com/openvinotoolkit/openvino/issues/33369"""
    pool = "AveragePool <kernel_shape = [2,2], strides = [2,2], pads = [1,1,1,1], ceil_mode = 1>"
    case = case_of(model_from_text(f"g (float[1,2,5,5] x) => (float[1,2,H,W] y) {{ y = {pool} (x) }}", opset=19))
    bad, good = (parse_toolchain(f"openvino@{release}:precision=float32") for release in ("2025.4.1", "2026.5.1"))
    assert [check(checker, side, case).status for side in (bad, good)] == [Status.MISMATCH, Status.PASS]
    assert not list(Environment.of(bad.profile).folder.glob("lib/*/site-packages/*telemetry*"))


@pytest.mark.parametrize("release", ["1.22.1", "1.32.0"])
def test_a_provider_that_takes_no_node_shows_as_nothing_offloaded(run, release):
    outcome = run(f"onnxruntime@{release}:provider=azure", conv_case())
    assert cores(outcome) == {"conv": "CPU", "relu": "CPU", "y": "CPU"}


def test_a_real_provider_takes_its_options_and_reports_placement(checker, run, tmp_path):
    (tmp_path / "intel.toml").write_text("""
        extends = "onnxruntime"
        name = "onnxruntime-openvino"
        releases = ["1.22.0"]
        install.packages_without_dependencies = ["onnxruntime-openvino=={version}"]
        set.provider = "OpenVINO"
    """)
    # It has no Det, and leaves so short a run of nodes as the first two to the CPU, which fuses them.
    graph = """g (float[1,3,3,3] x) => (float[1,3] y) {
        c = Conv (x, w)  r = Relu (c)  d = Det (r)  s = Sigmoid (d)  a = Abs (s)  n = Neg (a)  y = Exp (n)
    }"""
    case = case_of(model_from_text(graph, w=normal(3, 3, 1, 1)))
    checked = check(checker, parse_toolchain(f"{tmp_path / 'intel.toml'}:provider_options=device_type=CPU"), case)
    assert checked.status is Status.PASS
    assert cores(checked.outcome) == dict.fromkeys("crd", "CPU") | dict.fromkeys("sany", "OpenVINO")
    assert run(f"{tmp_path / 'intel.toml'}:provider_options=device_type=Abacus", case).failure is not None


def test_a_provider_that_the_build_lacks_is_never_run_on_the_cpu(run):
    failure = run("onnxruntime:provider=VSINPU", relu_case()).failure
    assert failure.status is Status.BROKEN
    assert "has no provider 'VSINPU', only Azure, CPU" in failure.message


def test_renamed_and_merged_nodes_are_traced_back():
    def node(name, op_type, source):
        fields = {"inputs": [source], "outputs": [f"{name}_out"], "constant": False}
        return {"label": name, "name": name, "op_type": op_type, **fields}

    nodes = [node("a", "Pad", "x"), node("b", "Conv", "a_out"), node("c", "Relu", "b_out"), node("d", "Conv", "c_out")]
    places = place_nodes(nodes, [("b_token_3", "DSP"), ("Transpose_token_9", "CPU"), ("d_out_nchwc", "CPU")])
    assert {label: core for label, (core, _) in places.items()} == {"a": "DSP", "b": "DSP", "c": "DSP", "d": "CPU"}


def test_an_interpreter_must_hold_the_release_that_is_named(runner):
    assert runner.prepare(parse_toolchain(f"onnxruntime:python={sys.prefix}")) == "1.32.0"
    with pytest.raises(SetupError, match=r"holds version 1\.32\.0, not 1\.20\.1"):
        runner.prepare(parse_toolchain(f"onnxruntime@1.20.1:python={sys.prefix}"))
    with pytest.raises(SetupError, match="python=absent is not an interpreter"):
        runner.prepare(parse_toolchain("onnxruntime:python=absent"))


def test_the_example_adds_opencv_with_a_profile_and_a_driver(checker, run):
    name = f"{ROOT / 'examples' / 'opencv' / 'opencv.toml'}@4.11.0"
    case = case_of(
        model_from_text(
            "g (float[1,3,4,4] x) => (float[1,2,4,4] y) { y = Conv <kernel_shape = [1,1]> (x, w) }",
            w=normal(2, 3, 1, 1),
        )
    )
    checked = check(checker, parse_toolchain(f"{name}:fusion=off"), case)
    assert (checked.status, checked.outcome.sdk_version) == (Status.PASS, "4.11.0")
    assert run(name, unknown_operator_case()).failure.status is Status.UNSUPPORTED
