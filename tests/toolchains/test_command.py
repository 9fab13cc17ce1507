"""The `command` toolchain's contract, and the example that reaches a board through it."""

import json
import os
import shlex
import sys

import numpy as np
import pytest

from sdkdiff._core.status import Status
from sdkdiff._toolchains.toolchain import parse_toolchain
from tests.helpers import normal
from tests.toolchains.samples import ROOT, conv_case, cores, relu_case, write_program

ANSWER = 'for n in 0 1; do cp "$1/inputs/$n.npz" "$1/outputs"; done'


@pytest.fixture
def command(tmp_path):
    def name(body, options=""):
        return f"command:run={shlex.quote(str(write_program(tmp_path / 'my board.sh', body)))}{options}"

    return name


def test_the_job_folder_holds_what_the_contract_says(run, command, tmp_path):
    case = relu_case(calibration=({"x": normal(2, 3, seed=7)},))
    body = f'cp -r "$2" {tmp_path}/job; echo "$1" > {tmp_path}/argument; shift; {ANSWER}'
    outcome = run(command(body, " '$HOME; *',precision=int8,frames=02,ops=A+B"), case)
    job = tmp_path / "job"
    files = sorted(path.relative_to(job).as_posix() for path in job.rglob("*.*"))
    assert files == ["calibration/0.npz", "inputs/0.npz", "inputs/1.npz", "model.onnx", "options.json"]
    assert (job / "model.onnx").read_bytes() == case.model.to_bytes()
    assert json.loads((job / "options.json").read_text()) == {"frames": "02", "ops": "A+B", "precision": "int8"}
    assert (tmp_path / "argument").read_text() == "$HOME; *\n"
    with np.load(job / "calibration" / "0.npz") as stored:
        np.testing.assert_array_equal(stored["x"], case.calibration[0]["x"])
    np.testing.assert_array_equal(outcome.outputs[1]["x"], case.inputs[1]["x"])


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ("exit 3", Status.UNSUPPORTED, "exited with 3"),
        ("exit 1", Status.ERROR, "exited with 1"),
        ("kill -SEGV $$", Status.CRASH, "my board.sh died of SIGSEGV"),
        ("true", Status.ERROR, "did not write outputs/0.npz"),
        ('echo text > "$1/outputs/0.npz"', Status.ERROR, "not an .npz file of plain arrays"),
        (': > "$1/outputs/0.npz"', Status.ERROR, "not an .npz file of plain arrays"),
    ],
)
def test_how_the_program_ends_gives_the_status(run, command, body, status, message):
    failure = run(command(body), relu_case()).failure
    assert failure.status is status
    assert message in failure.message


@pytest.mark.parametrize(("program", "message"), [("./absent", "cannot start ./absent"), ("'open", "shell line")])
def test_a_program_that_cannot_start_is_no_finding(run, program, message):
    failure = run(f"command:run={program}", relu_case()).failure
    assert failure.status is Status.BROKEN
    assert message in failure.message


def test_placement_is_read_if_it_is_there(run, command):
    assert cores(run(command(f"""{ANSWER}; echo '{{"y": "NPU"}}' > "$1/placement.json" """), relu_case())) == {
        "y": "NPU"
    }
    assert "ignored" in run(command(f'{ANSWER}; echo [1] > "$1/placement.json"'), relu_case()).notes[0]


def test_results_are_cached_only_under_a_version(runner):
    identities = [
        runner.identity(parse_toolchain(f"command:run=true{more}")) for more in ("", ",version=1", ",version=2")
    ]
    assert identities[0] is None
    assert len(set(identities)) == 3


@pytest.mark.parametrize("connect", ["ssh root@board", "adb shell"])
@pytest.mark.parametrize(
    ("python", "status"),
    [(f'exec {sys.executable} "$@"', Status.PASS), ("exit 3", Status.UNSUPPORTED), ("kill -SEGV $$", Status.CRASH)],
    ids=["healthy", "refusing", "crashing"],
)
def test_the_example_judges_a_board(checker, tmp_path, connect, python, status):
    """The ssh and adb here are stand-ins that run the command on this machine."""
    program, argument = connect.split()
    (tmp_path / "board").mkdir()
    write_program(
        tmp_path / "bin" / program, f'[ "$1" = {argument} ] && cd / && TMPDIR={tmp_path}/board exec sh -c "$2"'
    )
    write_program(tmp_path / "bin" / "python3", python)
    profile = tmp_path / "board.toml"
    profile.write_text(f'extends = "command"\nenvironment.PATH = "{tmp_path / "bin"}:{os.defpath}"')
    script = shlex.quote(str(ROOT / "examples" / "board" / "on-board.sh"))
    assert checker.check(parse_toolchain(f"{profile}:run={script} {connect}"), conv_case()).status is status
    assert list((tmp_path / "board").iterdir()) == []
