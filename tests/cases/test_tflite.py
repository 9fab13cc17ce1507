"""A `.tflite` file with no ONNX model is a case."""

import dataclasses

import numpy as np
import pytest

from sdkdiff._cases.discover import find_cases
from sdkdiff._cases.write import write_case
from sdkdiff._core.status import Status
from sdkdiff._toolchains.toolchain import parse_toolchain
from tests.cases.support import load, put, refusal, same
from tests.helpers import check, normal
from tests.toolchains.samples import conv_case
from tests.toolchains.tflite_models import chain_tflite, conv_tflite


def conv(steps=None):
    return conv_tflite(normal(4, 3, 3, 3, scale=0.2), normal(4, seed=1), 8, 8, steps=steps)


@pytest.mark.parametrize("steps", [None, (0.02, 0.005, 0.05)], ids=["float", "int8"])
def test_it_is_judged_against_literts_reference_kernels(checker, tmp_path, steps):
    case = load(put(tmp_path / "net.tflite", conv(steps)))
    assert [node.op_type for node in case.model.index.nodes] == ["CONV_2D"]
    checked = check(checker, parse_toolchain("litert"), case)
    assert checked.status is Status.PASS, checked.verdict.reason
    ((name, output),) = checked.outcome.outputs[0].items()
    assert (output.shape, output.dtype) == ((1, 6, 6, 4), np.int8 if steps else np.float32)

    def status_with(change):
        outputs = tuple({name: change(sample[name]).astype(output.dtype)} for sample in checked.outcome.outputs)
        return checker.judge.judge(case, dataclasses.replace(checked.outcome, outputs=outputs)).status

    assert status_with(lambda y: y * 0.5) is Status.MISMATCH
    if steps:  # Correct kernels round differently.
        assert status_with(lambda y: y - (y % 7 == 0) * np.sign(y)) is Status.PASS
    assert check(checker, parse_toolchain("onnxruntime@1.22.1"), case).status is Status.UNSUPPORTED


def test_it_is_found_unless_it_is_part_of_another_case(folder, tmp_path):
    for path in (folder / "converted.tflite", tmp_path / "lone.tflite", tmp_path / "own" / "model.tflite"):
        put(path, conv())
    found = {ref.name: ref.load().has_onnx for ref in find_cases([str(tmp_path)])}
    assert found == {"lone": False, "my café": True, "own": False}


def test_it_survives_a_folder(tmp_path):
    case = load(put(tmp_path / "net.tflite", conv()))
    write_case(case, tmp_path / "out")
    assert not (tmp_path / "out" / "model.onnx").exists()
    assert same(load(tmp_path / "out").run_digest, case.run_digest)


def test_a_damaged_one_is_refused(tmp_path):
    assert "cut short or damaged" in refusal(put(tmp_path / "net.tflite", conv()[:60]))


def test_a_board_gets_the_file_itself(checker, tmp_path):
    case = load(put(tmp_path / "net.tflite", conv()))
    checker.runner.run(parse_toolchain(f"""command:run=sh -c 'cp "$0"/model.* {tmp_path}'"""), case)
    assert {path.name: path.read_bytes() for path in tmp_path.glob("model.*")} == {"model.tflite": conv()}


def test_a_board_gets_both_forms_of_a_case_that_has_both(checker, tmp_path):
    checker.runner.run(parse_toolchain(f"""command:run=sh -c 'cp "$0"/model.* {tmp_path}'"""), conv_case(tflite=conv()))
    assert sorted(path.name for path in tmp_path.glob("model.*")) == ["model.onnx", "model.tflite"]
    assert (tmp_path / "model.tflite").read_bytes() == conv()


def test_its_digest_is_the_one_in_released_run_folders(tmp_path):
    assert load(put(tmp_path / "net.tflite", conv())).model.digest[:16] == "422d59551420b756"


def test_it_can_be_cut_like_any_other(checker, tmp_path):
    put(tmp_path / "net" / "model.tflite", chain_tflite(4, quantised=True))
    put(tmp_path / "net" / "case.toml", '[cut]\ninputs = ["secret/layer0"]\noutputs = ["secret/layer2"]')
    (output,) = check(checker, parse_toolchain("litert"), load(tmp_path / "net")).outcome.outputs[0].values()
    assert (output.shape, output.dtype) == ((1, 16, 16, 10), np.int8)
