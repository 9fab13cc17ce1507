"""A cached result never outlives what it depends on."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from sdkdiff._core.cache import Cache
from sdkdiff._core.errors import UsageError
from sdkdiff._toolchains import packages
from sdkdiff._toolchains import runner as runner_module
from sdkdiff._toolchains.runner import Runner
from sdkdiff._toolchains.toolchain import parse_toolchain
from tests.toolchains.samples import relu_case, write_program


def identity(name):
    with Runner() as runner:
        return runner.identity(parse_toolchain(name))


def test_what_sdkdiff_cannot_fully_know_is_not_cached(own_sdk):
    names = [
        f"onnxruntime:python={sys.executable}",
        "onnxruntime:image=sdk,mounts=/opt",
        "litert:delegate=libvx_delegate.so",
        "onnxruntime:provider=QNN,provider_options=backend_path=/opt/libQnnHtp.so.2",
        "command:run=true",
        own_sdk("run = None", 'extends = "onnxruntime@1.22.1"'),
    ]
    assert [identity(name) for name in names] == [None] * len(names)


@pytest.mark.slow
def test_a_profile_that_asks_for_the_cache_is_keyed_by_all_that_can_be_seen(own_sdk, tmp_path, monkeypatch):
    library = shutil.copy(np.random.mtrand.__file__, tmp_path / "libsdk.so")
    for file in ("sdk.py", "gain.txt", "tools/table"):
        write_program(tmp_path / file, "")
    python = write_program(tmp_path / "python", f'echo "a banner"; PYTHONPATH={tmp_path} exec {sys.executable} "$@"')
    profile = 'cacheable = true\noptions = { config = { type = "path" }, tools = { type = "path" } }'
    name = own_sdk(f"import ctypes, sdk; ctypes.CDLL({str(library)!r}); run = None", profile)
    name += f":python={python},config={tmp_path}/gain.txt,tools={tmp_path}/tools"
    seen = [identity(name)]
    monkeypatch.setenv("GITHUB_RUN_ID", "2")
    assert identity(name) == seen[0]
    for change in (
        lambda: os.utime(library, (0, 0)),
        lambda: (tmp_path / "sdk.py").write_text("gain = 2"),
        lambda: (tmp_path / "gain.txt").write_text("2"),
        lambda: (tmp_path / "tools" / "table").write_text("2"),
        lambda: monkeypatch.setenv("MYSDK_GAIN", "2"),
    ):
        change()
        seen.append(identity(name))
    assert len({*seen, None}) == len(seen) + 1


def test_a_versioned_script_is_keyed_by_its_text(tmp_path):
    name = f"command:run=sh {write_program(tmp_path / 'board.sh', 'exit 0')} --fast,version=1"
    before = identity(name)
    write_program(tmp_path / "board.sh", "exit 1")
    assert identity(name) not in (before, None)


def test_an_installed_sdk_is_keyed_by_the_variables_that_it_reads(monkeypatch):
    before = identity("onnxruntime@1.22.1")
    monkeypatch.setenv("SOME_BUILD_NUMBER", "2")
    assert identity("onnxruntime@1.22.1") == before
    monkeypatch.setenv("ORT_DISABLE_FLASH_ATTENTION", "1")
    assert identity("onnxruntime@1.22.1") not in (before, None)


def test_an_installed_sdk_is_started_only_when_needed_or_when_a_library_of_its_has_changed(tmp_path, monkeypatch):
    toolchain, started, start = parse_toolchain("onnxruntime@1.22.1"), [], runner_module.start_worker
    monkeypatch.setattr(runner_module, "start_worker", lambda *arguments: started.append(1) or start(*arguments))
    maps = Path("/proc/self/maps").read_text().split()
    library = shutil.copy(next(word for word in maps if "/libm.so" in word), tmp_path)
    monkeypatch.setenv("LD_PRELOAD", library)

    def starts(work):
        started.clear()
        with Runner(cache=Cache(tmp_path / "cache")) as runner:
            assert runner.prepare(toolchain) == "1.22.1"
            assert not work or runner.run(toolchain, relu_case()).outputs
        return len(started)

    assert [starts(work=False), starts(work=False), starts(work=True)] == [1, 0, 1]
    os.utime(library, (1, 1))
    assert [starts(work=False), starts(work=False)] == [1, 0]


@pytest.fixture
def package(tmp_path, monkeypatch):
    """As pip would install it. Its `__init__` fails, as one that imports an SDK would in the main process."""
    files = {
        "acme_sdkdiff-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: acme-sdkdiff\nVersion: 1.0\n",
        "acme_sdkdiff-1.0.dist-info/entry_points.txt": "[sdkdiff.toolchains]\nacme = acme_sdkdiff\nlost = absent\n",
        "acme_sdkdiff/__init__.py": "import acme",
        "acme_sdkdiff/acme.toml": 'extends = "onnxruntime@1.22.1"\ndriver = "driver.py"',
        "acme_sdkdiff/driver.py": "from .gain import GAIN\ndef load(job, artefact): return lambda sample: {'y': GAIN}",
        "acme_sdkdiff/gain.py": "GAIN = 1",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    packages._entry_points.cache_clear()
    yield tmp_path / "acme_sdkdiff"
    packages._entry_points.cache_clear()


@pytest.mark.slow
def test_a_driver_from_another_package_runs_by_name_and_is_keyed_by_its_code(package):
    results = []
    for gain in (1, 1, 2):
        (package / "gain.py").write_text(f"GAIN = {gain}")
        with Runner() as runner:
            toolchain = parse_toolchain("acme")
            assert runner.run(toolchain, relu_case()).outputs[0]["y"] == gain
            results.append(runner.identity(toolchain))
    assert None is not results[0] == results[1] != results[2]


def test_a_packaged_toolchain_is_named_like_a_shipped_one(package, tmp_path):
    assert parse_toolchain("acme").at_version("1.20.1").name == "acme@1.20.1"
    (tmp_path / "mine.toml").write_text('extends = "acme@1.20.1"')
    assert parse_toolchain(str(tmp_path / "mine.toml")).version == "1.20.1"
    with pytest.raises(UsageError, match="Did you mean acme"):
        parse_toolchain("acmee")
    with pytest.raises(UsageError, match=r"acme-sdkdiff provides the toolchain lost, but absent is not a package"):
        parse_toolchain("lost")
