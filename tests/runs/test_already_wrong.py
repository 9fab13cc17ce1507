"""Models that are wrong on both sides, parts that get worse, and evidence that is missing."""

import dataclasses
import json
import re
from pathlib import Path

import numpy as np
import pytest

from sdkdiff._cases.case import LabelKind, Labels
from sdkdiff._core.status import Change
from sdkdiff._report.content import Content
from sdkdiff._report.html_page import html_page
from sdkdiff._runs.accept import accept
from sdkdiff._runs.decision import Rating, decide
from sdkdiff._runs.tables import Tables
from sdkdiff._verdict.health import Damage
from tests.helpers import case_of, model_from_text, normal, save_model
from tests.runs.support import deep_model, read_csv, run_of, scripted, two_node_model
from tests.verdict.judging import detector

SCORES = "4:7"


def sdk(options=""):
    return f"{Path(__file__).with_name('rounding.toml')}:{options}".removesuffix(":")


def answer(checker, a, b, case, **rules):
    content = Content(Tables(run_of(checker, [a, b], case, **rules)))
    return content, content.tables.changes.iloc[0]


def picture_detector(pixels):
    graph = """net (float[1,3,32,32] x) => (float[1,6,16] y) {
        b = Conv <strides = [8, 8]> (x, wb) u = Sigmoid (b) boxes = Mul (u, pixels)
        c = Conv <strides = [8, 8]> (x, wc) scores = Sigmoid (c)
        [head] joined = Concat <axis = 1> (boxes, scores) y = Reshape (joined, shape) }"""
    weights = {"wb": normal(4, 3, 8, 8, scale=0.05), "wc": normal(2, 3, 8, 8, seed=1, scale=0.1)}
    return case_of(model_from_text(graph, pixels=np.float32(pixels), shape=np.int64([1, 6, 16]), **weights), 1)


def test_a_shared_scale_is_named_and_the_sdk_is_not_blamed(checker):
    content, change = answer(checker, sdk(), sdk("widen=1.01"), detector())
    assert (content.conclusion.split(",")[0], content.run.exit_code) == ("Already wrong: B is no worse", 2)
    assert (change.change, change.status_b, change.nodes) == ("still-failing", "pass", "head")
    assert change.cause.startswith("a shared scale at head (Concat)")
    assert content.tables.runs["health"].tolist() == ["lost", "lost"]


def test_a_shared_scale_inside_the_model_is_found_too(checker):
    case = detector("a, s = Split <axis = 1> (joined, sizes) y = Neg (s)", sizes=np.int64([4, 3]))
    assert answer(checker, sdk(), sdk(), case)[1].cause.startswith("a shared scale at head (Concat)")


def test_an_overflow_of_float16_is_named_at_the_first_node_that_has_it(checker):
    graph = "g (float[4,32] x) => (float[4,32] y) { [gain] d = Mul (x, k) [square] p = Mul (d, d) [root] y = Sqrt (p) }"
    half = sdk("precision=float16")
    _, change = answer(checker, half, half, case_of(model_from_text(graph, k=np.float32(200))))
    assert (change.nodes, change.cause.split(":")[0]) == ("square", "an overflow of float16 at square (Mul)")


def test_a_fault_of_both_sides_is_the_sdks_and_has_its_layer(checker):
    faulty = scripted("at=layer2,gain=1.5")
    _, change = answer(checker, faulty, faulty, case_of(deep_model()))
    assert (change.nodes, change.cause.split(":")[0]) == ("layer2", "a fault of the SDK at layer2 (MatMul)")


def test_stored_outputs_that_the_cpu_misses_too_are_not_the_sdks_fault(checker):
    case = case_of(two_node_model("Tanh"))
    case = dataclasses.replace(case, expected=tuple({"y": sample["x"]} for sample in case.inputs))
    assert answer(checker, scripted(), scripted(), case)[1].cause.startswith("stored outputs")


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("", f"rows={SCORES},times=0"),
        ("in_float=head", f"in_float=head,rows={SCORES},times=0"),
        ("in_float=head", f"in_float=head,rows={SCORES},times=0.7"),
        ("in_float=head", "in_float=head,rows=5:6,times=0"),
        ("in_float=head", ""),
        ("precision=float16", ""),
    ],
    ids=["no score left", "zeroed", "scaled", "one class", "newly joined", "asked for int8"],
)
def test_scores_that_are_worse_on_b_are_a_regression_however_right_the_whole_is(checker, a, b):
    content, change = answer(checker, sdk(a), sdk(b), detector(pixels=250))
    assert (change.change, content.run.exit_code) == ("regressed", 1), change.detail
    assert content.tables.runs["cosine"].min() > 0.999


