import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from sdkdiff._cases import model_file
from sdkdiff._cases.discover import find_cases
from sdkdiff._core.settings import UserSettings
from tests.cases.support import load, put, refusal, same
from tests.helpers import check, model_from_text, normal, save_model

WEIGHT = normal(4, 4)
LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 123\n"


def dense():
    return model_from_text("g (float[1,4] x) => (float[1,4] y) { t = MatMul (x, w)  y = Relu (t) }", w=WEIGHT).copy()


def saved(proto, tmp_path):
    return put(tmp_path / "case" / "model.onnx", proto.SerializeToString())


def with_external_data(tmp_path, location, **entries):
    proto = dense()
    weight = proto.graph.initializer[0]
    weight.ClearField("raw_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        weight.external_data.add(key=key, value=str(value))
    return saved(proto, tmp_path)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"", "is empty"),
        (dense().SerializeToString()[:-20], "cut short"),
        (b"just some text", "not an ONNX model"),
        (LFS_POINTER, "git lfs pull"),
        (b"PK\x03\x04....", "PyTorch checkpoint"),
        (b"\x1c\0\0\0TFL3....", "TensorFlow Lite"),
        (b"<!DOCTYPE html>", "web page"),
    ],
)
def test_a_file_that_is_no_model_is_called_what_it_is(tmp_path, content, expected):
    message = refusal(put(tmp_path / "net.onnx", content))
    assert expected in message
    assert "net.onnx" in message


def test_a_model_beyond_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "net.onnx").open("wb") as file:
        file.truncate(2 << 30)
    assert "is 2 GiB. Save it with its weights as external data" in refusal(tmp_path / "net.onnx")


def test_a_sound_file_keeps_its_bytes_and_a_big_one_is_held_by_path(tmp_path, monkeypatch):
    path = saved(dense(), tmp_path)
    assert load(path).model.serialised == path.read_bytes()
    monkeypatch.setattr(model_file, "_LARGEST_IN_MEMORY", 10)
    assert load(path).model.own_files[0].path == str(path)


def test_external_data_is_inlined(tmp_path):
    put(tmp_path / "case/data/w.bin", b"skip" + WEIGHT.tobytes() + b"rest")
    path = with_external_data(tmp_path, "data\\w.bin", offset=4, length=WEIGHT.nbytes)
    assert load(path).model.to_bytes() == dense().SerializeToString()


def test_external_data_may_be_a_link_into_the_same_store_as_the_model(tmp_path):
    path = with_external_data(tmp_path, "w.bin")
    (path.parent / "w.bin").symlink_to(put(tmp_path / "blobs/2", WEIGHT))
    assert "outside the model's folder" in refusal(path)
    path.symlink_to(path.rename(tmp_path / "blobs/1"))
    assert load(path).model.to_bytes() == dense().SerializeToString()


def test_external_data_that_is_missing_short_or_outside_is_refused(tmp_path):
    outside = put(tmp_path / "w.bin", WEIGHT)
    assert "outside the model's folder" in refusal(with_external_data(tmp_path, "../w.bin"))
    assert "outside the model's folder" in refusal(with_external_data(tmp_path, outside))
    assert "'w.bin', which is missing" in refusal(with_external_data(tmp_path, "w.bin"))
    put(tmp_path / "case/w.bin", WEIGHT[:2])
    assert "up to byte 64, and that file has 32" in refusal(with_external_data(tmp_path, "w.bin", length=64))
    put(tmp_path / "case/w.bin", LFS_POINTER)
    assert "git lfs pull" in refusal(with_external_data(tmp_path, "w.bin"))


def test_an_unsorted_graph_is_sorted(tmp_path):
    proto = dense()
    proto.graph.node.reverse()
    assert load(saved(proto, tmp_path)).model.to_bytes() == dense().SerializeToString()


@pytest.mark.parametrize(
    ("graph", "expected"),
    [
        ("(float[2] x) => (float[2] y) { a = Add (x, y)  y = Relu (a) }", "has a cycle"),
        ("(float[2] x) => (float[2] y) { y = Add (x, lost) }", "reads lost, which nothing produces"),
        ("(float[2] x) => (float[2] z) { y = Relu (x) }", "nothing produces the output z"),
        ("(float[] x) => (float[] y) { y = Relu (x) }", "--shape x="),
        ("(float[100000,100000,100000] x) => (y) { y = Relu (x) }", "limit for one tensor"),
        ("(float[1] x) => (float[99999,99999] y) { y = Relu (x) }", "output y, of shape [99999, 99999]: needs"),
        ("(float[2] x) => (y) <float[1000000000000] k = {1}> { y = Add (x, k) }", "does not hold"),
    ],
)
def test_a_graph_that_cannot_be_run_says_why(tmp_path, graph, expected):
    assert expected in refusal(save_model(model_from_text(f"g {graph}"), tmp_path / "net.onnx"))


