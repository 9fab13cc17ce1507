"""Programs that were written against the first release still work: its names, its drivers and its board scripts."""

import json
import sys
from pathlib import Path

import pytest

import sdkdiff
from tests.formats.released_interface import interface
from tests.helpers import save_model
from tests.runs.support import two_node_model

RELEASED = Path(__file__).with_name("1")
DRIVER = f"{RELEASED / 'driver.toml'}:flags=-a -b,pairs=k=v"


@pytest.fixture
def model(tmp_path):
    return save_model(two_node_model("Tanh"), tmp_path / "net.onnx")


@pytest.mark.slow
def test_every_command_flag_function_file_and_column_is_still_there():
    now = interface()
    for place, names in json.loads((RELEASED / "interface.json").read_text()).items():
        assert set(names) <= set(now[place]), place
        if place.endswith(".csv"):
            assert now[place][: len(names)] == names, "a script may take columns by position"


def test_a_driver_has_all_of_its_job(model):
    run = sdkdiff.compare(DRIVER, DRIVER, cases=model).runs.iloc[1]
    assert (run.status, run.offloaded_share, run.sdk_version, "a note" in run.notes) == ("pass", 1, "1.0", True), (
        run.reason
    )


@pytest.mark.parametrize(("ending", "status"), [("refuse", "unsupported"), ("fail", "error"), ("give_up", "broken")])
def test_a_driver_ends_its_job_as_it_did(model, ending, status):
    toolchain = f"{DRIVER},ending={ending}"
    assert sdkdiff.compare(toolchain, toolchain, cases=model).runs["status"].tolist() == [status] * 2


def test_a_board_script(model):
    board = f"""command:run=sh -c 'cd "$0" && "{sys.executable}" "{RELEASED / "run_job.py"}"'"""
    result = sdkdiff.compare(board, board, cases=model)
    assert (result.exit_code, result.runs["status"].tolist()) == (0, ["pass"] * 2)
