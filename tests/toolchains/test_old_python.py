"""The worker on Python 3.6 with onnxruntime 1.7.0, the pair that TIDL 8.6 ships."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from filelock import FileLock

from sdkdiff._core.paths import home_dir
from sdkdiff._core.status import Status
from sdkdiff._graph.model import Model
from sdkdiff._toolchains.hosts import WORKER_DIR
from sdkdiff._toolchains.toolchain import parse_toolchain
from tests.helpers import case_of, check
from tests.toolchains.samples import STAND_INS, conv_case, relu_case

_IMPORT_DRIVERS = """
import importlib, sys, types
sys.path.insert(0, sys.argv[1])
for sdk in ("openvino", "onnxruntime_qnn", "ai_edge_litert"):
    sys.modules[sdk] = types.SimpleNamespace(interpreter=None, Core=None)
for driver in ("command", "litert", "onnxruntime", "openvino", "qnn", "snpe", "tidl", "_tidl_phase"):
    importlib.import_module("_worker.drivers." + driver)
"""


def _find_python_3_6():
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    for python in filter(None, [*pyenv.glob("versions/3.6.*/bin/python"), shutil.which("python3.6")]):
        if subprocess.run([python, "-V"], capture_output=True, check=False).returncode == 0:
            return python
    pytest.skip("no Python 3.6 is on PATH or in pyenv")


@pytest.fixture(scope="module")
def old_python():
    """Built with pip, since uv does not support Python 3.6."""
    base, folder = _find_python_3_6(), home_dir() / "envs" / "test-python3.6"
    with FileLock(f"{folder}.lock"):
        if not (folder / "ready").exists():
            subprocess.run([base, "-m", "venv", "--clear", folder], check=True)
            for packages in (["pip==21.3.1"], ["onnxruntime==1.7.0", "protobuf<3.20"]):
                subprocess.run([folder / "bin" / "python", "-m", "pip", "install", "-q", *packages], check=True)
            (folder / "ready").touch()
    return folder / "bin" / "python"


def test_onnxruntime_1_7_is_judged(checker, old_python):
    toolchain = parse_toolchain(f"onnxruntime:python={old_python}")
    proto = conv_case().model.copy()
    proto.ir_version = 7
    checked = check(checker, toolchain, case_of(Model.from_proto(proto)))
    assert (checked.status, checked.outcome.sdk_version) == (Status.PASS, "1.7.0")
    assert check(checker, toolchain, conv_case()).status is Status.UNSUPPORTED


def test_a_script_is_recorded_in_it(sdkdiff, old_python, tmp_path):
    proto = conv_case().model.copy()
    proto.ir_version = 7
    (tmp_path / "net.onnx").write_bytes(proto.SerializeToString())
    feed = f"{{'x': numpy.ones({conv_case().inputs[0]['x'].shape}, 'f')}}"
    script = f"import numpy, onnxruntime; onnxruntime.InferenceSession('net.onnx').run(None, {feed})"
    said = sdkdiff("record", "--out", "cases", "--", old_python, "-c", script).stderr
    assert f"Next: sdkdiff compare onnxruntime:python={old_python} " in said
    done = sdkdiff("compare", f"onnxruntime:python={old_python}", "onnxruntime", "--cases", "cases")
    assert (done.returncode, "A gives what your own run got, bit for bit" in done.stdout) == (0, True)


def test_a_crash_is_reported_from_it(run, old_python):
    failure = run(f"{STAND_INS / 'unruly.toml'}:python={old_python},fault=segfault", relu_case()).failure
    assert failure.message == "died of SIGSEGV"


def test_the_drivers_of_sdks_that_boards_and_old_hosts_have_import_in_it(old_python, tmp_path):
    (tmp_path / "_worker").symlink_to(WORKER_DIR)
    subprocess.run([old_python, "-B", "-c", _IMPORT_DRIVERS, tmp_path], check=True)
