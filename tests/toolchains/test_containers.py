"""Workers in real containers. `.ci/start-docker` starts an engine for these and names a base image."""

import contextlib
import csv
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import docker
import numpy as np
import pytest
from uv import find_uv_bin

from sdkdiff._core.digest import digest
from sdkdiff._core.errors import SetupError
from sdkdiff._core.status import Status
from sdkdiff._toolchains.containers import LABEL
from sdkdiff._toolchains.toolchain import parse_toolchain
from tests.helpers import model_from_text, save_model
from tests.toolchains.samples import ROOT, STAND_INS, conv_case, eventually, relu_case, started_sdkdiff

RELEASE = "1.20.1"
UNRULY = STAND_INS / "unruly.toml"
PROBE = """
    import json, os

    def writable(folder):
        try:
            open(os.path.join(folder, "probe"), "w").close()
        except OSError:
            return False
        return True

    def run(job):
        shared = job.options["mounts"][0]
        job.facts.append(json.dumps({
            "user": [os.getuid(), os.getgid()],
            "routes": open("/proc/net/route").readlines()[1:],
            "mounted": os.listdir(shared),
            "writable": [writable(folder) for folder in ("/", shared, job.folder)],
        }))
        return []
"""


@pytest.fixture(scope="module")
def engine():
    if not (os.environ.get("DOCKER_HOST") and os.environ.get("SDKDIFF_TEST_BASE_IMAGE")):
        pytest.skip('no Docker engine was started for the tests: eval "$(.ci/start-docker)"')
    with contextlib.closing(docker.from_env()) as client:
        yield client


@pytest.fixture(scope="module")
def image(engine, tmp_path_factory):
    """Built by the shipped Dockerfile, from wheels, since the engine has no network."""
    base, dockerfile = os.environ["SDKDIFF_TEST_BASE_IMAGE"], ROOT / "toolchains" / "Dockerfile"
    tag = f"sdkdiff-test-onnxruntime:{digest(dockerfile.read_bytes(), RELEASE, engine.images.get(base).id)[:12]}"
    if not engine.images.list(tag):
        folder = tmp_path_factory.mktemp("wheels")
        shutil.copy(dockerfile, folder)
        ask = ["python3", "-c", "import sys; print('%d.%d' % sys.version_info[:2])"]
        python = engine.containers.run(base, ask, network_mode="none", remove=True).decode().strip()
        pip = [find_uv_bin(), "tool", "run", "pip", "download", "-q", "--no-deps", "--python-version", python]
        subprocess.run([*pip, "-d", folder, f"onnxruntime=={RELEASE}", "numpy", "packaging"], check=True)
        arguments = {"BASE": base, "SDK": f"onnxruntime=={RELEASE}"}
        engine.images.build(path=str(folder), tag=tag, buildargs=arguments, network_mode="none", forcerm=True)
    return tag


def containers_of(engine, pid):
    return engine.api.containers(all=True, filters={"label": f"{LABEL}={pid}"})


def test_a_comparison_runs_inside_a_container(sdkdiff, image, tmp_path):
    """The release inside merges a Pad into the MaxPool after it, which loses the padding's zeros."""
    sides = ("onnxruntime@1.16.3", f"onnxruntime@{RELEASE}:image={image}")
    graph = """g (float[1,2,4,4] x) => (float[1,2,H,W] y) <int64[8] pads = {0,0,1,1,0,0,1,1}> {
        below = Sub (x, ten)  padded = Pad (below, pads)  y = MaxPool <kernel_shape = [3,3]> (padded)
    }"""
    save_model(model_from_text(graph, ten=np.float32(10)), tmp_path / "cases" / "pad-pool.onnx")
    save_model(conv_case().model, tmp_path / "cases" / "conv.onnx")
    sdkdiff("compare", *sides, "--cases", "cases", "--out", "out")
    with open(tmp_path / "out" / "changes.csv", encoding="utf-8-sig") as file:
        assert {row["case"]: row["status_b"] for row in csv.DictReader(file)} == {
            "conv": "pass",
            "pad-pool": "mismatch",
        }


def test_it_has_no_network_and_writes_nothing_of_the_users(runner, engine, image, own_sdk, tmp_path):
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared" / "tool").touch()
    toolchain = parse_toolchain(f"{own_sdk(PROBE)}:image={image},mounts={tmp_path / 'shared'},memory_mb=300")
    assert json.loads(runner.run(toolchain, relu_case()).facts[0]) == {
        "user": [os.getuid(), os.getgid()],
        "routes": [],
        "mounted": ["tool"],
        "writable": [False, False, True],
    }
    (container,) = containers_of(engine, os.getpid())
    limits = engine.api.inspect_container(container["Id"])["HostConfig"]
    assert limits["NetworkMode"] == "none"
    assert limits["Memory"] == (812 << 20 if engine.info()["MemoryLimit"] else 0)
    runner.close()
    assert containers_of(engine, os.getpid()) == []


@pytest.mark.parametrize(
    ("fault", "status", "message"),
    [
        ("segfault", Status.CRASH, "died of SIGSEGV"),
        ("eat_memory", Status.CRASH, "over 200 MB"),
        ("endless_flood", Status.TIMEOUT, "no answer"),
    ],
)
def test_faults_inside_are_reported_and_the_container_goes(runner, engine, image, fault, status, message):
    toolchain = parse_toolchain(f"{UNRULY}:image={image},fault={fault},memory_mb=200")
    outcome = runner.run(toolchain, relu_case(), timeout=2 if status is Status.TIMEOUT else None)
    assert outcome.failure.status is status
    assert message in outcome.failure.message
    assert "about to misbehave" in outcome.log
    assert eventually(lambda: not containers_of(engine, os.getpid()))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
def test_ending_sdkdiff_leaves_no_container(engine, image, tmp_path, number):
    def is_stuck_in_the_sdk():
        running = [found["Id"] for found in containers_of(engine, command) if found["State"] == "running"]
        return running and "sleep 600" in str(engine.api.top(running[0]))

    with started_sdkdiff(f"{UNRULY}:image={image},fault=children+hang", tmp_path, then_send=number) as main:
        children = Path(f"/proc/{main.pid}/task/{main.pid}/children")
        assert eventually(children.read_text)
        command = int(children.read_text())
        assert eventually(is_stuck_in_the_sdk)
    assert eventually(lambda: not containers_of(engine, command))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("onnxruntime:image=absent", "Docker has no image 'absent': pull or build it first."),
        ("onnxruntime:image={image},python=python2", "Name the image's interpreter with python=."),
        ("openvino:image={image}", "No module named 'openvino'"),
        ("onnxruntime@1.22.1:image={image}", "holds version 1.20.1, not 1.22.1"),
    ],
)
def test_a_wrong_image_gets_one_line(runner, engine, image, name, message):
    with pytest.raises(SetupError) as raised:
        runner.prepare(parse_toolchain(name.format(image=image)))
    assert message in str(raised.value)
    runner.close()
    assert eventually(lambda: not containers_of(engine, os.getpid()))


def test_no_engine_gets_one_line(sdkdiff, tmp_path):
    address = f"unix://{tmp_path}/docker.sock"
    done = sdkdiff("toolchains", "install", "onnxruntime:image=any", env={"DOCKER_HOST": address})
    assert done.returncode == 2
    assert done.stderr == (
        f"sdkdiff: image= needs a Docker engine, and none answers at {address}. Start one or set DOCKER_HOST.\n"
    )
