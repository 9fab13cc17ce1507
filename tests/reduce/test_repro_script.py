"""A bundle's repro.py runs the driver that met the fault, and exits with 1 only when that fault shows."""

import ast
import subprocess
import sys
import zipfile
from pathlib import PurePath

import numpy as np
import pytest

from sdkdiff._bundle.consent import Consent
from sdkdiff._bundle.shipped_driver import _sources
from sdkdiff._cases.case import Case
from sdkdiff._cases.discover import find_cases
from sdkdiff._toolchains.hosts import WORKER_DIR
from sdkdiff._toolchains.launch import worker_spec
from sdkdiff._toolchains.toolchain import parse_toolchain
from tests.helpers import case_of, model_from_text, normal
from tests.reduce.bundles import bundled, members

GOOD, BAD = "onnxruntime@1.22.1", "onnxruntime@1.20.1"
REAL_VALUES = Consent(values=True)


def corpus_case(name):
    (ref,) = find_cases([name])
    return ref.load()


def unpacked(path):
    with zipfile.ZipFile(path) as archive:
        archive.extractall(folder := path.with_suffix(""))
    return folder


def repro(folder, name, *flags, arguments=()):
    python = worker_spec(parse_toolchain(name)).host.python if name else sys.executable
    command = [python, "-I", *flags, folder / "repro.py", *arguments]
    return subprocess.run(command, cwd="/", capture_output=True).returncode


def with_driver_ending(folder, code):
    """The bundle's driver now stands for an SDK that does something else."""
    source = (WORKER_DIR / "drivers/onnxruntime.py").read_text()
    (folder / "driver/drivers/onnxruntime.py").write_text(f"{source}\nimport os\n{code}\n")
    return folder


@pytest.fixture(scope="module")
def bundle(checker, tmp_path_factory):
    path = tmp_path_factory.mktemp("bundle") / "wrong.zip"
    return bundled(checker, [GOOD, BAD], corpus_case("pad-avgpool-divisor"), path, REAL_VALUES, whole=True)


def test_it_tells_the_releases_apart_with_the_drivers_own_code(bundle):
    assert members(bundle)["driver/drivers/onnxruntime.py"] == (WORKER_DIR / "drivers/onnxruntime.py").read_bytes()
    assert [repro(unpacked(bundle), name) for name in (BAD, GOOD)] == [1, 0]


@pytest.mark.parametrize(
    "instead",
    [
        "import absent_sdk",
        "os.abort()",
        "def compile(job): os.abort()",
        "def compile(job): os._exit(1)",
        "def compile(job): raise RuntimeError('no licence')",
        "def load(job, artefact): return lambda sample: {}",
    ],
)
def test_another_failure_is_not_the_fault(bundle, instead):
    assert repro(with_driver_ending(unpacked(bundle), instead), BAD) == 2


def test_nor_is_a_missing_numpy_or_file(bundle):
    folder = unpacked(bundle)
    assert repro(folder, BAD, "-S") == 2
    (folder / "expected/0.npz").unlink()
    assert repro(folder, BAD) == 2


@pytest.mark.slow
def test_a_file_of_another_size_is_not_the_fault(checker, tmp_path):
    sides = ["v8.6:tensor_bits=16,add_data_convert_ops=0", "v9.1:tensor_bits=16,add_data_convert_ops=0"]
    folder = unpacked(
        bundled(checker, sides, corpus_case("t1-add-conv-relu"), tmp_path / "t1.zip", REAL_VALUES, whole=True)
    )
    (tmp_path / "short.raw").write_bytes(bytes(12))
    given = [folder / "actual/0.npz", folder / "expected/0.npz", tmp_path / "short.raw"]
    assert [repro(folder, None, arguments=[file]) for file in given] == [1, 0, 2]


@pytest.mark.slow
def test_it_runs_the_artefact_that_another_release_compiled(checker, tmp_path):
    sides = [GOOD, f"{GOOD}:compiled_by=1.20.1"]
    path = bundled(checker, sides, corpus_case("pad-avgpool-divisor"), tmp_path / "old.zip", REAL_VALUES, whole=True)
    assert "artefact/model.onnx" in members(path)
    assert repro(unpacked(path), GOOD) == 1


@pytest.mark.slow
def test_it_survives_a_crash(checker, tmp_path):
    text = """g (float16[n, 1, 6] x) => (float[?, ?, ?] y) {
        t = Transpose <perm = [1, 0, 2]> (x) c = Cast <to = 1> (t) y = MatMul (c, w) }"""
    case = Case("toy", model_from_text(text, w=normal(6, 4)), ({"x": normal(2, 1, 6).astype(np.float16)},))
    sides = ["onnxruntime@1.16.3", "onnxruntime@1.22.1"]
    path = bundled(checker, sides, case, tmp_path / "crash.zip")
    assert b"SIGSEGV" in members(path)["REPORT.md"]
    assert [repro(unpacked(path), name) for name in sides] == [0, 1]
    assert repro(with_driver_ending(unpacked(path), "def compile(job): os.kill(os.getpid(), 9)"), sides[1]) == 2


@pytest.mark.slow
def test_it_runs_openvino(checker, tmp_path):
    text = """g (float[1, 2, 5, 5] x) => (float[?, ?, ?, ?] y) {
        y = AveragePool <ceil_mode = 1, kernel_shape = [2, 2], pads = [1, 1, 1, 1], strides = [2, 2]> (x) }"""
    path = bundled(
        checker, ["openvino@2025.4.1:precision=float32"], case_of(model_from_text(text, opset=17)), tmp_path / "ov.zip"
    )
    assert [repro(unpacked(path), f"openvino@{version}") for version in ("2025.4.1", "2026.5.1")] == [1, 0]


@pytest.mark.parametrize("driver", sorted(path.stem for path in (WORKER_DIR / "drivers").glob("[!_]*.py")))
@pytest.mark.parametrize("loop", ["steps.py", "sequences.py"])
def test_every_relative_import_of_a_shipped_driver_is_shipped(driver, loop):
    files = _sources(driver, loop)
    for name, content in files.items():
        nodes = ast.walk(ast.parse(content)) if name.endswith(".py") else ()
        for node in (node for node in nodes if isinstance(node, ast.ImportFrom) and node.level):
            folder = PurePath(name).parents[node.level - 1]
            modules = [node.module.replace(".", "/")] if node.module else [alias.name for alias in node.names]
            assert all(f"{folder}/{each}.py" in files or f"{folder}/{each}/__init__.py" in files for each in modules)
