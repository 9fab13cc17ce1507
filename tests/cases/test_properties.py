"""Each parser gives back what was written, and meets anything else with a UsageError and no other exception."""

import contextlib
import io
import json
import zipfile

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as nst
from PIL import Image

from sdkdiff._cases import arrays
from sdkdiff._cases.arrays import port_bytes
from sdkdiff._cases.case import Encoding
from sdkdiff._cases.encodings import encodings_text, parse_encodings
from sdkdiff._cases.files import natural_key
from sdkdiff._cases.signature import Port
from sdkdiff._cases.summary import summary_lines
from sdkdiff._cases.text_case import parse_tensor, tensor_text
from sdkdiff._core.errors import UsageError
from sdkdiff._core.settings import parse_shape
from tests.cases.support import load, put, same
from tests.helpers import model_from_text, normal

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
tensors = nst.arrays(
    st.sampled_from(["f2", "f4", "f8", "i1", "u1", "i4", "i8", "u8", "?"]),
    nst.array_shapes(min_dims=0, min_side=0, max_side=3),
)
edits = st.lists(st.tuples(st.integers(0, 1 << 16), st.integers(0, 3), st.binary(max_size=3)), min_size=1, max_size=3)


@seeded
@given(tensors)
def test_arrays_survive_every_format(tmp_path, array):
    assert same(arrays.read_npy(put(tmp_path / "a.npy", array)), array)
    assert same(arrays.read_npz(put(tmp_path / "a.npz", arrays.npz_bytes({"a/b": array}))), {"a/b": array})
    assert same(arrays.read_pb(put(tmp_path / "a.pb", port_bytes(Port("a", None, None), {"a": array}))), array)
    np.testing.assert_array_equal(parse_tensor(tensor_text(array), ()), array, strict=True)


@seeded
@given(st.lists(st.integers(1, 10**9), min_size=1, max_size=6), st.sampled_from(["x", "X", ",", ", ", " ", " x "]))
def test_shapes_in_any_spelling(sizes, separator):
    text = separator.join(map(str, sizes))
    assert parse_shape(text) == parse_shape(f" [{text}]") == tuple(sizes)


@seeded
@given(st.lists(st.integers(0, 10**12), unique=True), st.text("ab_-", max_size=3))
def test_names_sort_by_their_numbers(numbers, prefix):
    ordered = sorted((f"{prefix}{number}.raw" for number in numbers), key=natural_key)
    assert ordered == [f"{prefix}{number}.raw" for number in sorted(numbers)]


@seeded
@given(st.sampled_from([4, 8, 16, 32]), st.lists(st.tuples(st.floats(1e-12, 1e6), st.floats(0, 1))), st.booleans())
def test_encodings_survive_writing(bits, grids, symmetric):
    scales, zeros = tuple(scale for scale, _ in grids), tuple(int(share * (2**bits - 1)) for _, share in grids)
    encodings = {"w": Encoding(bits, scales, zeros, symmetric)}
    assert parse_encodings(json.loads(encodings_text(encodings, frozenset("w"))), "file") == encodings


KEYS = ["bw", "bitwidth", "min", "max", "scale", "offset", "dtype", "output_dtype", "y_scale", "y_zero_point", "is_sym"]
values = st.recursive(
    st.none() | st.floats() | st.integers() | st.sampled_from([8, 0.5, "True", "int8", "float", ""]),
    lambda items: st.lists(items, max_size=2),
    max_leaves=3,
)


@seeded
@given(st.dictionaries(st.sampled_from(KEYS), values))
def test_any_encoding_is_usable_or_refused(entry):
    with contextlib.suppress(UsageError):
        (encoding,) = parse_encodings({"encodings": {"x": {"bw": 8, **entry}}}, "file").values()
        assert all(scale > 0 for scale in encoding.scales)
        assert all(0 <= zero < 2**encoding.bits for zero in encoding.zero_points)
        assert len(encoding.scales) == len(encoding.zero_points)


def _picture(kind):
    Image.new("RGB", (4, 2), "teal").save(buffer := io.BytesIO(), kind)
    return buffer.getvalue()


def _archive():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("case/model.onnx"), MODEL, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


X = normal(1, 3, 2, 4)
MODEL = model_from_text("g (float[1,3,2,4] x) => (float[1,3,2,4] y) { y = Mul (x, w) }", w=normal(4)).to_bytes()
SOUND_FILES = {
    "model.onnx": MODEL,
    "inputs/0.npy": X,
    "inputs/0.npz": arrays.npz_bytes({"x": X}),
    "inputs/0.pb": X,
    "inputs/0.raw": X,
    "inputs/0.png": _picture("PNG"),
    "inputs/0.jpg": _picture("JPEG"),
    "list.txt": "#y\nx:=x.raw\n./x.raw\n",
    "case.toml": "inputs = 'x.raw'\nshapes.x = '1x3x2x4'\ntolerance.atol = 1\n[images]\nmean = [1, '1/2']\nsize = 4",
    "a.encodings": '{"param_encodings": {"w": [{"bitwidth": 8, "min": -1.0, "max": 1.0}]}}',
    "a.zip": _archive(),
    "a.toml": "format = 1\n[[case]]\nname = 'a$n'\ngrid.n = [2]\nweights.w = 'float[$n] uniform(0, 1)'\n"
    "graph = '(float[2] x) => (y) <int64 k = {1}> { y = Concat <axis = 0> (x, w) }'\ninputs.x = ['{1, 2}']",
}


@pytest.mark.parametrize("name", SOUND_FILES)
@seeded
@given(edits=edits, cut=st.booleans())
def test_a_damaged_file_is_read_or_refused_but_never_a_crash(tmp_path, name, edits, cut):
    put(tmp_path / "model.onnx", MODEL)
    put(tmp_path / "x.raw", X)
    path = put(tmp_path / name, SOUND_FILES[name])
    target = path if name in ("a.zip", "a.toml") else tmp_path
    options = {"inputs": path} if name == "list.txt" else {}
    assert load(target, **options).inputs
    data = bytearray(path.read_bytes())
    for position, length, replacement in edits:
        start = position % (len(data) + 1)
        data[start : start + (length if cut else len(replacement))] = replacement
    path.write_bytes(data)
    with contextlib.suppress(UsageError):
        assert list(summary_lines(load(target, **options)))
