"""What the NPU drivers are built on, without their SDKs: programs from conda-forge, and torch's placeholder."""

import io
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest

from sdkdiff._core.status import Status
from sdkdiff._toolchains.containers import _worker_archive
from sdkdiff._worker.drivers import _ovxlib
from tests.toolchains.samples import relu_case

NEEDS_A_PROGRAM = """
    name = "tiny"
    releases = ["1.16.0", "1.17.0"]
    install.packages = ["numpy"]
    install.size_mb = 60
    install.programs = [{ package = "zlib=1.3", variable = "TINY_ZLIB", folder = "include" }]
"""
FINDS_THE_PROGRAM = """
    import os

    def version(settings):
        assert os.path.exists(os.path.join(os.environ["TINY_ZLIB"], "zlib.h"))
        return ""

    def run(job):
        return []
"""
USES_TORCH = """
    import importlib, sys
    (package,) = [name[:-4] for name in sys.modules if name.endswith("worker.job")]
    no_torch = importlib.import_module(package + ".drivers._no_torch")
    no_torch.stand_in_for_torch()
    import torch.nn

    class Layer(torch.nn.Module):
        @torch.no_grad()
        def forward(self):
            return BODY

    def run(job):
        with no_torch.without_calling_torch(job):
            try:
                result = Layer().forward()
            except RuntimeError:
                result = 0
        return [{"y": result}]
"""


@pytest.fixture
def install(sdkdiff, tmp_path, own_sdk):
    own_sdk(FINDS_THE_PROGRAM, NEEDS_A_PROGRAM)
    home = {"SDKDIFF_HOME": str(tmp_path / "home")}
    return lambda *names, **variables: sdkdiff("toolchains", "install", *names, env=home | variables)


def test_a_program_that_cannot_be_had_gets_one_line_before_any_download(install, tmp_path):
    done = install("sdk.toml", PATH=str(tmp_path))
    assert done.stderr == (
        "sdkdiff: tiny@1.17.0 needs zlib=1.3. Put micromamba on PATH, and sdkdiff takes it from conda-forge; "
        "or install it yourself and set TINY_ZLIB.\n"
    )


def test_a_python_from_conda_forge_that_cannot_be_had_gets_one_line(install, own_sdk, tmp_path):
    own_sdk(FINDS_THE_PROGRAM, 'name = "tiny"\ninstall = { python = "==3.99.*", conda_forge_python = "3.99" }')
    assert "takes Python 3.99 from conda-forge" in install("sdk.toml", PATH=str(tmp_path)).stderr


@pytest.mark.slow
def test_the_users_own_copy_of_a_program_serves_without_micromamba(install, tmp_path):
    (tmp_path / "zlib.h").touch()
    assert install("sdk.toml", PATH=str(tmp_path), TINY_ZLIB=str(tmp_path)).returncode == 0


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("micromamba"), reason="micromamba is not on PATH")
def test_releases_share_a_program_and_each_says_its_size(install):
    done = install("sdk.toml@1.16.0", "sdk.toml@1.17.0")
    assert done.returncode == 0
    started = "\n".join(line for line in done.stderr.splitlines() if line.endswith(" ..."))  # The rest is progress.
    assert started.count("Installing zlib=1.3 from conda-forge") == 1
    assert started.count("(about 60 MB on disk)") == 2


def test_the_torch_placeholder_rearranges_positions(run, own_sdk):
    body = "torch.cat(torch.split(torch.arange(6).reshape([2, 3]), [2, 1], dim=1)[::-1], dim=1).reshape(-1).tolist()"
    outcome = run(own_sdk(USES_TORCH.replace("BODY", body)), relu_case())
    assert outcome.outputs[0]["y"].tolist() == [2, 0, 1, 5, 3, 4]


@pytest.mark.parametrize("body", ["torch.nn.functional.relu(1)", "torch.arange(2).sum()"])
def test_the_torch_placeholder_computes_nothing_even_if_the_sdk_goes_on(run, own_sdk, body):
    failure = run(own_sdk(USES_TORCH.replace("BODY", body)), relu_case()).failure
    assert failure.status is Status.BROKEN
    assert "installs no torch" in failure.message


@pytest.mark.parametrize(
    ("layers", "operators", "on_cpu"),
    [
        ("PoolingLayer2:SW, Max Pooling:TP", "AveragePool MaxPool", "AveragePool"),
        ("PoolingLayer2:TP, Max Pooling:SW", "AveragePool MaxPool", "MaxPool"),
        ("FullyConnectedReluLayer:SW, FullyConnectedReluLayer:TP", "Gemm Relu", "Gemm"),
        ("Softmax2Layer:SW", "Max Softmax", "Softmax"),
        ("com.vivantecorp.extension.cpu.reducemax_internal:SW", "Max ReduceMax", "ReduceMax"),
        ("ConvolutionReluPoolingLayer2:NN, NeverSeenLayer:SW", "Conv LSTM", "LSTM"),
        ("ConvolutionReluPoolingLayer2:NN, TensorTranspose:SW", "Conv Relu", ""),
    ],
)
def test_openvx_layers_on_the_cpu_are_traced_to_their_nodes(layers, operators, on_cpu):
    line = "layer_id: 0 layer name:{} operation[0]:unkown operation type target:VXNNE_OPERATION_TARGET_{}.\n"
    log = "".join(line.format(*layer.split(":")) for layer in layers.split(", "))
    nodes = [{"name": operator, "op_type": operator, "constant": False} for operator in operators.split()]
    assert _ovxlib.nodes_on_the_cpu(nodes, log) == on_cpu.split()


def test_a_container_is_sent_the_simulators_main_program():
    with zipfile.ZipFile(io.BytesIO(_worker_archive())) as archive:
        assert archive.read("drivers/_ovxlib_main.c") == Path(_ovxlib._MAIN).read_bytes()


def test_the_simulator_is_unpacked_elsewhere_if_the_environment_cannot_be_written(tmp_path, monkeypatch):
    with tarfile.open(tmp_path / "vsi_sdk.tar.gz", "w:gz") as archive:
        archive.addfile(tarfile.TarInfo("vsi_sdk/prebuilt-sdk/x86_64_linux/VERSION"))
    monkeypatch.setattr("sys.prefix", str(tmp_path / "absent"))  # Root can write to any folder that exists.
    folder = Path(_ovxlib.simulator_folder(str(tmp_path), scratch=str(tmp_path)))
    assert (folder.parent, (folder / "VERSION").exists()) == (tmp_path, True)
