"""Bundles of regressions that B's status alone does not show, and what a bundle says of a workaround."""

import json
from pathlib import Path

import numpy as np
import pytest

from sdkdiff._bundle.consent import Consent
from sdkdiff._bundle.packing import read_manifest
from sdkdiff._cases.case import Case
from sdkdiff._core.errors import UsageError
from tests.diagnose.test_regressions import COARSE, lower_score  # noqa: F401
from tests.diagnose.upgrades import SDK, chain, sdk
from tests.helpers import model_from_text
from tests.reduce.bundles import bundled, members

OLD, NEW = f"{SDK}@1", f"{SDK}@7"


def test_lost_offload_is_bundled(checker, tmp_path):
    path = bundled(checker, [OLD, NEW], chain(between="Softsign"), tmp_path / "x.zip")
    manifest, files = read_manifest(path), members(path)
    assert (manifest.format, manifest.worse, manifest.b.status) == (2, ("offload",), "pass")
    assert b"no longer offloads Softsign" in files["REPORT.md"]


@pytest.mark.slow
def test_values_that_are_only_worse_than_on_a_are_bundled(checker, tmp_path):
    sides = [sdk(precision="int8"), sdk("7", precision="int8")]
    path = bundled(checker, sides, COARSE, tmp_path / "x.zip", Consent(names=True))
    manifest = read_manifest(path)
    assert (manifest.worse, manifest.reduced, manifest.real_values) == (("values",), True, False)
    assert (manifest.workaround.options, manifest.workaround.cures_original) == ({"calibrator": "old"}, True)


@pytest.mark.slow
def test_a_lower_score_is_bundled_with_its_labels_only_if_allowed(checker, lower_score, tmp_path):  # noqa: F811
    sides, path = [lower_score.a, lower_score.b], tmp_path / "x.zip"
    with pytest.raises(UsageError, match=r"the labels.*--keep-values"):
        bundled(checker, sides, lower_score.case, path, Consent(names=True), whole=True)
    manifest = read_manifest(bundled(checker, sides, lower_score.case, path, Consent(values=True, names=True)))
    assert (manifest.worse, manifest.real_values, "case/labels.npz" in members(path)) == (("task",), True, True)


def test_a_workaround_that_mends_only_the_reduced_model_is_called_so(checker, tmp_path):
    b = sdk(rules=("fuse",), rule_at="second", first_channel=("last",))
    path = bundled(checker, [sdk(), b], chain(), tmp_path / "x.zip", Consent(names=True))
    workaround = json.loads(members(path)["bundle.json"])["workaround"]
    assert workaround == {"options": {"disable": "fuse"}, "cures_original": False}
    assert b"works only for this model" in members(path)["REPORT.md"]


@pytest.mark.slow
def test_a_stands_in_for_a_reference_that_collapses_with_b(checker, sdkdiff, tmp_path):
    text = """g (float[4] x) => (float[4] y) {
        small = Cast <to = 10> (x) wide = Cast <to = 1> (small) y = Reciprocal (wide) }"""
    case = Case("toy", model_from_text(text), ({"x": np.float32([1e5, 2e5, 3e5, 4e5])},))
    path = bundled(checker, ["onnxruntime@1.16.3", "onnxruntime@1.17.0"], case, tmp_path / "x.zip")
    assert [sdkdiff("replay", path, *on).returncode for on in ((), ("--on", "onnxruntime@1.16.3"))] == [1, 0]


@pytest.mark.parametrize(
    ("flags", "code", "said"),
    [
        (("--on", NEW, "--against", OLD), 1, "The fault shows."),
        pytest.param(("--on", OLD, "--against", OLD), 0, "does not show", marks=pytest.mark.slow),
        pytest.param(("--on", NEW), 2, "--against TOOLCHAIN", marks=pytest.mark.slow),
        pytest.param(("--on", "onnxruntime", "--against", OLD), 2, "cannot be told", marks=pytest.mark.slow),
    ],
)
def test_a_stored_bundle_of_lost_offload_is_replayed_beside_a(sdkdiff, flags, code, said):
    done = sdkdiff("replay", Path(__file__).parents[1] / "formats/bundle-2.zip", *flags)
    assert (done.returncode, said in done.stdout + done.stderr) == (code, True)
