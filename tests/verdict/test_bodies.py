"""Nodes inside If, Loop and functions have their noise too."""

import numpy as np
import onnx
import pytest

from benchmarks import faulty_sdk
from sdkdiff._cases.case import Case
from sdkdiff._core.status import Status
from sdkdiff._graph.model import Model
from tests.helpers import model_from_text, normal
from tests.verdict.judging import judged, outcome_of

CANCELLING = "a = MatMul (x, w) b = Add (a, big) c = Sub (b, big) r = Tanh (c)"
GRAPHS = {
    "if": f"""y = If (yes) <then_branch = t () => (float[8,16] r) {{ {CANCELLING} }},
                            else_branch = e () => (float[8,16] n) {{ n = Neg (x) }}>""",
    "loop": f"""y = Loop (once, yes, x) <body = b (int64 i, bool go, float[8,16] v) => (bool on, float[8,16] r) {{
        on = Identity (go) {CANCELLING.replace("(x,", "(v,")} }}>""",
    "function": "y = local.F (x, w, big)",
}


def case_with(nodes, big):
    constants = {"w": normal(16, 16, scale=0.25), "big": np.float32(big), "yes": np.True_, "once": np.int64(1)}
    proto = model_from_text(f"net (float[8,16] x) => (float[8,16] y) {{ {nodes} }}", **constants).copy()
    if "local" in nodes:
        text = f'<domain: "local", opset_import: ["": 13]> F (x, w, big) => (r) {{ {CANCELLING} }}'
        proto.functions.append(onnx.parser.parse_function(text))
        proto.opset_import.add(domain="local", version=1)
    return Case("body", Model.from_proto(proto), ({"x": normal(8, 16, seed=1)},))


@pytest.mark.parametrize("kind", GRAPHS)
def test_float_noise_inside_is_allowed_for(checker, kind):
    case = case_with(GRAPHS[kind], 1000)
    exact = np.tanh(case.inputs[0]["x"].astype(float) @ normal(16, 16, scale=0.25)).astype(np.float32)
    verdict = judged(checker, case, lambda _: exact)
    assert (verdict.status, verdict.notes) == (Status.PASS, ())
    assert judged(checker, case, lambda y: y * np.float32(1.05)).status is Status.MISMATCH


@pytest.mark.parametrize("kind", GRAPHS)
@pytest.mark.parametrize("quantiser", ["asymmetric", "w8a16"])
def test_a_toolchain_may_quantise_inside(checker, kind, quantiser):
    case, inlined = case_with(GRAPHS[kind], 4), case_with(f"{CANCELLING} y = Identity (r)", 4)
    proto = onnx.version_converter.convert_version(inlined.model.copy(), 21)
    proto.ir_version = 10
    outputs = faulty_sdk.run(faulty_sdk.quantised(proto, case.inputs, quantiser), case.inputs)
    precision = faulty_sdk.QUANTISERS[quantiser]["precision"]
    verdict = checker.judge.judge(case, outcome_of(outputs, precision))
    assert (verdict.status, verdict.notes) == (Status.PASS, ())
    assert judged(checker, case, np.negative, precision).status is Status.MISMATCH
