"""A user's own function from a picture to a tensor."""

import os
import shutil
import time

import numpy as np
import pytest
from PIL import Image

from sdkdiff._cases import preprocess
from sdkdiff._cases.write import write_case, write_files
from sdkdiff._repair.result import _case_files
from tests.cases.support import load, put, refusal, same
from tests.helpers import model_from_text, save_model

FUNCTIONS = """
import os, time
import numpy as np
from PIL import Image
from helper import TEN

def plain(path):
    print("reading", path)
    return np.pad(np.asarray(Image.open(path)), [(0, 2), (0, 0)])[None] * float(TEN)

def placed(path): return plain(path), (0, 0, 4, 2)
def both(path): return {"x": plain(path), "pid": np.array([os.getpid()])}
def raises(path): return 1 / 0
def forgets(path): plain(path)
def crashes(path): os.kill(os.getpid(), 9)
def hangs(path): time.sleep(60)
def small(path): return np.zeros(3)
def scaled(path): return plain(path), 0.5, (0, 1)
"""


@pytest.fixture
def case(tmp_path):
    folder = tmp_path / "case"
    save_model(model_from_text("g (float[1,1,4,4] x) => (y) { y = Relu (x) }"), folder / "model.onnx")
    put(folder / "code/feed.py", FUNCTIONS)
    put(folder / "code/helper.py", "TEN = 10")
    put(folder / "case.toml", '[images]\npreprocess = "code\\feed.py:plain"')
    (folder / "inputs").mkdir()
    Image.fromarray(np.arange(8, dtype=np.uint8).reshape(2, 4)).save(folder / "inputs/a.png")
    return folder


def test_it_makes_the_tensor_and_other_settings_are_named(case):
    loaded = load(case, mean=3)
    assert loaded.inputs[0]["x"].ravel().tolist() == [0, 10, 20, 30, 40, 50, 60, 70] + [0] * 8
    assert loaded.notes == ("Not used: mean. preprocess does it all.",)


def test_it_feeds_several_inputs_from_another_process_that_then_ends(case):
    save_model(model_from_text("g (float[1,1,4,4] x, int64[1] pid) => (y) { y = Relu (x) }"), case / "model.onnx")
    (sample,) = load(case, preprocess=f"{case}/code/feed.py:both").inputs
    assert (sample["x"].max(), sample["pid"][0] == os.getpid()) == (70, False)
    assert not os.path.exists(f"/proc/{sample['pid'][0]}")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        ("raises", "a.png: feed.py:raises failed: line 13: ZeroDivisionError"),
        ("absent", "no function called absent"),
        ("forgets", "gave NoneType"),
        ("crashes", "died of SIGKILL"),
        ("small", "a.png, after feed.py:small: holds float64 [3]"),
        ("scaled", "a tuple must be `tensor, (x1, y1, x2, y2)`"),
    ],
)
def test_its_failures_break_only_the_case(case, function, message):
    assert message in refusal(case, preprocess=f"{case}/code/feed.py:{function}")


def test_one_that_hangs_is_stopped(case, monkeypatch):
    monkeypatch.setattr(preprocess, "_SECONDS_FOR_A_PICTURE", 0.5)
    start = time.monotonic()
    assert "no answer within 0.5 s" in refusal(case, preprocess=f"{case}/code/feed.py:hangs")
    assert time.monotonic() - start < 30


def test_boxes_and_masks_need_to_be_told_where_the_picture_went(case, tmp_path):
    boxes = put(tmp_path / "boxes/a.txt", "0 0.5 0.75 0.5 0.5").parent
    masks = put(tmp_path / "masks/a.npy", np.array([[1, 1, 2, 2], [3, 3, 4, 4]])).parent
    assert all("Have it return `tensor, (x1" in refusal(case, labels=labels) for labels in (boxes, masks))
    placed = f"{case}/code/feed.py:placed"
    assert load(case, labels=boxes, preprocess=placed).labels.samples[0].tolist() == [[1, 1, 3, 2, 0, 0]]
    assert load(case, labels=masks, preprocess=placed).labels.samples[0][0, :, 0].tolist() == [1, 3, 255, 255]


def test_it_is_never_run_from_an_archive(case, tmp_path):
    put(case / "code/helper.py", f"open({str(tmp_path / 'ran')!r}, 'w'); TEN = 10")
    assert "never run" in refusal(shutil.make_archive(str(tmp_path / "sent"), "zip", case))
    assert not (tmp_path / "ran").exists()


def test_a_repaired_case_names_it_and_a_written_one_holds_only_its_tensors(case, tmp_path):
    loaded = load(case)
    write_files(_case_files(loaded, tmp_path / "repaired"), tmp_path / "repaired")
    write_case(loaded, tmp_path / "copy")
    assert all(same(load(tmp_path / name).inputs, loaded.inputs) for name in ("repaired", "copy"))
    assert "feed" not in (tmp_path / "copy/case.toml").read_text()
    assert not list((tmp_path / "copy").rglob("*.py"))
