"""Whatever the graph, the emulator runs it: what it cannot offload goes to the host."""

import contextlib

import numpy as np
import onnx
import pytest

from sdkdiff._cases.case import Case
from sdkdiff._cases.discover import find_cases
from sdkdiff._fuzz.generate import Generator
from sdkdiff._fuzz.scope import Scope
from sdkdiff._graph.model import Model
from sdkdiff._worker.job import JobEnded
from tests.emulator.jobs import cores, emulate, flat, on_onnxruntime, relative_error
from tests.helpers import case_of, model_from_text, normal

ACCURATE = "v10.1:tensor_bits=16,accuracy_level=0"
BRANCHES = "then_branch = a () => (float[2,3] p) { p = Neg (t) }, else_branch = b () => (float[2,3] q) { q = Abs (t) }"
BETWEEN = {
    "control flow": f"s = ReduceSum <keepdims = 0> (t) c = Greater (s, zero) u = If (c) <{BRANCHES}>",
    "a shape that depends on the data": "r = Relu (t) n = NonZero (r) u = Cast <to = 1> (n)",
    "a sequence across a subgraph": "s = SequenceConstruct (x, x) "
    "i = SequenceInsert (s, t) u = ConcatFromSequence <axis = 0> (i)",
    "bfloat16 across a subgraph": "h = Cast <to = 16> (x) g = Cast <to = 16> (t) "
    "j = Concat <axis = 0> (h, g) u = Cast <to = 1> (j)",
    "float16": "h = Cast <to = 10> (t) r = Relu (h) u = Cast <to = 1> (r)",
    "strings": "h = Cast <to = 8> (t) u = Cast <to = 1> (h)",
    "float arithmetic on shapes": "s = Shape (t) f = Cast <to = 1> (s) m = Mul (f, f) "
    "i = Cast <to = 7> (m) u = Tile (t, i)",
    "an infinite constant": "m = Add (t, mask) u = Softmax (m)",
    "an empty tensor": "e = Slice (t, start, start) r = Relu (e) u = Concat <axis = 0> (t, r)",
}


@pytest.mark.parametrize("name", BETWEEN)
def test_awkward_nodes_between_two_that_can_be_offloaded(name):
    text = f"g (float[2,3] x) => (float[?,?] y) {{ [first] t = Tanh (x) {BETWEEN[name]} y = Sigmoid (u) }}"
    case = case_of(model_from_text(text, zero=np.float32(0), mask=np.float32([0, -np.inf, 0]), start=[1]))
    assert cores(emulate(ACCURATE, case))["first"] == "DSP"
    assert relative_error(ACCURATE, case) < 0.002


def test_samples_may_differ_in_shape():
    text = """g (float[n,2,h,w] x) => (float[n,?] y) {
        c = Conv <auto_pad = "SAME_UPPER", strides = [2,2]> (x, k) p = AveragePool <kernel_shape = [2,2]> (c)
        s = Shape <end = 1> (p) t = Concat <axis = 0> (s, rest) r = Reshape (p, t) y = Relu (r) }"""
    model = model_from_text(text, 15, k=normal(3, 2, 3, 3), rest=[-1])
    case = Case("dynamic", model, ({"x": normal(1, 2, 6, 7)}, {"x": normal(2, 2, 9, 4, seed=1)}))
    assert [cores(emulate("v10.1", case))[label] for label in "cpry"] == ["DSP", "DSP", "ARM", "DSP"]
    assert relative_error(ACCURATE, case) < 0.001


def test_unsorted_nameless_and_dead_nodes_and_outputs_that_no_node_computes():
    text = """g (float[4] x, float[4] w) => (float[4] y, float[4] x, float[4] k) {
        t = Add (x, w) y = Tanh (t) dead = Exp (t) k = Neg (w) }"""
    proto = model_from_text(text, w=normal(4)).copy()
    ordered = case_of(Model.from_proto(proto))
    backwards = onnx.ModelProto.FromString(ordered.model.to_bytes())
    backwards.graph.node.reverse()
    job = emulate(ACCURATE, Case("unsorted", Model.from_proto(backwards), ordered.inputs))
    assert cores(job) == {"t": "DSP", "y": "DSP"}
    assert flat(job.outputs) == pytest.approx(flat(on_onnxruntime(ordered)), abs=1e-3)


def test_an_operator_that_nothing_implements_is_a_clean_refusal():
    proto = model_from_text("g (float[4] x) => (float[4] y) { y = mine.Magic (x) }").copy()
    proto.opset_import.add(domain="mine", version=1)
    with pytest.raises(JobEnded, match="Magic") as ended:
        emulate("v9.2", case_of(Model.from_proto(proto)))
    assert ended.value.status == "unsupported"


@pytest.mark.parametrize(
    ("node", "opset", "status", "message"),
    [
        ("Log1p (x)", 29, "unsupported", "the model has opset 29"),
        ("Gather (x, far)", 13, "broken", "cannot run this model on its samples"),
        ("Relu <alpha = 1> (x)", 13, "broken", "cannot load this model"),
    ],
)
def test_what_onnxruntime_cannot_run_either_is_not_called_a_fault_of_the_emulator(node, opset, status, message):
    case = case_of(model_from_text(f"g (float[4] x) => (float[?] y) {{ y = {node} }}", opset, far=[9]))
    with pytest.raises(JobEnded, match=message) as ended:
        emulate("v9.2", case)
    assert ended.value.status == status


def test_a_graph_that_cannot_be_divided_at_its_control_flow_runs_on_the_host():
    body = "step (s, v) => (n, o) { n = Add (s, v) o = Identity (n) }"
    text = f"""g (float[3,2] x) => (float[3,2] y) {{
        t = Tanh (x) last, y = Scan (start, t) <num_scan_inputs = 1, body = {body}> }}"""
    case = case_of(model_from_text(text, start=np.zeros(2, np.float32)))
    job = emulate(ACCURATE, case)
    assert set(job.placement.values()) == {("ARM", "the graph cannot be divided at its control flow")}
    assert np.array_equal(flat(job.outputs), flat(on_onnxruntime(case)))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["v8.6", ACCURATE, "snpe-like", "vsi-like"])
def test_onnx_operator_tests_run_or_are_beyond_onnxruntime(name):
    ran = 0
    for ref in find_cases(["onnx:*"]):
        with contextlib.suppress(JobEnded):
            ran += bool(emulate(name, ref.load()).outputs)
    assert ran > 1700


def test_a_deep_graph():
    body = " ".join(f"t{at + 1} = {'Softsign' if at % 100 == 50 else 'Relu'} (t{at})" for at in range(5000))
    case = case_of(model_from_text(f"g (float[8] t0) => (float[8] t5000) {{ {body} }}"))
    assert relative_error(ACCURATE, case) < 0.001


@pytest.mark.parametrize("name", ["v8.6", "v10.1:tensor_bits=16", "v9.2:prequantized_model=1", "snpe-like", "vsi-like"])
def test_generated_graphs_keep_their_shapes_and_types(name):
    generator = Generator(7, Scope(newest_opset=19, exact_floats=False))
    for _ in range(60):
        case = generator.next_case()
        for ours, theirs in zip(emulate(name, case).outputs, on_onnxruntime(case), strict=True):
            assert [(it.shape, it.dtype) for it in ours.values()] == [(it.shape, it.dtype) for it in theirs.values()]
