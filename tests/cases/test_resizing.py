"""Pictures are resized as other libraries do it, and their boxes and masks go with them."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from sdkdiff._toolchains.environments import Environment
from sdkdiff._toolchains.runner import Runner
from sdkdiff._toolchains.toolchain import parse_toolchain
from tests.cases.support import load, put, refusal
from tests.helpers import model_from_text, save_model

WITH_OPENCV = """
import glob, cv2, numpy as np
for name in glob.glob("photos/*"):
    picture, results = cv2.imread(name)[..., ::-1], {}
    for height, width in %r:
        results[f"rgb{height}"] = resized = cv2.resize(picture, (width, height))
        results[f"gray{height}"] = cv2.cvtColor(resized, cv2.COLOR_RGB2GRAY)[..., None]
    np.savez(name[7:] + ".npz", **results)
"""


def noise(*shape):
    return np.random.default_rng(sum(shape)).integers(0, 256, shape, np.uint8)


@pytest.fixture
def read(tmp_path):
    model = save_model(model_from_text("g (uint8[1,h,w,c] x) => (y) { y = Identity (x) }"), tmp_path / "net.onnx")
    (tmp_path / "photos").mkdir()

    def case(pixels=None, how=load, **options):
        if pixels is not None:
            Image.fromarray(pixels).save(tmp_path / "photos/0.png")
        return how(model, inputs=tmp_path / "photos", layout="nhwc", **options)

    return case


def fed(case):
    return case.inputs[0]["x"][0]


def test_opencv_is_matched_bit_for_bit(read, tmp_path):
    toolchain = parse_toolchain(f"{Path(__file__).parents[2] / 'examples/opencv/opencv.toml'}@4.11.0")
    with Runner() as runner:
        runner.prepare(toolchain)
    shapes = [(1, 1, 3), (1, 9, 3), (48, 64, 3), (96, 128, 3), (97, 31, 3), (375, 500, 3), (50, 70), (33, 35, 4)]
    for number, shape in enumerate(shapes):
        Image.fromarray(noise(*shape)).save(tmp_path / f"photos/{number}.png")
    Image.fromarray(noise(90, 61, 3)).save(tmp_path / "photos/9.jpg")
    sizes = [(48, 64), (1, 2), (17, 301), (224, 224)]
    subprocess.run([Environment.of(toolchain.profile).python, "-c", WITH_OPENCV % sizes], cwd=tmp_path, check=True)
    for size in sizes:
        for order in ("rgb", "gray"):
            case = read(image_size=size, channels=order, interpolation="opencv")
            for sample, name in zip(case.inputs, sorted(tmp_path.glob("*.npz")), strict=True):
                np.testing.assert_array_equal(sample["x"][0], np.load(name)[f"{order}{size[0]}"])


@pytest.mark.parametrize(("way", "pillows"), [("pad", ImageOps.pad), ("crop", ImageOps.fit)])
@pytest.mark.parametrize("shape", [(13, 16), (40, 23), (7, 50), (32, 32), (21, 32)])
def test_pad_and_crop_are_pillows(read, way, pillows, shape):
    expected = pillows(Image.fromarray(noise(*shape, 3)), (16, 16), Image.Resampling.BILINEAR)
    np.testing.assert_array_equal(fed(read(noise(*shape, 3), resize=way, image_size=16)), expected)


def test_a_letterbox_is_grey_and_has_its_odd_row_below(read):
    black = np.zeros((5, 8, 3), np.uint8)
    assert fed(read(black, resize="letterbox", image_size=8))[:, 0, 0].tolist() == [114, 0, 0, 0, 0, 0, 114, 114]
    padded = fed(read(black, resize="pad", image_size=8, pad_colour="1,2,3", channels="bgr"))
    assert padded[:, 0].tolist() == [[1, 2, 3]] * 2 + [[0, 0, 0]] * 5 + [[1, 2, 3]]


@pytest.mark.parametrize(
    ("crop_from", "resized", "box"), [(16, (26, 16), (6, 1, 20, 15)), ("20x18", (18, 20), (2, 3, 16, 17))]
)
def test_resize_then_crop_rounds_as_torchvision(read, crop_from, resized, box):
    expected = Image.fromarray(noise(30, 50, 3)).resize(resized, Image.Resampling.BICUBIC).crop(box)
    case = read(noise(30, 50, 3), crop_from=crop_from, image_size=14, interpolation="bicubic")
    np.testing.assert_array_equal(fed(case), expected)


@pytest.mark.parametrize("shape", [(61, 80), (80, 45), (40, 40)])
@pytest.mark.parametrize(
    "options",
    [
        *({"resize": way} for way in ("pad", "letterbox", "crop")),
        {"resize": "crop", "interpolation": "opencv"},
        {"crop_from": 51},
        {"crop_from": "47x66"},
    ],
    ids=str,
)
def test_boxes_and_masks_land_on_their_pixels(read, tmp_path, shape, options):
    pixels, (height, width) = np.zeros(shape, np.uint8), shape
    pixels[20:34, 16:30] = 255
    put(tmp_path / "masks/0.npy", pixels // 255)
    put(tmp_path / "boxes/0.txt", f"0 {23 / width} {27 / height} {14 / width} {14 / height}")
    options = {**options, "image_size": 40, "pad_colour": 0}
    case = read(pixels, labels=tmp_path / "boxes", **options)
    light = fed(case)[..., 0] / 255
    (x1, y1, x2, y2, *_), places = case.labels.samples[0][0], np.arange(40) + 0.5
    middle = [np.average(places, weights=light.sum(axis=axis)) for axis in (0, 1)]
    assert middle == pytest.approx([(x1 + x2) / 2, (y1 + y2) / 2], abs=0.2)
    assert light.sum() == pytest.approx((x2 - x1) * (y2 - y1), rel=0.07)
    (mask,) = read(labels=tmp_path / "masks", **options).labels.samples[0]
    assert (mask[light > 0.8] == 1).all()
    assert (mask[light < 0.2] != 1).all()


def test_settings_that_cannot_hold_are_named(read):
    assert "8x8 cannot be cropped" in read(noise(9, 9, 3), refusal, crop_from=6, image_size=8)
    assert "pad_colour has 2 values" in read(how=refusal, resize="pad", pad_colour="1,2")
    assert read(crop_from=6, pad_colour=3, resize="stretch").notes[0].startswith("Not used: crop_from, pad_colour.")
