"""Costs in a run: flags, tables, exit codes, known issues, history, and the other ways in."""

import csv
import subprocess
import sys

import pytest
from junitparser import JUnitXml

import sdkdiff as api
from sdkdiff._check.difference import Loss
from sdkdiff._core.status import Status, Worse
from sdkdiff._report.history import cost_series, history_page
from sdkdiff._runs.accept import accept
from sdkdiff._runs.folder import read_run
from sdkdiff._runs.history import read_history
from sdkdiff._runs.merge import merge_runs
from sdkdiff._runs.records import Listing
from sdkdiff._verdict.verdict import Verdict
from tests.helpers import save_model


def rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


@pytest.fixture
def model(identity, tmp_path):
    return save_model(identity.model, tmp_path / "cases" / "net.onnx")


@pytest.fixture
def simulated(priced, model):
    """Compares 1,000 estimated cycles with another number."""

    def compare(cycles, options="", **more):
        sdk = priced("simulated = true\ncacheable = true")
        arguments = {"cases": model, "jobs": 1, "measure": True, **more}
        return api.compare(f"{sdk}:cycles=1000", f"{sdk}:cycles={cycles}{options}", **arguments)

    return compare


def test_a_cost_regresses_only_when_it_is_measured(simulated, tmp_path):
    plain = simulated(1500, measure=False, out=tmp_path / "o")
    assert (plain.exit_code, list(plain.changes["change"]), len(plain.costs)) == (0, ["same"], 0)
    assert "(add --measure)" in (tmp_path / "o" / "report.md").read_text()
    found = simulated(1500, out=tmp_path / "o")  # Its pass is in the cache by now.
    (change,) = found.changes.to_dict("records")
    assert (found.exit_code, change["change"], change["worse"], change["latency_ratio"]) == (
        1,
        "regressed",
        "latency",
        1.5,
    )
    assert rows(tmp_path / "o" / "costs.csv")[0]["source"] == "estimated"
    assert (
        "--measure"
        in (tmp_path / "o" / "report.html").read_text().partition('class="command"')[2].partition("</pre>")[0]
    )


@pytest.mark.slow
def test_an_accepted_cost_is_known_until_its_rise_doubles(simulated, tmp_path):
    simulated(1300, out=tmp_path / "o")
    known = tmp_path / "known.toml"
    accept(read_run(tmp_path / "o"), known, "", "")
    known.write_text(known.read_text().replace(":cycles=1300", ""))
    assert [simulated(cycles, known=known).exit_code for cycles in (1500, 1700)] == [0, 1]
    assert simulated(1300, ",size=99000", known=known).exit_code == 1


@pytest.mark.parametrize(
    ("kind", "ratio", "covered"),
    [(Worse.LATENCY, 1.59, True), (Worse.LATENCY, 1.61, False), (Worse.MEMORY, 1.3, False)],
)
def test_a_known_issue_covers_one_cost_up_to_twice_its_rise(kind, ratio, covered):
    listing = Listing("known.toml 1", "", worse=(Worse.LATENCY,), size=1.3)
    assert listing.covers(Loss(kind, "", ratio), Verdict(Status.PASS), "") is covered


def test_a_failure_while_measuring_is_never_a_pass(priced, model):
    found = api.compare(priced(), f"{priced()}:dies_at=9", cases=model, jobs=1, measure=True)
    assert (found.exit_code, list(found.changes["change"])) == (2, ["unknown"])
    assert "SIGABRT" in found.changes["detail"][0]


@pytest.mark.slow
def test_it_cannot_tell_when_no_cost_can_be_measured(model):
    sides = "v8.6:tensor_bits=32", "v9.1:tensor_bits=32"
    found = api.compare(*sides, cases=model, jobs=1, measure=True)
    assert (found.exit_code, len(found.costs)) == (2, 0)


@pytest.mark.slow
def test_junit_gives_the_latency_of_b(priced, model, tmp_path):
    api.compare(f"{priced()}:ms=30", f"{priced()}:ms=5", cases=model, jobs=1, measure=True, out=tmp_path / "o")
    ((test,),) = JUnitXml.fromfile(str(tmp_path / "o" / "junit.xml"))
    assert test.time == pytest.approx(float(rows(tmp_path / "o" / "costs.csv")[0]["value_b"]), abs=1e-6)
    assert 0.003 < test.time < 0.02


@pytest.mark.slow
def test_history_plots_each_ratio(simulated, tmp_path):
    simulated(1500, out=tmp_path / "runs" / "monday", cost_limits={"latency": "60%"})
    simulated(1500, out=tmp_path / "runs" / "tuesday<b>")
    latency, *_ = series = cost_series(read_history(tmp_path / "runs", 30), None)
    assert latency.points == (("monday", 1.5, False), ("tuesday<b>", 1.5, True))
    assert "<title>tuesday&lt;b&gt;: 1.50</title>" in history_page(series)


@pytest.mark.slow
def test_the_project_file_shards_merge_and_rejudge(sdkdiff, priced, model, identity, tmp_path):
    save_model(identity.model, model.with_name("other.onnx"))
    sdk = priced("simulated = true")
    (tmp_path / "sdkdiff.toml").write_text(
        f'toolchains = ["{sdk}:cycles=100", "{sdk}:cycles=115"]\ncases = "./cases"\n'
        'measure = true\ncost_limits = { latency = "10%" }'
    )
    assert sdkdiff("matrix", "--cost-limit", "latency=off", "--out", "lenient").returncode == 0
    assert "--shard" in sdkdiff("matrix", "--only", f"{sdk}:cycles=100").stderr
    for shard in (1, 2):
        done = sdkdiff("matrix", "--shard", f"{shard}/2", "--out", f"parts/{shard}", "--keep-tensors", "--explain")
        assert (done.returncode, "--cost-limit latency=1.1x" in done.stdout) == (1, True)
    assert sdkdiff("merge", "parts", "--out", "whole").returncode == 1
    assert sdkdiff("rejudge", "whole", "--out", "again").returncode == 1
    assert [row["worse"] for row in rows(tmp_path / "again" / "changes.csv")] == ["latency"] * 2
    sdkdiff("matrix", "--shard", "2/2", "--out", "parts/2", "--cost-limit", "latency=off")
    with pytest.raises(api.UsageError, match="other rules"):
        merge_runs([tmp_path / "parts"], tmp_path / "mixed")


@pytest.mark.slow
def test_pytest_fails_a_dearer_case(priced, model):
    sdk = priced("simulated = true")
    command = [
        sys.executable,
        "-m",
        "pytest",
        "--sdkdiff",
        f"{sdk}:cycles=100",
        f"{sdk}:cycles=115",
        "--sdkdiff-measure",
    ]
    done = subprocess.run(
        [*command, "--sdkdiff-cost-limit", "latency=10%"], cwd=model.parent, capture_output=True, text=True
    )
    assert done.returncode == 1
    assert "100 cycles -> 115 cycles" in done.stdout
