import json
import os
import shlex
import signal
import subprocess
import sys
import time

import pytest

from benchmarks import channel_loss
from benchmarks.networks import as_case, four_branches
from sdkdiff._cases.discover import load_case
from sdkdiff._cases.write import write_case
from sdkdiff._core.status import Status
from sdkdiff._toolchains.toolchain import parse_toolchain
from tests.helpers import check

FAULTY = f"command:run={shlex.join([sys.executable, channel_loss.__file__])}"


def test_the_folder_is_a_case_and_the_variant_is_named(sdkdiff, checker, tmp_path):
    done = sdkdiff("reduce", "v8.6", "v9.1", "t1-add-conv-relu", "--out", "small")
    summary = json.loads((tmp_path / "small/reduce.json").read_text())
    case = load_case(str(tmp_path / "small"))
    assert done.returncode == 0
    assert f"Variant: {summary['variant']}" in done.stdout
    assert summary["nodes"] == len(case.model.index.nodes) == 1
    assert [check(checker, parse_toolchain(summary[side]), case).status for side in "ab"] == ["pass", "mismatch"]


def test_it_exits_2_when_nothing_fails(sdkdiff, tmp_path):
    done = sdkdiff("reduce", "onnxruntime@1.22.1", "t1-add-conv-relu")
    assert (done.returncode, "does not fail" in done.stderr) == (2, True)
    assert list(tmp_path.glob("reports/*")) == []


@pytest.mark.slow
def test_checks_are_the_calls_of_the_program(sdkdiff, tmp_path):
    write_case(as_case(four_branches()), tmp_path / "case")
    sdkdiff("reduce", FAULTY, "case", "--out", "small", "--max-checks", 25, env={"CALL_LOG": str(tmp_path / "calls")})
    summary = json.loads((tmp_path / "small/reduce.json").read_text())
    assert summary["nodes"] == 1
    assert summary["checks"] == len((tmp_path / "calls").read_text().splitlines()) <= 25


@pytest.mark.slow
def test_ctrl_c_leaves_the_best_case_so_far(checker, tmp_path):
    write_case(as_case(four_branches()), tmp_path / "case")
    (calls := tmp_path / "calls").touch()
    command = [sys.executable, "-m", "sdkdiff", "reduce", FAULTY, "case", "--out", "small"]
    with subprocess.Popen(command, cwd=tmp_path, env={**os.environ, "CALL_LOG": str(calls)}) as process:
        while process.poll() is None and len(calls.read_text().splitlines()) < 8:
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    assert json.loads((tmp_path / "small/reduce.json").read_text())["nodes"] < 61
    assert check(checker, parse_toolchain(FAULTY), load_case(str(tmp_path / "small"))).status is Status.MISMATCH
