"""Scores on labelled data, from each way in to each report."""

import csv
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import sdkdiff as api
from tests.cases.support import put
from tests.helpers import model_from_text, save_model
from tests.runs.support import run_of, scripted

DRIVER = """
import numpy as np
def run(job):
    # A picture's class is its brighter pixel. On near ties, `flip` prefers the other, by less than int8 resolves.
    rows = [sample["x"].reshape(1, 2).copy() for sample in job.inputs]
    for row in rows[: int(job.options["flip"])]:
        row[:] = row[:, ::-1].copy()
    return [{"y": row} for row in rows]
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    """40 pictures that the model gets right, of which the first 8 are near ties."""
    monkeypatch.chdir(tmp_path)
    save_model(model_from_text("g (float[1,1,1,2] x) => (float[1,2] y) { y = Flatten (x) }"), tmp_path / "net.onnx")
    (tmp_path / "val").mkdir()
    for number in range(40):
        pixels = [201, 200] if number < 8 else [255 - number, 5 * number - 40]
        Image.fromarray(np.uint8([pixels[:: -1 if number % 2 else 1]])).save(f"val/{number}<b>.png")
    put(tmp_path / "labels.csv", "file,label\n" + "".join(f"{n}<b>.png,{n % 2}\n" for n in reversed(range(40))))
    put(tmp_path / "sdk.py", DRIVER)
    put(tmp_path / "sdk.toml", 'driver = "sdk.py"\nopen_options = true\n')
    put(tmp_path / "case" / "case.toml", 'inputs = "../val"\nlabels = "../labels.csv"\ntolerance.atol = 0.01')
    (tmp_path / "net.onnx").rename(tmp_path / "case" / "model.onnx")
    return tmp_path


def change_in(folder):
    (row,) = csv.DictReader((folder / "changes.csv").open(encoding="utf-8-sig"))
    return row["change"], row["worse"], float(row["score_a"]), float(row["score_b"])


def test_a_drop_is_a_task_regression_in_every_report(project, sdkdiff):
    flags = ("--inputs", "val", "--labels", "labels.csv", "-j1", "--out", "o")
    done = sdkdiff("compare", "sdk.toml:flip=0", "sdk.toml:flip=8", "--cases", "case", *flags)
    assert done.returncode == 1
    assert change_in(project / "o") == ("regressed", "task", 1.0, 0.8)
    assert "100.00% → 80.00%" in done.stdout
    page = (project / "o" / "report.html").read_text()
    assert page.count("data:image/jpeg") == 8
    assert "7&lt;b&gt;.png" in page


def test_sampling_explains_a_small_drop_unless_the_user_sets_a_limit(project):
    def compared(**more):
        return api.compare("sdk.toml:flip=0", "sdk.toml:flip=2", cases="case", jobs=1, **more)

    assert compared().changes["change"].tolist() == ["drifted"]
    limited = compared(inputs="val", labels="labels.csv", max_score_drop="4%")
    assert (limited.exit_code, limited.changes["worse"].tolist()) == (1, ["task"])
    assert limited.runs[["score", "float_score"]].to_numpy().tolist() == [[1, 1], [0.95, 1]]
    wrong = compared(labels=put(project / "wrong.txt", "2\n" * 40))
    assert wrong.exit_code == 2
    assert "classes 0 to 1" in wrong.runs["reason"][0]


@pytest.mark.slow
def test_parts_that_ran_apart_and_pytest_see_it_too(project, sdkdiff):
    sides = ["sdk.toml:flip=0", "sdk.toml:flip=2"]
    put(project / "sdkdiff.toml", f'toolchains = {sides}\ncases = "case"\nlabels = "labels.csv"\nmax_score_drop = 0.04')
    for part, side in enumerate(sides):
        sdkdiff("matrix", "--only", side, "-j1", "--out", f"part{part}")
    assert sdkdiff("merge", "part0", "part1", "--out", "o").returncode == 1
    assert change_in(project / "o") == ("regressed", "task", 1.0, 0.95)
    assert sdkdiff("rejudge", "o", "-j1", "--out", "again").returncode == 1
    assert change_in(project / "again") == change_in(project / "o")
    command = [sys.executable, "-m", "pytest", "case", "--sdkdiff", *sides, "--sdkdiff-max-score-drop", "4%"]
    assert "top-1 accuracy fell" in subprocess.run(command, capture_output=True, text=True, check=False).stdout


@pytest.mark.parametrize("order", [str, int], ids=["torchvision", "numbers"])
def test_numbered_class_folders_take_the_order_that_the_float_model_bears_out(checker, tmp_path, order):
    save_model(model_from_text("g (float[1,11] x) => (float[1,11] y) { y = Relu (x) }"), tmp_path / "model.onnx")
    for number, folder in enumerate(sorted(map(str, range(11)), key=order)):
        put(tmp_path / "val" / folder / "a.npy", np.eye(11, dtype=np.float32)[[number]])
    put(tmp_path / "case.toml", 'inputs = "val"\nlabels = "val"')
    (case,) = run_of(checker, [scripted(), scripted()], tmp_path).cases
    assert [case.float_score, *(run.score for run in case.runs)] == [1, 1, 1]
