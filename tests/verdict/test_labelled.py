"""Scores on labelled data, and the paired test.

The fixed values are what scikit-learn 1.9.1, pycocotools 2.0.11, jiwer 4.0.0 and SciPy 1.17.1 give for the same data.
"""

import dataclasses
import json
import math

import numpy as np
import pytest

from sdkdiff._cases.case import Case, LabelKind, Labels
from sdkdiff._cases.discover import load_case
from sdkdiff._check.difference import Difference, Loss
from sdkdiff._core.errors import CaseError
from sdkdiff._core.status import Status, Worse
from sdkdiff._runs.records import CaseRecord, RunRecord
from sdkdiff._runs.run import with_scores_tested_together
from sdkdiff._verdict.tasks.marking import Marker
from sdkdiff._verdict.tasks.marks import ITEM, Marks, changes_when_swapped, joined
from sdkdiff._verdict.tasks.paired import score_change
from sdkdiff._verdict.verdict import Verdict
from sdkdiff._worker.values import KEYS
from tests.cases.support import load, put
from tests.helpers import model_from_text, save_model
from tests.verdict import labelled_data

MODEL = model_from_text("g (float[1,3,32,32] x) => (float[1,3,32,32] y) { y = Relu (x) }")


def marks_of(runner, case, outputs):
    return Marker(runner, case).marks(range(len(outputs)), outputs)


def strings(items):
    return np.array(list(map(str, items)), object)


def marked(outputs, truths, kind=LabelKind.CLASSES, classes=(), shape=(1, 3, 32, 32), task=None, **more):
    labels = Labels(kind, tuple(truths), classes, **more)
    case = Case("c", MODEL, ({"x": np.zeros(shape)},) * len(outputs), labels=labels, task=task or {})
    return marks_of(None, case, [own if isinstance(own, dict) else {"y": own} for own in outputs])


@pytest.mark.parametrize(("k", "accuracy"), [(1, 0.6466666666666666), (3, 0.8833333333333333)])
def test_top_k(k, accuracy):
    scores, truth = labelled_data.classification()
    assert marked([scores], [strings(truth)], task={"kind": "top-k", "k": k}).score == pytest.approx(accuracy)


def test_mean_iou():
    scores, truth = labelled_data.segmentation()
    twice_the_size = truth.repeat(2, axis=1).repeat(2, axis=2)
    assert marked(scores[:, None], twice_the_size[:, None], LabelKind.MASKS).score == pytest.approx(0.5239145012706874)


def test_the_classes_axis_is_found_from_the_inputs_proportions():
    scores, truth = labelled_data.segmentation()

    def score(outputs, masks=truth, **more):
        return marked(outputs[:, None], masks[:, None], LabelKind.MASKS, **more).score

    assert score(np.moveaxis(scores, 1, -1)) == score(scores)
    assert score(scores[:, None, None]) == score(scores)
    quantised = np.rint(scores * 20).astype(np.int8)
    assert score(quantised) == score(np.moveaxis(quantised, 1, -1)) == score(quantised.astype(np.float32))
    one, is_one = scores[:, 1], (truth == 1).astype(np.uint8)
    iou = np.sum((one > 0.5) & (truth == 1)) / np.sum((one > 0.5) | (truth == 1))
    assert score(one, is_one) == score(one[..., None], is_one) == score(one[:, None], is_one) == pytest.approx(iou)
    with pytest.raises(CaseError, match="no plane in the proportions"):
        score(scores, shape=(1, 3, 32, 96))
    assert score(scores, shape=(1, 3, 32, 96), task={"kind": "segmentation", "axis": 1}) == score(scores)


@pytest.mark.parametrize(("channels", "expected"), [(3, "the value 3, .* 0 to 2"), (1, "the value [23], .* 0 to 1")])
def test_a_mask_with_a_class_that_the_output_lacks_is_refused(channels, expected):
    scores, truth = labelled_data.segmentation()
    with pytest.raises(CaseError, match=expected):
        marked(scores[:, None, :channels], truth[:, None], LabelKind.MASKS)


