"""Packing a cost regression for the vendor, and replaying it."""

import subprocess
import sys
import zipfile

import numpy as np
import pytest

from sdkdiff._bundle.bundle import make_cost_bundle
from sdkdiff._bundle.consent import Consent
from sdkdiff._cases.archive import load_archive
from sdkdiff._check.costs.limits import CostLimits
from sdkdiff._check.oracle import choose_by_cost
from sdkdiff._toolchains.sweeps import variants_matching
from sdkdiff._toolchains.toolchain import parse_toolchain
from tests.costs.test_cost_diagnosis import NETWORK, SDK
from tests.helpers import case_of, model_from_text, save_model

MASK = model_from_text(
    """g (float[1,512] x) => (float[1,512] y) {
    steps = Range (zero, size, one)
    column = Unsqueeze (steps, axes)
    keep = GreaterOrEqual (column, steps)
    mask = Cast <to = 1> (keep)
    y = MatMul (x, mask) }""",
    opset=14,
    zero=np.int64(0),
    size=np.int64(512),
    one=np.int64(1),
    axes=np.int64([1]),
)
"""onnxruntime 1.27.0 computes the mask on every inference, where 1.26.0 folds it."""


def test_only_the_dearer_node_is_packed_and_with_other_weights(checker, tmp_path):
    variants = variants_matching([parse_toolchain(f"{SDK}@{version}") for version in (2, 3)], None, {})
    oracle = choose_by_cost(checker, variants, case_of(NETWORK), CostLimits())
    path = tmp_path / "b.zip"
    contents = make_cost_bundle(checker, oracle, Consent(), path, most_runs=60, search_releases=False)
    assert (contents.manifest.worse, contents.manifest.first_bad) == (("latency",), "3")
    assert "1 k cycles -> 4 k cycles" in contents.manifest.b.reason
    assert [node.op_type for node in load_archive(path).model.index.nodes] == ["Conv"]
    everything = b"".join(contents.files.values())
    assert NETWORK.index.initializers["d"].raw_data not in everything
    assert b"depthwise" not in everything


@pytest.mark.slow
def test_a_real_slowdown_goes_from_compare_to_the_vendor(sdkdiff, tmp_path):
    arguments = ("onnxruntime@1.26.0", "onnxruntime@1.27.0", save_model(MASK, tmp_path / "net.onnx"))
    assert sdkdiff("bundle", *arguments, "--measure", "--out", "b.zip").returncode == 0
    assert sdkdiff("replay", "b.zip").returncode == 1
    assert sdkdiff("replay", "b.zip", "--on", "onnxruntime@1.26.0").returncode == 0
    assert sdkdiff("replay", "b.zip", "--on", "v9.1").returncode == 2
    with zipfile.ZipFile(tmp_path / "b.zip") as archive:
        archive.extractall(tmp_path / "unpacked")
    assert "constant folding stops at GreaterOrEqual" in (tmp_path / "unpacked" / "REPORT.md").read_text()
    script = [sys.executable, tmp_path / "unpacked" / "repro.py"]
    assert [subprocess.run([*script, *more]).returncode for more in ([], ["/absent"], [sys.executable])] == [2, 2, 0]
