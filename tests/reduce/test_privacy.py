"""Whatever role a value or a name plays, it is replaced or the bundle is refused."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from sdkdiff._bundle import contents
from sdkdiff._bundle.anonymise import anonymised, new_names
from sdkdiff._bundle.consent import Consent, leaked_names, leaked_values, words_of
from sdkdiff._bundle.disclosure import disclose, private_words
from sdkdiff._bundle.packing import read_manifest
from sdkdiff._bundle.scrub import Scrubber
from sdkdiff._cases.arrays import npz_bytes
from sdkdiff._cases.case import Case, Encoding
from sdkdiff._core.errors import UsageError
from sdkdiff._graph.model import Model
from sdkdiff._reduce.privacy import private_values
from sdkdiff._reduce.values import with_stand_ins
from sdkdiff._toolchains.toolchain import parse_toolchain
from tests.helpers import case_of, model_from_text, normal
from tests.reduce.bundles import bundled, everything

FUNCTIONS = '<ir_version: 10, opset_import: ["": 18, "acme.layers": 1]>'
BODY = '<domain: "acme.layers", opset_import: ["": 18]>'
VALUES = "{0.731205, -1.948117, 0.250913, 3.104772}"


def plain(body, declared="float[4] x", opset=18, **weights):
    model = model_from_text(f"g ({declared}) => (float[?] y) {{ {body} }}", opset, **weights)
    return Case("toy", model, ({"x": np.ones(4, np.float32)},))


def with_function(call, function):
    text = f"{FUNCTIONS} g (float[4] x) => (float[4] y) {{ y = acme.layers.{call} (x) }} {BODY} {function}"
    return Case("toy", Model.from_proto(onnx.parser.parse_model(text)), ({"x": np.ones(4, np.float32)},))


def with_sparse_weights():
    proto = plain("y = Mul (x, w)").model.copy()
    values, places = numpy_helper.from_array(normal(3), "w"), numpy_helper.from_array(np.array([0, 1, 3]))
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [4]))
    return Case("toy", Model.from_proto(proto), ({"x": np.ones(4, np.float32)},))


def private(case):
    return private_values(case, {*case.model.input_names, *case.model.index.initializers})


EMBEDDED = {
    "a Constant": plain(f"w = Constant <value_floats = [{VALUES[1:-1]}]> () y = Mul (x, w)"),
    "a float attribute": plain("y = LeakyRelu <alpha = 0.137291> (x)"),
    "a subgraph": plain(
        f"""y = If <then_branch = a () => (float[4] u) <float[4] w = {VALUES}> {{ u = Mul (x, w) }},
        else_branch = b () => (float[4] v) {{ v = Neg (x) }}> (c)""",
        c=np.array(True),
    ),
    "a function": with_function("F", f"F (a) => (b) {{ w = Constant <value = float[4] {VALUES}> () b = Mul (a, w) }}"),
    "a call": with_function("F <k = 0.137291>", "F <k> (a) => (b) { b = LeakyRelu <alpha: float = @k> (a) }"),
    "a default": with_function("F", "F <k: float = 0.137291> (a) => (b) { b = LeakyRelu <alpha: float = @k> (a) }"),
    "a sparse tensor": with_sparse_weights(),
}


@pytest.mark.parametrize("role", EMBEDDED)
def test_embedded_values_are_found_and_made_up(checker, role):
    case = EMBEDDED[role]
    changed, made_up = with_stand_ins(case, lambda candidate: bool(checker.reference.outputs(candidate)))
    assert made_up == set(private(case)) != set()
    assert np.float32(0.137291).tobytes() not in changed.model.to_bytes()
    assert leaked_values(case, {"model.onnx": changed.model.to_bytes()}) == []
    assert with_stand_ins(case, lambda candidate: False) == (case, set())


@pytest.mark.parametrize(
    ("case", "found"),
    [
        (plain("s = Mul (x, w) k = ArgMin (s) y = Slice (x, k, e)", w=normal(4), e=[99]), ["w"]),
        (plain("i = ArgMax (x) k = Gather (w, i) y = Slice (x, k, e)", w=[3, 1, 0, 2], e=[2**63 - 1]), ["w"]),
        (plain("y = Range (w, e, d)", w=np.float32(0.731205), e=np.float32(6), d=np.float32(1)), ["w"]),
        (plain('y = Resize (x, "", w)', w=np.float32([1.731205])), ["w"]),
        (plain("k = Neg (w) y = Neg (x)", w=[3, 1, 0, 2]), ["w"]),
        (plain("k = Add (w, w) y = Cast <to = 1> (k)", w=[48213377]), ["w"]),
        (plain('y = Resize (x, "", w)', w=np.float32([20 / 26])), []),
        (plain("s = Concat <axis = 0> (a, b) y = Reshape (x, s)", a=[1, 2], b=[2, 1]), []),
        (plain("t = HardSigmoid <alpha = 0.16666667> (x) y = Selu <alpha = 1.6732632> (t)"), []),
    ],
)
def test_only_geometry_and_commonplace_numbers_are_public(case, found):
    assert private(case) == found


def test_an_input_that_gives_a_shape_and_zero_points_are_private():
    model = model_from_text("g (int64[3] x) => (float[?, ?, ?] y) { y = ConstantOfShape (x) }")
    encodings = {"y": Encoding(8, (0.5, 0.5), (17, 93))}
    assert private(Case("toy", model, ({"x": np.array([3, 5, 2])},), encodings=encodings)) == ["x", "the encoding of y"]


def test_a_functions_attributes_and_overloads_are_renamed(checker):
    case = with_function(
        "acme_block:acme_fast <acme_gain = 0.5>",
        "acme_block <acme_gain, acme_other: float = 2.0> (a) => (b) { b = LeakyRelu <alpha: float = @acme_gain> (a) }",
    )
    proto = case.model.copy()
    proto.functions[0].overload = "acme_fast"
    case = Case("toy", Model.from_proto(proto), ({"x": -np.ones(4, np.float32)},))
    public = anonymised(case, new_names(case.model))
    assert b"acme" not in public.model.to_bytes()
    assert checker.reference.outputs(public)[0]["out0"].tolist() == [-0.5] * 4


def test_the_audit_finds_part_of_a_tensor_in_any_file_and_coding():
    ids = np.array([101, 2023, 17, 3231, 5, 102, 0, 0])
    model = model_from_text("g (int64[8] x) => (float[8, 9] y) { y = Gather (w, x) }", w=normal(4000, 9))
    case = Case("toy", model, ({"x": ids},))
    varints = onnx.ModelProto()
    varints.graph.initializer.append(helper.make_tensor("k", onnx.TensorProto.INT32, [2, 4], ids.tolist()))
    assert leaked_values(case, {"logs/b.log": b"odd" + normal(4000, 9)[3000, 3:5].tobytes()}) == ["w"]
    assert leaked_values(case, {"inputs/0.npz": npz_bytes({"k": ids})}) == ["x"]
    assert leaked_values(case, {"model.onnx": varints.SerializeToString()}) == ["x"]
    assert leaked_values(case, {"inputs/0.npz": npz_bytes({"k": normal(4000, 9, seed=1), "i": ids[::-1]})}) == []


def test_the_audit_finds_words_that_no_name_field_holds():
    case = plain('expected = acme.ops.AcmeGate <acme_mode = "acme_fast"> (x) y = Neg (expected)')
    public = anonymised(case, new_names(case.model))
    files = {"case/model.onnx": public.model.to_bytes(), "REPORT.md": b"the expected output of Neg"}
    assert leaked_names(words_of(case), files) == ["AcmeGate", "acme.ops", "acme_fast", "acme_mode"]


@pytest.mark.parametrize(
    ("leak", "message", "consent"),
    [
        (normal(4, 4)[1].tobytes(), r"real values of acme_weights.*--keep-values", Consent(values=True)),
        (b"acme_weights", r"'acme_weights'.*--keep-names", Consent(names=True)),
    ],
)
def test_a_mistake_elsewhere_ends_in_a_refusal(checker, faulty, tmp_path, monkeypatch, leak, message, consent):
    data_files = contents._data_files
    monkeypatch.setattr(contents, "_data_files", lambda *given: [*data_files(*given), ("extra", leak)])
    text = "g (float[4, 4] x) => (float[4, 4] y) { t = Mul (x, acme_weights) y = Tanh (t) }"
    case = case_of(model_from_text(text, acme_weights=normal(4, 4)), samples=1)
    with pytest.raises(UsageError, match=message):
        bundled(checker, [faulty("wrong_tanh")], case, tmp_path / "x.zip")
    assert list(tmp_path.iterdir()) == []
    manifest = read_manifest(bundled(checker, [faulty("wrong_tanh")], case, tmp_path / "x.zip", consent))
    assert Consent(manifest.real_values, manifest.real_names) == consent


def test_an_attribute_that_the_fault_needs_is_rounded(checker, tmp_path):
    (tmp_path / "sdk.py").write_text(
        "import onnx\n"
        "def run(job):\n"
        "    nodes = onnx.load_from_string(job.model_bytes()).graph.node\n"
        "    (alpha,) = [item.f for node in nodes for item in node.attribute] or [1]\n"
        "    job.fail('no table for such an alpha') if alpha < 0.5 else job.refuse('not tried')\n"
    )
    (tmp_path / "sdk.toml").write_text('driver = "sdk.py"')
    case = case_of(model_from_text("g (float[4] x) => (float[4] y) { y = Elu <alpha = 0.137291> (x) }"))
    data = everything(bundled(checker, [str(tmp_path / "sdk.toml")], case, tmp_path / "x.zip"))
    assert [np.float32(alpha).tobytes() in data for alpha in (0.137291, 0.14)] == [False, True]


@pytest.mark.parametrize(
    ("line", "clean"),
    [
        ("licence from lic01.acme-corp.com:27000, 27000@flexlm", "licence from <address>, <address>"),
        ("at fe80::1ff:fe23:4567:890a%eth0, [2001:db8::7]:22", "at <address>, [<address>]:22"),
        ("addr:2001:db8:0:0:0:0:0:7: refused", "addr:<address>: refused"),
        ("mac 00:1a:2b:3c:4d:5e 00-1A-2B-3C-4D-5E 001a.2b3c.4d5e", "mac <address> <address> <address>"),
        ("peer_10.0.0.7:5555 and EVM.Acme.LOCAL.", "peer_<address> and <address>."),
        ("ssh: connect to host falcon port 22", "ssh: connect to host <address> port 22"),
        ("Could not resolve hostname falcon: unknown", "Could not resolve hostname <address>: unknown"),
        (
            "host=falcon, board evm7, on lab-rig-07, falcon:5037",
            "host=<address>, board <address>, on <address>, <address>",
        ),
        ("hostid 001a2b3c4d5e, token: hunter2", "hostid <address>, token: <address>"),
    ],
)
def test_logs_lose_hosts_and_addresses(line, clean):
    assert Scrubber(()).text(line) == clean


@pytest.mark.parametrize(
    "line",
    [
        "pool.cc:1277 onnxruntime::Add::Compute failed in com.microsoft.FusedConv of ai.onnx",
        "session.disable_quant_qdq=1 on x86-64, e.g. host memory, AveragePool-19, shape [1:2:3], 1.22.1",
    ],
)
def test_logs_keep_what_the_vendor_needs(line):
    assert Scrubber(()).text(line) == line


def test_hosts_of_the_command_line_and_the_environment_are_hidden(monkeypatch):
    monkeypatch.setenv("LM_LICENSE_FILE", "27000@kestrel")
    words = private_words(parse_toolchain("command:run=ssh ann@falcon run"))
    assert Scrubber(words).text("falcon asked kestrel") == "<hidden> asked <hidden>"


def test_free_text_in_the_users_own_profile_is_withheld(tmp_path):
    (tmp_path / "mine.toml").write_text(
        'driver = "onnxruntime"\n[options]\nrig = { default = "falcon" }\nbits = { type = "int", default = 8 }'
    )
    assert disclose(parse_toolchain(str(tmp_path / "mine.toml")), "1.0", Scrubber(()), ()).options == {"bits": 8}


def test_the_vendors_own_modules_stay_in_a_log():
    line = 'rknn-toolkit2 version: File "rknn/api/rules/conv.py", line 433, in rknn.api.rules.conv._p_fuse_pad'
    assert Scrubber(()).text(line) == line.replace("rknn/api/rules/conv.py", "rknn.api.rules.conv")
    assert (
        Scrubber(()).text("rknn-toolkit2-lab /home/ann/rknn/api/x.py rknn.corp.example") == "<address> <path> <address>"
    )
