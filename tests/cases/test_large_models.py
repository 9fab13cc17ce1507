"""The weights of a large model stay in their files, and every toolchain still gets the whole model."""

import dataclasses
import hashlib
import json
import sys

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper, numpy_helper

import sdkdiff
from sdkdiff._bundle.anonymise import anonymised, new_names
from sdkdiff._cases import model_file
from sdkdiff._core.errors import CaseError
from sdkdiff._core.status import Status
from sdkdiff._graph import model as model_module
from sdkdiff._graph.cut import with_outputs
from sdkdiff._graph.model import Model
from sdkdiff._graph.weights import as_mapped, to_array
from sdkdiff._toolchains.toolchain import parse_toolchain
from tests.cases.support import load, put, refusal
from tests.helpers import check, model_from_text, normal, save_model

WEIGHTS = {"first": normal(64, 128, scale=0.1), "second": normal(128, 48, seed=1, scale=0.1), "bias": normal(48)}
NET = model_from_text(
    "g (float[2,64] x) => (float[2,48] y) { a = MatMul(x, first) b = Relu(a) y = Gemm(b, second, bias) }", **WEIGHTS
)


@pytest.fixture(autouse=True)
def _every_model_is_large(monkeypatch):
    monkeypatch.setattr(model_file, "_LARGEST_IN_MEMORY", 0)


@pytest.fixture(params=["one file", "external data", "linked external data"])
def case(request, tmp_path):
    path = tmp_path / "secret folder" / "model.onnx"
    save_model(NET, path)
    if request.param != "one file":
        onnx.save(NET.copy(), path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    if request.param.startswith("linked"):  # As in a download cache.
        (store := tmp_path / "store").mkdir()
        for file in path.parent.iterdir():
            file.symlink_to(file.rename(store / f"blob of {file.name}"))
    return load(path)


def test_the_graph_holds_no_large_tensor_and_is_the_same_model(case):
    assert len(case.model.serialised) < 2000
    assert (case.model.to_bytes(), case.model.digest, case.model.size) == (NET.to_bytes(), NET.digest, NET.size)
    for read in (to_array, as_mapped):
        for name, tensor in case.model.index.initializers.items():
            np.testing.assert_array_equal(read(tensor), WEIGHTS[name])
    part = with_outputs(case.model, ["b"])
    assert (len(part.serialised) < 1000, part.to_bytes()) == (True, with_outputs(NET, ["b"]).to_bytes())


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 70_000), st.text(max_size=200), st.booleans()), min_size=1, max_size=4))
def test_any_edit_is_written_as_protocol_buffers_would_write_it(tmp_path_factory, tensors):
    proto = NET.copy()
    for number, (size, words, is_listed) in enumerate(tensors):
        values = np.arange(size).astype(np.uint8)
        tensor = helper.make_tensor("", 2, [size], values) if is_listed else numpy_helper.from_array(values)
        tensor.name, tensor.doc_string = f"w{number}", words
        proto.graph.initializer.append(tensor)
    read = model_file.read_model(
        save_model(Model.from_proto(proto), tmp_path_factory.mktemp("m") / "m.onnx"), []
    ).copy()
    read.doc_string = proto.doc_string = "edited"
    assert Model.from_proto(read).to_bytes() == proto.SerializeToString(deterministic=True)


@pytest.mark.parametrize("name", ["onnxruntime@1.22.1", "v9.2:tensor_bits=8,add_data_ops=1"])
def test_it_is_judged_as_one_in_memory_is(checker, case, name):
    toolchain = parse_toolchain(name)
    on_disk, held = (check(checker, toolchain, each) for each in (case, dataclasses.replace(case, model=NET)))
    assert (on_disk.status, on_disk.outcome.outputs_digest) == (Status.PASS, held.outcome.outputs_digest)
    assert on_disk.verdict.budget_ratio == pytest.approx(held.verdict.budget_ratio, rel=1e-3)


DRIVER = """
import hashlib, json, os, onnx
def run(job):
    forms = [job.model_bytes(), open(job.model_file(), "rb").read()]
    names = [tensor.name for tensor in onnx.load(job.model).graph.initializer if tensor.raw_data]
    print(json.dumps([names, *(hashlib.sha256(form).hexdigest() for form in forms)]))
    return job.inputs
"""


def driver_of(folder, source):
    put(folder / "driver.py", source)
    return parse_toolchain(str(put(folder / "sdk.toml", 'driver = "driver.py"')))


