"""The `command` toolchain's contract, and the example that reaches a board through it."""

import json
import os
import shlex
import sys

import numpy as np
import pytest

from sdkdiff._check.costs.limits import CostLimits
from sdkdiff._check.costs.measure import measure
from sdkdiff._check.costs.records import Cost, CostSource
from sdkdiff._core.status import Status
from sdkdiff._toolchains.toolchain import parse_toolchain
from tests.helpers import check, normal
from tests.toolchains.samples import ROOT, conv_case, cores, relu_case, write_program

ANSWER = 'for n in 0 1; do cp "$1/inputs/$n.npz" "$1/outputs"; done'
REAL_PYTHON = f'exec {sys.executable} "$@"'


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
        ("exit 75", Status.BROKEN, "could not be reached"),
        ("exit 255", Status.BROKEN, "could not be reached"),
        ("true", Status.BROKEN, "did not write outputs/0.npz"),
        ('cp "$1/inputs/0.npz" "$1/outputs"', Status.BROKEN, "did not write outputs/1.npz"),
        ('head -c 99 "$1/inputs/0.npz" > "$1/outputs/0.npz"', Status.BROKEN, "cut short"),
        ('echo text > "$1/outputs/0.npz"', Status.ERROR, "not an .npz file of plain arrays"),
        (': > "$1/outputs/0.npz"', Status.BROKEN, "is empty"),
    ],
)
def test_how_the_program_ends_gives_the_status(run, command, body, status, message):
    failure = run(command(body), relu_case()).failure
    assert (failure.status, failure.transient) == (status, status is Status.BROKEN)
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


@pytest.fixture
def board(tmp_path):
    """Names the example on a board whose ssh and adb are stand-ins that run the command on this machine."""

    def name(connect="ssh root@board", *, python=REAL_PYTHON, link='exec sh -c "$2"', options=""):
        program, argument = connect.split()
        (tmp_path / "board").mkdir(exist_ok=True)
        enter = f'[ "$1" = {argument} ] && cd / && export TMPDIR={tmp_path}/board'
        write_program(tmp_path / "bin" / program, f"{enter} && {link}")
        write_program(tmp_path / "bin" / "python3", python)
        profile = tmp_path / "board.toml"
        profile.write_text(f'extends = "command"\nenvironment.PATH = "{tmp_path / "bin"}:{os.defpath}"')
        script = shlex.quote(str(ROOT / "examples" / "board" / "on-board.sh"))
        return parse_toolchain(f"{profile}:run={script} {connect}{options}")

    return name


@pytest.mark.parametrize("connect", ["ssh root@board", "adb shell"])
@pytest.mark.parametrize(
    ("python", "status"),
    [
        (REAL_PYTHON, Status.PASS),
        ("exit 3", Status.UNSUPPORTED),
        ("exit 1", Status.ERROR),
        ("kill -SEGV $$", Status.CRASH),
        ("exit 127", Status.BROKEN),
    ],
    ids=["healthy", "refusing", "failing", "crashing", "without python"],
)
def test_the_example_judges_a_board(checker, board, tmp_path, connect, python, status):
    assert check(checker, board(connect, python=python), conv_case()).status is status
    assert list((tmp_path / "board").iterdir()) == []


@pytest.mark.parametrize(
    "link",
    ["exit 255", "exit 1", "exit 0", 'sh -c "$2" | head -c 600'],
    ids=["ssh finds no route", "adb finds no device", "an old adb hides the failure", "the link drops"],
)
def test_the_example_takes_an_outage_for_no_finding(checker, board, link):
    failure = checker.runner.run(board(link=link), conv_case()).failure
    assert (failure.status, failure.transient) == (Status.BROKEN, True)
    assert "could not be reached" in failure.message


def test_the_example_never_passes_on_the_cpu_in_place_of_a_missing_provider(checker, board):
    outcome = checker.runner.run(board(options=",provider=VSINPUExecutionProvider"), conv_case())
    assert outcome.failure.status is Status.BROKEN
    assert "VSINPUExecutionProvider did not start" in outcome.log


def test_the_example_reports_placement(checker, board):
    assert cores(checker.runner.run(board(), conv_case())) == {"conv": "CPU", "relu": "CPU", "y": "CPU"}


def test_the_example_reports_its_costs(checker, board):
    found = measure(checker.runner, board(), board(), conv_case(), CostLimits(), most_trials=1)
    assert {figure.cost: figure.source for figure in found.figures} == dict.fromkeys(
        (Cost.LATENCY, Cost.MEMORY, Cost.COMPILE_TIME), CostSource.REPORTED
    )


def test_a_star_places_the_nodes_that_are_not_named(run, command):
    placement = """echo '{"relu_kernel_time": "CPU", "*": "NPU"}' > "$1/placement.json" """
    assert cores(run(command(f"{ANSWER}; {placement}"), conv_case())) == {"conv": "NPU", "relu": "CPU", "y": "NPU"}
