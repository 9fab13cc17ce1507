import onnx
import pytest

from sdkdiff._cases import limits
from sdkdiff._cases.model_file import read_model
from sdkdiff._core.errors import CaseError

HEADER = '<ir_version: 8, opset_import: ["": 13, "l": 1]>'


def functions(count, body):
    """Each has `body`, in which F is the function before it. The model calls the last."""
    bodies = ["b = Neg(a)", *(body.replace("F", f"l.f{number}") for number in range(count - 1))]
    listed = (
        f'<domain: "l", opset_import: ["": 13, "l": 1]> f{at} (a) => (b) {{ {text} }}' for at, text in enumerate(bodies)
    )
    return onnx.parser.parse_model(
        f"{HEADER} g (float[8] x) => (float[8] y) {{ y = l.f{count - 1}(x) }} {' '.join(listed)}"
    )


def branches(depth):
    proto = onnx.parser.parse_model(f"{HEADER} g (float[8] x, bool c) => (float[8] y) {{ y = Neg(x) }}")
    graph = proto.graph
    for _ in range(depth):
        node = graph.node.add(op_type="If", input=["c"])
        graph = node.attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
        graph.name = "branch"
    return proto


def read(proto, tmp_path):
    (tmp_path / "net.onnx").write_bytes(proto.SerializeToString())
    return read_model(tmp_path / "net.onnx", [])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: functions(31, "t = F(a) b = F(t)"), "limit of 500,000 nodes"),
        (lambda: functions(limits.NESTED_CALLS + 1, "b = F(a)"), "deeper than the limit of 64"),
        (lambda: functions(5000, "b = F(a)"), "deeper than the limit of 64"),
        (lambda: functions(2, "b = l.f1(a)"), "call themselves"),
        (lambda: functions(40, "b = If <then_branch = t () => (c) { c = F(a) }> (a)"), "limit of 30"),
        (lambda: branches(limits.NESTED_GRAPHS + 1), "limit of 30"),
        (lambda: branches(200), "limit of 30"),
    ],
)
def test_a_model_beyond_a_limit_is_refused_with_that_limit(tmp_path, make, message):
    with pytest.raises(CaseError, match=rf"net\.onnx: .*{message}"):
        read(make(), tmp_path)


def test_models_up_to_the_limits_are_read(tmp_path):
    for proto in (
        functions(18, "t = F(a) b = F(t)"),
        functions(limits.NESTED_CALLS, "b = F(a)"),
        branches(limits.NESTED_GRAPHS),
    ):
        assert read(proto, tmp_path).proto == proto
