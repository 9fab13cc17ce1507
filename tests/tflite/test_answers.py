"""A `.tflite` model gets the same answers as an ONNX one. The board is real LiteRT, with one operator made wrong."""

import dataclasses
import zipfile

import numpy as np
import pytest

from benchmarks.tflite.board import board_in
from sdkdiff import compare
from sdkdiff._cases.case import Case
from sdkdiff._check.observation import observe
from sdkdiff._graph.tflite.model import TfliteModel
from sdkdiff._graph.weights import to_array
from sdkdiff._repair.recovery.sources import sources_of
from sdkdiff._toolchains.profile import Widening
from sdkdiff._toolchains.toolchain import parse_toolchain
from tests.cases.support import load, put
from tests.helpers import check, normal
from tests.toolchains.tflite_models import Network, chain_tflite, ssd_tflite

THIRD_LAYER = " CONV_2D 10x3x3x9"


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    return board_in(tmp_path_factory.mktemp("board"))


@pytest.mark.parametrize(("layers", "quantised", "gain"), [(26, False, 1.01), (6, True, 1.04)], ids=["float", "int8"])
def test_the_wrong_operator_is_named(board, tmp_path, layers, quantised, gain):
    model = put(tmp_path / "net.tflite", chain_tflite(layers, quantised=quantised))
    (row,) = compare(board, f"{board}{THIRD_LAYER} {gain}", cases=str(model)).changes.itertuples()
    assert (row.status_a, row.change, row.nodes) == ("pass", "regressed", "secret/layer2"), row.reason


def test_other_kernels_on_a_quantised_model_are_no_alarm(checker, board, tmp_path):
    case = load(put(tmp_path / "net.tflite", chain_tflite(6, quantised=True)))
    seen = observe(checker, parse_toolchain("litert:kernels=builtin"), parse_toolchain(board), case)
    assert (seen.b.status, seen.change) == ("pass", "drifted"), seen.reason
    assert "rough" not in " ".join(seen.b.verdict.notes)


@pytest.mark.slow
@pytest.mark.parametrize("quantised", [False, True], ids=["float", "int8"])
def test_its_bundle_is_one_operator_with_nothing_of_the_users(sdkdiff, board, tmp_path, quantised):
    content, faulty = chain_tflite(4, quantised=quantised), f"{board}{THIRD_LAYER} 1.2"
    done = sdkdiff("bundle", board, faulty, put(tmp_path / "net.tflite", content), "--out", "fault.zip")
    assert done.returncode == 0, done.stderr
    with zipfile.ZipFile(tmp_path / "fault.zip") as bundle:
        sent, everything = (
            TfliteModel.of_file(bundle.read("case/model.tflite")),
            b"".join(map(bundle.read, bundle.namelist())),
        )
    assert [node.op_type for node in sent.index.nodes] == ["CONV_2D"]
    own = TfliteModel.of_file(content)
    secrets = [to_array(tensor).tobytes()[:12] for tensor in own.index.initializers.values()]
    secrets += [np.float32(each.scales[0]).tobytes() for each in own.quantisations.values()]
    assert not [secret for secret in (b"secret", *secrets) if secret in everything]
    assert [sdkdiff("replay", "fault.zip", "--on", side).returncode for side in (faulty, board)] == [1, 0]


def detector(pixels):
    net = Network()
    x, shape = net.input("x", (1, 40, 4)), (1, 40, 4)
    boxes = net.add("MUL", [x, np.float32([pixels])], [net.tensor("boxes", shape)], "Mul")
    scores = net.add("LOGISTIC", [x], [net.tensor("scores", shape)])
    joined = net.add("CONCATENATION", [boxes, scores], [net.tensor("joined", (1, 40, 8))], "Concatenation", axis=2)
    return net.file(net.add("TRANSPOSE", [joined, np.int32([0, 2, 1])], [net.tensor("y", (1, 8, 40))]))


def test_no_rewrite_is_offered_for_a_fault(sdkdiff, board, tmp_path):
    words = board, f"{board}{THIRD_LAYER} 1.2"
    model = put(tmp_path / "net.tflite", chain_tflite(3, quantised=True))
    assert sdkdiff("compare", *words, "--cases", model, "--out", "run").returncode == 1
    report = (tmp_path / "run" / "report.html").read_text()
    assert ("sdkdiff bundle" in report, "sdkdiff repair" in report) == (True, False)
    done = sdkdiff("repair", *words, model, "--out", "repaired")
    assert (done.returncode, "only an ONNX model can be rewritten" in done.stdout) == (1, True), done.stderr


def test_the_layers_to_widen_are_its_own_operators(checker):
    case = Case("net", TfliteModel.of_file(chain_tflite(3, quantised=False)), ())
    sources = sources_of(case, checker.reference, Widening(), widens_weights=True)
    first, second, third = case.model.index.labels
    assert [each.needs for each in sources if each.is_constants] == [{first}, {second}, {third}]
    between = {each.name: each.needs for each in sources if not each.is_constants}
    assert [between[name] for name in (first, second, third)] == [{first, second}, {second, third}, {third}]


@pytest.mark.slow
def test_scores_that_int8_loses_are_recovered_on_rknn(sdkdiff, tmp_path):
    model, b = put(tmp_path / "net.tflite", detector(300)), "rknn@2.3.2"
    lost = sdkdiff("compare", b, b, "--cases", model)
    assert (lost.stdout.startswith("Already wrong"), "sdkdiff repair" in lost.stdout) == (True, True), lost.stdout
    done = sdkdiff("repair", b, model, "--out", "repaired")
    assert (done.returncode, "float16_tensors" in done.stdout) == (0, True), done.stdout + done.stderr
    assert (tmp_path / "repaired" / "model.tflite").read_bytes() == model.read_bytes()
    assert sdkdiff("repair", b, model, "--apply", "repaired/repair.json", "--out", "again").returncode == 0
    assert sdkdiff("compare", b, b, "--cases", "again").stdout.startswith("OK to ship")


def test_scores_that_share_an_output_with_boxes_are_a_part(checker):
    case = Case("detector", TfliteModel.of_file(detector(3)), ({"x": normal(1, 40, 4, scale=2)},))
    outcome = check(checker, parse_toolchain("litert"), case).outcome
    blind = {"y": outcome.outputs[0]["y"] * (np.arange(8) < 4).astype(np.float32)[:, None]}
    assert list(checker.judge.judge(case, dataclasses.replace(outcome, outputs=(blind,))).lost) == ["y[:, 4:8]"]


def test_an_error_in_codes_is_measured_from_their_zero_point(board, tmp_path):
    model = put(tmp_path / "net.tflite", chain_tflite(3, quantised=True))
    assert compare(board, f"{board}{THIRD_LAYER} 1.1", cases=str(model)).runs["sqnr_db"].iloc[-1] == pytest.approx(
        20, abs=0.5
    )


def test_a_detectors_rows_may_change_places_but_not_move(checker, tmp_path):
    case = load(put(tmp_path / "net.tflite", ssd_tflite(seed=2)))
    seen = observe(checker, parse_toolchain("litert:kernels=reference"), parse_toolchain("litert"), case)
    assert seen.change == "drifted", seen.reason

    def status_with(name, change):
        outputs = tuple({**sample, name: change(sample[name])} for sample in seen.b.outcome.outputs)
        return checker.judge.judge(case, dataclasses.replace(seen.b.outcome, outputs=outputs)).status

    assert status_with("found:0", lambda boxes: boxes[..., [1, 0, 3, 2]]) == "mismatch"
    assert status_with("found:1", lambda classes: 1 - classes) == "mismatch"