def test_a_regression_beside_a_lost_part_is_not_put_down_to_that_part(checker):
    # A's boxes lie on the steps of every later node, and B's are rounded four times over.
    content, _ = answer(checker, sdk(), sdk("widen=1.01"), picture_detector(pixels=320))
    (cause,) = content.cause_texts(2)
    assert "more error than on A" in cause.heading
    assert "It was wrong on A already, from a shared scale at head (Concat)." in cause.lines


def test_other_ranges_are_no_regression_of_any_part(checker):
    for widen in (1.01, 1.03, 1.07):
        content, _ = answer(checker, sdk("in_float=head"), sdk(f"in_float=head,widen={widen}"), detector())
        assert content.conclusion.startswith("OK to ship")


def test_b_that_brings_the_scores_back_has_fixed_the_model(checker):
    content, change = answer(checker, sdk(), sdk("in_float=head"), detector())
    assert (change.change, content.run.exit_code) == ("fixed", 0)


def test_a_task_has_no_minimum_but_the_users(checker):
    graph = "g (float[200,4] x) => (float[200,4] y) { y = Add (x, big) }"
    case = case_of(model_from_text(graph, big=np.float32(-100 * np.eye(200, 4))), task={"kind": "top-k"})
    content, _ = answer(checker, sdk(), sdk(), case)
    assert (0.7 < content.tables.runs["task_score"][0] < 0.9, content.run.exit_code) == (True, 0)
    content, change = answer(checker, sdk(), sdk(), dataclasses.replace(case, task={"kind": "top-k", "minimum": 0.9}))
    assert (content.run.exit_code, "SDK" in change.cause) == (2, False)


def test_a_precision_that_b_chose_itself_is_shown_and_its_loss_counts(checker, tmp_path):
    profile = tmp_path / "own.toml"
    profile.write_text(Path(sdk()).read_text().replace("rounding_driver.py", "own.py").replace("int8", "float32", 1))
    driver = Path(sdk()).with_name("rounding_driver.py").read_text()
    (tmp_path / "own.py").write_text(driver.replace('job.options["precision"]', '"int8"'))
    case = case_of(two_node_model("Tanh"))
    content, change = answer(checker, sdk("precision=float32"), f"{profile}:precision=float32", case)
    assert (change.change, content.context) == ("regressed", ["Precision: A in float32, B in int8 (its own choice)"])
    content, change = answer(checker, sdk("precision=float32"), sdk("precision=int8"), case)
    assert (change.change, content.context) == ("drifted", ["Precision: A in float32, B in int8"])


def few_labels():
    case = case_of(model_from_text("g (float[1,8] x) => (float[1,8] y) { y = Tanh (x) }"), 5)
    truth = tuple(np.array([str(sample["x"].argmax())], object) for sample in case.inputs)
    return dataclasses.replace(case, labels=Labels(LabelKind.CLASSES, truth))


@pytest.mark.parametrize(
    ("a", "b", "case", "words"),
    [
        (sdk(), sdk(), detector(), "Already wrong"),
        (scripted("does=far-off"), scripted("does=far-off"), case_of(two_node_model("Tanh")), "Already wrong"),
        (scripted("does=refuse"), scripted("does=refuse"), case_of(two_node_model("Tanh")), "Already wrong"),
        (scripted("host=Neg+Tanh"), scripted("host=Neg+Tanh"), case_of(two_node_model("Tanh")), "Cannot tell"),
        (scripted("does=outage"), scripted(), case_of(two_node_model("Tanh")), "Cannot tell"),
        (scripted(), sdk("precision=float32"), case_of(two_node_model("Tanh")), "Cannot tell"),
        (sdk(), sdk("widen=1.01"), few_labels(), "Cannot tell"),
        (sdk(), sdk(f"rows={SCORES},times=0"), detector(pixels=250), "Do not ship"),
    ],
    ids=["lost", "wrong", "refused", "idle", "no result", "placement", "labels", "worse and lost"],
)
def test_accept_records_each_kind(checker, tmp_path, a, b, case, words):
    content, _ = answer(checker, a, b, case)
    assert content.conclusion.startswith(words)
    assert accept(content.run, tmp_path / "known.toml", "Seen", "")
    content, change = answer(checker, a, b, case, known=tmp_path / "known.toml")
    assert (content.conclusion.startswith("Ship only if you accept"), content.run.exit_code) == (True, 0)
    assert change.known


