"""What each released format version stored still opens. The folders are never edited: a new version gets a new one."""

from pathlib import Path

import pytest

from sdkdiff._runs.known import KnownIssues, read_known_file
from tests.runs.support import read_csv


def specimens(name):
    """Of every version that changed this format."""
    folders = [path.parent for path in sorted(Path(__file__).parent.glob(f"[0-9]*/{name}"))]
    return pytest.mark.parametrize("stored", folders, ids=lambda path: path.name)


@specimens("sdkdiff.toml")
def test_a_project_with_its_case_profile_and_known_issues(sdkdiff, stored, tmp_path):
    assert sdkdiff("matrix", "--project", stored / "sdkdiff.toml", "--out", "out").returncode == 0
    changes = read_csv(tmp_path / "out/changes.csv")
    assert changes[["change", "known"]].to_numpy().tolist() == [["regressed", "true"], ["fixed", "false"]]


@specimens("run")
def test_a_run_folder_gives_the_tables_and_exit_code_that_it_had(sdkdiff, stored, tmp_path):
    done = sdkdiff("merge", stored / "run", "--out", "out")
    assert done.returncode == {"1": 0, "2": 1, "3": 1}[stored.name], done.stderr
    for path in (stored / "run").glob("*.csv"):
        then = read_csv(path)
        assert read_csv(tmp_path / "out" / path.name)[then.columns].equals(then)


@specimens("known-issues.toml")
def test_known_issues(stored):
    path = stored / "known-issues.toml"
    KnownIssues(path)
    assert len(read_known_file(path).issue) == path.read_text().count("[[issue]]")


@pytest.mark.parametrize(("folder", "release"), [("recorded-1", "1.22.1"), ("sequences-1", "1.32.0")])
def test_a_recorded_case(sdkdiff, folder, release):
    done = sdkdiff("matrix", f"onnxruntime@{release}", "--cases", Path(__file__).parent / folder)
    assert (done.returncode, "gives what your own run got" in done.stdout) == (0, True)


@specimens("bundle.zip")
def test_a_bundle(sdkdiff, stored):
    done = sdkdiff("replay", stored / "bundle.zip")
    assert (done.returncode, "The fault shows." in done.stdout) == (1, True)
