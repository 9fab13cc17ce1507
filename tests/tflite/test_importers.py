"""The vendors' own importers, and scripts that call them."""

import pytest

from sdkdiff._graph.tflite.model import TfliteModel
from sdkdiff._toolchains.environments import Environment
from sdkdiff._toolchains.toolchain import parse_toolchain
from sdkdiff._verdict.subgraphs import Subgraphs
from tests.cases.support import load, put
from tests.helpers import check
from tests.toolchains.tflite_models import chain_tflite

FAST_CHIP = "acuity:target=VIP9000PICO_PID0XEE"


def test_tensorflow_is_installed_only_with_the_importer():
    toolchain = parse_toolchain("rknn@2.3.2")
    plain, larger = (Environment.of(each.profile) for each in (toolchain, toolchain.with_importer("tflite")))
    assert ["tensorflow" in " ".join(each.install.packages) for each in (plain, larger)] == [False, True]
    assert plain.folder != larger.folder
    assert (larger.title, larger.install.size_mb) == ("rknn@2.3.2 with TensorFlow, for .tflite models", 1600)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "quantised"),
    [
        *(
            (name, quantised)
            for name in ("rknn@2.3.2", FAST_CHIP, "acuity:inference=host")
            for quantised in (False, True)
        ),
        ("rknn@2.5.0:precision=float16,config=mean_values=[[10,20,30]]+std_values=[[4,5,6]]", False),
        ("nncase:calibrate_method=NoClip", False),
    ],
)
def test_a_vendor_imports_the_file(checker, tmp_path, name, quantised):
    run = check(
        checker, parse_toolchain(name), load(put(tmp_path / "net.tflite", chain_tflite(2, quantised=quantised)))
    )
    assert (run.status, run.verdict.metrics.sqnr_db > 25) == ("pass", True), run.verdict.reason
    assert "host" in name or (run.offload.share, run.offload.unplaced) == (1, 0)


@pytest.mark.slow
def test_operators_with_tensorflows_long_names_run_alone_on_rknn(checker, tmp_path):
    content = chain_tflite(4, quantised=True, suffix=";model/block/Conv2D" * 8)
    model = TfliteModel.of_file(content)
    case = load(put(tmp_path / "net.tflite", content))
    subgraphs = Subgraphs(case, checker.reference).apart([[1], [2]])
    outcome = checker.runner.run(parse_toolchain("rknn@2.3.2"), subgraphs)
    assert (outcome.failure, list(outcome.placement)) == (None, model.index.labels[1:3])
