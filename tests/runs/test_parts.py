"""However a run is split up, its tables are those of one process."""

import os
import re
import signal
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import pytest

from tests.runs.support import BAD, GOOD, write_models

ROOT = Path(__file__).parents[2]
MATRIX = ["matrix", GOOD, BAD, f"{GOOD}:core=ARM"]


def tables(folder):
    paths = [*folder.glob("*.csv"), folder / "junit.xml", folder / "report.md"]
    return {path.name: re.sub(r".* came from the cache.\n\n", "", path.read_text()) for path in paths}


def test_shards_and_single_toolchains_merge(sdkdiff, models, tmp_path):
    run = [*MATRIX, "--cases", models, "--vary", "gain=2,3"]
    assert sdkdiff(*run, "--out", "whole").returncode == 1
    sdkdiff(*run, "--shard", "1/2", "--out", "parts/1")
    for number, name in enumerate(MATRIX[1:]):
        assert sdkdiff(*run, "--shard", "2/2", "--only", name, "--out", f"parts/2-{number}").returncode == 0
    assert sdkdiff("merge", "parts", "--out", "merged").returncode == 1
    assert tables(tmp_path / "merged") == tables(tmp_path / "whole")
    assert "Expected against actual values" in (tmp_path / "merged/report.html").read_text()

    sdkdiff(*MATRIX, "--cases", models, "--shard", "2/2", "--out", "other")
    refusals = {
        ("parts/1",): "missing shard 2/2",
        ("parts/1", "parts/2-0", "parts/2-1"): "core=ARM",
        ("parts/1", "parts/1"): "the same shard",
        ("parts/1", "other"): "swept other options",
        ("parts/1", "models"): "not a run folder",
    }
    for parts, message in refusals.items():
        done = sdkdiff("merge", *parts)
        assert (done.returncode, message in done.stderr) == (2, True), done.stderr


def test_a_project_file_holds_several_matrices(sdkdiff, models, tmp_path):
    (tmp_path / "sdkdiff.toml").write_text(
        f"cases = 'models'\n[[matrix]]\ntoolchains = ['{GOOD}@1.0', '{GOOD}@1.9']\nvary.gain = [2, 3]\n"
        f"[[matrix]]\ntoolchains = ['{BAD}', '{GOOD}']\n"
    )
    done = sdkdiff("matrix", "--project", "../sdkdiff.toml", cwd=models)
    assert (done.returncode, "(3) → (4): 3 identical, 1 changed" in done.stdout) == (0, True), done.stdout


def test_tox_has_an_environment_for_each_nightly_toolchain():
    project = tomllib.loads((ROOT / "sdkdiff.toml").read_text())
    names = [re.sub(r"[^\w.-]", "_", name) for matrix in project["matrix"] for name in matrix["toolchains"]]
    listed = subprocess.run(
        [sys.executable, "-m", "tox", "list", "-d", "--no-desc"], cwd=ROOT, capture_output=True, text=True, check=True
    )
    assert listed.stdout.split() == ["clean", *names, "merge"]


@pytest.mark.slow
def test_a_dask_cluster_that_loses_a_worker(sdkdiff, tmp_path):
    from distributed import Client, LocalCluster

    operators = ["Abs", "Relu", "Sigmoid", "Tanh", "Exp", "Sin", "Cos", "Softsign", "Erf", "Elu", "Selu", "Softplus"]
    write_models(tmp_path / "models", operators)
    journal = tmp_path / "journal"
    run = ["compare", f"{GOOD}:delay=0.3,journal={journal}", BAD, "--cases", "models", "--no-cache"]
    sdkdiff(*run, "--out", "local")
    journal.unlink()
    # The workers run elsewhere, so the relative path of the cases means nothing to them.
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        with Client(cluster) as client:
            victim = min(client.run(os.getpid).values())
        command = [sys.executable, "-m", "sdkdiff", *run, "--scheduler", cluster.scheduler_address, "--out", "dask"]
        with subprocess.Popen(command, cwd=tmp_path) as process:
            while process.poll() is None and (not journal.exists() or len(journal.read_text().split()) < 4):
                time.sleep(0.05)
            assert process.poll() is None
            os.kill(victim, signal.SIGKILL)
    assert process.returncode == 1
    assert tables(tmp_path / "dask") == tables(tmp_path / "local")
