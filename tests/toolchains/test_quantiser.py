"""Our indexed parts of onnxruntime's quantiser, against the originals."""

from types import SimpleNamespace

import onnx
import pytest
from onnxruntime.quantization.calibrate import MinMaxCalibrater
from onnxruntime.quantization.onnx_model import ONNXModel

from benchmarks import real_models
from sdkdiff._cases.discover import load_case
from sdkdiff._graph.static import static_model
from sdkdiff._worker.drivers import _quantise
from sdkdiff._worker.drivers._quantise import preprocessed
from tests.helpers import case_of, model_from_text, normal

SHARING = case_of(
    model_from_text(
        """g (float[1,4,6,6] x) => (float[1,4,6,6] r, float[1,8,6,6] y) {
            [one] a = Conv (x, w, bias)  [relu] r = Relu (a)  [two] b = Conv (r, w, bias)  [three] c = Conv (b, v, bias)
            [square] s = Mul (c, c)  [turn] t = Transpose <perm = [0, 1, 3, 2]> (s)
            [join] y = Concat <axis = 1> (t, x) }""",
        w=normal(4, 4, 1, 1, seed=1),
        v=normal(4, 4, 1, 1, seed=2),
        bias=normal(4, seed=3),
    )
)


def quantised_both_ways(case, options, tmp_path, monkeypatch):
    class Original(_quantise.Calibrator):
        """On our one thread, since the last bit of a range depends on their number."""

        augment_graph = MinMaxCalibrater.augment_graph

        def __init__(self, path, operators):
            super().__init__(path, operators, str(tmp_path / "augmented.onnx"))

    job = SimpleNamespace(
        model_bytes=static_model(case.model, case.inputs).to_bytes,
        calibration=list(map(dict, case.calibration_samples)),
        options={"bits": 8, "per_channel": False, "widen": [], **options},
        encodings={},
        folder=tmp_path,
        stage=lambda name: None,
    )
    monkeypatch.setattr("logging.disable", lambda level: None)
    ours = _quantise.run(job)[0]["model"].tobytes()
    monkeypatch.setattr(_quantise, "Calibrator", Original)
    monkeypatch.setattr(_quantise, "IndexedModel", ONNXModel)
    return ours, _quantise.run(job)[0]["model"].tobytes()


@pytest.mark.parametrize(
    "options", [{}, {"per_channel": True}, {"bits": 16}, {"weight_bits": 4}, {"widen": ["b", "t"]}], ids=str
)
def test_they_give_the_same_bytes(options, tmp_path, monkeypatch):
    ours, theirs = quantised_both_ways(SHARING, options, tmp_path, monkeypatch)
    assert b"QuantizeLinear" in ours
    assert ours == theirs


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["cls", "det", "rec"])
def test_they_do_on_real_networks(kind, tmp_path, monkeypatch):
    ours, theirs = quantised_both_ways(load_case(str(real_models.ppocr_case(kind))), {}, tmp_path, monkeypatch)
    assert ours == theirs


def test_a_model_that_the_preprocessing_fails_on_is_quantised_as_it_is(tmp_path):
    case = load_case("relu-clip-float64")
    model = static_model(case.model, case.inputs).copy()
    assert preprocessed(model, str(tmp_path), []) is model


def test_a_model_with_metadata_is_preprocessed(tmp_path):
    model = model_from_text(
        """g (float[1,8] x) => (float[1,8] y)
        <float root = {1.4142135}, float one = {1}, float half = {0.5}> {
            d = Div (x, root)  e = Erf (d)  a = Add (e, one)  m = Mul (x, a)  y = Mul (m, half) }"""
    ).copy()
    onnx.helper.set_model_props(model, {"task": "detect"})
    assert [node.op_type for node in preprocessed(model, str(tmp_path), []).graph.node] == ["Gelu"]
