"""Number formats as pairs of weights and activations."""

import numpy as np
import onnx
import pytest

from benchmarks import faulty_sdk
from benchmarks.formats import format_runs
from benchmarks.toy_networks import toy_case
from benchmarks.verdicts import Subject
from sdkdiff._cases.case import Case
from sdkdiff._core.errors import UsageError
from sdkdiff._core.numerics import Numerics, Precision
from sdkdiff._core.status import Status
from sdkdiff._toolchains.toolchain import parse_toolchain
from sdkdiff._verdict.quantsim.builder import NoiseBuilder
from tests.helpers import case_of, model_from_text, normal
from tests.verdict.judging import conv_case, judged, on_grid, outcome_of

BFLOAT16, FLOAT8 = map(onnx.helper.tensor_dtype_to_np_dtype, (onnx.TensorProto.BFLOAT16, onnx.TensorProto.FLOAT8E4M3FN))


def as_float8(array):
    scale = np.abs(array).max() / 448
    return (array / scale).astype(FLOAT8).astype(np.float32) * scale


ROUNDINGS = {
    "f16": lambda array: array.astype(np.float16).astype(np.float32),
    "bf16": lambda array: array.astype(BFLOAT16).astype(np.float32),
    "f8": as_float8,
    "i16": lambda array: on_grid(array, 16),
    "i8": on_grid,
    "i4": lambda array: on_grid(array, 4),
}


@pytest.mark.parametrize(
    ("precision", "weights", "activations", "finer"),
    [
        ("bfloat16", "bf16", "bf16", "float16"),
        ("w8afp16", "i8", "f16", "float16"),
        ("w8a16", "i8", "i16", "int16"),
        ("fp8", "f8", "f8", "bfloat16"),
        ("w4afp16", "i4", "f16", "w8afp16"),
        ("w4a16", "i4", "i16", "w8a16"),
        ("w4a8", "i4", "i8", "int8"),
    ],
)
def test_each_format_passes_as_itself_and_not_as_a_finer_one(checker, precision, weights, activations, finer):
    graph = "net (float[16,32] x) => (float[16,32] y) { a = MatMul (x, w) y = Relu (a) }"
    w, store, keep = normal(32, 32, seed=5), ROUNDINGS[weights], ROUNDINGS[activations]
    case = case_of(model_from_text(graph, w=w), samples=1)
    y = np.maximum(keep(keep(case.inputs[0]["x"]) @ store(w)), 0)
    verdict = judged(checker, case, lambda _: y, precision)
    assert (verdict.status, verdict.notes) == (Status.PASS, ())
    assert judged(checker, case, lambda _: y, finer).status is Status.MISMATCH
    assert judged(checker, case, lambda _: y / 2, precision).status is Status.MISMATCH


def test_coarse_weights_excuse_no_coarse_activations(checker):
    case = case_of(model_from_text("net (float[99] x) => (float[99] y) { y = Tanh (x) }"))
    assert judged(checker, case, on_grid, "w4a8").status is Status.PASS
    assert judged(checker, case, on_grid, "w4a16").status is Status.MISMATCH


def test_an_operand_is_no_weight(checker):
    k = normal(99)
    case = case_of(model_from_text("net (float[99] x) => (float[99] y) { y = Add (x, k) }", k=k))
    assert judged(checker, case, lambda y: y - k + on_grid(k, 8), "w4a16").status is Status.PASS
    assert judged(checker, case, lambda y: y - k + on_grid(k, 4), "w4a16").status is Status.MISMATCH


def test_formats_mix_by_layer(checker):
    case = conv_case()
    model = case.model.copy()
    stored = next(tensor for tensor in model.graph.initializer if tensor.name == "w2")
    stored.CopyFrom(onnx.numpy_helper.from_array(on_grid(onnx.numpy_helper.to_array(stored), 4), "w2"))
    outputs = faulty_sdk.run(model, case.inputs)
    for layer, status in (("second", Status.PASS), ("relu", Status.MISMATCH)):
        outcome = outcome_of(outputs, "w8a16", node_precisions={layer: Precision.W4A16})
        assert checker.judge.judge(case, outcome).status is status


