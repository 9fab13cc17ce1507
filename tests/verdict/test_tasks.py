"""Task metrics, on outputs whose scores can be worked out by hand."""

import numpy as np
import pytest

from sdkdiff._cases.case import Case, Tolerance
from sdkdiff._core.status import Status
from sdkdiff._toolchains.toolchain import parse_toolchain
from sdkdiff._verdict.verdict import Symptom
from tests.helpers import model_from_text
from tests.verdict.judging import outcome_of

BOXES = np.float32([[[0, 0, 10, 10], [1, 1, 10, 10], [20, 20, 30, 30], [40, 40, 50, 50], [60, 60, 70, 70]]])
SCORES = np.float32([[[0.9, 0], [0.8, 0], [0, 0.7], [0.4, 0], [0.1, 0]]])


@pytest.fixture
def scored(checker, tmp_path):
    def score(task, actual, expected):
        model = model_from_text("net (float[1] x) => (float[1] y) { y = Identity (x) }")
        inputs, anything = ({"x": np.zeros(1, np.float32)},), {"*": Tolerance(atol=1e9)}
        case = Case(
            "task",
            model,
            inputs,
            expected=(expected,),
            task={"minimum": 0.9, **task},
            tolerances=anything,
            folder=tmp_path,
        )
        return checker.judged(parse_toolchain("command:run=true"), case, outcome_of([actual])).verdict

    return score


@pytest.mark.parametrize(("k", "share"), [(1, 0.5), (2, 1.0), (9, 1.0)])
def test_top_k(scored, k, share):
    expected, actual = np.float32([[3, 2, 1], [1, 5, 5]]), np.float32([[2, 3, 1], [1, 4, 5]])
    verdict = scored({"kind": "top-k", "k": k}, {"y": actual}, {"y": expected})
    assert (verdict.task_score, verdict.symptom) == (share, Symptom.TASK if share < 1 else None)


def test_segmentation_from_logits_and_from_a_mask(scored):
    def logits(classes):
        return {"y": np.eye(3, dtype=np.float32)[classes].T.reshape(1, 3, 2, 2)}

    task = {"kind": "segmentation"}
    assert scored(task, logits([0, 0, 0, 1]), logits([0, 0, 1, 1])).task_score == pytest.approx((2 / 3 + 1 / 2) / 2)
    masks = [{"y": np.float32(values).reshape(1, 1, 2, 2)} for values in ([0.9, 0.4, 0, 0], [0.9, 0.6, 0, 0])]
    assert scored(task, *masks).task_score == 0.5


@pytest.mark.parametrize(
    ("settings", "score", "counts"),
    [
        ({}, 0.8, "2 of the reference's 3 boxes"),
        ({"confidence": 0.5}, 1.0, "2 of the reference's 2 boxes"),
        ({"nms_iou": 0.9}, 6 / 7, "3 of the reference's 4 boxes"),
        ({"top_k": 2}, 1.0, "1 of the reference's 1 boxes"),
    ],
)
def test_detection_f1(scored, settings, score, counts):
    lost = SCORES.copy()
    lost[0, 3] = 0.2
    task = {"kind": "detection", "boxes": "b", "scores": "s", **settings}
    verdict = scored(task, {"b": BOXES, "s": lost}, {"b": BOXES, "s": SCORES})
    assert verdict.task_score == pytest.approx(score), verdict.reason
    assert counts in " ".join((verdict.reason, *verdict.notes))


def test_detection_from_one_output_with_its_columns_first(scored):
    centres = np.concatenate([(BOXES[..., :2] + BOXES[..., 2:]) / 2, BOXES[..., 2:] - BOXES[..., :2], SCORES], axis=-1)
    expected = centres.transpose(0, 2, 1).copy()
    moved = expected.copy()
    moved[0, 0, 2] += 6
    task = {"kind": "detection", "box_format": "cxcywh", "axis": 1}
    assert scored(task, {"y": moved}, {"y": expected}).task_score == pytest.approx(2 / 3)


def test_a_users_own_post_processing(scored, tmp_path):
    (tmp_path / "decode.py").write_text(
        "def text(outputs):\n    return ''.join('abc'[i] for i in outputs['y'].argmax(1))\n"
    )
    task, expected = {"kind": "match", "postprocess": "decode.py:text"}, np.eye(3, dtype=np.float32)
    assert scored(task, {"y": expected + 0.1}, {"y": expected}).status is Status.PASS
    assert scored(task, {"y": expected[::-1]}, {"y": expected}).symptom is Symptom.TASK


@pytest.mark.parametrize(
    ("task", "words"),
    [
        ({"kind": "topk"}, "Did you mean top-k?"),
        ({"k": 1}, "needs a kind"),
        ({"kind": "top-k", "minimun": 1}, "Did you mean minimum?"),
        ({"kind": "top-k", "output": "yy"}, "no output called yy"),
        ({"kind": "top-k", "axis": 5}, "axis = 5"),
        ({"kind": "detection"}, "4 coordinates"),
        ({"kind": "match", "postprocess": "../outside.py:f"}, "inside the case's folder"),
        ({"kind": "match", "postprocess": "bad.py:raises"}, "ZeroDivisionError"),
        ({"kind": "match", "postprocess": "bad.py:absent"}, "no function called absent"),
    ],
)
def test_a_task_that_does_not_fit_is_broken_and_says_why(scored, tmp_path, task, words):
    (tmp_path / "bad.py").write_text("def raises(outputs):\n    return 1 / 0\n")
    outputs = {"y": np.eye(3, dtype=np.float32)}
    verdict = scored(task, outputs, outputs)
    assert verdict.status is Status.BROKEN
    assert words in verdict.reason
