"""The command runs as it would without sdkdiff, and what it ran is kept however it ends."""

import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from benchmarks.recording import python_of
from tests.record.support import EXACT, NEW, OLD, case_file, samples_in, save_network

OPENS = """
import numpy as np, onnxruntime
session = onnxruntime.InferenceSession("net.onnx")
def call(value, batch=1):
    return session.run(None, {"x": np.full((batch, 3, 24, 32), value, np.float32)})[0]
"""


@pytest.fixture(autouse=True)
def _network(tmp_path):
    save_network(tmp_path / "net.onnx", batch="n")


def values_kept(tmp_path):
    return [float(sample["x"].flat[0]) for sample in samples_in(tmp_path / "cases/net/inputs")]


def test_the_script_sees_and_prints_what_it_does_without(record, bare, tmp_path):
    script = OPENS + (
        "import os, random, sys, json\n"
        "random.seed(1), np.random.seed(1)\n"
        "sums = [float(call(n).sum()) for n in range(100)]\n"
        "variables = {key: value for key, value in os.environ.items() if key not in ('PYTHONPATH', 'COLUMNS')}\n"
        "print(json.dumps([sums, random.random(), np.random.rand(), sys.path, sorted(os.listdir()), variables]))\n"
        "print(onnxruntime.__spec__.loader.__class__, type(session))"
    )
    printed = record(script).stdout
    (tmp_path / "cases").rename(tmp_path.with_name(f"{tmp_path.name}-cases"))
    assert printed == bare("script.py")


@pytest.mark.parametrize(
    ("ending", "code"),
    [
        ("raise SystemExit(7)", 7),
        ("1 / 0", 1),
        ("import os; os._exit(3)", 3),
        ("import os; os.kill(os.getpid(), 9)", -9),
    ],
)
def test_it_exits_as_the_script_does_and_keeps_what_ran(record, tmp_path, ending, code):
    assert record(f"{OPENS}call(1), call(2)\n{ending}").returncode == code
    assert values_kept(tmp_path) == [1, 2]


def test_an_application_that_runs_until_it_is_stopped_is_recorded(tmp_path):
    (tmp_path / "serve.py").write_text(f"{OPENS}import time\ncall(5)\nprint('up', flush=True)\ntime.sleep(60)")
    command = [sys.executable, "-m", "sdkdiff", "record", "--out", "cases", "--", sys.executable, "serve.py"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, start_new_session=True) as recording:
        assert recording.stdout.readline() == b"up\n"
        time.sleep(0.2)
        recording.terminate()
    assert (recording.returncode, values_kept(tmp_path)) == (-signal.SIGTERM, [5])


def test_children_are_followed_however_they_are_started(record, tmp_path):
    (tmp_path / "child.py").write_text(f"{OPENS}import sys\ncall(float(sys.argv[1]))")
    script = OPENS + (
        "import multiprocessing, os, subprocess, sys\n"
        "if __name__ == '__main__':\n"
        "    os.system(sys.executable + ' child.py 1')\n"
        "    subprocess.run([sys.executable, 'child.py', '2'], env={'ORT_DISABLE_TELEMETRY': '1'})\n"
        "    for value, way in ((3, 'spawn'), (4, 'fork')):\n"
        "        child = multiprocessing.get_context(way).Process(target=call, args=[value])\n"
        "        child.start(), child.join()\n"
    )
    record(script)
    assert (os.listdir(tmp_path / "cases"), sorted(values_kept(tmp_path))) == (["net"], [1, 2, 3, 4])


