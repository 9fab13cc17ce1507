import getpass
import hashlib
import io
import json
import shlex
import socket
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

from benchmarks import channel_loss
from benchmarks.networks import PAD_MAXPOOL, as_case, four_branches
from sdkdiff._bundle.anonymise import anonymised, new_names
from sdkdiff._bundle.consent import Consent
from sdkdiff._bundle.packing import check_destination, read_manifest
from sdkdiff._bundle.replay import own_toolchain, with_bundled_options
from sdkdiff._bundle.scrub import Scrubber
from sdkdiff._cases.case import Case
from sdkdiff._cases.discover import load_case
from sdkdiff._cases.write import write_case
from sdkdiff._core.errors import UsageError
from sdkdiff._core.status import Status
from sdkdiff._graph.model import Model
from sdkdiff._toolchains.toolchain import parse_toolchain
from tests.helpers import case_of, check, model_from_text, normal
from tests.reduce.bundles import bundled, everything, members

GOOD, BAD = "onnxruntime@1.16.3", "onnxruntime@1.22.1"
PAD_AND_POOL = "g (float[1, 16, 6, 6] x) => (float[1, 16, 6, 6] y)" + PAD_MAXPOOL


def repro(path, python, *arguments):
    folder = path.with_suffix("")
    with zipfile.ZipFile(path) as archive:
        archive.extractall(folder)
    return subprocess.run([python, "-I", folder / "repro.py", *arguments], cwd="/", capture_output=True).returncode


def confidential(proto):
    proto.producer_name = proto.doc_string = proto.graph.doc_string = proto.domain = "confidential"
    proto.graph.name = "confidential_graph"
    proto.metadata_props.add(key="confidential", value="confidential")
    proto.opset_import.add(domain="com.confidential", version=1)
    for item in (*proto.graph.node, *proto.graph.initializer, *proto.graph.input):
        item.doc_string = "confidential"
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "confidential_batch"
    return proto


@pytest.fixture(scope="module")
def real_bundle(checker, tmp_path_factory):
    case = case_of(model_from_text(PAD_AND_POOL))
    return bundled(checker, [GOOD, BAD], case, tmp_path_factory.mktemp("bundle") / "real.zip")


def test_the_report_has_what_a_vendor_asks_for(real_bundle):
    report = members(real_bundle)["REPORT.md"].decode()
    assert report.startswith("# onnxruntime 1.22.1: wrong result from Pad + MaxPool\n")
    for part in ("disabled_optimizers=Pad_Fusion", "| ≤0.1 | ≤0.01 |", "= MaxPool <", "onnxruntime==1.22.1"):
        assert part in report


def test_the_same_failure_gives_the_same_bytes(checker, real_bundle, tmp_path):
    again = bundled(checker, [GOOD, BAD], case_of(model_from_text(PAD_AND_POOL)), tmp_path / "other name.zip")
    assert again.read_bytes() == real_bundle.read_bytes()


