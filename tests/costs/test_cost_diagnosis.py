"""bisect and explain on a cost, with a compiler's estimates so that nothing here depends on a clock."""

import json
from pathlib import Path

import numpy as np
import pytest

from sdkdiff._check.costs.limits import CostLimits
from sdkdiff._check.oracle import choose_by_cost
from sdkdiff._diagnose.bisect import bisect_cost
from sdkdiff._diagnose.costs import explain_cost
from sdkdiff._toolchains.sweeps import variants_matching
from sdkdiff._toolchains.toolchain import parse_toolchain
from tests.helpers import case_of, model_from_text, normal, save_model

SDK = Path(__file__).with_name("estimating.toml")
NETWORK = model_from_text(
    """g (float[1,2,4,4] x) => (float[1,2,4,4] y) {
    [stem] c1 = Conv (x, w)
    [gate1] s1 = Sigmoid (c1)
    [swish1] m1 = Mul (c1, s1)
    [depthwise] c2 = Conv <group = 2> (m1, d)
    [gate2] s2 = Sigmoid (c2)
    [swish2] m2 = Mul (c2, s2)
    [head] c3 = Conv (m2, w)
    [size] k1 = Abs (k)
    [root] k2 = Sqrt (k1)
    [flip] k3 = Neg (k2)
    [shift] y = Add (c3, k3) }""",
    w=normal(2, 2, 1, 1),
    d=normal(2, 1, 1, 1),
    k=np.float32([4]),
)


@pytest.fixture
def oracle(checker):
    def between(a, b):
        variants = variants_matching([parse_toolchain(f"{SDK}@{version}") for version in (a, b)], None, {})
        return choose_by_cost(checker, variants, case_of(NETWORK, samples=1), CostLimits())

    return between


@pytest.mark.parametrize(
    ("release", "nodes", "passes", "workaround"),
    [
        (3, ["depthwise"], (), None),
        (5, ["gate1", "swish1"], ("FuseSwish",), None),
        (6, ["stem", "depthwise", "head"], ("Tiling",), {"passes_off": "Tiling"}),
        (7, ["root", "flip"], (), None),
    ],
    ids=["a kernel", "a lost fusion", "a harmful pass", "constants no longer folded"],
)
def test_explain_names_what_got_dearer(oracle, release, nodes, passes, workaround):
    found = explain_cost(oracle(1, release), 60, {}).to_data()
    assert (found["nodes"], found["passes"], found["workaround_options"]) == (nodes, passes, workaround)


def test_explain_says_when_it_ran_out_of_runs(oracle):
    assert "--max-runs" in explain_cost(oracle(1, 5), 2, {}).location.cause


def test_a_cost_shows_and_is_gone_as_wrong_values_are(oracle):
    dearer = oracle(1, 3)
    answers = [dearer.ask(b=parse_toolchain(f"{SDK}@{version}")) for version in (4, 2)]
    assert [(answer.shows, answer.gone) for answer in answers] == [(True, False), (False, True)]


def test_bisect_names_the_release(oracle):
    timeline = bisect_cost(oracle(1, 4)).timeline
    assert (timeline.last_good, timeline.first_bad) == ("2", "3")


@pytest.mark.slow
def test_the_commands_measure_only_when_asked(sdkdiff, tmp_path):
    arguments = (f"{SDK}@1", f"{SDK}@4", save_model(NETWORK, tmp_path / "net.onnx"))
    unasked = sdkdiff("explain", *arguments)
    assert (unasked.returncode, "--measure" in unasked.stderr) == (2, True)
    assert "depthwise (Conv)" in sdkdiff("explain", *arguments, "--measure").stdout
    assert "--measure" in sdkdiff("bisect", *arguments, "--measure", "--out", "o").stdout.partition("Next:")[2]
    assert json.loads((tmp_path / "o" / "bisect.json").read_text())["first_bad"] == "3"
