"""Labels in every form are paired with the right samples."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from sdkdiff._cases.case import LabelKind
from sdkdiff._cases.write import write_case
from sdkdiff._core.errors import UsageError
from tests.cases.support import load, put, refusal, same
from tests.helpers import model_from_text, save_model

FILES = ("cat/1.png", "cat/my 2.png", "dog/1.png")


def picture(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.asarray(pixels, np.uint8)).save(path)
    return path


@pytest.fixture
def net(tmp_path):
    for name in FILES:
        picture(tmp_path / "val" / name, np.zeros((2, 4)))
    model = model_from_text("g (float[1,1,4,4] x) => (float[1,16] y) { y = Flatten (x) }")
    return save_model(model, tmp_path / "net" / "model.onnx")


def labelled(net, name, content, **options):
    top = net.parent.parent
    return load(net, inputs=top / "val", labels=top / name if content is None else put(top / name, content), **options)


def texts(case):
    return [own if own is None else own.tolist() for own in case.labels.samples]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("l.csv", "file,label\ndog/1.png,2\ncat/1.png,0\ncat/my 2.png,1\n"),
        (
            "l.csv",
            '\ufeffsep=;\r\nSet\r\n;;\r\n Label ;N;File name\r\n0;"a;b";cat\\1.PNG\r\n1;;MY 2\r\n2;;dog/1.jpg\r\n',
        ),
        ("l.csv", ",file,label\n0,C:\\data\\cat\\1.png,0\n1,/data/cat/my 2.png,1\n2,./val/dog/1.png,2\n"),
        ("l.csv", "cat/1.png,0\nmy 2.png,1\ndog/1.png,2\ndog/1.png,2"),
        ("l.txt", "cat/1.png 0\ncat/my 2.png 1\ndog/1 2\n"),
        ("l.tsv", "cat/1.png\t0\ncat/my 2.png\t1\ndog/1.png\t2\n"),
        ("l.txt", "0.000e+00\n1E+00\n2.0\n"),
        ("l.csv", "file;label\ncat/1.png;0,0\nmy\u00a02.png ;1\ndog/1.png;2"),
        ("l.json", '{"dog/1.png": 2, "cat/1.png": 0, "my 2.png": "1"}'),
        ("l.json", "[0, 1, 2]"),
        ("l.npy", np.array([[0.0], [1.0], [2.0]])),
        ("l.npy", np.eye(3, dtype=np.float32)),
        ("l.npz", {"x": np.zeros(3), "y": np.arange(3)}),
        ("l.npz", {"files": np.array(FILES[::-1]), "y": np.array([2, 1, 0])}),
        ("l.npy", np.arange(3).astype(">i2")),
        ("l.npy", np.array([b"0", b"1", b"2"])),
        ("l.npy", np.array([["0"], ["1"], ["2"]])),
        ("l.npy", np.asfortranarray(np.eye(3, 5, dtype=bool))),
        ("l.npy", np.eye(3)[:, None]),
        ("l.npy", np.arange(3).reshape(3, 1, 1)),
        ("l.npy", np.arange(3).reshape(1, 3)),
        ("l.pb", np.array(["0", "1", "2"], object)),
        ("l.csv", "id,fname,label\n1,dog/1.png,2\n2,cat/1.png,0\n3,my 2.png,1"),
        ("l.csv", "class,photo\n2,dog/1\n0,cat/1\n1,my 2"),
        ("l.csv", "2,dog/1.png\n0,cat/1.png\n1,my 2.png"),
        ("l.csv", "sep=,\nA report,\ndog/001,2\ncat/01.png,0\nmy 2.png,1"),
        ("l.csv", ",label\n0,0\n1,1\n2,2"),
        ("l.csv", "label,\n0,\n1,\n2,"),
    ],
)
def test_every_form_gives_the_same_classes(net, name, content):
    case = labelled(net, name, content)
    assert texts(case) == [["0"], ["1"], ["2"]]
    assert not [note for note in case.notes if "Not used" in note]


def test_a_folder_for_each_class(net):
    case = labelled(net, "val", None)
    assert texts(case) == [["cat"], ["cat"], ["dog"]]
    assert [case.sample_name(number) for number in range(3)] == list(FILES)


def test_a_label_with_no_sample_and_a_sample_with_no_label_are_named(net):
    case = labelled(net, "l.csv", "file,label\ncat/1.png,0\nbird/1.png,5\nmy 2.png,\n")
    assert texts(case) == [["0"], None, None]
    assert any(note.startswith("Not used: bird/1.png. ") for note in case.notes)
    assert any("my 2.png" in note and "dog/1.png" in note and "no label" in note for note in case.notes)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("l.csv", "cat/1.png,0\nbird.png,5\nmy 2.png,1\ndog/1.png,"),
        ("l.txt", "cat/1.png 0\nbird.png 5\nmy 2.png 1"),
        ("l.json", '{"cat/1.png": 0, "bird.png": 5, "my 2.png": 1, "dog/1.png": null}'),
        ("l.npz", {"names": np.array(["cat/1.png", "bird.png", "my 2.png"]), "labels": np.array([0, 5, 1])}),
        (
            "l.json",
            json.dumps(
                {
                    "images": [
                        {"id": name, "file_name": name, "width": 4, "height": 2} for name in (*FILES[:2], "bird.png")
                    ],
                    "annotations": [],
                    "categories": [],
                }
            ),
        ),
    ],
    ids=["csv", "list", "json", "npz", "coco"],
)
def test_every_form_with_names_tells_what_is_left_over(net, name, content):
    *_, spare, unlabelled = labelled(net, name, content).notes
    assert spare.startswith("Not used: bird.png. ")
    assert "dog/1.png. " in unlabelled


def test_a_column_that_names_no_sample_leaves_the_labels_in_order(net):
    case = labelled(net, "l.csv", "label,source\n0,web\n1,web\n2,camera")
    assert texts(case) == [["0"], ["1"], ["2"]]
    assert case.notes[-1].startswith("Not used: the column source. ")


def test_the_closest_name_wins_wherever_it_stands(net):
    rows = "train/dog/1.png,7\ntest/dog/1.png,8\nval/dog/1.png,2\ncat/1.png,0\nmy 2.png,1"
    assert texts(labelled(net, "l.csv", rows)) == [["0"], ["1"], ["2"]]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("l.csv", "file,label\ndog/1.png,0\nx.png,0\ny.png,0", "only 1 of its 3 files are samples: x.png"),
        ("l.json", "[0, null, 2]", "label 2 is null"),
        ("l.json", '{"dog/1.png": 0, "dog/1.png": 1}', "gives dog/1.png twice"),
        ("l.npy", np.array([np.inf, 1, 2]), "fractions or NaN"),
        ("l.npy", np.ones((3, 2)), "6 label(s) in an array of shape [3, 2]"),
        ("l.npy", np.ones((3, 5, 2, 4)), "15 mask(s) in an array of shape [3, 5, 2, 4]"),
        ("l.csv", "file,label\n1.png,0", "could be"),
        ("l.csv", "file,label\ndog/1.png,0\ndog/1.png,1", "two labels"),
        ("l.csv", "file,label\nbird.png,0", "none of its files, such as bird.png"),
        ("l.csv", "file,label\ndog/1.png,a,b", "line 2: has more cells"),
        ("l.csv", "file,label\n", "holds no labels"),
        ("l.txt", "0\n1", "has 2 label(s) with no file names"),
        ("l.npy", np.array([0.5, 1, 2]), "fractions"),
        ("l.json", '{"annotations": [], "images": []}', "categories"),
        ("l.json", "[" * 5000, "nested over"),
        ("l.xlsx", b"PK", "Save them as a CSV"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_labels_that_could_mean_several_things_are_refused(net, tmp_path, name, content, expected):
    message = refusal(net, inputs=tmp_path / "val", labels=put(tmp_path / name, content))
    assert expected in message


def test_labels_need_inputs_and_a_limit_needs_its_unit(net, tmp_path):
    assert "Give --inputs" in refusal(net, labels=put(tmp_path / "l.txt", "0\n1"))
    assert labelled(net, "val", None, max_score_drop="1.5%").labels.max_drop == 0.015
    with pytest.raises(UsageError, match=r"--max-score-drop 1: .* as 1%"):
        labelled(net, "val", None, max_score_drop="1")


def test_an_array_labels_the_rows_of_a_batch(tmp_path):
    model = save_model(model_from_text("g (float[N,2] x) => (float[N,2] y) { y = Neg (x) }"), tmp_path / "net.onnx")
    put(tmp_path / "in/0.npy", np.zeros((2, 2))), put(tmp_path / "in/1.npy", np.zeros((1, 2)))
    case = load(model, inputs=tmp_path / "in", labels=put(tmp_path / "y.npy", np.array([1, 0, 1])))
    assert texts(case) == [["1", "0"], ["1"]]


def test_text_keeps_its_spaces_and_commas(net, tmp_path):
    put(net.parent / "case.toml", 'task.kind = "match"')
    listed = labelled(net, "l.txt", "cat/1.png a, b 1\ncat/my 2.png 2\ndog/1.png see x.org now")
    assert (listed.labels.kind, texts(listed)) == (LabelKind.TEXT, [["a, b 1"], ["2"], ["see x.org now"]])
    put(tmp_path / "words/dog/1.txt", "woof\n")
    assert texts(labelled(net, "words", None)) == [None, None, ["woof"]]


@pytest.mark.parametrize(
    "content",
    [
        'cat/1.png, "a, b"\nmy 2.png, "say ""hi"""\ndog/1.png, ""',
        'cat/1.png;a, b\nmy 2.png;say "hi"\ndog/1.png',
        'cat/1.png\ta, b\nmy 2.png\tsay "hi"\ndog/1.png\t',
        '"cat/1.png"\t"a, b"\n"my 2.png"\t"say ""hi"""\n"dog/1.png"\t""',
        'a, b\tcat/1.png\nsay "hi"\tmy 2.png\n\tdog/1.png',
        'cat/1 a, b\nmy 2.png say "hi"\ndog/1.png',
    ],
)
def test_a_list_of_texts_never_takes_the_files_name_for_text(net, content):
    put(net.parent / "case.toml", 'task.kind = "match"')
    assert texts(labelled(net, "gt.txt", content)) == [["a, b"], ['say "hi"'], [""]]


