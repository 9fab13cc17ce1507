"""SDKs that misbehave: each gets its status and a clear message, and the next case still runs."""

import signal

import numpy as np
import pytest

from sdkdiff._core.errors import SetupError
from sdkdiff._core.status import Status
from sdkdiff._toolchains.toolchain import parse_toolchain
from tests.helpers import check
from tests.toolchains.samples import STAND_INS, eventually, is_running, relu_case, started_sdkdiff

UNRULY = STAND_INS / "unruly.toml"


@pytest.mark.parametrize(
    ("options", "status", "message", "transient"),
    [
        ("fault=segfault", Status.CRASH, "died of SIGSEGV", False),
        ("fault=abort", Status.CRASH, "died of SIGABRT", False),
        ("fault=killed", Status.CRASH, "died of SIGKILL", True),
        ("fault=raise", Status.ERROR, "RuntimeError: no luck", False),
        ("fault=exit", Status.ERROR, "the SDK called exit(1)", False),
        ("fault=quit", Status.ERROR, "the SDK ended its process without an answer", False),
        ("fault=full_disk", Status.BROKEN, "OSError: [Errno 28] No space left on device", True),
        ("fault=eat_memory,memory_mb=200", Status.CRASH, "killed for using over 200 MB (memory_mb=)", True),
        ("fault=child_eats_memory,memory_mb=200", Status.CRASH, "killed for using over 200 MB (memory_mb=)", True),
    ],
)
def test_a_failure_is_data_and_the_next_case_runs(run, options, status, message, transient):
    outcome = run(f"{UNRULY}:{options}", relu_case())
    assert vars(outcome.failure) == {"status": status, "stage": "compile", "message": message, "transient": transient}
    assert "about to misbehave" in outcome.log
    assert run(f"{UNRULY}:{options},fault=none", relu_case()).failure is None


@pytest.mark.parametrize("fault", ["hang", "endless_flood"])
def test_a_hang_is_a_timeout_and_the_process_is_ended(run, tmp_path, fault):
    failure = run(f"{UNRULY}:fault={fault},pids={tmp_path / 'pids'}", relu_case(), timeout=2).failure
    assert (failure.status, failure.transient) == (Status.TIMEOUT, True)
    assert failure.message == "no answer within 2 s (--timeout)"
    assert not any(map(is_running, (tmp_path / "pids").read_text().split()))


def test_a_flood_of_output_harms_nothing_and_its_ends_are_kept(run):
    case = relu_case()
    outcome = run(f"{UNRULY}:fault=flood", case)
    np.testing.assert_array_equal(outcome.outputs[0]["y"], np.maximum(case.inputs[0]["x"], 0))
    assert outcome.log.startswith("about to misbehave")
    assert outcome.log.endswith("last words from C\n")
    assert "bytes left out" in outcome.log
    assert len(outcome.log) < 40_000


def test_children_left_behind_end_with_the_worker_even_as_daemons(runner, tmp_path):
    outcome = runner.run(parse_toolchain(f"{UNRULY}:fault=children,pids={tmp_path / 'pids'}"), relu_case())
    pids = (tmp_path / "pids").read_text().split()
    assert outcome.failure is None
    assert list(map(is_running, pids)) == [True] * 4
    runner.close()
    assert not any(map(is_running, pids))


def test_an_sdk_that_answers_differently_each_time_is_flaky(checker, tmp_path):
    checked = check(checker, parse_toolchain(f"{UNRULY}:fault=every_other_run,pids={tmp_path / 'pids'}"), relu_case())
    assert checked.status is Status.FLAKY
    assert "repeated runs disagree" in checked.verdict.reason


def test_damage_done_by_one_case_is_not_held_against_the_next(checker):
    assert check(checker, parse_toolchain(f"{UNRULY}:fault=damage_heap"), relu_case()).status is Status.PASS
    assert check(checker, parse_toolchain(str(UNRULY)), relu_case()).status is Status.PASS


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_ending_sdkdiff_leaves_no_process_and_no_file(tmp_path, number):
    pids = tmp_path / "pids"
    with started_sdkdiff(f"{UNRULY}:fault=children+hang,pids={pids}", tmp_path, then_send=number) as main:
        assert eventually(lambda: pids.exists() and len(pids.read_text().split()) == 4)
        assert list(tmp_path.glob("sdkdiff-worker-*"))
    assert main.returncode == (-number if number == signal.SIGKILL else 2)
    assert eventually(lambda: not any(map(is_running, pids.read_text().split())))
    assert eventually(lambda: not list(tmp_path.glob("sdkdiff-worker-*")))


@pytest.mark.parametrize(
    ("driver", "message"),
    [
        ("import absent_sdk", "No module named 'absent_sdk'. Its Python needs numpy and the SDK."),
        ("def rnu(job): pass", "driver.py defines no run(job), load(job, artefact) or compile(job)."),
        ("def run(job:", "SyntaxError"),
        ("import os; print('bad licence'); os.abort()", "cannot start: bad licence"),
    ],
)
def test_a_driver_that_cannot_start_gets_one_line(run, own_sdk, driver, message):
    with pytest.raises(SetupError) as raised:
        run(own_sdk(driver), relu_case())
    assert message in str(raised.value)
    assert "\n" not in str(raised.value)


def test_a_driver_that_returns_nonsense_is_no_finding_against_its_sdk(run, own_sdk):
    failure = run(own_sdk("def run(job): return job.inputs[0]"), relu_case()).failure
    assert failure.status is Status.BROKEN
    assert "must return a list" in failure.message


def test_settings_reach_every_job_also_in_a_fresh_process(run, own_sdk):
    name = own_sdk("def run(job): return [{'y': job.settings['gain']}]", "settings.gain = 3")
    outcomes = [run(name, relu_case(), fresh=fresh) for fresh in (False, False, True)]
    assert [(outcome.outputs[0]["y"], outcome.fresh) for outcome in outcomes] == [(3, True), (3, False), (3, True)]
