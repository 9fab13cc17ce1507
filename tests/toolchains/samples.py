"""Cases and checks that the tests of several toolchains share."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from sdkdiff._graph.model import Model
from tests.helpers import case_of, model_from_text, normal, save_model

ROOT = Path(__file__).parents[2]
STAND_INS = Path(__file__).with_name("stand_ins")


def relu_case(**fields):
    return case_of(model_from_text("g (float[2,3] x) => (float[2,3] y) { y = Relu(x) }"), **fields)


def conv_case(**fields):
    """Accelerators take the Conv and the Relu, and leave the unnamed Shrink to the host."""
    graph = """g (float[1,3,6,5] x) => (float[1,4,6,5] y) {
        [conv] c = Conv <pads = [1,1,1,1]> (x, w, b)
        [relu] r = Relu (c)
        y = Shrink <lambd = 0.0> (r)
    }"""
    return case_of(model_from_text(graph, w=normal(4, 3, 3, 3, scale=0.2), b=normal(4, seed=1)), **fields)


def unknown_operator_case():
    model = model_from_text("g (float[2,3] x) => (float[2,3] y) { y = acme.Twist(x) }").copy()
    model.opset_import.add(domain="acme", version=1)
    return case_of(Model.from_proto(model))


def cores(outcome):
    return {label: place.core for label, place in outcome.placement.items()}


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def eventually(condition):
    """Waits for something that another process does. The limit only keeps a failing test from hanging."""
    deadline = time.monotonic() + 120
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return result


@contextlib.contextmanager
def started_sdkdiff(toolchain, folder, *, then_send):
    """sdkdiff, running one case with `folder` for its temporary files. It gets the signal when the block ends."""
    model = save_model(relu_case().model, folder / "relu.onnx")
    with subprocess.Popen(
        [sys.executable, "-m", "sdkdiff", "matrix", toolchain, "--cases", model],
        cwd=folder,
        env={**os.environ, "TMPDIR": str(folder)},
        stderr=subprocess.PIPE,
        # A shell's background jobs ignore Ctrl-C, and so would their children.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as main:
        try:
            yield main
        finally:
            main.send_signal(then_send)
        assert b"Traceback" not in main.stderr.read()


def write_program(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def logged(outcome, word):
    """The JSON that a stand-in printed last after `word`."""
    return json.loads([line for line in outcome.log.splitlines() if line.startswith(word)][-1].removeprefix(word))
