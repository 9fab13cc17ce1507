import io
import zipfile

import numpy as np
import pytest
from PIL import Image

from sdkdiff._cases import limits
from sdkdiff._cases.case import Tolerance
from tests.cases.support import load, put, refusal, same
from tests.helpers import model_from_text, normal, save_model

X = normal(1, 3, 2, 4)
A, IDS = normal(1, 4), np.array([[7, -2]])
BOTH = {"a:0": A, "ids": IDS}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("0.npy", X),
        ("0.NPY", X.astype(np.float64)),
        ("big-endian.npy", X.astype(">f4")),
        ("column-major.npy", np.asfortranarray(X)),
        ("no batch.npy", X[0]),
        ("0.npz", {"x": X}),
        ("0.npz", {"arr_0": X}),
        ("0.pb", X),
        ("0.raw", X),
        ("0.BIN", X),
        ("cats/0.npy", X),
    ],
)
def test_every_array_format_gives_the_same_sample(folder, name, content):
    put(folder / "Inputs" / name, content)
    put(folder / "Inputs/README.md", "ignored")
    put(folder / "Inputs/._0.npy", "left by macOS")
    assert same(load(folder).inputs, [{"x": X}])


def test_samples_sort_numerically_and_stacks_are_split(folder):
    for number in (10, 9, 1):
        put(folder / f"test_data_set_{number}/input_0.pb", X + number)
        put(folder / f"test_data_set_{number}/output_0.pb", X - number)
    put(folder / "calibration/b10.npy", np.stack([X + 3, X + 4]))
    put(folder / "calibration/b2.npy", np.concatenate([X + 1, X + 2]))
    case = load(folder)
    assert same(case.inputs, [{"x": X + number} for number in (1, 9, 10)])
    assert same(case.expected, [{"y": X - number} for number in (1, 9, 10)])
    assert same(case.calibration, [{"x": X + number} for number in (1, 2, 3, 4)])


def test_flags_override_the_folder_and_drop_outputs_of_other_inputs(folder, tmp_path):
    put(folder / "test_data_set_0/input_0.pb", X)
    put(folder / "test_data_set_0/output_0.pb", X)
    other = put(tmp_path / "other.npy", X + 1)
    case = load(folder, inputs=other)
    assert same([case.inputs, case.expected], [[{"x": X + 1}], []])
    assert same(load(folder, outputs=other).expected, [{"y": X + 1}])
    assert "outputs for 2 sample(s)" in refusal(folder, outputs=put(tmp_path / "two.npy", np.stack([X, X])))


@pytest.mark.parametrize(
    "files",
    [
        {"0.npz": BOTH},
        {"0.npz": {"arr_0": A, "arr_1": IDS.astype(np.int32)}},
        {"s0/a_0.raw": A, "s0/ids.raw": IDS},
        {"s0/input_0.pb": A, "s0/input_1.raw": IDS.astype(np.float32)},
        {"a.npy": A, "ids.npy": IDS},
        {"a/0.npy": A, "ids/0.npy": IDS},
    ],
)
def test_several_inputs_are_matched_by_name_or_position(pair, files):
    for name, content in files.items():
        put(pair / "inputs" / name, content)
    assert same(load(pair).inputs, [BOTH])


@pytest.mark.parametrize(
    "text",
    [
        "a:0:=data/a.raw ids:=data/ids.raw\n",
        "#layer other\n%/head/out\nids:=data/ids.raw   a:0:=data/a.raw",
        "\ufeff\r\n a:0:=.\\Data\\A.RAW\tids:=data\\ids.raw  \r\n\r\n",
        "a_0:=/data/local/tmp/data/a.raw ids:=C:\\work\\data\\ids.raw",
        "data/a.raw data/ids.raw",
        "a:0:=data/a.raw ids:=data/ids.raw".encode("utf-16"),
    ],
)
def test_input_lists_as_people_save_them(pair, text):
    put(pair / "data/a.raw", A)
    put(pair / "data/ids.raw", IDS)
    assert same(load(pair, inputs=put(pair / "list.TXT", text)).inputs, [BOTH])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\na:0:=a.raw id:=a.raw", "line 2: the model has no input id. Did you mean ids"),
        ("a:0:=a.raw", "gives no file for ids"),
        ("a.raw", "has 1 path(s) for a:0, ids"),
        ("a:0:=a.rwa ids:=a.raw", "Did you mean a.raw"),
        ("#only a header", "lists no samples"),
    ],
)
def test_a_wrong_input_list_names_the_line(pair, text, expected):
    put(pair / "a.raw", A)
    assert expected in refusal(pair, inputs=put(pair / "list.txt", text))


