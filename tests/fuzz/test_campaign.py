import csv
import dataclasses
import json
import signal
import subprocess
import sys

import pytest

from sdkdiff._check.checker import Checker, Settings
from sdkdiff._fuzz import triage
from sdkdiff._fuzz.campaign import Campaign, Limits
from sdkdiff._fuzz.cause import FaultCause
from sdkdiff._fuzz.scope import Likeness, Scope, likeness_of, scope_of
from sdkdiff._fuzz.triage import FindingLedger
from sdkdiff._fuzz.trial import ModelResult, Suspect
from sdkdiff._toolchains.sweeps import variants
from sdkdiff._toolchains.toolchain import parse_toolchain
from tests.helpers import model_from_text, save_model

DRIVER = """
import os, random, time
import onnx, onnxruntime

def run(job):
    model = onnx.load_from_string(job.model_bytes())
    if model.opset_import[0].version > 15:
        job.refuse("too new")
    for node in model.graph.node:
        {fault}
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return [dict(zip(job.output_names, session.run(job.output_names, sample))) for sample in job.inputs]
"""
WRONG_TANH = "node.op_type = {'Tanh': 'Sigmoid'}.get(node.op_type, node.op_type)"
FEW_OPERATORS = """g (float[2,6] x) => (float[2,6] y) {
    a = Tanh (x)
    b = Neg (a)
    c = Softsign (b)
    d = Add (c, x)
    y = Relu (d)
}"""


@pytest.fixture
def planted(tmp_path):
    """Makes a toolchain that is onnxruntime up to opset 15, with a fault: a statement run for each node."""

    def make(name, fault="pass"):
        (tmp_path / f"{name}.py").write_text(DRIVER.format(fault=fault))
        (tmp_path / f"{name}.toml").write_text(f'driver = "{name}.py"\n')
        return str(tmp_path / f"{name}.toml")

    return make


@pytest.fixture
def few(tmp_path):
    return save_model(model_from_text(FEW_OPERATORS), tmp_path / "few.onnx")


def run_campaign(checker, names, models, like=None, seed=0):
    swept = variants([parse_toolchain(name) for name in names])
    scope = scope_of(checker, [side for variant in swept for side in variant.sides], like or Likeness())
    campaign = Campaign(checker, swept, scope, seed, Limits(600, models))
    campaign.run()
    return campaign


def summary_in(folder):
    return json.loads((folder / "fuzz.json").read_text())


@pytest.mark.slow
def test_findings_are_reduced_merged_and_regress_under_compare(sdkdiff, planted, few, tmp_path):
    a, b = planted("good"), planted("bad", f"{WRONG_TANH}; node.op_type == 'Neg' and os.abort()")
    done = sdkdiff("fuzz", a, b, "--like", few, "--models", 20, "--seconds", 600, "-j", 1, "--out", "out")
    summary = summary_in(tmp_path / "out")
    assert done.returncode == 1, done.stderr
    assert (summary["format"], summary["models"], summary["ended"]) == (1, 20, "models")
    found = {(finding["status"], *finding["operators"]) for finding in summary["findings"]}
    assert found == {("mismatch", "Tanh"), ("crash", "Neg")}
    assert all(finding["reduced"] and finding["models"] > 1 for finding in summary["findings"])
    assert "sdkdiff compare" in done.stdout
    assert sdkdiff("compare", a, b, "--cases", "out/findings", "--out", "again").returncode == 1
    with (tmp_path / "again" / "changes.csv").open(encoding="utf-8-sig") as file:
        assert [row["change"] for row in csv.DictReader(file)] == ["regressed"] * 2


def test_a_known_cause_is_reduced_once_and_then_avoided(checker, planted, monkeypatch):
    reductions = []
    reduce_case = triage.reduce_case
    monkeypatch.setattr(triage, "reduce_case", lambda *a, **k: reductions.append(1) or reduce_case(*a, **k))
    names, like = [planted("good"), planted("bad", WRONG_TANH)], likeness_of([model_from_text(FEW_OPERATORS)])
    steered = run_campaign(checker, names, 80, like)
    assert (len(steered.ledger.findings()), len(reductions)) == (1, 1)
    monkeypatch.setattr("sdkdiff._fuzz.campaign.share_to_skip", lambda held: 0)
    assert 2 * steered.results[ModelResult.FAULT] < run_campaign(checker, names, 80, like).results[ModelResult.FAULT]


def test_a_fault_in_quantising_is_one_finding_whatever_stands_next_to_it(checker, planted):
    fault = "node.op_type == 'QuantizeLinear' and node.input[0].startswith('t') and job.fail('fused wrongly')"
    like = dataclasses.replace(likeness_of([model_from_text(FEW_OPERATORS)]), quantised=True)
    (finding,) = run_campaign(checker, [planted("bad", fault)], 12, like).ledger.findings()
    assert (finding.cause.text, finding.models > 2) == ("error in QuantizeLinear", True)


def test_causes_that_share_a_culprit_are_one_finding():
    ledger, suspect = FindingLedger(), Suspect(variants([parse_toolchain("v8.6")])[0], None)
    for passes in (["Transposer", "LateTransposer"], ["Transposer"], ["Folder"]):
        ledger.record(FaultCause(" and ".join(passes), frozenset(passes)), suspect, None, 1)
    found = [(finding.name, finding.models) for finding in ledger.findings()]
    assert found == [("transposer-and-latetransposer", 2), ("folder", 1)]


