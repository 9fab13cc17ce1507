"""The TIDL driver, against a stand-in that enforces TI's documented protocol. TI's SDK itself is not run."""

import pytest

from sdkdiff._core.errors import SetupError
from sdkdiff._core.numerics import Precision
from sdkdiff._core.status import Status
from sdkdiff._toolchains.toolchain import parse_toolchain
from tests.toolchains.samples import STAND_INS, conv_case, cores, logged


@pytest.fixture
def tidl(tmp_path):
    def name(options="", fault=""):
        (tmp_path / "tools").mkdir(exist_ok=True)
        (tmp_path / "ti.toml").write_text(
            f'extends = "tidl"\nset.tidl_tools_path = "tools"\n'
            f'environment = {{ PYTHONPATH = "{STAND_INS / "tidl"}", STAND_IN_FAULT = "{fault}" }}'
        )
        return f"{tmp_path / 'ti.toml'}:{options}"

    return name


def test_it_compiles_then_infers_and_six_dimensions_pass(checker, tidl):
    checked = checker.check(parse_toolchain(tidl("tensor_bits=16")), conv_case())
    outcome = checked.outcome
    assert checked.status is Status.PASS
    assert outcome.outputs[1]["y"].shape == (1, 1, 1, 4, 6, 5)
    assert cores(outcome) == {"conv": "DSP", "relu": "DSP", "y": "ARM"}
    assert (outcome.numerics.precision, outcome.numerics.node_precisions) == (Precision.INT16, {"y": "float32"})
    assert logged(outcome, "options")["advanced_options:calibration_frames"] == 2


def test_options_arrive_in_tis_spelling_and_too_few_samples_repeat(run, tidl):
    options = "add_data_ops=3,deny_list=Relu+Add,calibration_frames=5,advanced_options:num_cores=2,soc=am68a"
    outcome = run(tidl(options), conv_case())
    assert cores(outcome) == {"conv": "DSP", "relu": "ARM", "y": "ARM"}
    passed = logged(outcome, "options")
    del passed["tidl_tools_path"], passed["artifacts_folder"]
    assert passed == {
        "tensor_bits": 8,
        "deny_list": "Relu, Add",
        "advanced_options:add_data_convert_ops": 3,
        "advanced_options:calibration_frames": 5,
        "advanced_options:num_cores": "2",
        "SOC": "am68a",
    }


def test_arm_only_compiles_nothing(run, tidl):
    outcome = run(tidl("runtime=arm"), conv_case())
    assert (outcome.offloaded_share, outcome.outputs[0]["y"].ndim) == (0, 4)


def test_placement_is_not_guessed_when_the_graph_was_rewritten(run, tidl):
    outcome = run(tidl(fault="fuse"), conv_case())
    assert outcome.placement == {}
    assert "2 nodes ran on the DSP" in outcome.notes[0]


@pytest.mark.parametrize(
    ("fault", "status", "message"),
    [
        ("segfault", Status.CRASH, "died of SIGSEGV"),
        ("no_artifacts", Status.ERROR, "without writing its artifacts"),
        ("fall_back", Status.ERROR, "fell back to the CPU"),
    ],
)
def test_a_failed_compile_is_never_taken_for_a_run(run, tidl, fault, status, message):
    failure = run(tidl(fault=fault), conv_case()).failure
    assert (failure.status, failure.stage) == (status, "compile")
    assert message in failure.message


def test_a_missing_sdk_gets_one_line(run, tidl):
    with pytest.raises(SetupError, match="its onnxruntime has no TIDL provider"):
        run("tidl", conv_case())
    failure = run(tidl("tidl_tools_path=absent"), conv_case()).failure
    assert failure.status is Status.BROKEN
    assert "TI's tools are not at 'absent'" in failure.message
