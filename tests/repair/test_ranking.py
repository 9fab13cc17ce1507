import pytest

from sdkdiff._cases.discover import load_case
from sdkdiff._check.oracle import Oracle
from sdkdiff._diagnose.explain import QUICK, explain_failure
from sdkdiff._repair.ranking import ranked_repair
from sdkdiff._toolchains.toolchain import parse_toolchain


def test_no_run_is_spent_on_a_repair_when_an_option_costs_nothing(checker):
    sides = map(parse_toolchain, ("onnxruntime@1.16.3", "onnxruntime@1.20.1"))
    oracle = Oracle.about(checker, *sides, load_case("pad-avgpool-divisor"))
    found = explain_failure(oracle, QUICK)
    assert (ranked_repair(oracle, found), oracle.runs) == (None, found.runs)


@pytest.mark.slow
def test_explain_leads_with_a_repair_rather_than_the_host(sdkdiff):
    screen = sdkdiff("explain", "snpe-like:runtime=cpu", "snpe-like:runtime=dsp", "t3-linear-40").stdout
    assert screen.index("Repair      pad-outputs at gemm_y") < screen.index("Workaround  runtime=cpu")
