"""Masks as real tools write them give the same classes, or a message that names the cause."""

import dataclasses
import pickle
import shutil
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
from PIL import Image

from sdkdiff._cases.summary import summary_lines
from sdkdiff._core.errors import CaseError
from tests.cases.support import load, put, refusal
from tests.helpers import model_from_text, save_model

CLASSES = np.array([[0, 1, 7, 255], [2, 2, 0, 7]], np.uint8)
BINARY = (CLASSES == 2).astype(np.uint8)
VOC = [128 * (number >> bit & 1) for number in range(256) for bit in range(3)]


def with_palette(pixels, palette):
    picture = Image.fromarray(pixels)
    picture.putpalette(palette)
    return picture


def save(path, picture, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix.lower() == ".npy" or isinstance(picture, bytes):
        return put(path, picture)
    (Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture).save(path, **options)
    return path


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "val/a.jpg", np.zeros((2, 4), np.uint8))
    save_model(model_from_text("g (float[1,1,4,4] x) => (float[1,1,4,4] y) { y = Relu (x) }"), tmp_path / "net.onnx")
    return tmp_path


def read(project, labels="masks", **options):
    return load("net.onnx", inputs=project / "val", labels=project / labels, **options)


def remarks(case):
    return [note for note in case.notes if not note.startswith("Pixels were scaled")]


