"""The TIDL driver, against a stand-in that enforces TI's documented protocol. TI's SDK itself is not run."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from sdkdiff._core.errors import SetupError, UsageError
from sdkdiff._core.numerics import Precision, RangeRule
from sdkdiff._core.status import Status
from sdkdiff._toolchains.toolchain import parse_toolchain
from sdkdiff._worker.drivers.tidl import identify
from sdkdiff._worker.files import write_folder
from tests.helpers import case_of, check, model_from_text, normal
from tests.toolchains.samples import conv_case, cores, logged
from tests.toolchains.vendor_sdks import install_tidl, unexpected_failures


@pytest.fixture(scope="module")
def tidl(tmp_path_factory):
    return install_tidl(tmp_path_factory.mktemp("tidl"))


def test_it_compiles_then_infers_at_the_width_asked_for(checker, tidl):
    checked = check(checker, parse_toolchain(f"{tidl}:tensor_bits=16,accuracy_level=0"), conv_case(), layerwise=False)
    outcome = checked.outcome
    assert (checked.status, outcome.sdk_version) == (Status.PASS, "10.1.0.4")
    assert cores(outcome) == {"conv": "DSP", "relu": "DSP", "y": "ARM"}
    assert (outcome.numerics.precision, outcome.numerics.node_precisions) == (Precision.INT16, {"y": "float32"})
    assert (outcome.numerics.ranges, outcome.numerics.weight_clipping) == ((RangeRule.MINMAX,), False)


def test_options_arrive_in_tis_spelling_and_too_few_samples_repeat(run, tidl):
    options = (
        "ao:add_data_convert_ops=3,deny_list=Relu+Add,calibration_frames=5,num_cores=2,soc=j721e,pre_batchnorm_fold=0"
    )
    outcome = run(f"{tidl}:{options},advanced_options:new_thing=x,partial_init_during_compile=1", conv_case())
    assert cores(outcome) == {"conv": "DSP", "relu": "ARM", "y": "ARM"}
    passed = logged(outcome, "options")
    del passed["tidl_tools_path"], passed["artifacts_folder"], passed["advanced_options:partial_init_during_compile"]
    assert passed == {
        "tensor_bits": 8,
        "deny_list": "Relu, Add",
        "advanced_options:add_data_convert_ops": 3,
        "advanced_options:calibration_frames": 5,
        "advanced_options:calibration_iterations": 5,
        "advanced_options:num_cores": 2,
        "advanced_options:pre_batchnorm_fold": 0,
        "advanced_options:new_thing": "x",
        "SOC": "am68pa",
    }
    assert "it ran with partial_init_during_compile=0" in outcome.notes[0]
    assert "new_thing is not an option that sdkdiff knows" in outcome.notes[1]


def test_every_spelling_of_the_emulated_release_works_and_a_typo_is_refused():
    for name, option in parse_toolchain("v10.1").profile.options.items():
        for spelling in {name, option.vendor, *option.aliases} - {"", "errata"}:
            assert parse_toolchain("tidl").canonical_option(spelling) == name
    assert parse_toolchain("tidl@11.0:accuracy_level=2").options["accuracy_level"] == 2
    for typo in ("tensor_bit", "advanced_options:tensor_bits", "advanced_option:calibration_frames"):
        with pytest.raises(UsageError, match="unknown option"):
            parse_toolchain(f"tidl:{typo}=16")


def test_clipped_weights_are_no_mismatch_and_ignored_options_get_a_warning(checker, tidl):
    weights = normal(4, 8, 3, 3, scale=0.5)
    weights[0, 0, 0, 0] = 60
    case = case_of(model_from_text("g (float[1,8,9,9] x) => (y) { y = Conv (x, w) }", w=weights))
    checked = check(checker, parse_toolchain(f"{tidl}:weight_clipping=0"), case, layerwise=False)
    assert np.abs(checked.outcome.outputs[0]["y"] - checker.reference.outputs(case)[0]["y"]).max() > 20
    assert checked.status.passing
    assert checked.outcome.notes == ("Not used: weight_clipping is ignored unless accuracy_level=9",)


def test_a_prototxt_is_found_from_tidlrunners_yaml(run, tidl, tmp_path):
    (tmp_path / "head.prototxt").touch()
    options = "{ tensor_bits: 16, 'object_detection:meta_layers_names_list': head.prototxt }"
    (tmp_path / "run.yaml").write_text(f"session:\n  runtime_settings:\n    runtime_options: {options}\n")
    passed = logged(run(f"{tidl}:options_file={tmp_path / 'run.yaml'}", conv_case()), "options")
    assert passed["tensor_bits"] == 16
    assert passed["object_detection:meta_layers_names_list"] == str(tmp_path / "head.prototxt")


def test_other_tools_or_another_chip_are_another_toolchain(tmp_path, monkeypatch):
    install_tidl(tmp_path, "09_01_00_00")
    shutil.copytree(tmp_path / "09_01_00_00", tmp_path / "copy")
    found = []
    for tools, soc in (("09_01_00_00", "am68a"), ("09_01_00_00", "am62a"), ("copy", "am68a")):
        monkeypatch.setenv("TIDL_TOOLS_PATH", str(tmp_path / tools))
        monkeypatch.setenv("SOC", soc)
        found.append(identify({}))
    (tmp_path / "copy" / "libvx_tidl_rt.so").write_bytes(b"patched")
    assert len({*found, identify({})}) == 4
    assert (identify({}), found[0][0]) == (identify({}), "9.1.0.0")


def test_a_fault_on_record_is_noted_for_the_release_that_has_it(run, tidl):
    case = case_of(model_from_text("g (float[1,2,3,4] x) => (y) { y = Transpose <perm = [0,2,1,3]> (x) }"))
    assert "TIDL-3873" in run(f"{tidl}@9.1", case).notes[0]
    assert run(f"{tidl}@9.2", case).notes == ()


def test_arm_only_compiles_nothing(run, tidl):
    outcome = run(f"{tidl}:runtime=arm", conv_case())
    assert (outcome.offloaded_share, outcome.numerics.precision) == (0, Precision.FLOAT32)


def test_artifacts_run_on_their_own_release_and_fail_aloud_on_another(checker, run, tidl, tmp_path):
    folder = Path(tidl).parent
    patch, older = install_tidl(folder, "10_01_00_01"), install_tidl(folder, "09_02_06_00")
    own, foreign = run(tidl, conv_case()), run(f"{tidl}:compiled_by={patch}", conv_case())
    assert np.array_equal(own.outputs[0]["y"], foreign.outputs[0]["y"])
    failure = run(f"{tidl}:compiled_by={older}", conv_case()).failure
    assert (failure.status, failure.stage) == (Status.ERROR, "run")
    assert "Network version" in failure.message
    files = checker.runner.compile(parse_toolchain(tidl), conv_case()).files
    assert not any("tempDir" in name for name in files)
    write_folder(str(tmp_path), files)
    assert cores(run(f"{tidl}:artefact={tmp_path / 'artifacts'}", conv_case())) == cores(own)


def test_placement_is_not_guessed_when_the_graph_was_rewritten(run, tmp_path):
    outcome = run(install_tidl(tmp_path, fault="fuse"), conv_case())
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
def test_a_failed_compile_is_never_taken_for_a_run(run, tmp_path, fault, status, message):
    failure = run(install_tidl(tmp_path, fault=fault), conv_case()).failure
    assert (failure.status, failure.stage) == (status, "compile")
    assert message in failure.message


def test_a_missing_sdk_gets_one_line(run, tidl):
    with pytest.raises(SetupError, match="its onnxruntime has no TIDL provider"):
        run("tidl", conv_case())
    failure = run(f"{tidl}:tidl_tools_path=absent", conv_case()).failure
    assert failure.status is Status.BROKEN
    assert "TI's tools are not at 'absent'" in failure.message


@pytest.mark.slow
def test_it_works_in_processes_of_its_own(checker, tmp_path):
    assert check(checker, parse_toolchain(install_tidl(tmp_path, real_processes=1)), conv_case()).status is Status.PASS


@pytest.mark.slow
def test_the_whole_corpus_is_clean(checker, tidl):
    assert unexpected_failures(checker, tidl) == {}
