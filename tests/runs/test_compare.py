import json

import numpy as np
import pytest
from junitparser import JUnitXml

import sdkdiff as api
from tests.helpers import save_model
from tests.runs.support import BAD, GOOD, column, read_csv, two_node_model


def test_a_regression_exits_1_and_is_in_every_file(sdkdiff, models, tmp_path):
    done = sdkdiff("compare", GOOD, BAD, "--cases", models, "--out", "out")
    out = tmp_path / "out"
    assert done.returncode == 1
    assert "Do not ship: 1 of 4 models is worse." in done.stdout
    assert column(out / "changes.csv", "change") == {
        "abs": "same",
        "relu": "same",
        "sigmoid": "same",
        "tanh": "regressed",
    }
    assert column(out / "versions.csv", "version_specific") == {
        "abs": "false",
        "relu": "false",
        "sigmoid": "false",
        "tanh": "true",
    }
    runs = read_csv(out / "runs.csv")
    assert runs[runs["case"] == "tanh"][["side", "toolchain", "variant", "status"]].to_numpy().tolist() == [
        ["0", GOOD, "", "pass"],
        ["1", BAD, "", "mismatch"],
    ]
    assert read_csv(out / "common.csv").iloc[0][["factor", "correlation"]].tolist() == ["Tanh", "1"]
    suites = JUnitXml.fromfile(str(out / "junit.xml"))
    assert (suites.tests, suites.failures) == (4, 1)
    assert [test.name for suite in suites for test in suite if not test.is_passed] == ["tanh"]
    assert "| tanh | worse | pass → mismatch | moved 1 |" in (out / "report.md").read_text()
    assert len(list((out / "outcomes").iterdir())) == 1, "tensors are kept only for the failure"


def test_the_default_folder_is_new_and_under_reports(sdkdiff, models, tmp_path):
    assert sdkdiff("compare", GOOD, GOOD, "--cases", models / "abs.onnx").returncode == 0
    (folder,) = (tmp_path / "reports").iterdir()
    assert json.loads((folder / "run.json").read_text())["format"] == 3
    assert list(read_csv(folder / "versions.csv").columns)[2:4] == [f"{GOOD} [0]", f"{GOOD} [1]"]


@pytest.mark.parametrize(
    ("a", "b", "change", "exit_code"),
    [
        ("fault=scale", "", "fixed", 0),
        ("fault=scale", "fault=raise", "regressed", 1),
        ("fault=raise", "fault=scale", "still-failing", 2),
        ("", "fault=refuse", "regressed", 1),
        ("fault=refuse", "fault=raise", "regressed", 1),
        ("fault=refuse", "fault=refuse", "still-failing", 2),
        ("core=DSP", "core=ARM", "regressed", 1),
        ("core=ARM", "core=DSP", "drifted", 0),
        ("core=CPU", "core=ARM", "same", 2),
        ("precision=int8,fault=scale,gain=1.0002", "precision=int8,fault=scale,gain=1.001", "drifted", 0),
    ],
)
def test_changes(models, a, b, change, exit_code):
    result = api.compare(f"{GOOD}:{a}", f"{GOOD}:{b}", cases=[models / "tanh.onnx", models / "abs.onnx"])
    assert result.changes.set_index("case").loc["tanh", "change"] == change
    assert result.exit_code == exit_code


def test_a_different_failure_is_said_to_differ(models):
    changes = api.compare(f"{GOOD}:fault=raise", BAD, cases=models / "tanh.onnx").changes
    assert changes["detail"][0].startswith("fails differently: was error")


def test_moves_are_tabled_by_operator(models):
    moves = api.compare(f"{GOOD}:core=ARM", GOOD, cases=models).moves
    assert moves.iloc[0][["operator", "core_a", "core_b", "nodes", "cases"]].tolist() == ["Neg", "ARM", "DSP", 4, 4]


def test_a_broken_case_is_unknown_and_the_others_run(models):
    (models / "empty.onnx").touch()
    result = api.compare(GOOD, GOOD, cases=models)
    assert result.changes["change"].value_counts().to_dict() == {"same": 4, "unknown": 1}
    assert result.exit_code == 2
    assert api.compare(GOOD, BAD, cases=models).exit_code == 1, "a regression outranks it"


def test_a_run_in_which_nothing_ran_is_not_green(models):
    refusing = f"{GOOD}:fault=refuse"
    result = api.compare(refusing, refusing, cases=models / "tanh.onnx")
    assert (result.exit_code, result.conclusion.split(":")[0]) == (2, "Already wrong")
    result = api.compare(f"{refusing},on=Relu", f"{refusing},on=Relu", cases="t1-add-conv-relu")
    assert (result.exit_code, result.conclusion) == (2, "Cannot tell: no model gave outputs on both sides.")


