"""Case folders, text, exports and archives all give back the case that went in."""

import dataclasses
import zipfile

import ml_dtypes
import numpy as np
import pytest

from sdkdiff._cases import limits
from sdkdiff._cases.archive import load_archive, read_member, unpack
from sdkdiff._cases.case import Case, Encoding, Tolerance
from sdkdiff._cases.text_case import case_to_text
from sdkdiff._cases.write import case_files, write_case
from sdkdiff._core.errors import CaseError
from tests.cases.support import load, put, refusal, same
from tests.helpers import model_from_text, normal

GRAPH = """g (float[1,3,2,n] "in/x:0", int64[2] file) => (float[1,3,2,n] y, int64[2] z) {
    [scale] y = Mul ("in/x:0", w)
    z = Identity (file)
}"""
W = np.float32([[0.1], [0.2]])


def full_case(**changes):
    def samples(*seeds):
        return tuple({"in/x:0": normal(1, 3, 2, 4, seed=seed), "file": np.array([seed, -1])} for seed in seeds)

    case = Case(
        "full",
        model_from_text(GRAPH, w=W),
        inputs=samples(0, 1),
        calibration=samples(*range(2, 14)),
        expected=({"z": np.array([0, -1])}, {"z": np.array([1, -1])}),
        encodings={
            "w": Encoding(8, (0.1, 1 / 3), (128, 128), True),
            "y": Encoding(16),
            "z": Encoding(16, is_float=True),
        },
        source_model=model_from_text(GRAPH.replace("Mul", "Add"), w=W),
        task={"kind": "top-k", "k": 2},
        tolerances={"*": Tolerance(0.5, 0.25), "y": Tolerance(0.0, 1e-3)},
        description='Quotes " and \\ too',
        tags=("a", "b"),
        link="https://example.com/1",
    )
    return dataclasses.replace(case, **changes)


def content(case):
    source = case.source_model
    fields = (case.expected, case.task, case.tolerances, case.description, case.tags, case.link)
    return case.run_digest, getattr(source, "digest", source), fields