def test_raw_files_may_be_channels_last_and_have_spaces(folder):
    put(folder / "raw data/new 0.raw", X.transpose(0, 2, 3, 1))
    put(folder / "lists/new.txt", "../raw data/new 0.raw")
    put(folder / "case.toml", '\ufeffinputs = "lists\\new.txt"  \r\nraw_layout = "NHWC"\r\n')
    assert same(load(folder).inputs, [{"x": X}])


@pytest.mark.parametrize("written_as", [np.int32, np.float32])
def test_raw_int32_is_told_from_float32_of_the_same_size(tmp_path, written_as):
    path = save_model(model_from_text("g (int32[1,n] x) => (y) { y = Abs (x) }"), tmp_path / "net.onnx")
    values = np.array([[0, 101, -7, 30521]], np.int32)
    assert same(load(path, inputs=put(tmp_path / "x.raw", values.astype(written_as))).inputs, [{"x": values}])


def npy_header(shape):
    buffer = io.BytesIO()
    np.lib.format.write_array_header_1_0(buffer, {"descr": "<f4", "fortran_order": False, "shape": shape})
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("0.npy", X[..., :3], "holds float32 [1, 3, 2, 3], and the model expects x (float32 [1, 3, 2, 4])"),
        ("0.npy", X.transpose(0, 2, 3, 1), "looks like NHWC"),
        ("0.npy", np.zeros(X.shape, np.uint8), "holds uint8"),
        ("0.raw", X.tobytes()[:-4], "has 92 bytes, and the model expects 96"),
        ("0.npy", np.array([{"a": 1}]), "pickled"),
        ("0.npz", {"x": np.array([{"a": 1}])}, "pickled"),
        ("0.npz", {"X1": X, "z": X}, "holds X1, z, but not the input x"),
        ("0.npz", {"image": X}, "holds image, but not the input x"),
        ("0.npy", npy_header((10**6, 10**6)), "limit for one tensor"),
        ("0.npy", npy_header((2, 2)), "cut short"),
        ("0.npy", b"", "empty"),
        ("0.npz", b"PK\x03\x04", "damaged"),
        ("0.pb", b"\xff\xff", "not an ONNX tensor"),
        ("0.png", b"\x89PNG\r\n\x1a\n", "cannot be read as a picture"),
        ("0.raw", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("0.csv", "1,2", "holds no samples"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_sample_names_the_file_and_what_was_expected(folder, name, content, expected):
    put(folder / "inputs" / name, content)
    message = refusal(folder)
    assert expected in message
    assert str(folder / "inputs") in message


def test_a_set_of_samples_has_a_limit_which_compression_does_not_evade(folder, monkeypatch):
    monkeypatch.setattr(limits, "SAMPLES_BYTES", 1000)
    put(folder / "inputs/0.npy", np.stack([X] * 11))
    assert "by sample 11" in refusal(folder)
    with zipfile.ZipFile(folder / "packed.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", bytes(5000))
    assert "limit for one set of samples" in refusal(folder, inputs=folder / "packed.npz")


def picture_case(tmp_path, declared, pixels, suffix="png", **options):
    path = save_model(model_from_text(f"g ({declared} x) => (y) {{ y = Identity (x) }}"), tmp_path / "net.onnx")
    (tmp_path / "images").mkdir(exist_ok=True)
    Image.fromarray(pixels).save(tmp_path / "images" / f"0.{suffix}")
    return load(path, inputs=tmp_path / "images", **options)


RGB = np.arange(24, dtype=np.uint8).reshape(2, 4, 3) * 10
PLANES = RGB.transpose(2, 0, 1)[None].astype(np.float32)


@pytest.mark.parametrize(
    ("declared", "options", "expected"),
    [
        ("float[1,3,2,4]", {}, PLANES / 255),
        ("float[n,3,h,w]", {"mean": "127.5", "scale": "1/127.5"}, PLANES / 127.5 - 1),
        ("float[1,3,2,4]", {"mean": "1, 2, 3", "channels": "BGR"}, PLANES[:, ::-1] - [[[1]], [[2]], [[3]]]),
        ("uint8[1,2,4,3]", {}, RGB[None]),
        ("int8[1,2,4,3]", {}, RGB[None].astype(int) - 128),
        ("float[n,h,w,c]", {"layout": "nhwc", "scale": "1"}, RGB[None]),
        ("float[3,2,2]", {"resize": "crop", "scale": "1"}, PLANES[0, ..., 1:3]),
        ("float[1,3,4,4]", {"resize": "pad", "scale": "1"}, np.pad(PLANES, [(0, 0), (0, 0), (1, 1), (0, 0)])),
        ("float[1,1,2,4]", {"scale": "1"}, np.rint(RGB @ [0.299, 0.587, 0.114])[None, None]),
    ],
)
def test_pictures_are_preprocessed(tmp_path, declared, options, expected):
    (sample,) = picture_case(tmp_path, declared, RGB, **options).inputs
    assert sample["x"].shape == expected.shape
    np.testing.assert_allclose(sample["x"], expected, atol=1e-6)


def test_a_picture_gets_its_size_from_the_flag_or_the_model_and_guesses_are_noted(tmp_path):
    assert picture_case(tmp_path, "float[1,3,8,w]", RGB, "JPG").inputs[0]["x"].shape == (1, 3, 8, 16)
    case = picture_case(tmp_path, "float[1,3,h,w]", RGB, "JPG", image_size="6x10")
    assert case.inputs[0]["x"].shape == (1, 3, 6, 10)
    assert "scaled to 0..1" in case.notes[0]
    assert "Multiply it by 255" in picture_case(tmp_path, "float[1,3,h,w]", RGB, "JPG", mean="0.485").notes[0]


def test_copies_of_a_picture_fill_a_fixed_batch(tmp_path):
    (sample,) = picture_case(tmp_path, "uint8[2,1,1,2]", np.array([[7, 9]], np.uint8)).inputs
    assert sample["x"].tolist() == [[[[7, 9]]]] * 2


@pytest.mark.parametrize("name", ["input_list.txt", "inputs/mine.txt"])
def test_an_input_list_in_a_usual_place_needs_no_case_toml(folder, name):
    put(folder / "data/0.raw", X)
    put(folder / name, "data/0.raw\n")
    assert same(load(folder).inputs, [{"x": X}])


def test_case_toml(folder):
    text = """
        description = "Mine"
        tags = ["a"]
        task = { kind = "anything", k = 5 }
        tolerance = { atol = 0.5, outputs.y.rtol = 0.25 }
    """
    put(folder / "case.toml", text)
    case = load(folder)
    assert (case.description, case.tags, case.task) == ("Mine", ("a",), {"kind": "anything", "k": 5})
    assert case.tolerances == {"*": Tolerance(0.5, 0), "y": Tolerance(0.5, 0.25)}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("format = 2", "Upgrade sdkdiff"),
        ("[images]\nmaen = 1", "unknown key images.maen. Did you mean mean"),
        ("tolerance.outputs.Y.atol = 1", "not an output. Did you mean y"),
        ("tolerance.atol = -1", "greater than or equal to 0"),
        ("inputs = 'nowhere'", "nowhere: no such file"),
        ("inputs = ", "not valid TOML"),
    ],
)
def test_a_wrong_case_toml(folder, text, expected):
    put(folder / "case.toml", text)
    assert expected in refusal(folder)
