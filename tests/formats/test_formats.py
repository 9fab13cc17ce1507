"""What each released format version stored still opens. The folders are never edited: a new version gets a new one."""

from pathlib import Path

import pytest

from tests.runs.support import read_csv

pytestmark = pytest.mark.parametrize("stored", sorted(Path(__file__).parent.glob("[0-9]*")), ids=lambda path: path.name)


def test_a_project_with_its_case_profile_and_known_issues(sdkdiff, stored, tmp_path):
    assert sdkdiff("matrix", "--project", stored / "sdkdiff.toml", "--out", "out").returncode == 0
    changes = read_csv(tmp_path / "out/changes.csv")
    assert changes[["change", "known"]].to_numpy().tolist() == [["regressed", "true"], ["fixed", "false"]]


def test_a_run_folder_gives_the_tables_that_it_had(sdkdiff, stored, tmp_path):
    assert sdkdiff("merge", stored / "run", "--out", "out").returncode == 0
    for name in ("runs.csv", "changes.csv"):
        then = read_csv(stored / "run" / name)
        assert read_csv(tmp_path / "out" / name)[then.columns].equals(then)


def test_a_bundle(sdkdiff, stored):
    done = sdkdiff("replay", stored / "bundle.zip")
    assert (done.returncode, "The fault shows." in done.stdout) == (1, True)
