"""The whole product, from the outside: emulated and real SDKs, toy and real models."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from uv import find_uv_bin

import sdkdiff as api
from benchmarks.real_models import ppocr_case
from tests.helpers import model_from_text, normal, save_model
from tests.runs.support import read_csv

ROOT = Path(__file__).parents[1]


def test_the_readme_command_traces_its_regressions_to_one_fault_in_one_screen(sdkdiff, tmp_path):
    done = sdkdiff("compare", "v8.6", "v9.1", env={"COLUMNS": ""})
    assert done.returncode == 0, done.stdout
    lines, text = done.stdout.splitlines(), " ".join(done.stdout.split())
    assert (len(lines) <= 40, max(map(len, lines)) <= 100) == (True, True), done.stdout
    worse, of_t1 = (
        int(re.search(pattern, text)[1]) for pattern in (r"(\d+) worse", r"in (\d+) models: [^:]*TIDL-3572")
    )
    assert of_t1 > 0.9 * worse
    for side, convert, least, most in (("A", 0, 99, 100), ("B", 1, 99, 100), ("B", 0, 0, 25)):
        within = re.search(rf"{side} add_data_convert_ops={convert},tensor_bits=16 ([\d.]+)%", text)[1]
        assert least <= float(within) <= most
    assert re.search(r"fail without tensor_bits=16 and \(?ARM-side input conversion", text)
    assert {"Transpose", "MatMul"} <= set(read_csv(next(tmp_path.glob("reports/*/moves.csv")))["operator"])


def test_the_same_fault_in_a_users_model_is_new(sdkdiff, tmp_path):
    assert sdkdiff("cases", "export", "t1-add-conv-relu", "--out", "mine").returncode == 0
    done = sdkdiff("compare", "v8.6", "v9.1", "--cases", "mine")
    assert (done.returncode, "Do not ship" in done.stdout, "emulated" in done.stdout) == (1, True, True)


@pytest.mark.slow
@pytest.mark.parametrize(("a", "b"), [("v8.6", "v9.2"), ("v9.1", "v9.1")])
def test_healthy_upgrades_show_no_worse_values(a, b):
    assert set(api.compare(a, b).changes["worse"]) <= {"", "offload"}


def test_real_releases_of_onnxruntime():
    expected = {
        "avgpool19-end-padding": ("pass", "mismatch", "regressed"),
        "maxpool-ceil-extra-window": ("mismatch", "pass", "fixed"),
        "pad-avgpool-divisor": ("pass", "pass", "same"),
        "qdq-conv-per-channel-output": ("pass", "error", "regressed"),
        "relu-clip-float64": ("error", "error", "still-failing"),
        "transpose-cast-matmul-segfault": ("pass", "crash", "regressed"),
    }
    changes = api.compare("onnxruntime@1.16.3", "onnxruntime@1.22.1", cases=list(expected)).changes
    assert {row.case: (row.status_a, row.status_b, row.change) for row in changes.itertuples()} == expected


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["cls", "det", "rec"])
def test_a_real_network_at_16_bits(kind):
    options = ":tensor_bits=16,add_data_ops=0,deny_list=Softmax"
    healthy = api.compare(f"v8.6{options}", f"v9.2{options}", cases=ppocr_case(kind), strict=True).runs
    assert healthy["status"].tolist() == ["pass", "pass"]
    assert healthy["offloaded_share"].min() > 0.3
    assert api.compare(f"v8.6{options}", f"v9.1{options}", cases=ppocr_case(kind)).exit_code == 1


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "sdkdiff", "compare", "--help"]
    imported = {
        line.split("|")[-1].strip()
        for line in subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    }
    assert "typer" in imported
    assert not imported & {"numpy", "onnx", "onnxruntime", "pandas"}


def test_no_sdk_is_loaded_in_the_main_process():
    program = (
        "import sys, sdkdiff; sdkdiff.compare('v8.6', 'v9.1', cases='t1-*'); sys.exit('onnxruntime' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_installed_outside_the_checkout(source, tmp_path):
    def uv(*arguments):
        subprocess.run([find_uv_bin(), "--quiet", *map(str, arguments)], cwd=tmp_path, check=True)

    if source == "wheel":
        uv("build", "--python", sys.executable, "--out-dir", "dist", ROOT)
        (requirement,) = tmp_path.glob("dist/*.whl")
    elif shutil.which("git") and (ROOT / ".git").exists():
        requirement = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("needs a git checkout")
    uv("venv", "--python", sys.executable, "env")
    uv("pip", "install", "--python", "env/bin/python", "--constraint", ROOT / "requirements.lock", requirement)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    command = [tmp_path / "env/bin/sdkdiff", "compare", "v8.6", "v9.1", "--cases", "t1-*"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (done.returncode, "accept 1 known issue" in done.stdout) == (0, True), done.stderr
    assert len(list(tmp_path.glob("reports/*/report.html"))) == 1


def test_a_toy_model_with_onnxs_default_opset_runs_with_a_note(tmp_path):
    text = "g (float[1,3,8,8] x) => (float[1,4,6,6] y) { t = Conv(x, w) y = Relu(t) }"
    save_model(model_from_text(text, onnx.defs.onnx_opset_version(), w=normal(4, 3, 3, 3)), tmp_path / "toy.onnx")
    runs = api.compare("v8.6", "v9.2", cases=tmp_path / "toy.onnx").runs
    assert (set(runs["status"]), set(runs["offloaded_share"])) == ({"pass"}, {1})
    assert runs["notes"].str.contains("documents opsets up to").all()
    assert runs["budget_ratio"].between(0.05, 1).all()