@pytest.mark.parametrize(
    ("name", "picture", "options", "expected"),
    [
        ("a.png", CLASSES, {}, CLASSES),
        ("A_MASK.PNG", CLASSES, {}, CLASSES),
        ("a_segmentation.bmp", CLASSES, {}, CLASSES),
        ("a.png", with_palette(CLASSES, VOC), {}, CLASSES),
        ("a.png", with_palette(CLASSES, VOC), {"transparency": 0}, CLASSES),
        ("a.png", with_palette(BINARY * 7, VOC), {}, BINARY * 7),
        ("a.png", with_palette(1 - BINARY, [255] * 3 + [0] * 3), {}, BINARY),
        ("a.gif", CLASSES, {}, CLASSES),
        ("a.png", CLASSES.astype(np.uint16), {}, CLASSES),
        ("a.png", BINARY.astype(np.uint16) * 65535, {}, BINARY),
        ("a.png", BINARY > 0, {}, BINARY),
        ("a.png", np.dstack([CLASSES, 0 * CLASSES + 255]), {}, CLASSES),
        ("a.png", np.dstack([CLASSES] * 3), {}, CLASSES),
        ("a.png", np.dstack([BINARY * 255] * 4), {}, BINARY),
        ("a.TIF", CLASSES, {"compression": "tiff_lzw"}, CLASSES),
        ("a.tiff", CLASSES.astype(np.int32), {}, CLASSES),
        ("a.tiff", CLASSES.astype(np.float32), {}, CLASSES),
        ("a.tiff", Image.frombytes("I;16B", (4, 2), CLASSES.astype(">u2").tobytes()), {}, CLASSES),
        ("a.pgm", CLASSES, {}, CLASSES),
        ("a.npy", CLASSES[..., None].astype(np.float16), {}, CLASSES),
        ("a.npy", np.where(CLASSES == 255, -100, CLASSES.astype(int)).astype(np.int8), {}, CLASSES),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_kind_of_file_gives_the_same_mask(project, name, picture, options, expected):
    save(project / "masks" / name, picture, **options)
    for clutter in (".DS_Store", "Thumbs.db", "._a.png", "__MACOSX/a.png"):
        put(project / "masks" / clutter, b"\0")
    case = read(project)
    assert case.labels.samples[0].tolist() == [expected.tolist()]
    assert not remarks(case)


@pytest.mark.parametrize(
    "array",
    [
        np.asfortranarray(CLASSES[None]),
        CLASSES[None].astype(">i4"),
        CLASSES[None, ..., None].astype(np.float32),
        CLASSES[None, None],
    ],
    ids=["fortran", "big-endian", "NHW1", "N1HW"],
)
@pytest.mark.parametrize("name", ["m.npy", "m.npz"])
def test_every_kind_of_array_gives_the_same_mask(project, name, array):
    put(project / name, {"labels": array} if name == "m.npz" else array)
    assert read(project, name).labels.samples[0].tolist() == [CLASSES.tolist()]


def png_of_16_bit_colour():
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    rows = b"".join(b"\0" + row.repeat(3).astype(">u2").tobytes() for row in CLASSES)
    parts = (b"IHDR" + struct.pack(">IIBBBBB", 4, 2, 16, 2, 0, 0, 0), b"IDAT" + zlib.compress(rows), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, parts))


@pytest.mark.parametrize(
    ("name", "picture", "options", "expected"),
    [
        ("a.png", png_of_16_bit_colour(), {}, "several channels of 16 bits"),
        ("a.png", np.dstack([0 * BINARY, BINARY * 255]), {}, "only its transparency varies"),
        ("a.tif", CLASSES, {"save_all": True, "append_images": [Image.fromarray(BINARY)]}, "several pages"),
        ("a.npy", CLASSES.astype(int) << 24, {}, "too high for a class"),
        ("a.npy", CLASSES / 255, {}, "whole numbers"),
        ("a.jpg", CLASSES, {}, "nor masks as .png"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_mask_is_refused(project, name, picture, options, expected):
    save(project / "masks" / name, picture, **options)
    assert expected in refusal("net.onnx", inputs=project / "val", labels=project / "masks")


def test_cityscapes_gives_its_train_ids_and_what_is_left_over_is_named(project):
    (project / "val/a.jpg").unlink()
    for name in ("ulm/ulm_0_19", "ulm/ulm_1_19"):
        save(project / f"val/{name}_leftImg8bit.png", BINARY)
    for name in ("ulm/ulm_0_19", "ulm/ulm_2_19"):
        save(project / f"masks/{name}_gtFine_color.png", np.dstack([CLASSES, BINARY, BINARY]))
        save(project / f"masks/{name}_gtFine_labelIds.png", BINARY * 26)
    assert read(project).labels.samples[0].max() == 26
    for name in ("ulm/ulm_0_19", "ulm/ulm_2_19"):
        save(project / f"masks/{name}_gtFine_labelTrainIds.png", BINARY * 13)
    case = read(project)
    assert [own if own is None else own.max() for own in case.labels.samples] == [13, None]
    spare, unlabelled = remarks(case)
    assert spare.startswith("Not used: ulm/ulm_2_19_gtFine_labelTrainIds.png. ")
    assert "ulm_1_19_leftImg8bit.png" in unlabelled


def test_a_mask_of_other_proportions_than_its_picture_is_named(project):
    save(project / "masks/a.png", CLASSES.repeat(3, 0).repeat(3, 1))
    assert not remarks(read(project, resize="pad"))
    save(project / "masks/a.png", CLASSES.repeat(2, 0))
    assert not remarks(read(project))
    assert "other proportions" in remarks(read(project, resize="pad"))[0]
    save(project / "masks/a.png", CLASSES.T.copy())
    assert "a.jpg" in remarks(read(project))[0]
    (turned := Image.Exif())[0x112] = 6
    save(project / "val/a.jpg", BINARY, exif=turned)
    assert not remarks(read(project))


def test_masks_are_read_when_needed_and_a_change_is_noticed(project):
    for number in range(40):
        save(project / f"val/{number}.png", BINARY)
        save(project / f"masks/{number}.png", np.full((512, 1024), number, np.uint8))
    read(project)  # What is imported on the way would count.
    tracemalloc.start()
    case = read(project)
    chosen = case.with_samples(range(39, 0, -1))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * 512 * 1024
    assert chosen.labels.samples[1].max() == 38
    before = read(project).labels.digest
    save(project / "masks/3.png", CLASSES)
    with pytest.raises(CaseError, match=r"3\.png: it changed"):
        case.labels.samples[3]
    assert read(project).labels.digest != before


def test_masks_travel_in_an_archive_and_to_another_machine(project):
    save(project / "case/masks/a.png", CLASSES)
    shutil.copytree("val", "case/inputs"), shutil.copy("net.onnx", "case/model.onnx")
    put(project / "case/case.toml", 'labels = "masks"')
    sent = pickle.loads(pickle.dumps(load("case").without_files().labels))
    unpacked = load(shutil.make_archive("case", "zip", ".", "case"))
    shutil.rmtree("case")
    assert sent.samples[0].tolist() == unpacked.labels.samples[0].tolist() == [CLASSES.tolist()]
    shown = "\n".join(summary_lines(dataclasses.replace(unpacked, labels=sent)))
    assert "masks for 1 of 1 sample(s), with the classes 0, 1, 2, 7, 255" in shown