def test_marks_grow_with_the_classes_in_a_picture_and_not_with_all():
    masks = [np.array([[[number, 999]]]) for number in range(50)]
    parts = [marked(masks[at : at + 10], masks[at : at + 10], LabelKind.MASKS) for at in range(0, 50, 10)]
    whole = joined(parts)
    assert whole.counts.tolist() == [[item, own, 1, 1] for item in range(50) for own in (item, 999)]
    tables = np.array([[[1, 0, 0], [2, 0, 0]], [[1, 0, 0], [2, 0, 4]]], float)
    assert Marks.from_data({**whole.to_data(), "items": "ab", "counts": tables}).score == 0.25


def test_only_copies_that_fill_a_batch_are_left_out():
    def score(rows, batch):
        return marked([rows], [strings(["a b"])], LabelKind.TEXT, shape=(batch, 1), of_pictures=True).score

    assert score(strings(["a\xa0b", "a b"]), 2) == 1
    assert score(strings([]), 1) == 0
    with pytest.raises(CaseError, match="2 row"):
        score(strings(["a", "b"]), 1)


def test_character_error_rate():
    got, want = labelled_data.texts()
    assert marked([strings(got)], [strings(want)], LabelKind.TEXT).score == pytest.approx(0.68)


@pytest.fixture
def detector(tmp_path):
    rows, coco = labelled_data.detection()
    save_model(MODEL, tmp_path / "model.onnx"), put(tmp_path / "coco.json", json.dumps(coco))
    for number in range(len(rows)):
        put(tmp_path / f"inputs/{number}.npy", np.zeros((3, 32, 32), np.float32))
    put(tmp_path / "case.toml", 'labels = "coco.json"\n[task]\nkind = "detection"\naxis = -1\nnms_iou = 1')
    return load(tmp_path), rows[:, None]


def test_mean_average_precision(detector):
    case, rows = detector
    marks = marks_of(None, case, [{"y": own} for own in rows])
    assert marks.score == pytest.approx(0.5860503959251775)
    assert Marks.from_data(marks.to_data()).score == marks.score
    in_fractions = dataclasses.replace(case, task={**case.task, "normalised": True})
    assert marks_of(None, in_fractions, [{"y": own / ([32] * 4 + [1] * 3)} for own in rows]).score == marks.score


def test_shifted_boxes_regress_and_one_lost_picture_does_not(detector):
    case, rows = detector
    one_lost = rows * (np.arange(len(rows)) != 3)[:, None, None, None]
    a, shifted, lost = (
        marks_of(None, case, [{"y": own} for own in each])
        for each in (rows, rows + np.array([2, 2, 2, 2, 0, 0, 0]), one_lost)
    )
    assert score_change(a, shifted).regressed
    assert (score_change(a, lost).lost, score_change(a, lost).regressed) == (("3.npy",), False)


def test_swapping_boxes_gives_the_scores_of_the_runs_that_it_makes(detector):
    case, rows = detector
    random = np.random.RandomState(0)
    moved = rows + random.normal(0, 1, rows.shape) * ([1] * 4 + [0] * 3)
    a, b = (marks_of(None, case, [{"y": own} for own in each]) for each in (rows, moved))

    def score(from_b):
        taken = [
            side.detections[keep[side.detections[:, ITEM].astype(int)]] for side, keep in ((a, ~from_b), (b, from_b))
        ]
        return dataclasses.replace(a, detections=np.concatenate(taken)).score

    swaps = random.rand(20, len(rows)) < 0.5
    assert changes_when_swapped(a, b, swaps) == pytest.approx([score(~swap) - score(swap) for swap in swaps])


def test_categories_must_be_all_of_the_models_classes(detector):
    case, rows = detector
    with pytest.raises(CaseError, match=r"3 class\(es\), and the output has scores for 4"):
        marks_of(None, case, [{"y": np.pad(own, [(0, 0), (0, 0), (0, 1)])} for own in rows])


