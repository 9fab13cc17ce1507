"""The five forum threads, through workers and the verdict."""

import numpy as np
import pytest

from benchmarks.real_models import ppocr_case
from sdkdiff._cases.discover import find_cases, load_case
from sdkdiff._core.status import Status
from sdkdiff._toolchains.toolchain import parse_toolchain
from tests import helpers
from tests.emulator.jobs import cores, emulate, flat, on_onnxruntime
from tests.emulator.qat_training import fake_quantised_outputs

BUILT_TO_FAIL = {"t2-qat-detector", "t5-bad-conversion"}


@pytest.fixture
def check(checker):
    return lambda name, case: helpers.check(checker, parse_toolchain(name), load_case(str(case)), confirm=False)


@pytest.mark.parametrize(
    ("name", "healthy"),
    [
        ("v8.6:add_data_ops=0", True),
        ("v9.1:add_data_ops=1", True),
        ("v9.1:add_data_ops=0", False),
        ("v9.2:add_data_ops=0", True),
    ],
)
def test_t1_arm_side_conversion(check, name, healthy):
    result = check(f"{name},tensor_bits=16", "t1-add-conv-relu")
    expected = flat(on_onnxruntime(load_case("t1-add-conv-relu")))
    share = np.mean(np.abs(flat(result.outcome.outputs) - expected) <= 0.1)
    assert np.sqrt(np.mean(expected**2)) == pytest.approx(1, abs=0.25)
    assert share > 0.99 if healthy else share < 0.25
    assert result.status is (Status.PASS if healthy else Status.MISMATCH)


def test_t2_stored_outputs_are_those_of_the_training_pass():
    case = load_case("t2-qat-detector")
    trained = [fake_quantised_outputs(case, sample) for sample in case.inputs]
    assert np.array_equal(flat(case.expected), flat(trained))
    assert np.array_equal(flat(emulate("v8.2:accuracy_level=0,quantization_scale_type=1", case).outputs), flat(trained))


def test_t2_needs_the_scales_that_it_was_trained_with(check):
    for options in ("tensor_bits=32", "tensor_bits=16", "tensor_bits=8", "accuracy_level=0"):
        assert check(f"v8.2:{options}", "t2-qat-detector").verdict.task_score < 0.8
    right = check("v8.2:tensor_bits=8,accuracy_level=0,quantization_scale_type=1", "t2-qat-detector")
    assert right.verdict.task_score >= 0.99
    assert right.status is Status.PASS


def test_t3_gets_32_of_40_outputs(check):
    dsp, cpu = (check(f"snpe-like@1.61:runtime={runtime}", "t3-linear-40") for runtime in ("dsp", "cpu"))
    found, expected = dsp.outcome.outputs[0]["y"][0], cpu.outcome.outputs[0]["y"][0]
    assert (dsp.status, cpu.status) == (Status.MISMATCH, Status.PASS)
    assert found[:32] == pytest.approx(expected[:32], rel=0.02)
    assert found[32:].tolist() == [0] * 8


def test_t4_is_refused_offline_and_runs_when_quantised_at_load(check):
    refused, loaded = (
        check(f"snpe-like@1.61:quantize={when}", "t4-user-defined-layer") for when in ("offline", "load")
    )
    assert refused.status is Status.UNSUPPORTED
    assert "swish (user.Swish)" in refused.verdict.reason
    assert loaded.status is Status.PASS
    assert [place.core for place in loaded.outcome.placement.values()] == ["DSP", "CPU", "DSP"]


def test_t5_float_is_right_only_because_nothing_is_offloaded(check):
    result = check("vsi-like:runtime=npu", "t5-float")
    assert (result.status, result.outcome.offloaded_share) == (Status.PASS, 0)
    assert any("nothing was offloaded" in note for note in result.verdict.notes)


def test_t5_uint8_is_wrong_on_the_npu_alone(check):
    statuses = [
        check(f"vsi-like:{options}", "t5-uint8").status for options in ("runtime=npu", "runtime=cpu", "errata=off")
    ]
    assert statuses == [Status.MISMATCH, Status.PASS, Status.PASS]


@pytest.mark.parametrize("runtime", ["npu", "cpu"])
def test_t5_a_bad_conversion_is_blamed_on_the_model(check, runtime):
    assert check(f"vsi-like:runtime={runtime}", "t5-bad-conversion").verdict.model_at_fault


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        *(f"v{version}:tensor_bits={bits}" for version in (8.2, 8.6, 9.1, 9.2, 10.1) for bits in (8, 16)),
        "snpe-like:runtime=dsp",
        "vsi-like:runtime=npu",
    ],
)
def test_without_errata_the_whole_corpus_passes(checker, name):
    toolchain = parse_toolchain(f"{name},errata=off")
    statuses = {ref.name: helpers.check(checker, toolchain, ref.load(), confirm=False).status for ref in find_cases([])}
    refused = {"t4-user-defined-layer"} if name.startswith("snpe") else set()
    assert {case for case, status in statuses.items() if not status.passing} == BUILT_TO_FAIL | refused


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["det", "cls", "rec"])
def test_real_networks_run_mostly_on_the_dsp_and_pass(check, kind):
    case = load_case(str(folder := ppocr_case(kind)))
    convs = [
        label
        for label, node in zip(case.model.index.labels, case.model.index.nodes, strict=True)
        if node.op_type == "Conv"
    ]
    for version in ("v8.6", "v9.2"):
        placed = cores(emulate(f"{version}:tensor_bits=32", case))
        assert sum(placed[label] == "DSP" for label in convs) > len(convs) / 2
        assert check(f"{version}:tensor_bits=16,errata=off", folder).status is Status.PASS
        assert check(f"{version}:tensor_bits=8,errata=off", folder).status.passing
    assert check("v9.1:tensor_bits=16,add_data_ops=0", folder).status is Status.MISMATCH