def test_the_environments_own_sitecustomize_still_runs(record, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("MARK = 'theirs'")
    done = record("import sitecustomize; print(sitecustomize.MARK)", env={"PYTHONPATH": str(tmp_path / "site")})
    assert (done.stdout, done.returncode) == ("theirs\n", 0)
    assert "recorded no model" in done.stderr


def test_a_long_run_keeps_a_stated_and_varied_number_of_calls(record, tmp_path):
    script = OPENS + (
        "import time\n"
        "for _ in range(50): call(-1)\n"
        "for n in range(400): call(n, batch=2 if n % 100 > 79 else 1), time.sleep(0.004)"
    )
    assert "8 of 450 calls" in record(script, flags=["--calls", "8"]).stderr
    kept = values_kept(tmp_path)
    assert len(set(kept)) == 8
    assert max(kept) > 150
    assert {len(sample["x"]) for sample in samples_in(tmp_path / "cases/net/inputs")} == {1, 2}


def test_the_printed_command_signs_off(record, sdkdiff):
    words = record(f"{OPENS}call(1)", on=OLD).stderr.splitlines()[-1].split()
    assert words == ["Next:", "sdkdiff", "compare", OLD, NEW, "--cases", "cases"]
    done = sdkdiff(*words[2:])
    assert (done.returncode, f"A {EXACT}" in done.stdout) == (0, True)


def test_recording_again_replaces_its_own_case_and_nothing_of_the_users(record, tmp_path):
    record(f"{OPENS}call(1), call(2)")
    record(f"{OPENS}call(3)")
    assert (os.listdir(tmp_path / "cases"), values_kept(tmp_path)) == (["net"], [3])
    edited = tmp_path / "cases/net/case.toml"
    edited.write_text(text := edited.read_text() + "# mine\n")
    assert "Left as they were: net." in record(f"{OPENS}call(4)").stderr
    assert (edited.read_text(), values_kept(tmp_path)) == (text, [3])
    assert samples_in(tmp_path / "cases/net-2/inputs")[0]["x"].flat[0] == 4


def test_a_command_that_cannot_start_and_a_folder_that_cannot_be_written(sdkdiff, tmp_path):
    assert sdkdiff("record", "--", "no-such-program").returncode == 127
    done = sdkdiff("record", "--out", "net.onnx/cases", "--", "touch", "ran")
    assert (done.returncode, "Choose another --out" in done.stderr, (tmp_path / "ran").exists()) == (2, True, False)


def test_a_pytest_suite_gives_one_case_for_each_model(sdkdiff, compare, tmp_path):
    save_network(tmp_path / "other.onnx", seed=5)
    (tmp_path / "test_models.py").write_text(
        "import numpy as np, onnxruntime, pytest, shutil\n"
        "@pytest.mark.parametrize('value', [1, 2, 3])\n"
        "@pytest.mark.parametrize('name', ['net.onnx', 'other.onnx'])\n"
        "def test_scores(name, value, tmp_path):\n"
        "    session = onnxruntime.InferenceSession(shutil.copy(name, tmp_path))\n"
        "    assert session.run(['y'], {'x': np.full((1, 3, 24, 32), value, 'f')})[0].max() <= 1\n"
        "    with pytest.raises(Exception, match='INVALID_ARGUMENT'):\n"
        "        session.run(None, {'x': np.zeros(3, 'f')})\n"
    )
    done = sdkdiff("record", "--out", "cases", "--", sys.executable, "-m", "pytest", "-q", "test_models.py")
    assert (done.returncode, "6 passed" in done.stdout) == (0, True)
    assert (sorted(os.listdir(tmp_path / "cases")), values_kept(tmp_path)) == (["net", "other"], [1, 2, 3])
    code, screen = compare(OLD, NEW)
    assert (code, f"B {EXACT}" in screen) == (0, True)


@pytest.mark.parametrize("what", ["weights", "option", "input"])
def test_a_case_that_is_not_the_recorded_build_cannot_be_told(record, compare, tmp_path, what):
    record(f"{OPENS}call(1)", on=OLD)
    folder = tmp_path / "cases/net"
    if what == "weights":
        save_network(folder / "model.onnx", batch="n", seed=9)
    elif what == "option":
        text = (folder / "case.toml").read_text()
        (folder / "case.toml").write_text(text.replace("threads = 0", 'quantize = "int8"'))
    else:
        np.savez(folder / "inputs/0.npz", x=np.full((1, 3, 24, 32), 1.001, np.float32))
    code, screen = compare(OLD, NEW)
    assert (code, screen[:11], "it is not your build" in screen) == (2, "Cannot tell", True)


def test_an_option_in_the_name_makes_another_build_on_purpose(record, compare, tmp_path):
    record(f"{OPENS}call(1), call(-2), call(0.3)", on=OLD)
    code, screen = compare(f"{OLD}:quantize=int8", f"{NEW}:quantize=int8")
    assert (code, f"A without quantize {EXACT}" in screen) == (0, True)
    runs = json.loads((tmp_path / "run/results.jsonl").read_text())["runs"]
    assert [run["precision"] for run in runs] == ["int8", "int8"]


def test_what_cannot_be_replayed_is_named_and_needs_the_proof(record, compare, tmp_path):
    script = """
        import numpy as np, onnxruntime
        options, bias = onnxruntime.SessionOptions(), np.ones(8, np.float32)
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_initializer("b1", kept := onnxruntime.OrtValue.ortvalue_from_numpy(bias))
        onnxruntime.InferenceSession("net.onnx", options).run(None, {"x": np.ones((1, 3, 24, 32), "f")})
    """
    assert "Not replayed: SessionOptions.add_initializer." in record(script, on=OLD).stderr
    assert case_file(tmp_path / "cases/net")["recording"]["not_replayed"] == ["SessionOptions.add_initializer"]
    for a in (OLD, "onnxruntime@1.20.1"):
        code, screen = compare(a, NEW)
        assert (code, screen[:11], "add_initializer" in screen) == (2, "Cannot tell", True)


def test_another_pair_of_releases_says_that_nothing_was_proved(record, compare):
    record(f"{OPENS}call(1)", on=OLD)
    code, screen = compare("onnxruntime@1.20.1", NEW)
    assert (code, f"it was recorded on {OLD}, which is not in this run" in screen) == (0, True)


def test_nothing_is_left_in_the_users_environment(record):
    folder = os.path.dirname(os.path.dirname(python_of(OLD)[0]))
    started = time.time()
    record(f"{OPENS}call(1)", on=OLD, env={"PYTHONDONTWRITEBYTECODE": ""})
    files = (os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names)
    assert [path for path in files if os.lstat(path).st_mtime > started] == []
