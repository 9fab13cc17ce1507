"""`sdkdiff toolchains`, and building environments: interrupted, at the same time, and with no network."""

import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from sdkdiff._toolchains import catalogue
from tests.toolchains.samples import eventually

# A small real package stands for an SDK. Each time that it is started, it leaves a line, and waits while told to.
DRIVER = """
    import os, time, six

    def version(settings):
        with open("starts", "a") as file:
            print(os.getpid(), file=file)
        while os.path.exists("hold"):
            time.sleep(0.02)
        return six.__version__

    def run(job):
        return []
"""
PROFILE = """
    name = "tiny"
    releases = ["1.16.0", "1.17.0"]
    install.packages = ["numpy", "six=={version}"]
"""


@pytest.fixture
def home(tmp_path, monkeypatch, own_sdk):
    own_sdk(DRIVER, PROFILE)
    monkeypatch.setenv("SDKDIFF_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


def installed(sdkdiff):
    return sdkdiff("toolchains", "sdk.toml").stdout.partition("installed")[2].splitlines()[0].strip()


def test_the_listing_says_what_is_emulated_and_what_never_met_its_sdk(sdkdiff):
    entries = {block.split()[0]: " ".join(block.split()) for block in sdkdiff("toolchains").stdout.split("\n\n")}
    assert set(catalogue.names()) <= set(entries)
    assert "tidl-like (emulated)" in entries["tidl-like"]
    assert "qnn (real)" in entries["qnn"]
    assert "2.3.0, 2.4.0" in entries["qnn"]
    assert all("has not been run against the vendor's SDK" in entries[name] for name in ("tidl", "snpe"))


def test_one_toolchain_is_explained(sdkdiff):
    assert "precision=int8|int16|w8a16|w4a16|w4a8|float16  (default int8)" in sdkdiff("toolchains", "qnn").stdout
    assert "Did you mean qnn?" in sdkdiff("toolchains", "qnm").stderr


@pytest.mark.slow
def test_two_installs_at_once_then_removal(sdkdiff, home):
    with ThreadPoolExecutor() as threads:
        both = list(threads.map(lambda _: sdkdiff("toolchains", "install", "sdk.toml@1.16.0"), range(2)))
    assert [done.stdout for done in both] == ["sdk.toml@1.16.0 is ready: version 1.16.0.\n"] * 2
    assert len((home.parent / "starts").read_text().split()) == 3, "one start proves the install, and one each uses it"
    assert installed(sdkdiff) == "1.16.0"
    assert "is not installed" in sdkdiff("toolchains", "remove", "sdk.toml@1.17.0").stdout
    assert "Removed" in sdkdiff("toolchains", "remove", "sdk.toml").stdout
    assert not [path for path in (home / "envs").iterdir() if path.is_dir()]


@pytest.mark.slow
def test_a_killed_install_is_not_taken_for_a_finished_one(sdkdiff, home, tmp_path):
    (tmp_path / "hold").touch()
    with subprocess.Popen([sys.executable, "-m", "sdkdiff", "toolchains", "install", "sdk.toml"], cwd=tmp_path) as main:
        try:
            assert eventually((tmp_path / "starts").exists)
        finally:
            main.kill()
            (tmp_path / "hold").unlink()
    assert installed(sdkdiff).startswith("none yet")
    (package,) = home.glob("envs/*/lib/*/site-packages/six.py")
    package.unlink()
    assert sdkdiff("toolchains", "install", "sdk.toml").returncode == 0
    assert installed(sdkdiff) == "1.17.0"


@pytest.mark.slow
def test_only_installing_needs_the_network(sdkdiff, home):
    assert sdkdiff("toolchains", "install", "sdk.toml@1.17.0").returncode == 0
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        index = f"http://127.0.0.1:{closed_port.getsockname()[1]}/simple"
        offline = {"UV_DEFAULT_INDEX": index, "UV_INDEX_URL": index, "UV_NO_CACHE": "1", "UV_HTTP_RETRIES": "0"}
        done = sdkdiff("toolchains", "install", "sdk.toml@1.17.0", "sdk.toml@1.16.0", env={**offline, "NO_PROXY": "*"})
    assert (done.returncode, done.stdout) == (2, "sdk.toml@1.17.0 is ready: version 1.17.0.\n")
    assert done.stderr.splitlines()[-1].startswith("sdkdiff: cannot install tiny@1.16.0: ")
    assert done.stderr.endswith("Check the network; only installing needs it.\n")


def test_a_python_that_cannot_be_had_gets_one_line(sdkdiff, home, own_sdk):
    own_sdk(DRIVER, f'{PROFILE}\n    install.python = "==3.99.*"')
    done = sdkdiff("toolchains", "install", "sdk.toml", env={"UV_PYTHON_DOWNLOADS": "never"})
    assert "tiny@1.17.0 needs Python ==3.99.*, which uv could neither find nor download" in done.stderr


def test_remove_wants_to_be_told_what(sdkdiff, home):
    assert sdkdiff("toolchains", "remove").returncode == 2
    assert sdkdiff("toolchains", "remove", "--all").stdout == "Nothing is installed.\n"
