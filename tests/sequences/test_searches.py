"""explain, bisect, reduce, bundle and record on sequences."""

import json
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import save_model
from tests.record.conftest import compare, record  # noqa: F401
from tests.record.support import EXACT
from tests.sequences import toys
from tests.sequences.toys import NEW, OLD, looping


@pytest.fixture
def drifting(tmp_path):
    toys.save_recurrent(tmp_path / "rnn")
    return looping(tmp_path, "a"), looping(tmp_path, "b", fault="drift", size=0.002), "./rnn"


@pytest.mark.slow
def test_explain_names_the_node_whose_result_drifts(sdkdiff, drifting, tmp_path):
    assert sdkdiff("explain", *drifting, "--out", "why").returncode == 0
    found = json.loads((tmp_path / "why/explain.json").read_text())
    assert (found["blame"], found["operators"]) == ("SDK", ["Add"])
    assert found["cause"].endswith("over steps")
    assert found["reason"].startswith("from step ")


@pytest.mark.slow
def test_a_reproducer_has_one_sequence_and_few_steps(sdkdiff, drifting, tmp_path):
    assert sdkdiff("reduce", *drifting, "--out", "small").returncode == 0
    (sequence,) = (tmp_path / "small/inputs").iterdir()
    steps = sorted(sequence.iterdir(), key=lambda path: int(path.stem))
    assert 1 < len(steps) < 60
    assert sdkdiff("compare", *drifting[:2], "--cases", "./small").returncode == 1
    steps[-1].unlink()
    assert sdkdiff("compare", *drifting[:2], "--cases", "./small").returncode == 0


@pytest.mark.slow
def test_a_bundles_script_feeds_the_state_back_with_the_sdk_alone(sdkdiff, tmp_path):
    toys.save_recurrent(tmp_path / "rnn", sequences=1)
    (tmp_path / "rnn/inputs/clip0").rename(tmp_path / "rnn/inputs/patient-interview")
    b = f"{NEW}:quantize=int8"
    done = sdkdiff("bundle", NEW, b, "./rnn", "--atol", "0.3", "--out", "bundle.zip", "--keep-values")
    assert done.returncode == 0, done.stderr
    with zipfile.ZipFile(tmp_path / "bundle.zip") as bundle:
        bundle.extractall(tmp_path / "sent")
        assert not any(b"interview" in bundle.read(name) for name in bundle.namelist())
    assert tomllib.loads((tmp_path / "sent/case/case.toml").read_text())["state"] == {"in1": "out1"}
    script = subprocess.run([sys.executable, "repro.py"], cwd=tmp_path / "sent", capture_output=True, check=False)
    assert (script.returncode, b"LINKS" in (tmp_path / "sent/repro.py").read_bytes()) == (1, True)
    assert sdkdiff("replay", "bundle.zip").returncode == 1


@pytest.mark.slow
def test_bisect_names_the_release_whose_state_drifts(sdkdiff, drifting, tmp_path):
    profile = Path(looping(tmp_path, "sdk", size=0.002))
    later = '[[when]]\nversions = ">=3"\nsettings.fault = "drift"'
    profile.write_text(f'releases = ["1", "2", "3", "4"]\n{profile.read_text()}\n{later}')
    sdkdiff("bisect", f"{profile}@1", f"{profile}@4", "./rnn", "--out", "found")
    assert json.loads((tmp_path / "found/bisect.json").read_text())["first_bad"] == "3"


LISTENS = """
import numpy as np, onnxruntime
session = onnxruntime.InferenceSession("rnn.onnx")
for clip in np.random.default_rng(0).normal(size=(2, 30, 1, 16)).astype("f"):
    h = np.zeros((1, 32), "f")
    for x in clip:
        y, h = session.run(None, {"x": x, "h": h})
"""


def test_record_finds_the_links_and_stores_no_state(record, compare, tmp_path):  # noqa: F811
    save_model(toys.recurrent(), tmp_path / "rnn.onnx")
    assert "60 calls, as 2 sequences" in record(LISTENS).stderr
    assert tomllib.loads((tmp_path / "cases/rnn/case.toml").read_text())["state"] == {"h": "next"}
    held = {path.relative_to(tmp_path).as_posix(): [*np.load(path)] for path in tmp_path.glob("cases/rnn/inputs/*/*")}
    assert [name for name in sorted(held) if "h" in held[name]] == [f"cases/rnn/inputs/{it}/0.npz" for it in (0, 1)]
    code, screen = compare(NEW, OLD)
    assert (code, EXACT in screen, "60 steps in 2 sequences" in screen) == (0, True, True), screen
    np.savez(tmp_path / "cases/rnn/inputs/1/7.npz", x=np.zeros((1, 16), "f"))
    assert compare(NEW, OLD)[0] == 2