def test_a_sweep_applies_to_the_sides_that_do_not_pin_it(models, tmp_path):
    journal = tmp_path / "journal"
    pinned = f"{GOOD}:fault=none,journal=>{journal}"
    result = api.compare(pinned, GOOD, cases=models / "tanh.onnx", vary={"fault": ["none", "scale"]}, cache=False)
    assert result.changes[["variant", "change"]].to_numpy().tolist() == [
        ["fault=none", "same"],
        ["fault=scale", "regressed"],
    ]
    assert len(result.runs) == 4
    assert len(journal.read_text().split()) == 1


def test_an_unchanged_rerun_runs_nothing(sdkdiff, models, tmp_path):
    journal = tmp_path / "journal"
    arguments = ["compare", f"{GOOD}:journal=>{journal}", f"{BAD},journal=>{journal}", "--cases", models]
    sdkdiff(*arguments, "--out", "first")
    ran = journal.read_text()
    sdkdiff(*arguments, "--out", "second")
    assert journal.read_text() == ran
    assert (tmp_path / "first/runs.csv").read_text() == (tmp_path / "second/runs.csv").read_text()
    sdkdiff(*arguments, "--no-cache")
    assert len(journal.read_text().split()) == 2 * len(ran.split())


def test_one_toolchain_is_judged_against_the_reference(sdkdiff, models):
    done = sdkdiff("matrix", BAD, "--cases", models)
    assert (done.returncode, "1 of 4 models fails" in done.stdout) == (1, True)
    done = sdkdiff("matrix", f"{GOOD}:fault=refuse", "--cases", models)
    assert (done.returncode, done.stdout.splitlines()[0]) == (2, "Cannot tell: 1 of 4 models was not checked.")


def test_rejudging_runs_nothing(sdkdiff, models, tmp_path):
    journal = tmp_path / "journal"
    slightly_off = f"{BAD},gain=1.01,journal=>{journal}"
    flags = ["--cases", models, "--no-cache", "--keep-tensors", "--out", "first"]
    assert sdkdiff("compare", GOOD, slightly_off, *flags).returncode == 1
    journal.unlink()
    assert sdkdiff("rejudge", "first", "--rtol", "0.02").returncode == 0
    assert sdkdiff("rejudge", "first", "--rtol", "0.005").returncode == 1
    assert not journal.exists()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["v8.6", "v91"], "v9.1"),
        (["v8.6", "onnxruntime@1.22.7"], "1.22.1"),
        (["v8.6", "v9.1:tensor_bit=8"], "tensor_bits"),
        (["v8.6", "v9.1", "--vary", "tensorbits=8,16"], "tensor_bits"),
        (["v8.6", "v9.1", "--cases", "models/tahn.onnx"], "tanh.onnx"),
        (["v8.6", "v9.1", "--known", "nothing.toml"], "nothing.toml"),
        (["v8.6", "v9.1", "--shard", "3/2"], "1/4"),
    ],
)
def test_a_slip_gets_one_line_and_exit_2(sdkdiff, models, tmp_path, arguments, expected):
    done = sdkdiff("compare", *arguments)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert expected in done.stderr
    assert not list(tmp_path.glob("reports/*"))


def test_a_remembered_pass_lasts_only_while_files_and_rules_stay(tmp_path, monkeypatch):
    def statuses(b=BAD):
        return api.compare(GOOD, b, cases=tmp_path / "case").runs["status"].tolist()

    save_model(two_node_model("Abs"), tmp_path / "case/model.onnx")
    (tmp_path / "case/inputs").mkdir()
    np.save(tmp_path / "case/inputs/0.npy", np.zeros((1, 3, 4, 4), np.float32))
    doubling = f"{BAD},on=Abs"
    assert statuses(doubling) == ["pass", "pass"]
    with monkeypatch.context() as patch:
        patch.setattr("sdkdiff._cases.folder.read_model", None)
        assert statuses(doubling) == ["pass", "pass"]
    np.save(tmp_path / "case/inputs/0.npy", np.ones((1, 3, 4, 4), np.float32))
    assert statuses() == ["pass", "pass"]
    assert statuses(doubling) == ["pass", "mismatch"]
    np.save(tmp_path / "golden.npy", np.ones((1, 3, 4, 4), np.float32))
    (tmp_path / "case/case.toml").write_text('outputs = "../golden.npy"')
    assert statuses() == ["pass", "pass"]
    np.save(tmp_path / "golden.npy", np.full((1, 3, 4, 4), 3, np.float32))
    assert statuses() == ["mismatch", "mismatch"]
