"""`sdkdiff toolchains check`, on set-ups that are broken in one known way each."""

import os
import sys
from pathlib import Path

import pytest

from sdkdiff._check.checker import Checker, Settings
from sdkdiff._diagnose.setup_check import SetupResult, check_setup
from sdkdiff._toolchains.toolchain import parse_toolchain
from tests.toolchains.samples import ROOT
from tests.toolchains.vendor_sdks import install_snpe, install_tidl

DRIVER = """
import numpy as np
import onnxruntime

def run(job):
    session = onnxruntime.InferenceSession(job.model_bytes())
    def infer(sample):
        return dict(zip(job.output_names, session.run(job.output_names, sample)))
    def each(change, sample):
        return {{name: change(array) for name, array in sample.items()}}
    return [{} for sample in job.inputs]
"""


def faults(checker, name):
    findings = check_setup(checker, parse_toolchain(name))
    return {it.topic: (it.result, it.what) for it in findings if it.result in (SetupResult.SETUP, SetupResult.SDK)}


@pytest.mark.parametrize(
    ("outputs", "topic", "result", "words"),
    [
        (
            "infer(each(lambda a: a.reshape(1, -1, 3).swapaxes(1, 2) if a.ndim == 3 else a, sample))",
            "layout, 3 axes",
            SetupResult.SETUP,
            "takes inputs as NFC,",
        ),
        (
            "each(lambda a: np.moveaxis(a, 1, -1) if a.ndim == 5 else a, infer(sample))",
            "layout, 5 axes",
            SetupResult.SETUP,
            "SDK gives outputs as NDHWC",
        ),
        ("each(lambda a: a[:1], infer(sample))", "batch", SetupResult.SETUP, "only the first element"),
        (
            "infer(dict(zip(sorted(sample), sample.values())))",
            "several tensors",
            SetupResult.SETUP,
            "inputs change places",
        ),
        ("each(lambda a: a * 1.3 if a.ndim == 3 else a, infer(sample))", "layout, 3 axes", SetupResult.SDK, "y "),
    ],
)
def test_one_slip_is_named_and_nothing_else(checker, own_sdk, outputs, topic, result, words):
    found = faults(checker, own_sdk(DRIVER.format(outputs)))
    assert list(found) == [topic]
    assert found[topic][0] is result
    assert words in found[topic][1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("outputs", "profile", "topic", "words"),
    [
        ("infer(job.inputs[0])", "", "values", "every sample gives the same outputs"),
        ("each(lambda a: np.rint(a * 100), infer(sample))", "", "values", "integer codes"),
        ("each(lambda a: np.rint(a * 200) / 200, infer(sample))", "", "layout, 4 axes", "that of int8, not float32"),
        ("infer(sample)", 'numerics.precision = "int8"', "accelerator", "exact in float32, not int8"),
        ("job.fail('no licence')", "", "values", "no licence"),
    ],
)
def test_a_slip_that_touches_every_case_is_not_held_against_the_sdk(checker, own_sdk, outputs, profile, topic, words):
    found = faults(checker, own_sdk(DRIVER.format(outputs), profile))
    assert words in found[topic][1]
    assert {result for result, _ in found.values()} == {SetupResult.SETUP}


def test_wrong_paths_are_named_before_anything_runs(checker, tmp_path):
    assert "no TIDL provider" in faults(checker, "tidl")["start"][1]
    assert "is not on PATH" in faults(checker, f"snpe:sdk={tmp_path}")["start"][1]


def test_an_option_that_the_sdk_ignores_is_found_by_turning_it(checker, tmp_path):
    found = faults(checker, f"{install_tidl(tmp_path, fault='ignore_tensor_bits')}@9.2")
    assert found == {
        "start": (SetupResult.SETUP, "it is called 9.2, and its tools say 10.1.0.4"),
        "options": (SetupResult.SETUP, "tensor_bits has no effect: 16 and 8 give the same bits"),
    }


def test_a_fallback_and_an_option_that_means_nothing_here_are_named(checker):
    assert faults(checker, "v9.2:deny_list=Conv+Relu+Add,weight_clipping=0") == {
        "accelerator": (SetupResult.SETUP, "everything fell back to the CPU"),
        "options": (SetupResult.SETUP, "weight_clipping is ignored unless accuracy_level=9"),
    }


@pytest.mark.slow
def test_the_exit_code_tells_a_fault_of_the_sdk_from_one_of_the_set_up(sdkdiff):
    done = sdkdiff("toolchains", "check", "v9.1:tensor_bits=16")
    assert done.returncode == 1
    assert "v9.1:tensor_bits=16 (emulated)" in done.stdout
    assert "it is right with nothing offloaded" in done.stdout
    assert sdkdiff("toolchains", "check", "command:run=no-such-program").returncode == 2


@pytest.mark.slow
def test_the_vendors_stand_ins_pass_until_they_are_broken(checker, tmp_path):
    snpe = install_snpe(tmp_path, "2.5", device=1)
    assert faults(checker, f"{snpe}:runtime=dsp") == faults(checker, install_tidl(tmp_path)) == {}
    assert "takes inputs as NHWC" in faults(checker, f"{snpe}:nhwc=y")["layout, 4 axes"][1]
    assert list(faults(checker, install_tidl(tmp_path / "other", fault="no_dsp"))) == ["accelerator"]


@pytest.mark.slow
def test_a_board_on_its_cpu_is_at_fault_only_if_more_was_asked_of_it(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    board = f"command:run={ROOT}/examples/board/on-board.sh sh -c"
    with Checker(Settings(use_cache=False)) as checker:  # The shared one's workers have the PATH that they began with.
        assert faults(checker, board) == {}
        assert faults(checker, f"{board},precision=int8") == {
            "accelerator": (SetupResult.SETUP, "everything fell back to the CPU")
        }
