"""What a project file or an earlier run says holds until a flag replaces it, and printed commands can be pasted."""

import json
import re
import shlex

import numpy as np
import pytest

from sdkdiff._core.settings import RULES, UserSettings
from sdkdiff._report.advice import next_commands
from sdkdiff._runs.folder import read_run
from sdkdiff._runs.project import read_project
from tests.helpers import model_from_text, normal, save_model
from tests.runs.support import BAD, GOOD, two_node_model


def header(folder):
    return json.loads((folder / "run.json").read_text())


def test_toolchains_on_the_command_line_keep_the_rest_of_the_project_file(sdkdiff, models, tmp_path):
    (tmp_path / "sdkdiff.toml").write_text(
        f"toolchains = ['no-such-sdk']\ncases = '{models}/abs.onnx'\nstrict = true\ntimeout = 77\nvary.gain = [2, 3]\n"
    )
    assert sdkdiff("matrix", GOOD, GOOD, "--out", "kept").returncode == 0
    kept = header(tmp_path / "kept")
    assert (kept["case_count"], kept["strict"], kept["variants"]) == (1, True, [["gain=2.0", "gain=3.0"]])
    assert UserSettings.from_words(kept["repeat_flags"]).timeout == 77

    sdkdiff("matrix", GOOD, "--timeout", "300", "--no-strict", "--vary", "gain=5", "--out", "flags")
    flags = header(tmp_path / "flags")
    assert (UserSettings.from_words(flags["repeat_flags"]).timeout, flags["strict"], flags["variants"]) == (
        300,
        False,
        [["gain=5.0"]],
    )

    sdkdiff("matrix", GOOD, "--no-project", "--cases", models / "abs.onnx", "--out", "none")
    assert (header(tmp_path / "none")["strict"], header(tmp_path / "none")["repeat_flags"]) == (False, [])


def test_a_sweep_that_the_typed_toolchains_cannot_take_is_named(tmp_path, caplog):
    (tmp_path / "sdkdiff.toml").write_text("[[matrix]]\ntoolchains = ['v9.1']\nvary.tensor_bits = [8]\n")
    (group,), _ = read_project(tmp_path / "sdkdiff.toml", toolchains=["onnxruntime"])
    assert ([variant.name for variant in group.variants], "tensor_bits" in caplog.text) == ([""], True)


@pytest.mark.parametrize(
    ("earlier", "typed", "expected"),
    [
        ({"reference": "v8.6", "exact": True, "timeout": 9}, {}, {"reference": "v8.6", "exact": True, "timeout": 9}),
        (
            {"reference": "v8.6", "exact": True},
            {"reference": "v9.1", "rtol": ["1"]},
            {"reference": "v9.1", "rtol": ["1"]},
        ),
        ({"atol": ["y=1"], "rtol": ["2"]}, {"atol": ["z=3"]}, {"atol": ["y=1", "z=3"], "rtol": ["2"]}),
        ({"atol": ["y=1"]}, {"atol": ["3"]}, {"atol": ["3"]}),
    ],
)
def test_stored_rules_give_way_only_to_their_own_flags(earlier, typed, expected):
    stored = UserSettings.from_words(UserSettings.of(**earlier).words(RULES))
    assert UserSettings.of(**typed).over(stored).words(RULES) == UserSettings.of(**expected).words(RULES)


def test_rejudge_keeps_the_tolerances_and_known_issues_of_the_run(sdkdiff, models, tmp_path):
    (tmp_path / "known.toml").write_text('[[issue]]\ncase = "tanh"\nreason = "reported"')
    run = ("compare", GOOD, BAD, "--cases", models / "tanh.onnx", "--keep-tensors", "--out", "run")
    for flags, undoing in (
        (("--atol", "100"), ("--atol", "0.0001")),
        (("--known", "known.toml"), ("--known", "no.toml")),
    ):
        (tmp_path / "no.toml").write_text("format = 1")
        assert sdkdiff(*run, *flags).returncode == 0
        assert sdkdiff("rejudge", "run", "--out", "run").returncode == 0
        assert sdkdiff("rejudge", "run", "--out", "again").returncode == 0
        assert sdkdiff("rejudge", "run", *undoing, "--out", "again").returncode == 1


def printed_commands(folder):
    return [shlex.split(line)[1:] for line in re.findall(r"(?m)^sdkdiff .*", (folder / "report.md").read_text())]


@pytest.mark.parametrize("name", ["-net", "a\tb 'c' \udce9"], ids=["dash", "unprintable"])
def test_a_printed_command_finds_its_files(sdkdiff, tmp_path, name):
    save_model(two_node_model("Tanh"), tmp_path / f"{name}.onnx")
    np.save(tmp_path / f"{name}.npy", normal(1, 3, 4, 4))
    sdkdiff("compare", GOOD, BAD, "--cases", f"./{name}.onnx", "--inputs", f"./{name}.npy", "--out", "run")
    (words,) = printed_commands(tmp_path / "run")
    done = sdkdiff(*words, "--no-repair")
    assert (done.returncode, done.stderr.count("sdkdiff:")) == (0, 0)
    assert shlex.split(done.stdout.rpartition("Next: sdkdiff ")[2])[1:-2] == words[1:]


def test_a_printed_command_has_only_the_flags_and_toolchains_of_its_own_case(sdkdiff, tmp_path):
    save_model(two_node_model("Tanh"), tmp_path / "fixed.onnx")
    save_model(model_from_text("g (float[n] x) => (float[n] y) { y = Tanh(x) }"), tmp_path / "dynamic.onnx")
    (tmp_path / "text.toml").write_text(
        "format = 1\n[[case]]\nname = 'text'\ngraph = '(float[8] x) => (y) { y = Tanh(x) }'"
    )
    cases = [word for name in ("fixed.onnx", "dynamic.onnx", "text.toml") for word in ("--cases", name)]
    assert sdkdiff("matrix", BAD, *cases, "--shape", "x=12", "--rtol", "0.001", "--out", "run").returncode == 1
    run = read_run(tmp_path / "run")
    commands = [shlex.split(next_commands(run, step)[0])[1:] for step in run.steps]
    assert [words[3:] for words in commands] == [[*shape, "--rtol", "0.001"] for shape in ([], ["--shape", "x=12"], [])]
    assert [sdkdiff(*words, "--no-repair").returncode for words in commands] == [0, 0, 0]