def test_a_class_has_one_name_however_each_file_and_the_model_spell_it(tmp_path, detector):
    names = ["ﾈｺ", "cafe\u0301 ", "7.0"]
    coco = json.loads((tmp_path / "coco.json").read_text())
    coco["categories"] = [{"id": number, "name": name} for number, name in zip((2, 5, 90), names, strict=True)]
    put(tmp_path / "coco.json", json.dumps(coco))
    case = load(tmp_path, classes=put(tmp_path / "classes.txt", "\n".join(names)))
    assert marks_of(None, case, [{"y": own} for own in detector[1]]).score == pytest.approx(0.5860503959251775)
    truth = strings(case.labels.classes)
    assert marked([strings(names)], [truth]).score == 1
    assert marked([{"y": np.eye(3), "y" + KEYS: strings(names)}], [truth]).score == 1


SCORES = np.array([[1, 0, 0], [0, 1, 0], [0, 1, 0]], np.float32)


@pytest.mark.parametrize(
    ("output", "truth", "classes"),
    [
        ({"y": SCORES}, ["ant", "bee", "cow"], ()),
        ({"y": SCORES}, ["n3", "n1", "2"], ("n3 cow", "n1 ant", "n2 bee")),
        ({"y": SCORES}, [0, 1, 2], ("blank", "0", "1")),
        ({"y": SCORES}, [2, 0, 1], ("2", "0", "1")),
        ({"y": SCORES, "y#keys": np.array([5, 6, 7])}, [5, 6, 7], ()),
        ({"p": SCORES * 0, "label": np.array([5, 6, 6])}, [5, 6, 7], ()),
        ({"p": SCORES * 0, "label": strings(["a", "b", "b"])}, ["a", "b", "c"], ()),
        ({"y": (SCORES * 255 - 128).astype(np.int8)[..., None, None]}, [0, 1, 2], ()),
        ({"y": np.array([[1, 0], [0, 0], [np.nan, 1]], np.float32)}, [0, 0, 1], ()),
    ],
)
def test_classes_by_name_number_or_the_models_own_decision(output, truth, classes):
    assert marked([output], [strings(truth)], classes=classes).item_scores().tolist() == [1, 1, 0]


@pytest.mark.parametrize(
    ("truth", "expected"), [([1, 2, 3], "classes 0 to 2"), (["a", "b", "b"], "--classes"), ([0, 1], "has 2 label")]
)
def test_labels_that_do_not_fit_the_scores_are_refused(truth, expected):
    with pytest.raises(CaseError, match=expected):
        marked([SCORES], [strings(truth)])


def test_a_score_that_cannot_fall_is_refused():
    with pytest.raises(CaseError, match="top 5 can never be wrong"):
        marked([SCORES], [strings([0, 1, 2])], task={"kind": "top-k", "k": 5})


def flipped(lost, gained, max_drop=None):
    truth = np.arange(1000) % 10
    a, b = truth.copy(), truth.copy()
    b[3 : 10 * lost : 10], a[5 : 10 * gained : 10] = 0, 0
    return score_change(*(marked([own], [strings(truth)], max_drop=max_drop) for own in (a, b)))


@pytest.mark.parametrize(
    ("lost", "gained", "mcnemar"),
    [
        (0, 0, 1),
        (5, 0, 0.0625),
        (6, 0, 0.0312),
        (7, 1, 0.0703),
        (8, 1, 0.0391),
        (25, 15, 0.1539),
        (30, 14, 0.0226),
        (13, 4, 0.049),
        (14, 5, 0.0636),
    ],
)
def test_the_paired_test_is_mcnemars(lost, gained, mcnemar):
    change = flipped(lost, gained)
    assert change.regressed is (mcnemar < 0.05)
    assert min(2 * change.p_value, 1) == pytest.approx(mcnemar, abs=1e-4)
    assert (change.lost_count, change.gained_count) == (lost, gained)
    assert change.low <= (gained - lost) / 1000 + 1e-12
    assert not flipped(gained, lost).regressed


