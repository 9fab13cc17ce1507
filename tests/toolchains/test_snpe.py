"""The SNPE driver, against stand-ins that enforce Qualcomm's documented protocol. The SDK itself is not run."""

import shlex

import numpy as np
import pytest

from sdkdiff._cases.case import Encoding
from sdkdiff._core.status import Status
from tests.helpers import case_of, model_from_text, normal
from tests.toolchains.samples import STAND_INS, conv_case, logged, unknown_operator_case, write_program

TWO_BY_TWO = """g (float[1,3,4,4] "image:0", float[1,4] shift) => (float[1,4,4,4] "head/map", float[1,4] mean) {
    "head/map" = Conv ("image:0", w)
    pooled = ReduceMean <axes = [2,3], keepdims = 0> ("head/map")
    mean = Add (pooled, shift)
}"""


@pytest.fixture(scope="module")
def snpe(tmp_path_factory):
    root = tmp_path_factory.mktemp("snpe") / "the sdk"
    for tool in ("snpe-onnx-to-dlc", "snpe-dlc-quantize", "snpe-net-run"):
        call = f'exec python {shlex.quote(str(STAND_INS / "snpe" / "tools.py"))} {tool} "$@"'
        write_program(root / "bin" / "x86_64-linux-clang" / tool, call)
    return f"snpe:sdk={root}"


def test_several_inputs_and_outputs_go_through_lists_and_nhwc(run, checker, snpe):
    case = case_of(model_from_text(TWO_BY_TWO, w=normal(4, 3, 1, 1)), samples=11)
    outcome = run(f"{snpe},precision=int16", case)
    for actual, expected in zip(outcome.outputs, checker.reference.outputs(case), strict=True):
        for name in ("head/map", "mean"):
            np.testing.assert_allclose(actual[name], expected[name], atol=1e-5, strict=True)
    assert logged(outcome, "quantised") == {"samples": 11, "bits": "16", "overrides": None}
    assert outcome.numerics.bias_bits == 32


def test_encodings_reach_the_quantiser(run, snpe):
    encodings = {"x": Encoding(8, (0.5,), (10,)), "w": Encoding(8, (0.25,), (128,), symmetric=True)}
    overrides = logged(run(snpe, conv_case(encodings=encodings)), "quantised")["overrides"]
    (x,), (w,) = overrides["activation_encodings"]["x"], overrides["param_encodings"]["w"]
    assert (x["bitwidth"], x["min"], x["max"], x["offset"]) == (8, -5, 122.5, -10)
    assert (w["min"], w["max"], w["is_symmetric"]) == (-32, 31.75, "True")


@pytest.mark.parametrize(
    ("options", "case", "status", "stage", "message"),
    [
        ("", unknown_operator_case, Status.UNSUPPORTED, "convert", "No translation registered for op type onnx_twist"),
        (",convert_args=--bogus", conv_case, Status.ERROR, "convert", "unrecognized arguments: --bogus"),
        (",runtime=dsp,precision=float32", conv_case, Status.BROKEN, "run", "runtime=dsp needs a device"),
        (",sdk=absent", conv_case, Status.BROKEN, "convert", "snpe-onnx-to-dlc is not on PATH"),
    ],
)
def test_failures_name_their_step(run, snpe, options, case, status, stage, message):
    failure = run(snpe + options, case()).failure
    assert (failure.status, failure.stage) == (status, stage)
    assert message in failure.message
