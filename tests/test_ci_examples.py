"""What users copy into their own repositories: the manual's sdkdiff.toml, the GitHub Action and the GitLab job."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.helpers import save_model
from tests.runs.support import BAD, GOOD, two_node_model

ROOT = Path(__file__).parents[1]
ACTION_FOLDER = ROOT / ".github/actions/compare"
ACTION = yaml.safe_load((ACTION_FOLDER / "action.yml").read_text())
TOML_BLOCKS = re.findall(r"^```toml\n(.*?)^```", (ROOT / "docs/ci.md").read_text(), re.DOTALL | re.MULTILINE)
SAMPLES = [block for block in TOML_BLOCKS if "toolchains = " in block]


@pytest.fixture
def repository(tmp_path):
    save_model(two_node_model("Tanh"), tmp_path / "repository/models/net.onnx")
    (tmp_path / "repository/sdkdiff.toml").write_text(SAMPLES[0])
    return tmp_path / "repository"


@pytest.mark.parametrize("sample", SAMPLES, ids=["first", "several-matrices"])
def test_a_sample_project_file_works_as_it_stands(sdkdiff, repository, sample):
    (repository / "sdkdiff.toml").write_text(sample)
    done = sdkdiff("matrix", cwd=repository)
    assert (done.returncode, done.stdout.startswith("OK to ship: 1 model")) == (0, True), done.stdout + done.stderr


def run_action(repository, names, **inputs):
    """Runs the named steps as a runner would. Returns the exit code, the action's outputs and the job's summary."""
    temporary = repository.parent
    context = {f"inputs.{name}": inputs.get(name, spec["default"]) for name, spec in ACTION["inputs"].items()}
    context |= {"runner.temp": str(temporary), "steps.python.outputs.python-path": sys.executable}
    files = {name: temporary / name for name in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY")}
    runner = {**os.environ, **files, "RUNNER_TEMP": temporary, "GITHUB_ACTION_PATH": ACTION_FOLDER}
    (temporary / "sdkdiff-home").symlink_to(os.environ["SDKDIFF_HOME"])

    def filled(text):
        return re.sub(r"\$\{\{ (\S+) \}\}", lambda match: context[match[1]], text)

    for step in (step for step in ACTION["runs"]["steps"] if step.get("name") in names):
        environment = runner | {name: filled(value) for name, value in step["env"].items()}
        done = subprocess.run(["bash", "-eo", "pipefail", "-c", step["run"]], cwd=repository, env=environment)
    for name, _, value in (line.partition("=") for line in files["GITHUB_OUTPUT"].read_text().splitlines()):
        context[f"steps.compare.outputs.{name}"] = value
    outputs = {name: filled(output["value"]) for name, output in ACTION["outputs"].items()}
    return done.returncode, outputs, files["GITHUB_STEP_SUMMARY"].read_text()


@pytest.mark.parametrize(
    ("arguments", "exit_code", "headline"),
    [
        ("", 1, "# Do not ship"),
        ("--atol\n10\n\n--run-id=a b $(false)\n", 0, "# OK to ship"),
        ("--no", 2, "# Cannot tell"),
    ],
)
def test_the_action_passes_on_the_exit_code_and_the_report(repository, arguments, exit_code, headline):
    (repository.parent / "sdkdiff").symlink_to(sys.prefix)
    (repository / "my project.toml").write_text(f"toolchains = ['{GOOD}', '{BAD}']\ncases = 'models'")
    code, outputs, summary = run_action(repository, ["Compare"], project="my project.toml", arguments=arguments)
    assert (code, outputs["exit-code"], summary[: len(headline)]) == (exit_code, str(exit_code), headline)
    assert Path(outputs["report"], "report.html").exists() == (exit_code != 2)


@pytest.mark.slow
def test_the_action_installs_what_it_runs(repository):
    workflow = yaml.safe_load((ROOT / "examples/ci/github.yml").read_text())
    inputs = workflow["jobs"]["sdkdiff"]["steps"][-1]["with"]
    code, _, summary = run_action(repository, ["Install sdkdiff", "Compare"], **inputs)
    assert (code, summary.startswith("# OK to ship")) == (0, True)


@pytest.mark.slow
@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
def test_the_gitlab_job(repository):
    job = yaml.safe_load((ROOT / "examples/ci/gitlab.yml").read_text())["sdkdiff"]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, "SDKDIFF_SOURCE": f"git+{ROOT.as_uri()}"}
    subprocess.run(["bash", "-ec", "\n".join(job["script"])], cwd=repository, env=environment, check=True)
    for artifact in (*job["artifacts"]["paths"], job["artifacts"]["reports"]["junit"]):
        assert (repository / artifact).exists()


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint on PATH")
def test_actionlint_accepts_every_workflow_and_the_action(tmp_path):
    shutil.copytree(ROOT / ".github", tmp_path / ".github")
    (tmp_path / ".git").mkdir()
    # As a local action, its inputs are checked too.
    example = re.sub(r"OWNER/sdkdiff(\S+)@main", r".\1", (ROOT / "examples/ci/github.yml").read_text())
    (tmp_path / ".github/workflows/example.yml").write_text(example)
    # actionlint does not read an action's steps, so they are given to it as a job's.
    call = {"workflow_call": {"inputs": {name: {"type": "string"} for name in ACTION["inputs"]}}}
    outputs = {name: output["value"] for name, output in ACTION["outputs"].items()}
    job = {"runs-on": "ubuntu-24.04", "outputs": outputs, "steps": ACTION["runs"]["steps"]}
    (tmp_path / ".github/workflows/steps.yml").write_text(yaml.safe_dump({"on": call, "jobs": {"steps": job}}))
    done = subprocess.run(["actionlint"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_workflow_runs_on_the_default_branch_whose_cache_pull_requests_share():
    triggers = yaml.safe_load((ROOT / "examples/ci/github.yml").read_text())[True]  # YAML reads `on` as true.
    assert (triggers["push"], "pull_request" in triggers) == ({"branches": ["main"]}, True)
