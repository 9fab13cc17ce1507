"""The real converter."""

import pytest

from sdkdiff._cases.discover import load_case
from sdkdiff._check.observation import observe
from sdkdiff._core.settings import UserSettings
from sdkdiff._toolchains.toolchain import parse_toolchain
from tests.helpers import case_of, check, model_from_text, normal
from tests.record.support import save_network

pytestmark = pytest.mark.slow


def test_its_int8_fault_is_fixed_in_2_6_0(checker, tmp_path):
    sides = (parse_toolchain(f"onnx2tf@{release}:precision=int8") for release in ("2.5.0", "2.6.0"))
    seen = observe(checker, *sides, load_case(str(save_network(tmp_path / "net.onnx")), UserSettings()))
    assert (seen.a.status, seen.b.status, seen.change) == ("mismatch", "pass", "fixed")


@pytest.mark.parametrize(
    "body",
    [
        "y = Conv (x, w)",
        "c = Conv (x, w) \n s = Sigmoid (c) \n y = Mul (c, s)",
        "c = Conv (x, w) \n y = Transpose <perm = [0, 2, 3, 1]> (c)",
        "y = Relu (x)",
    ],
)
def test_a_shape_that_fits_either_layout_is_no_false_alarm(checker, body):
    model = model_from_text(f"g (float[1,8,8,8] x) => (float[1,8,8,8] y) {{ {body} }}", w=normal(8, 8, 1, 1))
    assert check(checker, parse_toolchain("onnx2tf@2.6.9"), case_of(model)).status == "pass"


@pytest.mark.parametrize("name", ["litert", "litert@1.2.0:precision=int8", "vela"])
def test_litert_and_vela_take_an_onnx_case_through_it(checker, tmp_path, name):
    run = check(checker, parse_toolchain(name), load_case(str(save_network(tmp_path / "net.onnx")), UserSettings()))
    assert run.status == ("inconclusive" if name == "vela" else "pass"), run.verdict.reason
    assert run.outcome.notes[0].startswith("onnx2tf@2.6.9 converted the model")
    assert run.outcome.numerics.precision == ("float32" if name == "litert" else "int8")


@pytest.mark.parametrize("toolchain", ["onnx2tf@2.6.9", "litert"])
@pytest.mark.parametrize("name", ["lstm", "fuzz-transpose-matmul-vector", "maxpool-ceil-extra-window"])
def test_how_its_file_is_to_be_called_is_no_fault(checker, toolchain, name):
    run = check(checker, parse_toolchain(toolchain), load_case(name, UserSettings()))
    assert run.status == "pass", run.verdict.reason


@pytest.mark.parametrize("shape", ["1,6,6", "1,6,9"])
@pytest.mark.parametrize("body", ["y = Tanh (x)", "y = Add (x, w)"])
def test_a_sequence_is_calibrated_as_it_is_taken(checker, shape, body):
    model = model_from_text(f"g (float[{shape}] x) => (float[{shape}] y) {{ {body} }}", w=normal(int(shape[-1])))
    run = check(checker, parse_toolchain("onnx2tf@2.6.9:precision=int8"), case_of(model))
    assert run.status == "pass", run.verdict.reason


def test_its_fault_is_never_blamed_on_litert(sdkdiff, tmp_path):
    sides = (f"litert@{release}:precision=int8,onnx2tf=2.5.0" for release in ("1.2.0", "2.4.1"))
    done = sdkdiff("compare", *sides, "--cases", save_network(tmp_path / "net.onnx"), env={"COLUMNS": "400"})
    assert (done.returncode, "a fault of the SDK" in done.stdout) == (2, False), done.stdout
    assert "the conversion by onnx2tf@2.5.0 is at fault, not litert" in done.stdout


def test_nor_is_one_in_an_operator_that_the_reference_kernels_lack(checker):
    run = check(checker, parse_toolchain("litert"), load_case("act-elu", UserSettings()))
    assert (run.status, run.verdict.model_at_fault) == ("broken", True)


def test_a_transpose_that_vela_leaves_does_not_count_for_the_convolution_of_its_name(checker, tmp_path):
    case = load_case(str(save_network(tmp_path / "net.onnx")), UserSettings())
    assert check(checker, parse_toolchain("vela@3.10.0"), case).offload.share == pytest.approx(0.8)


def test_a_model_that_it_cannot_convert_is_no_fault_of_litert(checker):
    model = model_from_text(
        "g (float[1,2,8,8] x) => (float[1,2,6,6] y) { y = MaxPool <kernel_shape = [2,2], dilations = [2,2]> (x) }"
    )
    run = check(checker, parse_toolchain("litert"), case_of(model))
    assert (run.status, run.verdict.reason[:39]) == ("unsupported", "onnx2tf@2.6.9 cannot convert the model:")
