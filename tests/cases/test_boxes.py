"""True boxes in YOLO's, VOC's and Roboflow's formats."""

import json

import numpy as np
import pytest
from PIL import Image

from sdkdiff._verdict.tasks.marking import Marker
from tests.cases.support import load, put, refusal
from tests.helpers import model_from_text, save_model

DOG = [10, 5, 30, 15]
"""In a picture of 20 rows and 40 columns."""
LINE = "1 0.5 0.5 0.5 0.5"
DETECTION = {"kind": "detection", "axis": -1}


def xml(*objects, size="<size><width>40</width><height>20</height></size>"):
    return f"<annotation><filename>old.jpg</filename>{size}{''.join(objects)}</annotation>"


def thing(name, box=DOG, more=""):
    corners = "".join(f"<{tag}>{at}</{tag}>" for tag, at in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True))
    return f"<object>{more}<name>{name}</name><bndbox>{corners}</bndbox></object>"


@pytest.fixture
def net(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "set/images/val").mkdir(parents=True)
    for name in ("a", "b.rf.1"):
        Image.new("L", (40, 20)).save(f"set/images/val/{name}.png")
    return save_model(model_from_text("g (float[1,1,20,40] x) => (y) { y = Relu (x) }"), tmp_path / "net.onnx")


def read(net, files, labels, how=load, **options):
    for name, content in files.items():
        put(net.parent / name, content)
    return how(net, **{"inputs": "set/images/val", "labels": labels, **options})


def boxes(case):
    return [own if own is None else own.round(6).tolist() for own in case.labels.samples]


def score(case, *rows):
    """Of a model that gives these rows for the first picture, and finds nothing in the second."""
    found = np.array([rows], np.float32)
    return Marker(None, case).marks(range(2), [{"y": found}, {"y": 0 * found}]).score


@pytest.mark.parametrize(
    "text",
    [
        LINE,
        f"\ufeff# boxes\r\n\r\n{LINE} \r\n{LINE}\r\n",
        "1.0\t0,5\t0,5\t5e-1\t.5",
        "1,0.5,0.5,0.5,0.5",
        "1 0.25 0.25 0.75 0.4 0.5 0.75",
    ],
)
@pytest.mark.parametrize("labels", ["set/labels/val", "set/labels", "set"])
def test_yolo_lines_and_pictures_without_any(net, text, labels):
    case = read(net, {"set/labels/val/A.txt": text, "set/labels/train/b.rf.1.txt": LINE}, labels)
    assert boxes(case) == [[[*DOG, 1, 0]], []]
    assert "b.rf.1.png, have no label file" in case.notes[-1]


@pytest.mark.parametrize("folder", ["elsewhere", "set/images/val"])
def test_yolo_labels_in_any_folder_with_labelimgs_classes(net, folder):
    files = {f"{folder}/{name}.txt": LINE for name in ("a", "b.rf.1", "gone")}
    case = read(net, {**files, f"{folder}/classes.txt": "cat\ndog\n", "own": "Dog\ncat"}, folder, classes="own")
    assert (boxes(case), case.labels.classes) == ([[[*DOG, 0, 0]]] * 2, ("Dog", "cat"))
    assert "gone.txt" in case.notes[-1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 20 10 20 10", "20 is not from 0 to 1"),
        (f"{LINE} 0.9", "has 6 number(s)"),
        ("dog 0.5 0.5 0.5 0.5", "'dog' is not a number"),
        ("2 0.5 0.5 0.5 0.5", "its class is 2, and the classes are 0 to 1"),
    ],
)
def test_a_bad_yolo_line_is_named(net, line, message):
    files = {"l/a.txt": f"{LINE}\n{line}", "l/classes.txt": "cat\ndog"}
    assert f"a.txt, line 2: {message}" in read(net, files, "l", refusal)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("set/data.yaml", "val: images/val\nnames:\n  1: dog\n  0: cat\ndownload: exit 1"),
        ("set/data.yaml", "val: ../images/val\nnc: 2\nnames: ['cat', 'dog']"),
        ("set/data.yaml", "path: /content/gone\nval: images\\val\nnames: [cat, dog]"),
        ("data.YML", "path: set\nval: [val.txt]\nnames: [cat, dog]"),
    ],
)
def test_a_data_yaml_gives_pictures_labels_and_classes(net, name, text):
    files = {name: text, "set/labels/val/a.txt": LINE, "set/val.txt": "./images/val/a.png\n./images/val/b.rf.1.png"}
    for case in (read(net, files, name, inputs=None), read(net, files, None, inputs=name, task=DETECTION)):
        assert (boxes(case), case.labels.classes) == ([[[*DOG, 1, 0]], []], ("cat", "dog"))
    assert load(net, inputs=name).notes[-1].startswith("Not used: the labels in set/labels/val. Nothing says how")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: images/val", "must say where its pictures are"),
        ("val: images/vol", "Did you mean val"),
        ("val: data.yaml", "val must name a folder"),
        ("val: images/val\nnames: {0: cat, 2: dog}", "count up from 0"),
        ("val: images/val\nnc: 3\nnames: [cat, dog]", "has 2 names, and nc is 3"),
        ("val: images/val", "has a .txt file in a labels folder"),
    ],
)
def test_a_bad_data_yaml_is_named(net, text, message):
    assert message in read(net, {"set/data.yaml": text}, "set/data.yaml", refusal, inputs=None)