def test_a_driver_gets_one_whole_file(checker, case, tmp_path):
    outcome = checker.runner.run(driver_of(tmp_path, DRIVER), case)
    assert json.loads(outcome.log) == [list(WEIGHTS), *[hashlib.sha256(NET.to_bytes()).hexdigest()] * 2]


def test_a_model_that_fits_no_one_file_goes_to_a_board_with_its_data(checker, case, tmp_path, monkeypatch):
    monkeypatch.setattr(model_module, "LARGEST_FILE", 10_000)
    script = """if True:
        import os, sys, numpy as np, onnxruntime
        os.chdir(sys.argv[1])
        assert os.path.getsize("model.onnx") < 10_000 < os.path.getsize("model.onnx.data")
        for name in os.listdir("inputs"):
            (y,) = onnxruntime.InferenceSession("model.onnx").run(None, dict(np.load("inputs/" + name)))
            np.savez("outputs/" + name, y=y)
    """
    board = parse_toolchain(f"command:run={sys.executable} {put(tmp_path / 'board.py', script)}")
    assert check(checker, board, case).status is Status.PASS
    failure = checker.runner.run(driver_of(tmp_path, DRIVER), case).failure
    assert (failure.status, "takes it as one file" in failure.message) == (Status.UNSUPPORTED, True)


@pytest.mark.parametrize("largest_file", [2 << 30, 10_000])
def test_what_one_release_compiles_holds_the_weights(checker, case, monkeypatch, largest_file):
    monkeypatch.setattr(model_module, "LARGEST_FILE", largest_file)
    toolchain = parse_toolchain("onnxruntime@1.22.1:compiled_by=1.20.1")
    assert check(checker, toolchain, case).status is Status.PASS
    assert checker.runner.compile(toolchain, case).size > 50_000


def test_a_model_of_over_2_gib_gets_a_verdict(tmp_path):
    rows, width = 540_000, 1024
    proto = model_from_text("g (int64[2] at) => (float[2,1024] y) { y = Gather(table, at) }").copy()
    table = proto.graph.initializer.add(name="table", data_type=1, dims=[rows, width], data_location="EXTERNAL")
    table.external_data.add(key="location", value="table.bin")
    put(tmp_path / "model.onnx", proto.SerializeToString())
    put(tmp_path / "inputs" / "0.npy", np.array([rows - 1, 0]))
    with (tmp_path / "table.bin").open("wb") as file:  # A hole, and then one row.
        file.seek(4 * width * (rows - 1))
        file.write(normal(width).tobytes())
    result = sdkdiff.compare("onnxruntime@1.22.1", "onnxruntime@1.22.1:optimization=basic", cases=tmp_path)
    assert (result.exit_code, result.runs["status"].tolist()) == (0, ["pass", "pass"])


def test_weights_that_are_replaced_during_a_run_are_noticed(checker, case):
    with open(case.model.spans[0].path, "ab") as file:
        file.write(b"\x0a\x00")
    with pytest.raises(CaseError, match="changed while it was being run"):
        checker.runner.run(parse_toolchain("onnxruntime@1.22.1"), case)


def test_an_anonymous_case_names_no_file(case):
    assert b"secret folder" not in anonymised(case, new_names(case.model)).model.serialised


def test_a_large_file_that_is_cut_short_is_refused(tmp_path):
    assert "is cut short" in refusal(put(tmp_path / "net.onnx", NET.to_bytes()[:-20_000]))


def test_no_tensor_can_name_a_file_outside_its_folder(tmp_path):
    private = put(tmp_path / "private", bytes(4))
    values = onnx.TensorProto(name="v", data_type=1, dims=[1], data_location="EXTERNAL")
    values.external_data.add(key="location", value=f"../{private.name}")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.array([0])), [1])
    proto = NET.copy()
    proto.graph.node.append(helper.make_node("Constant", [], ["stolen"], sparse_value=sparse))
    assert "outside the model's folder" in refusal(put(tmp_path / "own" / "net.onnx", proto.SerializeToString()))
    graph = 'g (float[1] x) => (float[1] y) <float[1] w = ["location": "etc/hostname"]> { y = Add(x, w) }'
    assert "in another file" in refusal(
        put(tmp_path / "c.toml", f"format = 1\n[[case]]\nname = 'c'\ngraph = '''{graph}'''")
    )