def test_texts_alone_may_look_like_anything_but_not_all_be_empty(net, tmp_path):
    put(net.parent / "case.toml", 'task.kind = "match"')
    lines = ["1 small step, then", "text", "see x.org now"]
    assert texts(labelled(net, "l.txt", "\n".join(lines))) == [[line] for line in lines]
    empty = put(tmp_path / "l.csv", "file,text\ndog/1.png,")
    assert "all its texts are empty" in refusal(net, inputs=tmp_path / "val", labels=empty)


def test_masks_follow_their_pictures(net, tmp_path):
    picture(tmp_path / "masks/dog/1_mask.png", [[0, 0, 255, 255]] * 2)
    assert texts(labelled(net, "masks", None)) == [None, None, [[[0, 0, 1, 1]] * 2]]
    padded = labelled(net, "masks", None, resize="pad").labels.samples[2]
    assert padded.tolist() == [[[255] * 4, [0, 0, 1, 1], [0, 0, 1, 1], [255] * 4]]
    picture(tmp_path / "masks/cat/1.png", [[[255, 0, 0]]])
    assert "has colours" in refusal(net, inputs=tmp_path / "val", labels=tmp_path / "masks")


@pytest.mark.parametrize(
    ("resize", "corners"), [("stretch", [1, 0, 4, 2]), ("pad", [1, 1, 4, 2]), ("crop", [0, 0, 4, 2])]
)
def test_boxes_follow_their_pictures(net, resize, corners):
    coco = {
        "images": [{"id": 7, "file_name": "dog/1.png", "width": 4, "height": 2}],
        "annotations": [{"image_id": 7, "category_id": 18, "bbox": [1, 0, 3, 1]}],
        "categories": [{"id": 18, "name": "dog"}, {"id": 17, "name": "cat"}],
    }
    assert texts(labelled(net, "l.json", json.dumps(coco), resize=resize))[2] == [[*corners, 1, 0]]


def test_labels_survive_a_folder_and_the_first_format_still_opens(net, tmp_path):
    case = labelled(net, "l.csv", "file,label\ncat/1.png,cat\ndog/1.png,dog", max_score_drop=0.02)
    write_case(case, tmp_path / "copy")
    assert same(load(tmp_path / "copy").labels, case.labels)
    specimen = Path(__file__).parents[1] / "formats" / "labels-1.npz"
    assert texts(load(net, inputs=tmp_path / "val", labels=specimen)) == [["cat"], None, ["dog"]]
    assert texts(case.with_samples([2, 1])) == [["dog"], None]
