"""Every command asks one oracle, so all agree on what fails, on what is flaky, and on what is the same failure."""

import ast
import json
from pathlib import Path

import pytest

import sdkdiff
from sdkdiff._check.observation import observe
from sdkdiff._check.oracle import Oracle
from sdkdiff._diagnose.bisect import bisect
from sdkdiff._diagnose.explain import QUICK
from sdkdiff._fuzz.trial import confirm
from sdkdiff._reduce.reduce import NothingToReduce, find_target
from sdkdiff._toolchains.sweeps import Variant
from tests.diagnose.upgrades import NORMALISED, SDK, chain, explain, sdk
from tests.helpers import save_model

PACKAGE = Path(sdkdiff.__file__).parent


def test_no_search_reaches_past_the_oracle():
    """import-linter sees imports only, and a Checker hands out its runner and its judge as attributes."""
    searches = [
        path for name in ("_diagnose", "_reduce", "_repair", "_fuzz") for path in (PACKAGE / name).rglob("*.py")
    ]
    commands = [
        PACKAGE / "_cli/commands" / f"{name}.py"
        for name in ("explain", "bisect", "reduce", "repair", "bundle", "replay", "fuzz")
    ]
    reached = [
        f"{path.name}:{node.lineno}"
        for path in (*searches, *commands)
        if path.name != "setup_check.py"  # It tests a toolchain, and follows no failure.
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute) and ast.unparse(node.value).endswith("checker")
        if node.attr in ("runner", "judge", "check", "compare", "whole", "judged")
    ]
    assert searches
    assert reached == []


def test_only_the_same_failure_shows_and_only_a_pass_mends(checker):
    oracle = Oracle.about(checker, sdk(), sdk(scales="second"), chain())
    answers = {
        "the same, but larger": oracle.ask(b=sdk(scales="second", by=3)),
        "other wrong values": oracle.ask(b=sdk(halves="second")),
        "an error": oracle.ask(b=sdk(raises="second")),
        "healthy": oracle.ask(b=sdk()),
        "another model": oracle.ask(chain(first="second", second="other")),
    }
    assert [name for name, answer in answers.items() if answer.shows] == ["the same, but larger", "another model"]
    assert [name for name, answer in answers.items() if answer.gone] == ["healthy"]
    assert oracle.runs == 2 + len(answers)


def test_a_model_that_a_fails_too_does_not_show_the_regression(checker):
    oracle = Oracle.about(checker, sdk(halves="other"), sdk(scales="second"), chain())
    answer = oracle.ask(chain(first="other"))
    assert (answer.b.status, answer.shows, answer.control_holds) == ("mismatch", False, False)


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_explain_does_not_blame_what_a_gets_as_wrong(checker, precision):
    """With A as no control, `first` is blamed too. At int8 that takes the batched probes' control as well."""
    a = sdk(scales="first", by=1.2, precision=precision)
    found = explain(checker, a, a.with_options({"first_channel": "last"}), chain(), QUICK)
    assert (found.change, found.nodes) == ("regressed", ("last",))


def test_explain_does_not_blame_a_node_that_a_also_fails_once_it_is_cut_out(checker):
    a = sdk(lone_sqrt=2)
    found = explain(checker, a, a.with_options({"halves": "last"}), NORMALISED, QUICK)
    assert (found.nodes, found.notes) == (("last",), ())


class TestAnSdkThatAlternatesBetweenAMismatchAndAnError:
    @pytest.fixture
    def b(self, tmp_path):
        return sdk("3", scales="second", alternates=tmp_path / "mark")

    def test_compare(self, checker, b):
        assert observe(checker, sdk(), b, chain()).b.status == "flaky"

    def test_explain(self, checker, b):
        found = explain(checker, sdk(), b, chain())
        assert (found.status, found.nodes, found.workaround) == ("flaky", (), None)

    def test_bisect(self, checker, b):
        releases = bisect(checker, [Variant({}, (sdk(), b))], chain()).timeline.releases
        assert {release.status for release in releases} == {"flaky"}

    def test_reduce_bundle_and_repair(self, checker, b):
        with pytest.raises(NothingToReduce, match="is flaky"):
            find_target(checker, [sdk(), b], chain(), None)

    def test_fuzz(self, checker, b):
        assert confirm(checker, Variant({}, (sdk(), b)), chain()).failed.status == "flaky"


def timeline(checker, case, a="1", b="7", **options):
    return bisect(checker, [Variant({}, (sdk(a, **options), sdk(b, **options)))], case).timeline


@pytest.mark.parametrize("earlier", ["raises_2_to_4", "wrong_2_to_4"])
def test_bisect_passes_over_an_earlier_failure_of_another_kind(checker, earlier):
    found = timeline(checker, chain(second=earlier, last="wrong_from_6"))
    assert (found.last_good, found.first_bad) == ("5", "6")
    assert found.releases[3].reason.startswith("fails in another way")


def test_bisect_takes_a_s_own_milder_failure_for_the_good_side(checker):
    found = timeline(checker, chain(second="raises_2_to_4"), b="4", scales="first")
    assert (found.last_good, found.first_bad) == ("1", "2")


def test_bisect_finds_the_fix_of_a_s_failure(checker):
    found = timeline(checker, chain(second="raises_2_to_4"), a="2")
    assert (found.first_bad, found.fixed_in) == ("2", "5")


@pytest.mark.slow
def test_bisect_says_regressed_of_a_release_that_passes(sdkdiff, tmp_path):
    save_model(chain(between="Softsign").model, tmp_path / "m.onnx")
    done = sdkdiff("bisect", f"{SDK}@1", f"{SDK}@7", "m.onnx", "--out", "out")
    found = json.loads((tmp_path / "out/bisect.json").read_text())
    assert (found["last_good"], found["first_bad"], found["timeline"][-1]["status"]) == ("5", "6", "pass")
    assert "regressed" in done.stdout
    assert "fell from 100% to 0%" in " ".join(done.stdout.split())
