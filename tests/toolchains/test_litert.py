"""Real LiteRT releases, answering in the terms of the ONNX model."""

import shutil
import subprocess

import numpy as np
import pytest

from sdkdiff._core.numerics import Precision
from sdkdiff._core.status import Status
from sdkdiff._toolchains.toolchain import parse_toolchain
from tests.helpers import case_of, check, model_from_text, normal
from tests.toolchains.samples import cores, relu_case
from tests.toolchains.tflite_models import conv_tflite

CHANNELS_FIRST = "y = Conv (x, w, b)"
CHANNELS_LAST = "t = Transpose <perm = [0,3,1,2]> (x)  c = Conv (t, w, b)  y = Transpose <perm = [0,2,3,1]> (c)"


def twin_case(body, shape, size, steps=None):
    """The same 1x1 convolution of four channels, as ONNX and as TFLite."""
    weights, bias = normal(4, 4, 1, 1, scale=0.3), normal(4, seed=1, scale=0.1)
    model = model_from_text(f"g (float[{shape}] x) => (float[{shape}] y) {{ {body} }}", w=weights, b=bias)
    return case_of(model, tflite=conv_tflite(weights, bias, *size, steps=steps))


@pytest.mark.parametrize("name", ["litert@1.0.1", "litert", "litert:kernels=reference"])
@pytest.mark.parametrize(
    ("body", "shape", "size"),
    [
        (CHANNELS_FIRST, "1,4,6,5", (6, 5)),
        (CHANNELS_LAST, "1,6,5,4", (6, 5)),
        (CHANNELS_FIRST, "1,4,4,4", (4, 4)),
        (CHANNELS_LAST, "1,4,4,4", (4, 4)),
    ],
    ids=["nchw", "nhwc", "nchw-cube", "nhwc-cube"],
)
def test_layouts_are_matched_even_where_shapes_do_not_tell(checker, name, body, shape, size):
    assert check(checker, parse_toolchain(name), twin_case(body, shape, size)).status is Status.PASS


def test_quantised_inputs_and_outputs_are_converted(run, checker):
    case = twin_case(CHANNELS_FIRST, "1,4,6,5", (6, 5), steps=(1 / 32, 1 / 128, 1 / 32))
    outcome = run("litert", case)
    assert outcome.numerics.precision is Precision.INT8
    np.testing.assert_allclose(
        outcome.outputs[0]["y"], checker.reference.outputs(case)[0]["y"], atol=2 / 32, strict=True
    )


def test_a_tflite_that_is_another_network_is_the_cases_fault(run):
    failure = run("litert", twin_case(CHANNELS_FIRST, "1,4,6,5", (7, 7))).failure
    assert (failure.status, failure.message) == (
        Status.BROKEN,
        "input x is [1, 4, 6, 5] and the .tflite model takes [1, 7, 7, 4]",
    )
    assert run("litert", relu_case(tflite=b"version https://git-lfs")).failure.status is Status.BROKEN


def test_options_of_the_conversion_are_named_where_nothing_is_converted(run):
    notes = run("litert:precision=int8", twin_case(CHANNELS_FIRST, "1,4,6,5", (6, 5))).notes
    assert notes == ("Not used: precision, since the case has its own .tflite file",)


DECLINING_DELEGATE = """
    static int prepare(void *context, void *self) { return 0; }
    static void *delegate[8] = {0, prepare};
    void *tflite_plugin_create_delegate() { return delegate; }
    void tflite_plugin_destroy_delegate(void *self) {}
"""


def library_of(source, folder):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    library = folder / "libdelegate.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=source.encode(), check=True)
    return library


@pytest.mark.parametrize(
    "source", ["int unrelated;", DECLINING_DELEGATE.replace("return delegate", "return 0")], ids=["none", "no-device"]
)
def test_a_delegate_that_does_not_start_is_a_fault_of_the_set_up(run, tmp_path, source):
    case = twin_case(CHANNELS_FIRST, "1,4,6,5", (6, 5))
    failure = run(f"litert:delegate={library_of(source, tmp_path)}", case).failure
    assert (failure.status, failure.message.startswith("cannot load the delegate")) == (Status.BROKEN, True)


@pytest.mark.parametrize("name", ["litert@1.0.1", "litert"])
def test_a_delegate_that_takes_nothing_is_not_mistaken_for_xnnpack(run, tmp_path, name):
    library = library_of(DECLINING_DELEGATE, tmp_path)
    outcome = run(f"{name}:delegate={library}", twin_case(CHANNELS_FIRST, "1,4,6,5", (6, 5)))
    assert (outcome.notes, cores(outcome)) == (("the delegate took 0 of 1 operators",), {"y": "CPU"})


def test_what_a_delegate_takes_is_offloaded(run, own_sdk):
    driver = """
        from sdkdiff_worker.drivers.litert import _open, _record_delegation
        def compile(job):
            interpreter = _open(job, job.model_bytes())
            interpreter.allocate_tensors()  # XNNPACK is the one real delegate at hand.
            _record_delegation(job, interpreter._get_ops_details())
    """
    name = own_sdk(driver, 'extends = "litert"\nform = "tflite"\ncompile_only = true')
    outcome = run(name, twin_case(CHANNELS_FIRST, "1,4,6,5", (6, 5)))
    assert (outcome.notes, cores(outcome)) == (("the delegate took 1 of 1 operators",), {"y": "delegate"})
