import subprocess
import sys

import pytest

from tests.runs.support import BAD, GOOD


def run_pytest(folder, *arguments):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False).stdout


def test_cases_become_tests(models, tmp_path):
    output = run_pytest(tmp_path, "--sdkdiff", GOOD, BAD, "models")
    assert "1 failed, 3 passed" in output
    assert "tanh.onnx::tanh - Failed" in output


@pytest.mark.slow
def test_known_issues_are_xfails_under_xdist(models, tmp_path):
    (tmp_path / "known.toml").write_text("[[issue]]\ncase = 'tanh'\nreason = 'reported'\n")
    output = run_pytest(tmp_path, "-n", "2", "--sdkdiff", GOOD, BAD, "--sdkdiff-known", "known.toml", "models")
    assert "3 passed, 1 xfailed" in output


def test_unused_it_collects_and_imports_nothing(models, tmp_path):
    (tmp_path / "test_light.py").write_text(
        "import sys\ndef test():\n    assert 'sdkdiff._pytest_plugin' in sys.modules\n"
        "    assert not {'numpy', 'onnx', 'pandas', 'pydantic'} & set(sys.modules)\n"
    )
    assert "1 passed in" in run_pytest(tmp_path)
