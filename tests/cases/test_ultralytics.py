"""An Ultralytics export needs no settings. The models here give fixed outputs, in the layouts of its heads."""

import csv

import numpy as np
import onnx
import pytest
from PIL import Image

from sdkdiff._cases.write import write_case, write_files
from sdkdiff._repair.result import _case_files
from sdkdiff._verdict.tasks.marking import Marker
from tests.cases.support import load, put, refusal, same
from tests.helpers import model_from_text
from tests.runs.support import GOOD

RAW = np.array([[[16, 16, 16, 8, 0, 0.1], [16, 16, 15, 8, 0, 0.05], [4, 4, 2, 2, 0.9, 0]]], np.float32).swapaxes(1, 2)
"""A doubtful dog, the same again, and a cat. The dog is where the letterbox puts its label."""
DECIDED = np.array([[[8, 12, 24, 20, 0.1, 1], [0, 0, 2, 2, 0.9, 0]]], np.float32)
SELECTION = "k = Constant <value_ints = [1]> () \n best, place = TopK (images, k)"


@pytest.fixture
def export(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    put(tmp_path / "val/labels/a.txt", "1 0.5 0.5 0.5 0.5")
    (tmp_path / "val/images").mkdir()
    Image.new("RGB", (64, 32), (255, 0, 0)).save("val/images/a.png")

    def make(output=RAW, more="", **metadata):
        graph = f"""g (float[batch,3,height,width] images) => (float{list(output.shape)} output0) {{
            {more}
            least = ReduceMin <keepdims = 0> (images)
            inner = Add (least, w)
            output0 = Identity (inner)
        }}"""
        model = model_from_text(graph, w=np.ascontiguousarray(output)).copy()
        stock = {"author": "Ultralytics", "task": "detect", "imgsz": [32, 32], "names": {0: "cat", 1: "dog"}}
        onnx.helper.set_model_props(model, {key: str(value) for key, value in {**stock, **metadata}.items()})
        return put(tmp_path / "yolo.onnx", model.SerializeToString())

    return make


def score(case, output):
    return Marker(None, case).marks(range(1), [{"output0": output}]).score


def test_compare_scores_it_with_no_flags_and_says_what_it_took(export, sdkdiff, tmp_path):
    done = sdkdiff("compare", GOOD, GOOD, "--cases", export(), "--inputs", "val/images", "--out", "run")
    assert "From its Ultralytics metadata: detection of 2 classes, image-size 32x32" in " ".join(done.stdout.split())
    rows = list(csv.DictReader((tmp_path / "run/runs.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert {(row["metric"], float(row["score"])) for row in rows} == {("mAP at IoU 0.5 to 0.95", 1)}


def test_it_is_letterboxed_and_reads_back_the_same(export, tmp_path):
    case = load(export(), inputs="val/images")
    assert (case.inputs[0]["images"][0, 0, :, 0] * 255).round().tolist() == [114] * 8 + [255] * 16 + [114] * 8
    assert (case.labels.classes, len(case.notes)) == (("cat", "dog"), 1)
    write_case(case, tmp_path / "copy")
    write_files(_case_files(case, tmp_path / "repaired"), tmp_path / "repaired")
    for again in (load(tmp_path / "copy"), load(tmp_path / "repaired")):
        assert same((again.inputs, again.labels, again.task), (case.inputs, case.labels, case.task))
        assert not again.notes


def test_the_users_settings_win(export):
    case = load(export(), inputs="val/images", resize="stretch", shapes="1x3x8x16", task="confidence=0.5")
    assert (case.inputs[0]["images"][0, 0] == np.ones((8, 16))).all()
    assert score(load(export(), inputs="val/images", task="confidence=0.5"), RAW) == 0
    own = {"kind": "detection", "postprocess": "decode.py:boxes"}
    case = load(export(), inputs="val/images", task=own)
    assert (case.task, case.labels.classes) == (own, ())
    assert load(export(), inputs="val/images", task="kind=detection").task["box_format"] == "cxcywh"


def test_rknns_dataset_is_still_stretched(export, tmp_path):
    put(tmp_path / "dataset.txt", "val/images/a.png")
    case = load(put(tmp_path / "rk.yml", f"model_file_path: {export().name}\ndataset: dataset.txt"))
    assert (case.inputs[0]["images"][0, 0] == np.full((32, 32), 255)).all()


def test_arrays_gain_nothing(export, tmp_path):
    case = load(export(), inputs=put(tmp_path / "val/images/a.npy", np.zeros((1, 3, 32, 32), np.float32)))
    assert (case.task, case.labels, case.notes) == ({}, None, ())
    assert load(export()).task == {}


def test_a_data_sets_classes_go_by_name_or_else_by_order(export, tmp_path):
    def read(names, how=load):
        return how(export(), labels=put(tmp_path / "data.yaml", f"val: val/images\nnames: {names}"))

    assert read("[bird, Cat, fish]").labels.samples[0][0, 4] == 0
    assert read("[Katze, Hund]").labels.samples[0][0, 4] == 1
    assert "go by their order" in read("[Katze, Hund]").notes[-1]
    assert "has the category bird, which the model's metadata lacks" in read("[dog, bird]", refusal)


@pytest.mark.parametrize(
    ("output", "keys", "said"),
    [
        (RAW, {}, "Labels: val/labels."),
        (np.pad(RAW, [(0, 0), (0, 32), (0, 0)], constant_values=5), {"task": "segment"}, "its masks are not."),
        (np.pad(RAW, [(0, 0), (0, 3), (0, 0)], constant_values=5), {"task": "pose"}, "its keypoints are not."),
        (DECIDED, {"more": SELECTION}, "Labels: val/labels."),
        (np.dstack([DECIDED] * 2), {"more": SELECTION, "task": "pose", "end2end": True}, "its keypoints are not."),
    ],
)
def test_the_boxes_of_each_head_are_decoded(export, output, keys, said):
    case = load(export(output, **keys), inputs="val/images")
    assert score(case, output) == 1
    assert case.notes[0].endswith(said)


@pytest.mark.parametrize(
    ("output", "keys", "options"),
    [
        (RAW, {}, {"cut_outputs": "inner"}),
        (RAW, {"end2end": True}, {}),
        (RAW, {"names": {0: "dog"}}, {}),
        (np.pad(RAW, [(0, 0), (0, 1), (0, 0)]), {"task": "obb"}, {}),
        (DECIDED, {"more": SELECTION, "head": "RTDETRDecoder"}, {}),
    ],
)
def test_other_heads_are_named_as_not_scored(export, output, keys, options):
    case = load(export(output, **keys), inputs="val/images", **options)
    assert (case.task, case.labels, case.inputs[0]["images"].shape) == ({}, None, (1, 3, 32, 32))
    assert "It is not scored: " in case.notes[0]
    assert case.notes[1].startswith("Not used: the labels in val/labels.")
    assert "cannot be scored" in refusal(export(output, **keys), inputs="val/images", labels="val/labels", **options)


def test_a_classifier_is_cropped_and_scored_on_its_class_folders(export, tmp_path):
    output = np.array([[0.9, 0.1]], np.float32)
    (tmp_path / "val/images").rename(tmp_path / "val/dog")
    case = load(export(output, task="classify", names={0: "dog", 1: "cat"}), inputs="val")
    assert (case.inputs[0]["images"][0, 0] == np.ones((32, 32))).all()
    assert score(case, output) == 1


@pytest.mark.parametrize("keys", [{"names": "{0: open('x')}"}, {"imgsz": "[0, 32]"}, {"names": {1: "dog"}}])
def test_other_metadata_is_left_alone(export, keys):
    case = load(export(**keys), inputs="val/images")
    assert (case.task, case.labels, case.inputs[0]["images"].shape) == ({}, None, (1, 3, 32, 64))
