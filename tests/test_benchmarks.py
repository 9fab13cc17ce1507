import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from benchmarks.sign_offs import answers, boxes, measures, planted_driver, results, tables, truth
from benchmarks.sign_offs.answers import Answer
from benchmarks.sign_offs.plan import ROWS
from benchmarks.sign_offs.results import Result
from benchmarks.sign_offs.rows import HELD_OUT, TUNING, Network, PlantedUpgrade
from benchmarks.sign_offs.samples import save_samples
from benchmarks.speed import cost_of

_TWO_LAYERS = """<ir_version: 8, opset_import: ["": 17]>
two (float[1,2] x) => (float[1,2] logits) <float[2,2] v = {1, 2, 3, -4}, float[2,2] w = {2, 1, -1, 3}> {
  [first] hidden = MatMul (x, v)
  [second] logits = MatMul (hidden, w)
}"""
_SAMPLES = [{"x": np.float32([[1, 2]])}, {"x": np.float32([[-3, 1]])}]


def test_a_commands_peak_is_its_own_and_not_the_benchmarks():
    ballast = b"x" * (200 << 20)
    small, large = (cost_of(sys.executable, "-c", f"b'x' * ({megabytes} << 20)") for megabytes in (1, 100))
    assert small.peak_megabytes < 50 < 100 < large.peak_megabytes < len(ballast) >> 20


def detector(score, width=40):
    return [{"output0": np.float32([[[100, 250], [100, 250], [width, 30], [40, 30], [score, 0]]])}]


@pytest.mark.parametrize(
    ("a", "b", "verdict"),
    [
        (detector(0.8), detector(0.78), truth.OK),
        (detector(0.8), detector(0), truth.WORSE),
        (detector(0.8), detector(0.8, width=50), truth.WORSE),
        (detector(0.8), None, truth.WORSE),
        (detector(0.4), detector(0), truth.WORSE),
        (detector(0), detector(0), truth.ALREADY_WRONG),
        (None, None, truth.ALREADY_WRONG),
        (None, detector(0.8), truth.OK),
    ],
)
def test_a_detectors_truth_follows_its_boxes(a, b, verdict):
    assert truth.measured(measures.detections(boxes.yolo_boxes), a, b, detector(0.8)).verdict == verdict


def test_a_whole_outputs_cosine_does_not_see_lost_scores():
    assert measures.lowest_cosine(detector(0), detector(0.8)) > results.PEER_COSINE


def test_outputs_that_are_not_numbers_are_worse():
    right, wrong = ([{"logits": np.float32([[value, 0]])}] for value in (1, np.nan))
    assert truth.measured(measures.classes, right, wrong, right).verdict == truth.WORSE


def result(verdict, first_line, exit_code, *, offloaded=True):
    found = truth.Truth(verdict, {"mask misfit": 0.0}, {"mask misfit": 0.0}, 1.0)
    return Result(TUNING, "net", "real", "upgrade", found, Answer(first_line, exit_code, offloaded, "", 1.0, 1.0))


@pytest.mark.parametrize(
    ("judged", "flags"),
    [
        (result(truth.OK, "OK to ship: 1 model", 0), {"right"}),
        (result(truth.ALREADY_WRONG, "Already wrong: 1 model", 2), {"right"}),
        (result(truth.ALREADY_WRONG, "OK to ship", 0), {"accidental_pass"}),
        (result(truth.WORSE, "Cannot tell", 0), {"accidental_pass", "needless_doubt"}),
        (result(truth.OK, "Cannot tell", 2, offloaded=False), set()),
        (result(truth.ALREADY_WRONG, "Do not ship", 1), {"false_alarm"}),
        (result(truth.OK, "Already wrong", 2), {"false_alarm"}),
        (result(truth.WORSE, "Do not ship", None), set()),
        (result(truth.WORSE, "", 1), set()),
    ],
)
def test_each_answer_is_counted_as_the_mistake_that_it_is(judged, flags):
    counted = ("right", "accidental_pass", "false_alarm", "needless_doubt")
    assert {flag for flag in counted if getattr(judged, flag)} == flags


def test_a_row_that_is_run_again_replaces_the_earlier_one(tmp_path):
    for each in (result(truth.WORSE, "OK to ship", 0), latest := result(truth.WORSE, "Do not ship", 1)):
        results.append(tmp_path / "results.jsonl", each)
    kept = list(results.read(tmp_path / "results.jsonl").values())
    assert kept == [latest]
    assert "| all | sdkdiff | 1 of 1 | 0 of 1 | 0 of 0 |" in "\n".join(tables.counts(kept))


def test_the_plan_names_each_row_once_and_has_every_kind_in_both_halves():
    assert len({(row.network.name, row.name) for row in ROWS}) == len(ROWS)
    tuning, held_out = ({row.kind for row in ROWS if row.network.half == half} for half in (TUNING, HELD_OUT))
    assert tuning == held_out == {"real", "layer", "part", "harmless"}


def test_a_planted_fault_is_in_its_layer_alone_and_in_no_other(tmp_path):
    layers = onnx.utils.Extractor(onnx.shape_inference.infer_shapes(onnx.parser.parse_model(_TWO_LAYERS)))
    source = layers.extract_model(["x"], ["hidden"]).SerializeToString()
    options = {"store": str(tmp_path), "quantiser": "float", "fault": "wrong-scale", "size": "0.5"}
    faulty, spared = (
        planted_driver.outputs(source, _SAMPLES, _SAMPLES, options | {"layer": layer})[0]["hidden"].tolist()
        for layer in ("first", "second")
    )
    assert (faulty, spared) == ([[3.5, -3]], [[7, -6]])


def test_a_planted_row_goes_through_the_command_line(tmp_path):
    case = tmp_path / "two-layers"
    case.mkdir()
    onnx.save(onnx.parser.parse_model(_TWO_LAYERS), case / "model.onnx")
    save_samples(case / "inputs", _SAMPLES)
    row = PlantedUpgrade(
        Network("two", TUNING, lambda: case, measures.classes), "part", "float32", "first-class-shifted"
    )
    answer = answers.compare(Path(__file__).parents[1], row.toolchains(tmp_path), case, tmp_path / "out", 120)
    assert (answer.verdict, answer.exit_code) == (answers.DO_NOT_SHIP, 1)
