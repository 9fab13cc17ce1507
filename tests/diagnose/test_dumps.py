"""Layer dumps from a board on which the second of three layers loses its last two channels."""

from pathlib import Path

import numpy as np
import pytest

from sdkdiff._core.errors import CaseError
from sdkdiff._diagnose.board import parse_trace
from sdkdiff._diagnose.explanation import NothingFails
from sdkdiff._toolchains.toolchain import parse_toolchain
from tests.diagnose.upgrades import explain
from tests.helpers import case_of, model_from_text, normal

WEIGHTS = {name: normal(6, 6, 1, 1, seed=seed, scale=0.5) for seed, name in enumerate("uvw")}
GRAPH = """g (float[1,6,5,7] x) => (float[1,6,5,7] y) {
    [conv1] a = Conv (x, u)  [relu1] "block/one" = Relu (a)
    [conv2] b = Conv ("block/one", v)  [relu2] two = Relu (b)
    [conv3] y = Conv (two, w) }"""
CASE = case_of(model_from_text(GRAPH, **WEIGHTS))


def on_the_board(sample, faulty=True):
    """Each Relu is merged into its Conv. Values are rounded to 16 bits."""

    def layer(name, values):
        return np.round(np.einsum("oi,nihw->nohw", WEIGHTS[name][..., 0, 0], values) * 4096) / 4096

    one = np.maximum(layer("u", sample["x"]), 0)
    two = np.maximum(layer("v", one), 0)
    two[:, 4:] *= not faulty
    return {"block/one": one, "two": two, "y": layer("w", two)}


def write_traces(folder, name, faulty=True):
    (folder / "tempDir").mkdir(parents=True)
    table = "0 0 x\r\n1 7 block/one \r\n2 8 two\r\n\r\n3 9 y_netFormat\r\n"
    (folder / "tempDir" / "subgraph_0_tidl_net.bin.layer_info.txt").write_text(table, "utf-8-sig")
    for data_id, values in enumerate(on_the_board(CASE.inputs[1], faulty).values(), 7):
        codes = (values * 4096).astype("<i2") if name.endswith(".y") else values.astype("<f4")
        codes.tofile(folder / name.format(data_id))


def explained(checker, folder):
    return explain(checker, None, parse_toolchain(f"recorded:dir={folder},precision=int16"), CASE)


@pytest.mark.parametrize(
    "name",
    [
        "tidl_trace{:04}_00001_00006_00007x00005_float.bin",
        "tidl_trace_subgraph_0_{:04}_0001_0001_0001_00006_000007x00005_float.bin",
        "C7x_1_tidl_trace{:04}_0001_0001_0001_00006_00007x00005.y",
    ],
)
def test_tidl_traces_alone_name_the_merged_layer(checker, tmp_path, name):
    write_traces(tmp_path / "toy", name)
    found = explained(checker, tmp_path)
    assert (found.nodes, found.pattern) == (("conv2", "relu2"), "channels 4 to 5 are zero")
    assert any("sample 1" in note for note in found.notes)
    assert not found.faults[0].confirmed


def test_healthy_traces_have_nothing_to_explain(checker, tmp_path):
    write_traces(tmp_path / "toy", "tidl_trace{:04}_00001_00006_00007x00005_float.bin", faulty=False)
    with pytest.raises(NothingFails):
        explained(checker, tmp_path)


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 2, 3, 1)], ids=["NCHW", "NHWC"])
@pytest.mark.parametrize("faulty", [True, False])
def test_an_snpe_debug_folder_in_either_layout(checker, tmp_path, axes, faulty):
    for number, sample in enumerate(CASE.inputs):
        for name, values in on_the_board(sample, faulty).items():
            path = tmp_path / "toy" / f"Result_{number}" / f"{name}.raw"
            path.parent.mkdir(parents=True, exist_ok=True)
            values.transpose(axes).astype("<f4").tofile(path)
    if faulty:
        found = explained(checker, tmp_path)
        assert (found.nodes, found.pattern) == (("conv2", "relu2"), "channels 4 to 5 are zero")
    else:
        with pytest.raises(NothingFails):
            explained(checker, tmp_path)


def test_outputs_alone_give_a_pattern_and_ask_for_dumps(checker, tmp_path):
    (tmp_path / "toy").mkdir()
    for number, sample in enumerate(checker.reference.outputs(CASE)):
        np.savez(tmp_path / "toy" / f"Result_{number}.npz", y=2 * sample["y"])
    found = explained(checker, tmp_path)
    assert (found.nodes, found.pattern, found.workaround) == ((), "twice the reference", None)
    assert "layer dumps" in found.notes[0]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: next(folder.rglob("*.txt")).unlink(), "no .layer_info.txt"),
        (lambda folder: next(folder.glob("*.bin")).write_bytes(b"123"), "has 3 bytes, which is not 210 values"),
        (lambda folder: next(folder.rglob("*.txt")).write_text("1 7 other"), "no trace matches"),
    ],
)
def test_damaged_traces_get_a_clear_message(checker, tmp_path, damage, message):
    write_traces(tmp_path / "toy", "tidl_trace{:04}_00001_00006_00007x00005_float.bin")
    damage(tmp_path / "toy")
    with pytest.raises(CaseError, match=message):
        explained(checker, tmp_path)


def test_the_names_in_ti_s_documentation():
    old = parse_trace(Path("tidl_trace0072_00001_00256_00010x00014.y"))
    new = parse_trace(Path("tidl_trace_subgraph_0_0001_0001_0001_00004_00002_000128x00064_float.bin"))
    assert (old.subgraph, old.data_id, old.size, old.is_float) == ("", 72, 256 * 10 * 14, False)
    assert (new.subgraph, new.data_id, new.size, new.is_float) == ("subgraph_0", 1, 4 * 2 * 128 * 64, True)