def test_rounding_to_short_floats_in_arithmetic_is_exact():
    powers = np.float32(2) ** np.arange(-14, 9, dtype=np.float32)
    near = [np.nextafter(powers, 0), powers, powers * np.float32(1.06), np.float32([0, 447, 500, 3e38, np.inf])]
    x = np.concatenate([*near, normal(4000) * np.resize(powers, 4000)])
    x = np.concatenate([x, -x])
    build = NoiseBuilder()
    names = [build.to_bfloat16("x"), build.to_float8("x", build.number(1))]
    ports = [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in ("x", *names)]
    graph = onnx.helper.make_graph(build.nodes, "short", ports[:1], ports[1:])
    model = onnx.helper.make_model(graph, ir_version=7, opset_imports=[onnx.helper.make_opsetid("", 9)])
    (result,) = faulty_sdk.run(model, [{"x": x}])
    assert np.array_equal(result[names[0]], np.where(np.abs(x) < 1e33, x.astype(BFLOAT16).astype(np.float32), x))
    assert np.array_equal(result[names[1]], x.clip(-448, 448).astype(FLOAT8).astype(np.float32))


def test_a_model_with_bfloat16_tensors_may_keep_them_in_float32(checker):
    graph = "net (float[50] x) => (float[50] y) { a = Cast <to = 16> (x) b = Cast <to = 1> (a) y = Neg (b) }"
    case = Case("bfloat16", model_from_text(graph), ({"x": normal(50)},))
    assert judged(checker, case, lambda _: -normal(50)).status is Status.PASS
    assert judged(checker, case, lambda y: y * np.float32(1.2)).status is Status.MISMATCH


@pytest.mark.parametrize(("typed", "meant"), [("W8A16", "w8a16"), ("w8a8", "int8"), ("bf16", "bfloat16")])
def test_other_spellings_name_the_same_format(typed, meant):
    assert parse_toolchain(f"recorded:dir=x,precision={typed}").numerics.precision == meant


def test_an_unknown_format_is_refused(tmp_path):
    (tmp_path / "sdk.py").write_text("def run(job): ...")
    profile = tmp_path / "sdk.toml"
    profile.write_text('driver = "sdk.py"\n[options.precision]\ndefault = "bfloat16"\n')
    assert parse_toolchain(str(profile)).numerics.precision is Precision.BFLOAT16
    for name in (f"{profile}:precision=int3", "command:run=x,precision=int3"):
        with pytest.raises(UsageError, match="int3"):
            parse_toolchain(name)


def test_a_pair_is_coarser_if_either_half_is():
    assert Precision.W4A16.coarser_than(Precision.INT8)
    assert Precision.INT8.coarser_than(Precision.W4A16)
    assert not Precision.W8A16.coarser_than(Precision.INT8)
    plain, mixed = Numerics(Precision.INT8), Numerics(Precision.INT8, {"first": Precision.W8A16})
    assert (plain.coarser_than(mixed), mixed.coarser_than(plain)) == (True, False)
    assert not plain.coarser_than(Numerics(Precision.INT8, {"first": Precision.INT8}, bias_bits=16))


@pytest.mark.parametrize(("seed", "quantiser"), [(12, "per-channel-w4a8"), (38, "w4a8"), (38, "w8a16")])
def test_a_real_quantiser_passes_though_it_rounds_the_weights_unlike_any_scheme(checker, seed, quantiser):
    assert Subject(checker.judge, toy_case(seed)).run(quantiser).verdict.status.passing


@pytest.mark.slow
def test_fresh_networks_meet_the_goals_in_every_format(checker):
    runs = list(format_runs(checker.judge, range(700, 712)))
    assert not any(run.failed for run in runs if not run.fault)
    assert np.mean([run.failed for run in runs if run.visible]) >= 0.98