def test_one_toolchain_is_held_to_the_reference(checker, planted):
    campaign = run_campaign(checker, [planted("bad", WRONG_TANH)], 10, likeness_of([model_from_text(FEW_OPERATORS)]))
    assert [finding.explanation.operators for finding in campaign.ledger.findings()] == [("Tanh",)]


def test_an_undeclared_opset_ceiling_is_found(checker, planted):
    sides = [parse_toolchain("onnxruntime"), parse_toolchain(planted("old"))]
    assert scope_of(checker, sides, Likeness()).newest_opset == 15


def test_a_faulty_toolchain_against_itself_gives_no_findings(sdkdiff, planted, few, tmp_path):
    bad = planted("bad", WRONG_TANH)
    done = sdkdiff("fuzz", bad, bad, "--like", few, "--models", 30, "--seconds", 600, "--out", "out")
    assert (done.returncode, summary_in(tmp_path / "out")["findings"]) == (0, [])
    assert "No findings." in done.stdout


def test_a_toolchain_that_fails_at_random_is_no_worse_than_itself(checker, planted):
    flaky = planted("flaky", "node.op_type == 'Tanh' and os.urandom(1)[0] < 128 and job.fail('unlucky')")
    campaign = run_campaign(checker, [flaky, flaky], 60, likeness_of([model_from_text(FEW_OPERATORS)]))
    assert campaign.results[ModelResult.UNCONFIRMED]
    assert campaign.ledger.findings() == []


def test_a_hang_does_not_keep_the_campaign_past_its_time(planted, monkeypatch):
    monkeypatch.setattr("sdkdiff._fuzz.campaign.GRACE_SECONDS", 0.1)
    with Checker(Settings(use_cache=False, timeout=3600)) as own:
        hanging = parse_toolchain(planted("hangs", "time.sleep(3600)"))
        own.runner.prepare(hanging)
        campaign = Campaign(own, variants([hanging]), Scope(15), 0, Limits(0.5))
        campaign.run()
    assert campaign.results.total() == 0


def test_ctrl_c_keeps_the_findings(planted, few, tmp_path):
    arguments = ["fuzz", planted("bad", WRONG_TANH), "--like", few, "--seconds", "600", "--out", tmp_path / "out"]
    with subprocess.Popen([sys.executable, "-m", "sdkdiff", *arguments], stdout=subprocess.PIPE, text=True) as process:
        assert any("found:" in line for line in process.stdout)
        process.send_signal(signal.SIGINT)
        assert "Interrupted after" in process.stdout.read()
    summary = summary_in(tmp_path / "out")
    assert (process.returncode, summary["ended"]) == (130, "interrupted")
    assert (tmp_path / "out" / summary["findings"][0]["folder"] / "model.onnx").is_file()


def test_a_toolchain_that_refuses_every_model_is_not_called_sound(sdkdiff, planted, tmp_path):
    picky = planted("picky", "node.name == 'relu' or job.refuse('only the probe')")
    done = sdkdiff("fuzz", picky, "--models", 5, "--out", "out")
    assert done.returncode == 2
    assert "nothing is known" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["v8.6", "--seconds", "0"], "--seconds must be a positive number"),
        (["recorded:dir=."], "cannot run the ONNX models that fuzz makes"),
        (["v8.6", "--like", "missing.onnx"], "missing.onnx"),
    ],
)
def test_bad_usage_gets_one_line(sdkdiff, arguments, expected, tmp_path):
    done = sdkdiff("fuzz", *arguments)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert expected in done.stderr
    assert not (tmp_path / "reports").exists()


@pytest.mark.slow
def test_real_regressions_are_found_and_each_has_another_culprit(checker):
    findings = run_campaign(checker, ["onnxruntime@1.16.3", "onnxruntime@1.22.1"], 1500).ledger.findings()
    culprits = [name for finding in findings for name in finding.explanation.passes or finding.explanation.operators]
    assert len(findings) >= 3
    assert len(culprits) == len(set(culprits))


@pytest.mark.slow
def test_the_t1_erratum_is_found_unaided(checker):
    findings = run_campaign(checker, ["v8.6", "v9.1"], 200).ledger.findings()
    assert {finding.cause.text for finding in findings} == {
        "ARM-side input conversion",
        "ARM node feeds a DSP subgraph",
    }
    assert {finding.suspect.variant.values["tensor_bits"] for finding in findings} == {16}


@pytest.mark.slow
def test_the_t3_erratum_is_found_unaided(checker):
    findings = run_campaign(
        checker, ["snpe-like@1.61:runtime=cpu", "snpe-like@1.61:runtime=dsp"], 600
    ).ledger.findings()
    assert findings
    for finding in findings:
        (output,) = checker.reference.outputs(finding.suspect.case)[0].values()
        assert output.shape[-1] == 33
        assert "zero" in finding.explanation.pattern


@pytest.mark.slow
@pytest.mark.parametrize("names", [["v8.6", "v9.2"], ["v9.1:errata=off"], ["snpe-like@1.61:errata=off"]])
def test_sound_toolchains_give_no_findings(checker, names):
    campaign = run_campaign(checker, names, 300)
    assert campaign.ledger.findings() == []
    assert campaign.results[ModelResult.CLEAN] >= 0.95 * 300