def test_keypoints_are_no_polygon(net):
    files = {"set/data.yaml": "val: images/val\nkpt_shape: [1, 2]", "set/labels/val/a.txt": f"{LINE} 0.9 0.9"}
    assert boxes(read(net, files, "set/data.yaml"))[0] == [[*DOG, 1, 0]]


def test_captions_beside_the_pictures_of_class_folders_are_no_boxes(net, tmp_path):
    (tmp_path / "set/images/cat").mkdir()
    Image.new("L", (4, 4)).save("set/images/cat/c.png")
    assert read(net, {"set/images/cat/c.txt": "A cat."}, "set/images", inputs="set/images").labels.kind == "classes"


def test_voc_objects_without_their_parts(net):
    hand = thing("hand", [1, 1, 2, 2]).replace("object", "part")
    files = {
        "voc/a.xml": xml(thing("dog", more=hand), thing(" cat\n", [0, 0, "4.5", 4], "<difficult>1</difficult>")),
        "voc/b.rf.1.XML": ("\n<?xml version='1.0' encoding='utf-8'?>" + xml(thing("dog"), size="")).encode("utf-16"),
    }
    case = read(net, files, "voc", task=DETECTION)
    assert (boxes(case), case.labels.classes) == (
        [[[*DOG, 1, 0], [0, 0, 4.5, 4, 0, 2]], [[*DOG, 1, 0]]],
        ("cat", "dog"),
    )


def test_a_difficult_box_is_neither_missed_nor_a_crowd(net):
    hard = thing("dog", [0, 0, 8, 8], "<difficult>1</difficult>")
    case = read(net, {"voc/a.xml": xml(thing("dog"), hard)}, "voc", task=DETECTION)
    assert [score(case, [*box, 0.9], [*DOG, 0.8]) for box in ([0, 0, 8, 8], [0, 0, 2, 2])] == [1, 0.5]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (xml(thing("a & b")), "is not valid XML"),
        (xml(thing("dog", ["1,234", 0, 1, 1])), "object 1 has '1,234' for bndbox/xmin"),
        (xml("<object><name>dog</name></object>"), "object 1 has '' for bndbox/xmin"),
        (xml(f"<objects>{thing('dog')}</objects>"), "has an <object> inside another tag"),
        ("<annotations><image/></annotations>", "starts with <annotations>"),
        ('<!DOCTYPE a [<!ENTITY e "dog">]>' + xml(thing("&e;")), "declares entities"),
    ],
)
def test_bad_xml_is_named(net, text, message):
    assert f"a.xml: {message}" in read(net, {"voc/a.xml": text}, "voc", refusal)


@pytest.mark.parametrize("root", ["pets", "dog"])
def test_roboflows_first_category_counts_only_if_the_model_has_a_score_for_it(net, root):
    names = [(root, "none"), ("cat", root), ("dog", root)]
    coco = {
        "categories": [{"id": at, "name": name, "supercategory": above} for at, (name, above) in enumerate(names)],
        "images": [{"id": 0, "file_name": "a.png", "width": 40, "height": 20}],
        "annotations": [{"image_id": 0, "category_id": 2, "bbox": [10, 5, 20, 10]}],
    }
    files = {"l.json": json.dumps(coco), "own": "cat\ndog"}
    case = read(net, files, "l.json", task=DETECTION)
    assert [score(case, [*DOG, *scores]) for scores in ([0, 1], [0, 0, 1], [1, 0])] == [1, 1, 0]
    assert boxes(read(net, files, "l.json", classes="own"))[0] == [[*DOG, 1, 0]]


def test_max_boxes_counts_those_that_suppression_leaves(net):
    rows = [0, 0, 4, 4, 0.9], [0, 0, 4, 4, 0.8], [*DOG, 0.7]
    files = {"voc/a.xml": xml(thing("dog"))}
    cases = (read(net, files, "voc", task={**DETECTION, "max_boxes": most}) for most in (1, 2))
    assert [score(case, *rows) for case in cases] == [0, 0.5]