def test_nothing_of_the_users_is_in_a_bundle(checker, faulty, tmp_path):
    original = as_case(four_branches(), name="confidential-case")
    case = Case(original.name, Model.from_proto(confidential(original.model.copy())), original.inputs)
    b = faulty("lost_channels+chatty", board="confidential-board", deny="b0_conv0+b1_relu3", python=sys.executable)
    path = bundled(checker, [b], case, tmp_path / "one.zip")
    data = everything(path)

    index = case.model.index
    words = ["confidential", str(tmp_path.parent), sys.prefix, "faulty_driver", "planted", *index.labels]
    words += [*index.producer, *index.initializers, str(Path.home())]
    assert [word for word in words if word.encode() in data] == []
    arrays = [*map(onnx.numpy_helper.to_array, index.initializers.values()), *(s["image"] for s in case.inputs)]
    secret = np.concatenate([array.ravel() for array in arrays]).view(np.uint64)
    for shift in range(8):
        assert not np.isin(np.frombuffer(data, np.uint64, (len(data) - shift) // 8, shift), secret).any()
    log = members(path)["logs/b.log"].decode()
    assert "compiled for <hidden>" in log
    assert not {getpass.getuser(), socket.gethostname()} & set(log.split())
    assert bundled(checker, [b], case, tmp_path / "two.zip").read_bytes() == path.read_bytes()


def test_names_in_subgraphs_and_functions_are_replaced(checker):
    proto = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 16, "secret.module": 1]>
        secret_graph (float[secret_axis] secret_in) => (float[?] secret_out) <bool secret_flag = {1}> {
            [secret_if] secret_out = If (secret_flag) <
                then_branch = secret_then () => (float[?] secret_a) {
                    secret_a = secret.module.secret_class (secret_in) },
                else_branch = secret_else () => (float[?] secret_b) {
                    secret_b = Constant <value = float[1] secret_tensor {1}> () }> }
        <domain: "secret.module", opset_import: ["": 16]>
        secret_class (secret_x) => (secret_y) { [secret_node] secret_y = Neg (secret_x) }""")
    case = Case("toy", Model.from_proto(proto), ({"secret_in": normal(3)},))
    public = anonymised(case, new_names(case.model))
    assert b"secret" not in public.model.to_bytes()
    assert np.array_equal(checker.reference.outputs(public)[0]["out0"], -normal(3))


def small_conv(name="conv", **weights):
    text = (
        f"g (float[1, 2, 4, 4] x) => (float[1, 40, 4, 4] y) {{ [{name}] inner = Conv (x, w) [last] y = Abs (inner) }}"
    )
    return case_of(model_from_text(text, **{"w": normal(40, 2, 1, 1), **weights}))


def test_real_values_need_a_flag(checker, faulty, tmp_path):
    weights = normal(40, 2, 1, 1)
    weights[3, 1] = 0.123456
    with pytest.raises(UsageError, match=r"needs your real ones in w\. .*--keep-values"):
        bundled(checker, [faulty("exact_weight")], small_conv(w=weights), tmp_path / "x.zip")
    assert list(tmp_path.iterdir()) == []
    path = bundled(checker, [faulty("exact_weight")], small_conv(w=weights), tmp_path / "x.zip", Consent(values=True))
    assert read_manifest(path).real_values


def test_real_names_need_a_flag_and_only_those_needed_stay(checker, faulty, tmp_path):
    with pytest.raises(UsageError, match="--keep-names"):
        bundled(checker, [faulty("secret_name")], small_conv("b1_conv2"), tmp_path / "x.zip")
    path = bundled(checker, [faulty("secret_name")], small_conv("b1_conv2"), tmp_path / "x.zip", Consent(names=True))
    assert b"b1_conv2" in everything(path)
    assert b"inner" not in members(path)["case/model.onnx"]


def test_an_emulated_bundle_says_so_first_and_its_script_compares_a_file(checker, tmp_path):
    path = bundled(checker, ["v8.6", "v9.1"], load_case("t1-add-conv-relu"), tmp_path / "t1.zip")
    files = members(path)
    assert b"EMULATED" in files["REPORT.md"].splitlines()[0]
    assert b"First bad version:** 9.1" in files["REPORT.md"]
    (tmp_path / "right.raw").write_bytes(np.load(io.BytesIO(files["expected/0.npz"]))["out0"].tobytes())
    given = (tmp_path / "t1/actual/0.npz", tmp_path / "right.raw", tmp_path / "none.npy")
    assert [repro(path, sys.executable, file) for file in given] == [1, 0, 2]

    fixed, _ = with_bundled_options(parse_toolchain("v9.2"), read_manifest(path).b)
    assert fixed.options["tensor_bits"] == 16
    assert check(checker, fixed, load_case(str(path))).status is Status.PASS


def test_a_deny_list_is_translated_and_gives_no_name_away(checker, tmp_path):
    case = load_case("t1-add-conv-relu")
    b = f"v9.1:tensor_bits=16,deny_list_layer_name=confidential_layer+{case.model.index.labels[-1]}"
    path = bundled(checker, [b], case, tmp_path / "deny.zip")
    assert b"confidential" not in everything(path)
    assert check(checker, own_toolchain(read_manifest(path).b, path), load_case(str(path))).status is Status.MISMATCH


def test_a_recorded_bundle_is_whole_renamed_and_unverified(checker, tmp_path):
    case = small_conv("confidential_conv")
    for number, sample in enumerate(checker.reference.outputs(case)):
        (folder := tmp_path / "board/toy" / f"test_data_set_{number}").mkdir(parents=True)
        onnx.save_tensor(onnx.numpy_helper.from_array(sample["y"] * 2), folder / "output_0.pb")
    path = bundled(checker, [f"recorded:dir={tmp_path}/board"], case, tmp_path / "x.zip", Consent(values=True))
    assert b"Unverified" in members(path)["REPORT.md"]
    assert b"confidential" not in everything(path)
    assert str(tmp_path).encode() not in everything(path)
    assert repro(path, sys.executable) == 1
    with pytest.raises(UsageError, match="--on"):
        own_toolchain(read_manifest(path).b, path)


@pytest.mark.parametrize(
    ("line", "clean"),
    [
        ("2026-01-02 10:11:12.345 [W] done in 12.5 ms", "<date> <time> [W] done in <duration>"),
        ("/src/core/pool.cc:77 failed at 0x7ffd12345678", "pool.cc:77 failed at <pointer>"),
        (r"reading C:\Users\ann\net.onnx and ../work/net.onnx", "reading <path> and <path>"),
        ('File "/home/ann/falcon.py", line 3', 'File "<path>", line 3'),
        ("ann@board7 via 10.0.0.7, pid 4242", "<address> via <address>, pid <id>"),
        ("layer falcon_head_1 of 1/2, and/or 1.22.1", "layer <hidden>_1 of 1/2, and/or 1.22.1"),
    ],
)
def test_logs_lose_times_paths_and_names(line, clean):
    assert Scrubber(["falcon_head"]).text(line) == clean


def repacked(source, path, change, fix_checksums=True):
    with zipfile.ZipFile(source) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    sums = files.pop("SHA256SUMS")
    change(files)
    if fix_checksums:
        sums = "".join(f"{hashlib.sha256(data).hexdigest()}  {name}\n" for name, data in files.items())
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in {**files, "SHA256SUMS": sums}.items():
            archive.writestr(name, data)
    return path


def with_manifest(edit):
    def change(files):
        manifest = json.loads(files["bundle.json"])
        edit(manifest)
        files["bundle.json"] = json.dumps(manifest).encode()

    return change


@pytest.mark.parametrize(
    "name",
    [
        "command:run=true",
        "onnxruntime@1.22.1:python=python3",
        "onnxruntime@1.22.1:image=some-image",
        "onnxruntime@1.22.1:options_file=options.yaml",
        "onnxruntime@1.22.1:provider=QNN,provider_options=backend_path=lib.so",
        "openvino:properties=CACHE_DIR=elsewhere",
        "litert:delegate=lib.so",
        "onnxruntime@1.22.1 --index-url elsewhere",
        "case/profile.toml",
        "recorded:dir=.",
        "tidl",
        "some-package@1.0",
    ],
)
def test_replay_takes_nothing_to_run_from_a_bundle(real_bundle, tmp_path, name):
    path = repacked(real_bundle, tmp_path / "x.zip", with_manifest(lambda data: data["b"].update(toolchain=name)))
    side = read_manifest(path).b
    with pytest.raises(UsageError, match="--on"):
        own_toolchain(side, path)
    assert with_bundled_options(parse_toolchain(BAD), side)[0].pinned == {}


@pytest.mark.parametrize(
    ("change", "fix_checksums", "message"),
    [
        (lambda files: files.update({"case/model.onnx": b"other"}), False, "does not match its checksum"),
        (lambda files: files.pop("case/model.onnx"), False, "is missing"),
        (lambda files: files.update({"case/extra": b""}), False, "is not in SHA256SUMS"),
        (lambda files: files.update({"../outside": b""}), True, "outside the archive"),
        (lambda files: files.pop("bundle.json"), True, "is no bundle"),
        (lambda files: files.update({"bundle.json": b"{"}), True, "damaged"),
        (with_manifest(lambda data: data.update(format=99)), True, "Upgrade sdkdiff"),
        (with_manifest(lambda data: data.pop("b")), True, "b: Field required"),
    ],
)
def test_a_damaged_bundle_is_refused(real_bundle, tmp_path, change, fix_checksums, message):
    with pytest.raises(UsageError, match=message):
        read_manifest(repacked(real_bundle, tmp_path / "x.zip", change, fix_checksums))


def test_only_an_earlier_bundle_may_be_overwritten(real_bundle, tmp_path):
    check_destination(real_bundle)
    (tmp_path / "mine.zip").write_bytes(real_bundle.read_bytes()[:-40])
    with pytest.raises(UsageError, match="there already"):
        check_destination(tmp_path / "mine.zip")


def test_replay_exits_1_on_the_bad_release_and_0_on_a_good_one(sdkdiff, real_bundle):
    assert sdkdiff("replay", real_bundle).returncode == 1
    assert sdkdiff("replay", real_bundle, "--on", GOOD).returncode == 0


def test_a_whole_case_needs_a_flag(sdkdiff, tmp_path):
    done = sdkdiff("bundle", "v8.6", "v9.1", "t1-add-conv-relu", "--no-reduce", "--out", "x.zip")
    assert (done.returncode, "--keep-values" in done.stderr, list(tmp_path.iterdir())) == (2, True, [])


@pytest.mark.slow
def test_a_command_line_stays_private_and_replay_asks_for_it(sdkdiff, tmp_path):
    write_case(small_conv(channel_loss.GUILTY), tmp_path / "case")
    b = f"command:run={shlex.join([sys.executable, channel_loss.__file__])}"
    assert sdkdiff("bundle", b, "case", "--keep-names", "--out", "x.zip").returncode == 0
    assert b"channel_loss" not in everything(tmp_path / "x.zip")
    assert [sdkdiff("replay", "x.zip", *on).returncode for on in ((), ("--on", b))] == [2, 1]
