"""Signing off upgrades of pretrained networks on the exit code, as a user would."""

import shlex
import sys

import pytest

from benchmarks import real_models
from tests.runs.support import read_csv, scripted

pytestmark = pytest.mark.slow


@pytest.fixture
def upgrade(sdkdiff, tmp_path, request):
    def run(a, b, case, *flags):
        environment = {"PYTHONPATH": str(request.config.rootpath)}
        done = sdkdiff("compare", a, b, "--cases", case, "--out", "run", *flags, env=environment)
        return read_csv(tmp_path / "run" / "changes.csv").assign(exit_code=done.returncode).iloc[0]

    return run


@pytest.fixture(scope="module")
def quantiser(tmp_path_factory):
    """onnxruntime's quantiser behind `command`."""
    store, program = tmp_path_factory.mktemp("store"), f"{shlex.quote(sys.executable)} -m benchmarks.faulty_sdk"
    return lambda options: f"command:precision=int8,store={store},quantiser={options},run={program}"


@pytest.fixture(scope="module")
def resnet():
    return real_models.resnet18_case(stages=3, size=128)


def test_weights_per_tensor_are_worse_than_per_channel(upgrade, quantiser, resnet):
    found = upgrade(quantiser("per-channel"), quantiser("asymmetric"), resnet)
    assert (found.change, found.worse, found.exit_code) == ("regressed", "values", 1)


def test_one_layer_five_percent_too_large_is_named_among_other_ranges(upgrade, quantiser, resnet):
    faulty = "per-channel,widen=0.06,fault=wrong-scale,size=-0.05,layer=layer2.0.conv2"
    found = upgrade(quantiser("per-channel"), quantiser(faulty), resnet)
    assert (found.change, found.nodes, found.exit_code) == ("regressed", "layer2.0.conv2", 1)


def test_other_ranges_alone_are_a_drift(upgrade, quantiser, resnet):
    found = upgrade(quantiser("per-channel"), quantiser("per-channel,widen=0.06"), resnet)
    assert (found.change, found.exit_code) == ("drifted", 0)


def test_every_convolution_on_the_cpu_is_lost_offload(upgrade, resnet):
    found = upgrade(scripted(), scripted("host=Conv"), resnet)
    assert (found.outputs, found.worse, found.exit_code) == ("identical", "offload", 1)


def test_dynamic_quantisation_drifts_between_healthy_releases(upgrade):
    found = upgrade("onnxruntime@1.20.1", "onnxruntime@1.32.0", real_models.minilm_case("model_quantized"))
    assert (found.change, found.outputs, found.exit_code) == ("drifted", "changed", 0)
    assert 0.001 < float(found.difference) < 0.5


@pytest.mark.parametrize("variant", ["silero_vad", "silero_vad_16k_op15"])
def test_float_noise_of_openvino_is_no_alarm(upgrade, variant):
    sides = [f"openvino@{release}:precision=float32" for release in ("2024.6.0", "2026.5.1")]
    found = upgrade(*sides, real_models.silero_case(variant))
    assert (found.status_a, found.status_b, found.exit_code) == ("pass", "pass", 0)


def test_a_network_that_hardly_reaches_the_dsp_is_not_compared(upgrade):
    sides = [f"qnn@{release}:precision=float16" for release in ("2.3.0", "2.7.0")]
    assert upgrade(*sides, real_models.silero_case("silero_vad")).exit_code == 2


def test_a_lone_tflite_file_is_judged_on_litert(upgrade):
    found = upgrade("litert@1.0.1", "litert@2.4.1", real_models.wake_word_tflite())
    assert (found.status_b, found.change, found.exit_code) == ("pass", "same", 0)


def test_vela_estimates_its_cycles_and_passes_no_value(upgrade):
    sides = [f"vela@{release}:chip=ethos-u55-128" for release in ("3.10.0", "5.2.0")]
    found = upgrade(*sides, real_models.wake_word_tflite(), "--measure", "--cost-limit=latency=10%")
    assert (found.status_b, found.worse, found.exit_code) == ("inconclusive", "latency", 1)