def test_an_old_model_with_weights_listed_as_inputs_runs(tmp_path, checker):
    from sdkdiff._toolchains.toolchain import parse_toolchain

    text = "g (float[4,4] w, float[4,4] x) => (float[4,4] y) { y = Add (x, w) }"
    proto = model_from_text(text, opset=6, w=WEIGHT).copy()
    proto.ir_version = 3
    path = saved(proto, tmp_path)
    put(path.parent / "test_data_set_0/input_0.pb", x := normal(4, 4, seed=1))
    case = load(path)
    assert "converted to 9" in case.notes[0]
    assert same(check(checker, parse_toolchain("onnxruntime"), case).outcome.outputs[0]["y"], x + WEIGHT)


DYNAMIC = "g (float[n,3,h,w] x, float[n,t] z) => (a, b) { a = Relu (x)  b = Relu (z) }"


@pytest.mark.parametrize(
    ("shapes", "x", "z"),
    [
        ((), (1, 3, 64, 64), (1, 16)),
        (("2x3x5x7",), (2, 3, 5, 7), (2, 16)),
        (("x=[2, 3, 5, 7]", "z:2,9"), (2, 3, 5, 7), (2, 9)),
        (("h=8", "t=4"), (1, 3, 8, 64), (1, 4)),
    ],
)
def test_dynamic_shapes_are_fixed_or_guessed(tmp_path, shapes, x, z):
    case = load(save_model(model_from_text(DYNAMIC), tmp_path / "net.onnx"), shapes=shapes)
    assert [array.shape for array in case.inputs[0].values()] == [x, z]
    assert any("--shape" in note for note in case.notes) == (z != (2, 9))


def test_a_shape_that_does_not_fit_is_refused_but_spares_other_models(folder):
    path = save_model(model_from_text(DYNAMIC), folder.parent / "net.onnx")
    assert "does not fit the input x (float32 [n, 3, h, w])" in refusal(path, shapes=("x=1x4x8x8",))
    assert "Did you mean x" in refusal(path, shapes=("X=1x3x8x8",))
    assert "limit for one tensor" in refusal(path, shapes=("1x3x999999x999999",))
    refs = find_cases([str(folder.parent)], UserSettings.of(shapes=("1x3x8x8",)))
    assert [ref.load().inputs[0]["x"].shape for ref in refs] == [(1, 3, 2, 4), (1, 3, 8, 8)]


@pytest.mark.parametrize(
    "graph",
    [
        "(float[64] x) => (y) { t = Identity (x)  s = Sqrt (t)  y = Log (s) }",
        "(float[64] x) => (y) { a = Acos (x)  b = Log (x)  y = Add (a, b) }",
        "(float[64] x) => (y) { y = Acosh (x) }",
        "(int32[64] x, int32[64] z) => (y) { y = Div (x, z) }",
        "(int32[64] x) => (y) <float[3] k = {1,2,3}> { i = Cast <to = 7> (x)  y = Gather (k, i) }",
        "(float[9,3] x, int64[64] i) => (y) { t = Relu (x)  y = Gather <axis = 1> (t, i) }",
        "(float[9,3] x, int64[3] shape) => (y) { y = Reshape (x, shape) }",
    ],
)
def test_made_up_inputs_are_valid_varied_and_repeatable(tmp_path, graph):
    path = save_model(model_from_text(f"g {graph}"), tmp_path / "net.onnx")
    case = load(path)
    for sample in case.inputs:
        with np.errstate(all="raise"):
            (y,) = ReferenceEvaluator(case.model.proto).run(None, dict(sample))
        assert np.isfinite(y).all()
        assert y.std() > 0
    assert not same(*case.inputs)
    assert same(case.inputs, load(path).inputs)


def test_a_tflite_file_beside_the_model_is_read_and_may_be_the_source(folder):
    tflite = put(folder / "net.TFLITE", b"\x1c\0\0\0TFL3 and the rest").read_bytes()
    assert (load(folder).tflite, load(folder).source_model) == (tflite, None)
    put(folder / "case.toml", 'source_model = "net.tflite"')
    assert load(folder).source_model == tflite
    put(folder / "net.TFLITE", "something else")
    assert "not a TensorFlow Lite model" in refusal(folder)
