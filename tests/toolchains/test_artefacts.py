"""`compiled_by=` and `artefact=`: one release runs what another compiled."""

import numpy as np
import pytest

from sdkdiff._cases.discover import find_cases
from sdkdiff._core.cache import Cache
from sdkdiff._core.errors import UsageError
from sdkdiff._core.status import Status
from sdkdiff._toolchains.runner import Runner
from sdkdiff._toolchains.toolchain import parse_toolchain
from sdkdiff._worker.files import write_folder
from tests.helpers import check
from tests.toolchains.samples import conv_case, cores, relu_case

DRIVER = """
    import os
    def compile(job):
        release = job.settings["release"]
        if job.options.get("mode") == "refuse":
            job.refuse("no such layer")
        with open(os.path.join(job.artefact_folder, "net.bin"), "w") as file:
            file.write(release)
        with open(os.path.join(os.path.dirname(__file__), "compiles"), "a") as file:
            file.write(release)
        job.placement["y"] = ("NPU" + release, "")
        return job.artefact_folder

    def load(job, artefact):
        compiler = int(open(os.path.join(artefact, "net.bin")).read())
        return lambda sample: {"y": [compiler, int(job.settings["release"])]}
"""
PROFILE = """
    artefact = "net.bin"
    cacheable = true
    releases = ["1", "2", "3"]
    options.mode = {}
    when = [
        { versions = "==1", settings.release = "1" },
        { versions = "==2", settings.release = "2" },
        { versions = "==3", settings.release = "3" },
    ]
"""


def test_an_artefact_is_compiled_once_for_every_release_that_runs_it(own_sdk, tmp_path):
    name = own_sdk(DRIVER, PROFILE)
    with Runner(cache=Cache(tmp_path / "cache")) as runner:
        outcomes = [runner.run(parse_toolchain(f"{name}@{release}:compiled_by=1"), relu_case()) for release in "23"]
        assert [list(outcome.outputs[0]["y"]) for outcome in outcomes] == [[1, 2], [1, 3]]
        assert [cores(outcome) for outcome in outcomes] == [{"y": "NPU1"}] * 2
        assert (tmp_path / "compiles").read_text() == "1"
        runner.run(parse_toolchain(f"{name}@3:compiled_by=1"), relu_case(), fresh=True)
        assert (tmp_path / "compiles").read_text() == "11"
        failure = runner.run(parse_toolchain(f"{name}@3:compiled_by=1,mode=refuse"), relu_case()).failure
    assert (failure.status, failure.message) == (Status.UNSUPPORTED, f"{name}@1, which compiles it: no such layer")


def test_a_deployed_artefact_is_run_as_it_is_and_never_cached(runner, own_sdk, tmp_path):
    case = relu_case()
    toolchain = parse_toolchain(f"{own_sdk(DRIVER, PROFILE)}:artefact={tmp_path}/{{case}}.blob")
    failure = runner.run(toolchain, case).failure
    assert (failure.status, failure.transient) == (Status.BROKEN, True)
    assert f"{case.name}.blob: No such file" in failure.message
    (tmp_path / f"{case.name}.blob").write_text("7")
    assert list(runner.run(toolchain, case).outputs[0]["y"]) == [7, 3]
    assert (runner.identity(toolchain), toolchain.profile.takes_any_model) == (None, False)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("litert:compiled_by=2.1.0", "takes no compiled_by=, since it cannot run a model that was compiled elsewhere"),
        ("v9.1:compiled_by=8.6", "takes no compiled_by="),
        ("onnxruntime:compiled_by=1.20.7", "compiled_by=1.20.7: onnxruntime has no version '1.20.7'. Did you mean"),
        ("onnxruntime:compiled_by=1.20.1,artefact=x.onnx", "is compiled already"),
        ("onnxruntime:compiled_by=toolchains/openvino.toml", "it is another SDK"),
    ],
)
def test_what_cannot_be_done_is_refused(name, message):
    with pytest.raises(UsageError, match=message):
        parse_toolchain(name)


def test_the_compiler_gets_the_options_but_not_the_host():
    compiler = parse_toolchain("onnxruntime:python=mine,optimization=basic,compiled_by=1.20.1").compiler
    assert compiler.name == "onnxruntime@1.20.1:optimization=basic"


def test_an_old_optimisers_fault_travels_in_its_artefact(checker):
    (case,) = (ref.load() for ref in find_cases(["pad-avgpool-divisor"]))
    toolchain = parse_toolchain("onnxruntime@1.22.1:compiled_by=1.20.1")
    assert check(checker, parse_toolchain(toolchain.base), case).status is Status.PASS
    assert check(checker, toolchain, case).status is Status.MISMATCH
    assert check(checker, toolchain, conv_case()).status is Status.PASS


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "old", "file"),
    [
        ("openvino@2026.5.1:precision=float32", "2023.0.2", "model.xml"),
        ("qnn@2.4.0:precision=int8", "2.3.0", "model_ctx.onnx"),
    ],
)
def test_a_new_release_runs_an_old_ones_files(runner, tmp_path, name, old, file):
    case, compiled_by = conv_case(), parse_toolchain(f"{name},compiled_by={old}")
    write_folder(str(tmp_path), runner.compile(compiled_by, case).files)
    own = runner.run(parse_toolchain(name), case).outputs[0]["y"]
    for toolchain in (compiled_by, *(parse_toolchain(f"{name},artefact={at}") for at in (tmp_path, tmp_path / file))):
        np.testing.assert_allclose(runner.run(toolchain, case).outputs[0]["y"], own, atol=1e-5)
