"""Pictures keep their content: all their bits, what is drawn on a transparent ground, and their boxes."""

import json
import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image

from sdkdiff._cases import limits
from sdkdiff._cases.picture_file import upright_size
from tests.cases.support import load, refusal
from tests.helpers import model_from_text, save_model

TEN_BITS = np.array([[0, 1, 513, 1023]], np.uint16)
FULL = np.array([[0, 257, 0x8080, 0xFFFF]], np.uint16)


def png(pixels, size=None):
    """Of 16 bits, which Pillow writes only in grey. With a `size`, the header claims it."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    height, width, channels = np.atleast_3d(pixels).shape
    header = struct.pack(">IIBBBBB", *(size or (width, height)), 16, {1: 0, 2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


@pytest.fixture
def read(tmp_path):
    def case(declared, picture, how=load, **options):
        model = save_model(model_from_text(f"g ({declared} x) => (y) {{ y = Identity (x) }}"), tmp_path / "net.onnx")
        if isinstance(picture, bytes):
            (tmp_path / "0.png").write_bytes(picture)
        else:
            picture.save(tmp_path / "0.png", exif=picture.getexif())
        return how(model, inputs=tmp_path / "0.png", **options)

    return case


@pytest.mark.parametrize(
    ("kind", "pixels", "options", "expected"),
    [
        ("uint16", TEN_BITS, {}, TEN_BITS),
        ("int32", FULL, {}, FULL),
        ("float", TEN_BITS, {}, TEN_BITS / 65535),
        ("float", TEN_BITS, {"scale": "0.001"}, TEN_BITS / 1000),
        ("uint8", FULL, {}, [0, 1, 128, 255]),
        ("int8", FULL, {}, [-128, -127, 0, 127]),
        ("uint8", TEN_BITS, {"scale": "1/4"}, [0, 0, 128, 255]),
        ("int8", TEN_BITS, {"scale": "1/4"}, [-128, -128, 0, 127]),
    ],
)
def test_sixteen_bits_of_grey_are_kept(read, kind, pixels, options, expected):
    (sample,) = read(f"{kind}[1,1,1,4]", png(pixels), **options).inputs
    np.testing.assert_allclose(sample["x"].ravel(), np.ravel(expected), rtol=1e-6)


@pytest.mark.parametrize("channels", [3, 4])
def test_sixteen_bits_of_colour_are_kept(read, channels):
    pixels = np.random.default_rng(0).integers(0, 1 << 16, (5, 6, channels), np.uint16)
    assert np.array_equal(read(f"uint16[1,5,6,{channels}]", png(pixels)).inputs[0]["x"][0], pixels)


@pytest.mark.parametrize(
    ("kind", "pixels", "message"),
    [("uint8", TEN_BITS, "--scale"), ("int16", FULL, "--scale"), ("float", np.dstack([FULL, FULL]), "read whole")],
)
def test_sixteen_bits_that_would_be_lost_are_refused(read, kind, pixels, message):
    assert message in read(f"{kind}[1,1,1,4]", png(pixels), refusal)


@pytest.mark.parametrize(("ink", "expected"), [(0, [255, 127, 0]), (255, [0, 128, 255])])
@pytest.mark.parametrize("mode", ["RGBA", "LA", "P", "16 bits"])
def test_a_drawing_on_a_transparent_ground_keeps_its_strokes(read, mode, ink, expected):
    pixels = np.array([[[ink] * 3 + [alpha] for alpha in (0, 128, 255)]], np.uint8)
    picture = png(pixels * np.uint16(257)) if mode == "16 bits" else Image.fromarray(pixels).convert(mode)
    case = read("uint8[1,3,1,3]", picture)
    assert case.inputs[0]["x"][0, :, 0].tolist() == [expected] * 3
    assert any("Transparent" in note for note in case.notes)


def test_alpha_is_a_fourth_channel_and_means_nothing_if_it_is_all_zeros(read):
    pixels = np.array([[[1, 2, 3, 0], [4, 5, 6, 200]]], np.uint8)
    (sample,) = read("uint8[1,4,1,2]", Image.fromarray(pixels), channels="bgr").inputs
    assert sample["x"][0, :, 0].T.tolist() == [[3, 2, 1, 0], [6, 5, 4, 200]]
    assert read("uint8[1,3,1,1]", Image.fromarray(pixels[:, :1])).inputs[0]["x"].ravel().tolist() == [1, 2, 3]


@pytest.mark.parametrize("side", [17_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(read, side):
    assert f"limit of {limits.PIXELS:,}" in read("float[1,1,2,2]", png(FULL, (side, side)), refusal)


def test_the_largest_photograph_of_a_phone_is_within_the_limit(tmp_path):
    (tmp_path / "0.png").write_bytes(png(FULL, (16320, 12240)))
    assert upright_size(tmp_path / "0.png") == (12240, 16320)


def labelled(read, tmp_path, orientation, width, height):
    """A picture stored as 64x32, with one bright box."""
    pixels = np.zeros((32, 64), np.uint8)
    pixels[4:12, 8:24] = 255
    picture = Image.fromarray(pixels)
    picture.getexif()[ExifTags.Base.Orientation] = orientation
    coco = {
        "images": [{"id": 1, "file_name": "0.png", "width": width, "height": height}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [8, 4, 16, 8]}],
        "categories": [{"id": 1, "name": "box"}],
    }
    (tmp_path / "coco.json").write_text(json.dumps(coco))
    return read("uint8[1,1,h,w]", picture, labels=tmp_path / "coco.json")


@pytest.mark.parametrize("orientation", [1, 5, 6, 7, 8])
def test_boxes_are_turned_with_their_picture(read, tmp_path, orientation):
    case = labelled(read, tmp_path, orientation, 64, 32)
    rows, columns = np.nonzero(case.inputs[0]["x"][0, 0])
    assert case.labels.samples[0][0, :4].tolist() == [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


@pytest.mark.parametrize(
    ("orientation", "size", "said"),
    [(1, (128, 64), ""), (6, (32, 64), ""), (1, (32, 64), "other proportions"), (3, (64, 32), "taken to be upright")],
)
def test_sizes_that_leave_the_boxes_in_doubt_are_noted(read, tmp_path, orientation, size, said):
    notes = labelled(read, tmp_path, orientation, *size).notes
    assert [said in note for note in notes] == ([True] if said else [])
