"""Work in the main process that never looks up does not outlive the time limit or SIGTERM."""

import contextlib
import json
import os
import signal
import subprocess
import sys

import pytest

from tests.runs.support import GOOD
from tests.toolchains.samples import eventually

COMMAND = """
import ctypes, pathlib, time
from sdkdiff._cli.app import main

def stuck(*_, **__):
    pathlib.Path("stuck").touch()
    {how}

def build_app(arguments, build=main.__globals__["build_app"]):
    from sdkdiff._cases import discover
    discover.load_location = stuck
    return build(arguments)

main.__globals__["build_app"] = build_app
main()
"""
IN_PYTHON = "while True: time.sleep(0.01)"
IN_A_LIBRARY = 'ctypes.PyDLL(None).system(b"exec sleep 40 2> /dev/null")'
"""It holds the interpreter, as ONNX's shape inference does."""


def ended(tmp_path, how, *words, send=None):
    command = [sys.executable, "-c", COMMAND.format(how=how), *map(str, words), "--out", "out"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True, process_group=0) as run:
        try:
            assert eventually((tmp_path / "stuck").exists)
            if send:
                send(run.pid, signal.SIGTERM)
            return run.wait(25), os.read(run.stderr.fileno(), 10_000).decode() if how == IN_A_LIBRARY else ""
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(run.pid, signal.SIGKILL)


STOPS = [((), os.kill), ((), os.killpg), (("--time-limit", "2"), None)]


@pytest.mark.parametrize(
    ("flags", "send"),
    [pytest.param(*STOPS[0], marks=pytest.mark.slow), *STOPS[1:]],
    ids=["SIGTERM", "SIGTERM to all", "time limit"],
)
def test_a_busy_thread_is_left_behind_and_the_report_is_written(tmp_path, models, flags, send):
    assert ended(tmp_path, IN_PYTHON, "compare", GOOD, GOOD, "--cases", models, *flags, send=send)[0] == 2
    assert json.loads((tmp_path / "out/run.json").read_text())["stopped"]


@pytest.mark.parametrize(("flags", "send"), STOPS[::2], ids=["SIGTERM", "time limit"])
def test_a_library_that_holds_the_interpreter_is_killed(tmp_path, models, flags, send):
    code, said = ended(tmp_path, IN_A_LIBRARY, "compare", GOOD, GOOD, "--cases", models, *flags, send=send)
    assert (code, "so it was killed" in said) == (2, True)


def test_the_time_limit_of_explain_covers_reading_the_case_and_spares_earlier_results(tmp_path, models):
    assert ended(tmp_path, IN_PYTHON, "explain", GOOD, GOOD, models / "abs.onnx", "--time-limit", "1")[0] == 2
    written = (tmp_path / "out/explain.json").read_text()
    assert "time limit of 1 s" in json.loads(written)["stopped"]
    assert ended(tmp_path, IN_PYTHON, "explain", GOOD, GOOD, models / "abs.onnx", "--time-limit", "0.5")[0] == 2
    assert (tmp_path / "out/explain.json").read_text() == written
