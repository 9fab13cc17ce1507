import json

import pytest

from sdkdiff._cases.case import Encoding
from sdkdiff._cases.encodings import parse_encodings
from sdkdiff._core.errors import CaseError
from tests.cases.support import load, put, refusal
from tests.helpers import model_from_text, normal, save_model

OLD = {"bitwidth": 8, "is_symmetric": "False", "min": -3.0, "max": 60.75, "scale": 0.25, "offset": -12.0}
NEW = {
    "name": "x",
    "bw": 8,
    "dtype": "INT",
    "enc_type": "PER_TENSOR",
    "is_sym": False,
    "scale": [0.25],
    "offset": [-12],
}
GRID = Encoding(8, (0.25,), (12,))


def old(*entries, version="0.6.1"):
    return {"version": version, "activation_encodings": {"x": list(entries)}, "param_encodings": {}}


def listed(**changes):
    return {"version": "1.0.0", "activation_encodings": [], "param_encodings": [{**NEW, **changes}]}


def onnx_style(**entry):
    return {"version": "2.0.0", "encodings": [{"name": "x", **entry}]}


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        ({"activation_encodings": {"x": [OLD]}}, GRID),
        (old({**OLD, "offset": 11}, version="0.4.0"), GRID),
        (old({"bitwidth": 8, "min": -3, "max": 60.75}), GRID),
        (old({"bitwidth": 8, "min": 1.0, "max": 63.75}), Encoding(8, (0.25,), (0,))),
        (old(OLD, {**OLD, "min": 0, "max": 127.5}), Encoding(8, (0.25, 0.5), (12, 0))),
        (old({**OLD, "is_symmetric": "True", "min": -32.0, "max": 31.75}), Encoding(8, (0.25,), (128,), True)),
        (old({**OLD, "is_symmetric": "True", "min": -31.75, "max": 31.75}), Encoding(8, (0.25,), (128,), True)),
        (old({**OLD, "is_symmetric": "True", "min": 0.0, "max": 63.75}), Encoding(8, (0.25,), (0,), True)),
        (old({"bitwidth": 16, "dtype": "float"}, version="0.5.0"), Encoding(16, is_float=True)),
        (old({"bitwidth": 16, "dtype": "int"}), Encoding(16)),
        (listed(), GRID),
        (listed(is_sym=True, scale=[1, 2], offset=[-128, -128]), Encoding(8, (1, 2), (128, 128), True)),
        (onnx_style(output_dtype="uint8", y_scale=0.25, y_zero_point=12), GRID),
        (onnx_style(output_dtype="int8", y_scale=0.25, y_zero_point=-116), GRID),
        (onnx_style(output_dtype="int4", y_scale=[1, 2], axis=0), Encoding(4, (1, 2), (8, 8), True)),
        (onnx_style(output_dtype="float16"), Encoding(16, is_float=True)),
    ],
)
def test_every_version_gives_the_same_grid(document, expected):
    assert parse_encodings(document, "file") == {"x": expected}


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        (listed(enc_type="PER_BLOCK", block_size=32), "block encoding"),
        (listed(enc_type="LPBQ"), "block encoding"),
        (onnx_style(output_dtype="int4", y_scale=[[1, 2]], block_size=2), "block encoding"),
        (onnx_style(output_dtype="int4", per_block_int_scale=[[1]]), "block encoding"),
        (listed(scale=[0]), "above 0"),
        (listed(scale=[1, 2, 3], offset=[0, 0]), "3 scales and 2 offsets"),
        (listed(offset=[-300]), "outside the 8-bit range"),
        (listed(scale=[None]), r"has \[null\] where numbers belong"),
        (listed(bw=64), "bit width is 64"),
        (old({"min": 0, "max": 1}), "has no bitwidth"),
        (old({**OLD, "min": 99}), "above its max"),
        (old(OLD, version="3.0.0"), "has version 3.0.0"),
        ({"x": 1}, "not an AIMET encodings file"),
    ],
)
def test_what_cannot_be_used_is_refused_by_name(document, expected):
    with pytest.raises(CaseError, match=expected):
        parse_encodings(document, "file")


def test_scales_per_channel_must_fit_the_weights(tmp_path):
    model = model_from_text("g (float[1,4] x) => (float[1,2] y) { y = MatMul (x, w) }", w=normal(4, 2))
    folder = save_model(model, tmp_path / "dense" / "model.onnx").parent
    put(folder / "model.encodings", json.dumps({"param_encodings": {"w": [OLD] * 2}}))
    assert len(load(folder).encodings["w"].scales) == 2
    put(folder / "model.encodings", json.dumps({"param_encodings": {"w": [OLD] * 3}}))
    assert "has 3 scales for w, of shape [4, 2]" in refusal(folder)


def test_a_folders_encodings_are_found_and_checked_against_the_model(folder):
    put(folder / "net_torch.encodings", "{}")
    path = put(folder / "net.ENCODINGS", "\ufeff" + json.dumps({"activation_encodings": {"x": [OLD], "gone": [OLD]}}))
    case = load(folder)
    assert case.encodings == {"x": GRID}
    assert any(note.startswith("Not used: gone.") for note in case.notes)
    put(path, json.dumps({"activation_encodings": {"gone": [OLD]}}))
    assert "names no tensor of the model" in refusal(folder)
    put(folder / "other.encodings", "{}")
    assert "net.ENCODINGS and other.encodings" in refusal(folder)
