"""A repair holds on all the user's samples and sizes, and `compare` says the same of it."""

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from sdkdiff._cases.case import Case
from sdkdiff._cases.discover import load_case
from sdkdiff._check.oracle import Oracle
from sdkdiff._core.settings import UserSettings
from sdkdiff._repair.proof import Proof
from sdkdiff._repair.result import write_result
from sdkdiff._repair.search import find_repair
from sdkdiff._toolchains.toolchain import parse_toolchain
from tests.helpers import model_from_text, normal, save_model


def unary(operator, shape="1, 8"):
    return model_from_text(f"g (float[{shape}] x) => (float[{shape}] y) {{ y = {operator}(x) }}")


def samples(count, odd_one=None, value=0):
    rows = normal(count, 1, 8).clip(-3, 3)
    if odd_one:
        rows[odd_one, 0, 0] = value
    return tuple({"x": row} for row in rows)


def search(checker, a, b, case):
    return find_repair(Oracle.about(checker, parse_toolchain(a), parse_toolchain(b), case), most_runs=30)


@pytest.mark.parametrize(("count", "at", "role"), [(20, 18, "inputs"), (2100, 2077, "inputs"), (3, 2, "calibration")])
def test_one_sample_among_many_refutes_a_rewrite(checker, count, at, role):
    clipped = model_from_text("g (float[1, 8] x) => (float[1, 8] y) { y = Min(x, top) }", top=np.float32(50))
    for value, is_refuted in ((1, False), (60, True)):
        given = {"inputs": samples(1), role: samples(count, at, value)}
        assert bool(Proof(checker, Case("toy", unary("Identity"), **given)).objection(clipped)) is is_refuted


@pytest.mark.parametrize(("value", "is_repaired"), [(1, True), (6, False)])
def test_b_must_be_right_on_every_sample_of_a_long_set(checker, npu, value, is_repaired):
    case = Case("toy", unary("Sigmoid"), samples(2100, 1234, value))
    repair = search(checker, npu, f"{npu}:refuse=Sigmoid,above=5", case)
    assert (repair and len(repair.case.inputs)) == (2100 if is_repaired else None)


@pytest.mark.parametrize("a", ["", ":refuse=Sigmoid"], ids=["regressed", "refused by both"])
def test_a_model_that_compare_would_call_regressed_is_no_repair(checker, npu, a):
    case, b = Case("toy", unary("Sigmoid"), samples(2)), f"{npu}:refuse=Sigmoid"
    assert search(checker, npu + a, b, case).rewrites == ["sigmoid-as-tanh"]
    assert search(checker, npu + a, f"{b},host=Tanh", case) is None


def test_a_model_that_leaves_the_accelerator_on_both_sides_is_no_repair(checker, npu):
    a = f"{npu}:host=Tanh+Mul+Add+Div"
    assert search(checker, a, f"{a},refuse=Sigmoid", Case("toy", unary("Sigmoid"), samples(2))) is None


@pytest.mark.parametrize("shapes", [("1x1x4x4",), ("h=4", "w=4")], ids=["whole", "by axis"])
def test_the_written_model_keeps_the_axes_that_were_given_a_size(checker, npu, tmp_path, shapes):
    model = model_from_text("g (float[n, 1, h, w] x) => (float[n, 1, 1, 1] y) { y = GlobalAveragePool(x) }")
    case = load_case(str(save_model(model, tmp_path / "net.onnx")), UserSettings.of(shapes=shapes))
    repair = search(checker, npu, f"{npu}:refuse=GlobalAveragePool", case)
    write_result(tmp_path / "fixed", tmp_path / "fixed", case, None, repair)
    x = normal(2, 1, 8, 6)
    (y,) = onnxruntime.InferenceSession(tmp_path / "fixed/model.onnx").run(None, {"x": x})
    np.testing.assert_allclose(y, x.mean(axis=(2, 3), keepdims=True), atol=1e-6)
    assert load_case(str(tmp_path / "fixed")).run_digest == repair.case.run_digest


def test_the_written_folder_reads_the_same_samples_and_labels(checker, npu, tmp_path):
    model = model_from_text("g (float[1, 3, 1, 1] x) => (float[1, 3] y) { t = Sigmoid(x) y = Flatten(t) }")
    (tmp_path / "val").mkdir()
    for number in range(3):
        Image.fromarray(np.eye(3, dtype=np.uint8)[None, [number]] * 200).save(tmp_path / f"val/{number}.png")
    (tmp_path / "labels.csv").write_text("file,label\n0.png,0\n1.png,1\n2.png,2\n")
    options = UserSettings.of(inputs=tmp_path / "val", labels=tmp_path / "labels.csv", mean="100", scale="1/50")
    case = load_case(str(save_model(model, tmp_path / "net.onnx")), options)
    repair = search(checker, npu, f"{npu}:refuse=Sigmoid", case)
    write_result(tmp_path / "fixed", tmp_path / "fixed", case, None, repair)
    again = load_case(str(tmp_path / "fixed"))
    assert (again.run_digest, again.labels.digest) == (repair.case.run_digest, case.labels.digest)


def test_a_repair_that_fails_leaves_the_earlier_one(sdkdiff, npu, tmp_path):
    save_model(unary("Sigmoid"), tmp_path / "net.onnx")
    assert sdkdiff("repair", f"{npu}:refuse=Sigmoid", "net.onnx", "--out", "fixed").returncode == 0
    before = {path: path.read_bytes() for path in (tmp_path / "fixed").iterdir()}
    done = sdkdiff("repair", f"{npu}:refuse=Tanh", "net.onnx", "--apply", "fixed/repair.json", "--out", "fixed")
    assert (done.returncode, "left as it was" in done.stdout) == (1, True)
    assert {path: path.read_bytes() for path in (tmp_path / "fixed").iterdir()} == before