def test_a_lost_part_that_was_accepted_excuses_nothing_else(checker, tmp_path):
    known = tmp_path / "known.toml"
    known.write_text('[[issue]]\ncase = "toy"\nlost = "y[:, 4:7]"')
    sides = [("", ""), ("", "rows=0:4,times=1.3"), ("rows=0:4,times=0", "rows=0:4,times=0")]
    assert [run_of(checker, list(map(sdk, pair)), detector(), known=known).exit_code for pair in sides] == [0, 1, 2]


def test_the_page_draws_the_boxes_of_float_a_and_b(checker):
    case = picture_detector(pixels=30)
    content, _ = answer(checker, sdk("precision=float32"), sdk("precision=float32,rows=4:6,times=0"), case)
    pictures = re.findall(r'class=\\"scene\\".*?<\\/svg>', html_page(content))
    float_boxes, on_a, on_b = (picture.count('class=\\"box\\"') for picture in pictures)
    assert (float_boxes > 0, on_a, on_b, "nothing found" in pictures[2]) == (True, float_boxes, 0, True)


def test_the_page_draws_the_error_of_the_part_that_is_lost(sdkdiff, tmp_path):
    save_model(detector().model, tmp_path / "net.onnx")
    sdkdiff("compare", sdk(), sdk(), "--cases", "net.onnx", "--out", "out")
    (detail,) = json.loads((tmp_path / "out/results.jsonl").read_text())["details"]
    assert [error > 0 for error in detail["by_channel"]] == [False] * 4 + [True] * 3


def test_every_command_gives_the_same_answer(sdkdiff, tmp_path):
    case = detector()
    save_model(case.model, tmp_path / "net.onnx")
    sides, cases = (sdk(), sdk("widen=1.01")), ("--cases", "net.onnx")
    for number, side in enumerate(sides):
        assert sdkdiff("matrix", *sides, *cases, "--only", side, "--out", f"parts/{number}").returncode == 0
    for command in (("compare", *sides, *cases), ("merge", "parts"), ("rejudge", "compare")):
        done = sdkdiff(*command, "--out", command[0])
        assert (done.returncode, done.stdout.startswith("Already wrong"), "sdkdiff repair" in done.stdout) == (
            2,
            True,
            True,
        )
        assert read_csv(tmp_path / command[0] / "changes.csv")["nodes"].tolist() == ["head"]
    explained = sdkdiff("explain", *sides, "net.onnx", "--try", "in_float=head").stdout
    assert (re.search(r"as given +lost", explained) is not None, "regressed" in explained) == (True, False)
    assert re.search(
        r"Blame +the precision: a shared scale\n +Nodes +head \(Concat\).*in_float=head", explained, re.DOTALL
    )


@pytest.mark.parametrize(("score", "rating"), [(0.2, Rating.WRONG), (0.8, Rating.UNTOLD)])
def test_labels_are_not_too_few_where_a_lost_output_gets_them_wrong(checker, score, rating):
    (step,) = run_of(checker, [sdk(), sdk("widen=1.01")], few_labels()).steps[-1:]
    difference = dataclasses.replace(step.difference, score=dataclasses.replace(step.difference.score, score_a=score))
    lost = step.run.verdict.with_damage("y", Damage(1.0, "is constant", True, "y"))
    before, run = (dataclasses.replace(side, verdict=lost) for side in step.sides)
    step = dataclasses.replace(step, before=before, run=run, difference=difference, change=Change.STILL_FAILING)
    assert decide(step).rating is rating