@pytest.mark.parametrize(("items", "loss"), [(100, 0.02), (200, 0.005), (1000, 0.05)])
def test_the_interval_covers_a_true_loss_even_where_few_items_change(items, loss):
    def covers(lost):
        truth = np.arange(items) % 10
        wrong = np.where(np.arange(items) < lost, (truth + 1) % 10, truth)
        change = score_change(*(marked([own], [strings(truth)]) for own in (truth, wrong)))
        return change.low <= -loss <= change.high

    chances = {lost: math.comb(items, lost) * loss**lost * (1 - loss) ** (items - lost) for lost in range(100)}
    assert sum(chance for lost, chance in chances.items() if chance > 1e-5 and covers(lost)) > 0.94


@pytest.mark.parametrize(
    ("right", "max_drop", "cannot_fail"), [(5, None, True), (6, None, False), (5, 0.01, False), (5, 0.5, True)]
)
def test_labels_of_which_a_gets_too_few_right_cannot_fail(right, max_drop, cannot_fail):
    truth = np.arange(20) % 10
    marks = marked([np.where(np.arange(20) < right, truth, (truth + 1) % 10)], [strings(truth)], max_drop=max_drop)
    assert bool(score_change(marks, marks).cannot_fail) is cannot_fail


def test_among_many_scores_that_changed_a_small_drop_can_be_chance():
    def regressions(*changes):
        def record(change):
            difference = Difference(score=change, losses=(Loss(Worse.TASK, ""),) if change.regressed else ())
            return CaseRecord(
                0, "", "", (RunRecord("", 1, Verdict(Status.PASS), difference=difference),), metric="top-1"
            )

        return [bool(case.runs[0].difference.worse) for case in with_scores_tested_together(list(map(record, changes)))]

    assert regressions(flipped(6, 0), *[flipped(0, 0)] * 19)[0]
    assert regressions(flipped(6, 0), flipped(12, 0), *[flipped(3, 3)] * 18)[:2] == [False, True]


def test_the_users_limit_overrides_it_either_way_and_the_losses_are_named():
    assert not flipped(10, 0, max_drop=0.01).regressed
    change = flipped(2, 0, max_drop=0.001)
    assert change.regressed
    assert change.lost == ("sample 0[3]", "sample 0[13]")
    assert change.classes == (("3", pytest.approx(-0.02)),)
    assert not change.warning


def test_scores_at_chance_get_a_warning():
    scores, truth = labelled_data.classification()
    marks = marked([scores], [strings((truth + 1) % 7)])
    assert "guessing" in score_change(marks, marks).warning


def test_the_first_score_must_have_room_to_fall():
    truth = np.arange(100) % 10
    wrong, lucky, right = (marked([np.where(truth < known, truth, -1)], [strings(truth)]) for known in (0, 3, 10))
    assert "guessing" in score_change(wrong, lucky).warning
    assert not score_change(wrong, right).warning
    assert (score_change(wrong, right).high, score_change(right, wrong).low) == (1, -1)


def test_numbered_folders_that_the_model_has_in_the_order_of_text_get_a_warning():
    folders = sorted(map(str, range(11)))
    numbers = np.repeat(range(11), [12, 12, *[6] * 9])
    scores, truth = np.eye(11)[numbers], strings(np.array(folders)[numbers])
    as_numbers, as_listed = marked([scores], [truth]), marked([scores], [truth], classes=tuple(folders))
    assert "no item is right in 9 class(es)" in score_change(as_numbers, as_numbers).warning
    assert (as_listed.score, score_change(as_listed, as_listed).warning) == (1, "")


def test_f1_on_true_boxes_counts_both_kinds_of_mistake(checker):
    case = load_case("t2-qat-detector")
    first, *rest = case.labels.samples
    elsewhere = np.array([[50, 50, 60, 60, 0, 0]])
    labels = dataclasses.replace(case.labels, samples=(np.vstack([first[2:], elsewhere]), *rest))
    marks = marks_of(checker.runner, dataclasses.replace(case, labels=labels), case.expected)
    assert (marks.metric, marks.score) == ("F1 at IoU 0.5", pytest.approx(2 * 11 / (13 + 12)))
