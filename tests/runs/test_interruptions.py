"""Whole runs that are killed, that share a cache or a folder, or that lose their cache."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

from tests.runs.support import BAD, GOOD, column
from tests.toolchains.samples import eventually

REGRESSED = {"abs": "same", "relu": "same", "sigmoid": "same", "tanh": "regressed"}


@pytest.fixture
def start(tmp_path, models):
    """Starts a comparison with a cache of its own. B notes each of its runs in `journal`."""

    def run(out, *flags, delay=0.0):
        b = f"{BAD},delay={delay},journal=>{tmp_path / 'journal'}"
        command = [sys.executable, "-m", "sdkdiff", "compare", GOOD, b, "--cases", models, "--jobs", "1", "--out", out]
        environment = {**os.environ, "SDKDIFF_HOME": str(tmp_path / "home")}
        return subprocess.Popen([*command, *flags], cwd=tmp_path, env=environment, stdout=subprocess.DEVNULL)

    (tmp_path / "journal").touch()
    return run


def runs_of_b(tmp_path):
    return len((tmp_path / "journal").read_text().split())


@pytest.mark.parametrize(
    "number", [pytest.param(signal.SIGINT, marks=pytest.mark.slow), signal.SIGKILL], ids=lambda number: number.name
)
def test_a_killed_run_resumes_and_leaves_no_litter(start, tmp_path, number):
    with start("out", delay=0.4) as first:
        assert eventually(lambda: runs_of_b(tmp_path) >= 3)
        first.send_signal(number)
    assert start("out", delay=0.4).wait() == 1
    assert column(tmp_path / "out/changes.csv", "change") == REGRESSED
    cases = [json.loads(line) for line in (tmp_path / "out/results.jsonl").read_text().splitlines()]
    assert [all(run.get("cached") for run in case["runs"]) for case in cases[:2]] == [True, True]
    assert not list(tmp_path.glob("out/.sdkdiff-staging-*"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_an_interrupted_run_reports_what_finished(start, tmp_path, number):
    with start("out", delay=0.4) as run:
        assert eventually(lambda: runs_of_b(tmp_path) >= 3)
        run.send_signal(number)
    assert run.returncode == 2
    changes = column(tmp_path / "out/changes.csv", "change")
    assert (changes["abs"], changes["tanh"]) == ("same", "unknown")
    assert "Stopped early, as it was interrupted" in (tmp_path / "out/report.md").read_text()


def test_the_time_limit_ends_a_compile_and_no_known_issue_excuses_it(start, tmp_path):
    (tmp_path / "known.toml").write_text('[[issue]]\ncase = "*"\nstatus = "broken"\nreason = "anything"')
    assert start("out", "--time-limit", "1", "--known", "known.toml", delay=200).wait(60) == 2
    assert set(column(tmp_path / "out/changes.csv", "change").values()) == {"unknown"}
    assert "the time limit of 1 s was reached" in (tmp_path / "out/junit.xml").read_text()


def test_explain_stops_at_its_time_limit(models, sdkdiff, tmp_path):
    done = sdkdiff(
        "explain", GOOD, f"{BAD},delay=200", models / "tanh.onnx", "--time-limit", "1", "--out", tmp_path / "o"
    )
    assert done.returncode == 2
    assert "time limit" in json.loads((tmp_path / "o/explain.json").read_text())["stopped"]


@pytest.mark.parametrize("second_folder", ["one", pytest.param("other", marks=pytest.mark.slow)])
def test_two_runs_at_once(start, tmp_path, second_folder):
    runs = [start("one", delay=0.1), start(second_folder, delay=0.1)]
    assert [run.wait() for run in runs] == [1, 1]
    for folder in ("one", second_folder):
        assert column(tmp_path / folder / "changes.csv", "change") == REGRESSED


def test_a_cache_deleted_midway_costs_no_result(start, tmp_path):
    with start("out", delay=0.2) as run:
        assert eventually(lambda: runs_of_b(tmp_path) >= 2)
        shutil.rmtree(tmp_path / "home", ignore_errors=True)
    assert run.returncode == 1
    assert column(tmp_path / "out/changes.csv", "change") == REGRESSED


def test_a_closed_or_ascii_output_leaves_the_exit_code_alone(models, tmp_path):
    command = [sys.executable, "-m", "sdkdiff", "compare", GOOD, GOOD, "--cases", models]
    environment = {**os.environ, "PYTHONIOENCODING": "ascii"}
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE) as run:
        run.stdout.close()
    assert run.returncode == 0


@pytest.mark.slow
def test_the_time_limit_holds_on_a_cluster(start, tmp_path):
    from distributed import LocalCluster

    with LocalCluster(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        assert start("out", "--time-limit", "5", "--scheduler", cluster.scheduler_address, delay=200).wait(100) == 2
    assert set(column(tmp_path / "out/changes.csv", "change").values()) == {"unknown"}