def zipped(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files:
            archive.writestr(name, data)
    return path


def bundle(tmp_path, case):
    return zipped(tmp_path / "full.zip", [(f"case/{name}", data) for name, data in case_files(case)])


ONE, OTHER = b"....TFL3 one", b"....TFL3 other"


@pytest.mark.parametrize(
    "changes",
    [{}, {"tflite": ONE, "source_model": ONE}, {"tflite": ONE, "source_model": OTHER}, {"source_model": OTHER}],
)
def test_a_case_folder_reads_back_equal_and_is_written_the_same_again(tmp_path, changes):
    case = full_case(**changes)
    write_case(case, tmp_path / "full")
    back = load(tmp_path / "full")
    assert same(content(back), content(case))
    assert dict(case_files(back)) == dict(case_files(case))


@pytest.mark.parametrize(
    ("declared", "array"),
    [
        ("string[2]", np.array(["é, {x}", '"'], object)),
        ("bfloat16[2]", np.array([1.5, -3e30], ml_dtypes.bfloat16).astype(np.float32)),
        ("float16[2]", np.array([0.1, 65504], np.float16)),
        ("float[5]", np.array([np.nan, -np.inf, -0.0, 1e-45, 1e20], np.float32)),
        ("uint64[1]", np.array([2**64 - 1], np.uint64)),
        ("bool", np.array(True)),
        ("float[0,3]", np.zeros((0, 3), np.float32)),
    ],
)
def test_every_kind_of_tensor_survives_a_folder_and_text(tmp_path, declared, array):
    model = model_from_text(f"g ({declared} x) => ({declared} y) {{ y = Identity (x) }}")
    case = Case("c", model, ({"x": array},), calibration=({"x": array},), expected=({"y": array},))
    write_case(case, tmp_path / "c")
    assert same(content(load(tmp_path / "c")), content(case))
    assert same(content(load(put(tmp_path / "c.toml", "format = 1\n" + case_to_text(case)))), content(case))


def test_text_reads_back_equal(tmp_path):
    case = full_case()
    assert same(content(load(put(tmp_path / "c.toml", "format = 1\n" + case_to_text(case)))), content(case))


def test_a_tasks_own_function_travels_with_a_folder_but_never_out_of_an_archive(tmp_path):
    put(tmp_path / "mine/post.py", "def decode(outputs): ...")
    case = full_case(task={"kind": "top-k", "postprocess": "post.py:decode"}, folder=tmp_path / "mine")
    write_case(case, tmp_path / "copy")
    assert (tmp_path / "copy/post.py").read_text() == "def decode(outputs): ..."
    back = load(bundle(tmp_path, case))
    assert (back.task, back.folder) == ({}, None)
    assert "never run" in back.notes[-1]


def test_an_archive_reads_back_equal(tmp_path):
    path = bundle(tmp_path, full_case())
    assert same(content(load(path)), content(full_case()))
    assert (load(path).name, load_archive(path, "other").name) == ("full", "other")
    assert read_member(path, "case/model.onnx") == full_case().model.to_bytes()
    assert read_member(path, "absent") is None


@pytest.mark.parametrize("name", ["../escaped", "case/../../escaped", "..\\escaped", "{root}/escaped", "C:/escaped"])
def test_nothing_is_unpacked_outside_the_folder(tmp_path, name):
    path = zipped(tmp_path / "a.zip", [("first", b""), (name.format(root=tmp_path), b"")])
    with pytest.raises(CaseError, match="a path outside the archive"):
        unpack(path, tmp_path / "into")
    assert list(tmp_path.iterdir()) == [path]


def test_an_archives_case_cannot_name_files_outside_it(folder, tmp_path):
    private = put(tmp_path / "private.raw", normal(24))
    model = ("model.onnx", (folder / "model.onnx").read_bytes())
    direct = [model, ("case.toml", f"inputs = '{private}'")]
    listed = [model, ("case.toml", "inputs = 'list.txt'"), ("list.txt", str(private))]
    for files in (direct, listed):
        assert "which is outside it" in refusal(zipped(tmp_path / "a.zip", files))


def test_links_damage_and_excess_are_refused(tmp_path, monkeypatch):
    link = zipfile.ZipInfo("case/model.onnx")
    link.external_attr = 0o120777 << 16
    assert "holds the link" in refusal(zipped(tmp_path / "a.zip", [(link, "elsewhere")]))
    assert "no folders with a model.onnx" in refusal(zipped(tmp_path / "a.zip", [("notes", "")]))
    assert "a.zip/case/model.onnx: is empty" in refusal(zipped(tmp_path / "a.zip", [("case/model.onnx", "")]))
    path = bundle(tmp_path, full_case())
    assert "damaged" in refusal(put(tmp_path / "cut.zip", path.read_bytes()[:-30]))
    monkeypatch.setattr(limits, "ARCHIVE_BYTES", 10_000)
    assert "unpacked: needs" in refusal(zipped(tmp_path / "a.zip", [("case/model.onnx", bytes(20_000))]))
    monkeypatch.setattr(limits, "ARCHIVE_FILES", 3)
    assert "the limit is 3" in refusal(path)


def test_export_for_snpe_is_channels_last_float32_and_still_a_case(sdkdiff, tmp_path):
    case = full_case()
    write_case(case, tmp_path / "full")
    assert sdkdiff("cases", "export", "full", "--format", "raw", "--nhwc", "--out", "board").returncode == 0
    folder = tmp_path / "board/full"
    lines = (folder / "input_list.txt").read_text().splitlines()
    assert lines == [f"in/x:0:=inputs/{n}/in_x_0.raw file:=inputs/{n}/file.raw" for n in (0, 1)]
    assert (folder / "inputs/1/in_x_0.raw").read_bytes() == case.inputs[1]["in/x:0"].transpose(0, 2, 3, 1).tobytes()
    assert np.fromfile(folder / "inputs/1/file.raw", np.float32).tolist() == [1, -1]
    back = load(folder)
    assert same([back.inputs, back.calibration, back.expected], [case.inputs, case.calibration, case.expected])


def test_export_goes_on_past_a_bad_case_and_says_so(sdkdiff, tmp_path):
    put(tmp_path / "bad.onnx", b"")
    done = sdkdiff("cases", "export", "bad.onnx", "--cases", "classifier", "--out", "board")
    assert done.returncode == 2
    assert "bad.onnx: is empty" in done.stderr
    assert load(tmp_path / "board/classifier").run_digest == load("classifier").run_digest


def test_a_case_exported_as_text_is_a_corpus_file(sdkdiff, tmp_path):
    assert sdkdiff("cases", "export", "t3-linear-40", "--format", "text", "--out", "text").returncode == 0
    assert same(content(load(tmp_path / "text/t3-linear-40/t3-linear-40.toml")), content(load("t3-linear-40")))
