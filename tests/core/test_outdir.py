import json

import pytest

from sdkdiff import UsageError
from sdkdiff._core.outdir import MANIFEST, OutDir
from tests.runs.support import GOOD, write_models


def write(folder, files):
    with OutDir(folder, "test").writing() as staging:
        for name, text in files.items():
            (staging / name).parent.mkdir(exist_ok=True)
            (staging / name).write_text(text)


def contents(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and path.name != MANIFEST]
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def test_a_second_run_replaces_only_our_files(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    write(tmp_path, {"a.csv": "1", "old/b.npz": "1"})
    write(tmp_path, {"a.csv": "2"})
    assert contents(tmp_path) == {"notes.txt": "mine", "a.csv": "2"}


def test_a_users_file_is_refused_before_any_work(tmp_path):
    (tmp_path / "report.md").write_text("mine")
    with pytest.raises(UsageError, match=r"report\.md is there already"):
        OutDir(tmp_path, "test", ["report.md"])


def test_a_file_edited_since_is_neither_overwritten_nor_deleted(tmp_path):
    write(tmp_path, {"a.csv": "1"})
    (tmp_path / "a.csv").write_text("edited")
    with pytest.raises(UsageError, match="edited since"):
        write(tmp_path, {"a.csv": "2", "b.csv": "2"})
    write(tmp_path, {"c.csv": "3"})
    assert contents(tmp_path) == {"a.csv": "edited", "c.csv": "3"}


def test_a_manifest_cannot_point_outside(tmp_path):
    write(tmp_path / "other", {"a.csv": "1"})
    files = json.loads((tmp_path / "other" / MANIFEST).read_text())["files"]
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / MANIFEST).write_text(json.dumps({"files": {"../other/a.csv": files["a.csv"]}}))
    write(tmp_path / "out", {"b.csv": "2"})
    assert contents(tmp_path / "other") == {"a.csv": "1"}


def test_a_full_disk_is_one_line_and_keeps_the_last_run(tmp_path):
    write(tmp_path, {"a.csv": "1"})
    with pytest.raises(UsageError, match="No space left"), OutDir(tmp_path, "test").writing():  # noqa: SIM117
        with open("/dev/full", "w") as full:
            full.write("2")
    assert contents(tmp_path) == {"a.csv": "1"}


def test_an_export_or_a_campaign_that_fails_leaves_earlier_results(sdkdiff, tmp_path):
    models = write_models(tmp_path / "models", ("Abs", "Relu"))
    assert sdkdiff("cases", "export", models, "--out", "out").returncode == 0
    before = sorted((tmp_path / "out").rglob("*"))
    (models / "abs.onnx").write_bytes(b"")
    assert sdkdiff("cases", "export", models, "--out", "out").returncode == 2
    assert sorted((tmp_path / "out").rglob("*")) == before
    assert sdkdiff("fuzz", GOOD, "--seconds", "0.000001", "--out", "out").returncode == 2
    assert sorted((tmp_path / "out").rglob("*")) == before
