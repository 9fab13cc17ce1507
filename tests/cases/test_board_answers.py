"""Only what a board wrote counts as its answer."""

import shutil

import numpy as np
import pytest

from sdkdiff._cases.results import read_results
from sdkdiff._cases.write import EXPORTED, case_files, write_files
from sdkdiff._core.errors import CaseError
from tests.cases.support import load, put, same
from tests.helpers import model_from_text, normal, save_model

X = normal(1, 3, 2, 4)


@pytest.fixture
def case(folder):
    put(folder / "test_data_set_0/input_0.pb", X), put(folder / "test_data_set_0/output_0.pb", abs(X))
    return load(folder)


@pytest.fixture(params=["exported", "copied"])
def board(request, case, tmp_path):
    if request.param == "copied":
        return shutil.copytree(case.folder, tmp_path / "board")
    write_files(case_files(case, EXPORTED), tmp_path / "board")
    return tmp_path / "board"


def test_a_board_that_wrote_nothing_gave_no_result(case, board):
    for which in (case, load(board)):
        with pytest.raises(CaseError, match="stored answers do not count"):
            read_results(board, which)


@pytest.mark.parametrize(
    "name", ["test_data_set_0/output_0.pb", "test_data_set_0/output_0.npy", "Result_0/y.raw", "output/Result_0/y.raw"]
)
def test_the_boards_answer_is_found_beside_the_stored_one(case, board, name):
    put(board / name, 0 * X)
    assert same(read_results(board, case), [{"y": 0 * X}])


def test_an_exact_answer_written_over_an_export_counts(case, tmp_path):
    write_files(case_files(case, EXPORTED), board := tmp_path / "board")
    put(board / "test_data_set_0/output_0.pb", abs(X))
    assert same(read_results(board, case), case.expected)
    with pytest.raises(CaseError):  # As a case of its own, the folder would vouch for itself.
        read_results(board, load(board))


def test_two_results_for_one_sample_are_refused_and_spare_ones_noted(case, tmp_path):
    put(tmp_path / "r/Result_0/y.raw", X), put(tmp_path / "r/Result_1/y.raw", X)
    read_results(tmp_path / "r", case, notes=(notes := []))
    assert "result 1" in notes[0]
    put(tmp_path / "r/output/Result_0/y.raw", X)
    with pytest.raises(CaseError, match="both hold sample 0"):
        read_results(tmp_path / "r", case)


def test_snpe_writes_a_folder_for_each_element_of_a_batch(tmp_path):
    model = model_from_text("g (float[2,3,5] x) => (float[2,3,5] y) { y = Identity (x) }")
    case = load(save_model(model, tmp_path / "net.onnx"))
    for number, element in enumerate(element for sample in case.inputs for element in sample["x"]):
        put(tmp_path / f"r/Result_{number}/y.raw", np.ascontiguousarray(element.T))
    assert same(read_results(tmp_path / "r", case, channels_last=True), [{"y": sample["x"]} for sample in case.inputs])
