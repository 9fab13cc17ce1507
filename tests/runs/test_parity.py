"""Whatever one way in can say, the others can, and to the same effect."""

import contextlib
import inspect
import json
from pathlib import Path

import numpy as np
import pytest
import tomli_w
from PIL import Image

import sdkdiff
from sdkdiff._cases.discover import load_case
from sdkdiff._cli import run_flags, watchdog
from sdkdiff._cli.app import build_app
from sdkdiff._core.digest import digest
from sdkdiff._core.errors import CaseError, UsageError
from sdkdiff._core.settings import SETTINGS, UserSettings
from sdkdiff._runs import execute
from sdkdiff._runs.known import KnownIssues
from sdkdiff._runs.measuring import CostWork
from sdkdiff._runs.project import read_project
from sdkdiff._runs.work import CaseDone, CaseWork, not_judged
from tests.cases.support import put
from tests.helpers import model_from_text, normal, save_model
from tests.runs.support import GOOD
from tests.sequences import toys

PICTURES = {"inputs": Path("photos")}
LABELLED = {**PICTURES, "labels": Path("labels.csv")}
EXAMPLES = {
    "cases": ("./flat", {}),
    "vary": ({"gain": [3, 4]}, {}),
    "known": (Path("known.toml"), {}),
    "strict": (True, {}),
    "time_limit": (900, {}),
    "explain": (True, {}),
    "keep_tensors": (True, {}),
    "shapes": ({"x": [1, 3, 2, 5]}, {}),
    "cut_inputs": (["inner"], {"cases": "./deep"}),
    "cut_outputs": (["inner"], {"cases": "./deep"}),
    "inputs": (Path("photos"), {}),
    "calibration": (Path("photos"), {}),
    "outputs": (Path("x.npy"), {"inputs": Path("x.npy")}),
    "encodings": (Path("x.encodings"), {}),
    "source_model": (Path("source.onnx"), {}),
    "raw_layout": ("nhwc", {"inputs": Path("x.raw"), "shapes": {"x": [1, 3, 2, 2]}}),
    "raw_type": ("float32", {"cases": "./flat", "inputs": Path("tiny.raw")}),
    "image_size": ([6, 8], PICTURES),
    "mean": ([1, 2, 3.5], PICTURES),
    "scale": ("1/58", PICTURES),
    "channels": ("bgr", PICTURES),
    "layout": ("nhwc", PICTURES),
    "resize": ("pad", {**PICTURES, "image_size": 8}),
    "crop_from": (12, {**PICTURES, "image_size": 8}),
    "pad_colour": ([1, 2, 3], {**PICTURES, "image_size": 8, "resize": "letterbox"}),
    "interpolation": ("opencv", {**PICTURES, "image_size": 3}),
    "preprocess": (Path("feed.py:ones"), PICTURES),
    "state": ({"x": "y"}, {"cases": "./flat"}),
    "prompts": (Path("prompts.txt"), {"cases": "./lm", "tokenizer": Path("words.json")}),
    "tokenizer": (Path("words.json"), {"cases": "./lm", "prompts": Path("prompts.txt")}),
    "new_tokens": (5, {"cases": "./lm"}),
    "labels": (Path("labels.csv"), PICTURES),
    "classes": (Path("classes.txt"), LABELLED),
    "max_score_drop": ("2%", LABELLED),
    "task": ({"kind": "top-k"}, {}),
    "timeout": (77, {}),
    "reference": (GOOD, {}),
    "exact": (True, {}),
    "atol": (0.5, {}),
    "rtol": ({"y": 0.25}, {}),
    "jobs": (3, {}),
    "cache": (False, {}),
    "repeat": (2, {}),
    "measure": (True, {}),
    "cost_limits": ({"compile_time": "3x"}, {"measure": True}),
}
"""For each setting, a value, and the other settings without which it has no effect."""
OF_A_WHOLE_RUN = {
    *("cases", "vary", "known", "strict", "time_limit", "explain", "keep_tensors", "timeout", "reference", "exact"),
    *("jobs", "cache", "repeat", "measure", "cost_limits"),
}
OF_A_REPORT = {"explain", "keep_tensors"}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    for name, axes in {"net/model": "1,a,b,c", "source": "1,a,b,c", "flat/model": "1,n"}.items():
        model = model_from_text(f"g (float[{axes}] x) => (float[{axes}] y) {{ y = Tanh(x) }}")
        save_model(model, tmp_path / f"{name}.onnx")
    deep = model_from_text("g (float[1,4] x) => (float[1,4] y) { inner = Tanh(x) \n y = Exp(inner) }")
    save_model(deep, tmp_path / "deep/model.onnx")
    save_model(toys.language_model(), tmp_path / "lm/model.onnx")
    for name in ("photos", "empty"):
        (tmp_path / name).mkdir()
    Image.fromarray(np.arange(60, dtype=np.uint8).reshape(4, 5, 3)).save("photos/a.png")
    files = {
        "known.toml": "[[issue]]\ncase = 'net'",
        "labels.csv": "file,label\na.png,cat",
        "feed.py": "def ones(path): return [[[[1.0]]]]",
        "prompts.txt": "w3 w4",
        "words.json": toys.TOKENIZER,
        "classes.txt": "dog\ncat",
        "x.encodings": json.dumps({"activation_encodings": {"x": [{"bitwidth": 16}]}}),
        "x.npy": normal(1, 3, 2, 2),
        "x.raw": normal(1, 3, 2, 2),
        "tiny.raw": np.full(4, 1e-35, np.float32),
    }
    for name, content in files.items():
        put(tmp_path / name, content)
    return tmp_path


@pytest.fixture
def effect(project, monkeypatch):
    """Gives all that the work of a run is handed, without doing that work."""
    seen = set()

    def check(work, checker):
        rules, policy = checker.settings, checker.settings.policy
        try:
            case = work.ref.load()
            labels = case.labels and case.labels.digest
            tolerances = policy.tolerances_for(case)
            content = digest(case.run_digest, case.expected, bool(case.source_model), labels, case.task, tolerances)
        except CaseError:
            content = "refused"
        judging = (policy.reference and policy.reference.name, policy.exact, work.strict, rules.timeout, rules.repeat)
        effort = (rules.jobs, rules.use_cache, rules.time_limit, work.explain, work.keep_all)
        seen.update((work.ref.name, content, slot.variant, judging, effort) for slot in work.plan.slots)
        return CaseDone(not_judged(work.plan, work.position, work.ref, "not run"), {}, {})

    def measure(work, checker):
        seen.add(("costs", *work.limits.ratios.items()))
        return work.record

    def applied_to(issues, case, plan, original=KnownIssues.applied_to):
        record = original(issues, case, plan)
        seen.update(listing.entry for run in record.runs for listing in run.listings)
        return record

    monkeypatch.setattr(CaseWork, "__call__", check)
    monkeypatch.setattr(CostWork, "__call__", measure)
    monkeypatch.setattr(KnownIssues, "applied_to", applied_to)
    monkeypatch.setattr(execute, "_prepare", lambda request, executor: None)
    monkeypatch.setattr(watchdog, "time_limit", contextlib.nullcontext)  # Its alarm would outlast the test.
    monkeypatch.setattr(run_flags, "report_and_exit", lambda command, out, make_run: make_run(None))

    def effect_of(way, values):
        seen.clear()
        way({"cases": "./net", **values})
        return set(seen)

    return effect_of


def as_flags(values, prefix="--"):
    def text(value):
        return ",".join(map(str, value)) if isinstance(value, list) else str(value)

    for name, value in values.items():
        flag = SETTINGS[name].flag
        if isinstance(value, bool):
            yield prefix + (flag if value else f"no-{flag}")
        elif isinstance(value, dict):
            yield from (f"{prefix}{flag}={key}={text(item)}" for key, item in value.items())
        else:
            yield f"{prefix}{flag}={text(value)}"


def as_keys(values, folder=""):
    keys = {}
    for name, value in values.items():
        table, _, key = SETTINGS[name].key.rpartition(".")
        (keys.setdefault(table, {}) if table else keys)[key] = f"{folder}{value}" if isinstance(value, Path) else value
    return keys


def command(*words):
    build_app(words)(words, standalone_mode=False)


def by_flags(values):
    command("compare", GOOD, GOOD, *as_flags(values))


def by_project_file(values):
    keys = {**as_keys(values, "../"), "cases": f"../{values['cases']}", "toolchains": [GOOD, GOOD]}
    command("matrix", "--project", str(put(Path("ci/sdkdiff.toml"), tomli_w.dumps(keys))))


def by_python(values):
    sdkdiff.compare(GOOD, GOOD, **as_keys(values))


def by_pytest(values):
    plugins = ("-p", "sdkdiff._pytest_plugin", "-p", "no:cacheprovider", "--assert=plain")
    pytest.main([*plugins, "-q", "empty", "--sdkdiff", GOOD, GOOD, *as_flags(values, "--sdkdiff-")])


def by_case_file(values):
    folder = values.pop("cases")
    put(Path(folder, "case.toml"), tomli_w.dumps(as_keys(values, "../")))
    by_python({"cases": folder})


@pytest.mark.parametrize("name", SETTINGS)
def test_a_setting_has_one_effect_by_every_way_in(effect, name):
    value, needed = EXAMPLES[name]
    values = {**needed, name: value}
    expected = effect(by_flags, values)
    assert expected != effect(by_flags, needed)
    assert effect(by_project_file, values) == expected
    assert effect(by_python, values) == expected
    if name not in OF_A_REPORT:
        assert effect(by_pytest, values) == expected
    if name not in OF_A_WHOLE_RUN:
        assert effect(by_case_file, values) == expected
    assert SETTINGS[name].key.partition(".")[0] in inspect.signature(sdkdiff.compare).parameters


@pytest.mark.parametrize("name", SETTINGS)
def test_a_setting_reads_back_from_the_command_that_is_printed(name):
    settings = UserSettings.of(**{name: EXAMPLES[name][0]})
    again = UserSettings.from_words(settings.words(SETTINGS[name]))
    assert getattr(again, name) == getattr(settings, name) != getattr(UserSettings(), name)


@pytest.mark.parametrize("name", sorted(OF_A_WHOLE_RUN))
def test_a_case_cannot_speak_for_the_whole_run(project, name):
    put(project / "net/case.toml", tomli_w.dumps(as_keys({name: EXAMPLES[name][0]})))
    with pytest.raises(CaseError, match=f"{name} holds for a whole run.*sdkdiff.toml"):
        load_case("./net")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"explain": True}, "pytest writes no report for --explain"),
        ({"keep_tensors": True}, "pytest writes no report for --keep-tensors"),
        ({"mean": "a"}, "--sdkdiff-mean a: 'a' is not a number"),
        ({"cost_limits": {"size": "off"}}, "Add --sdkdiff-measure"),
        ({"atol": {"yy": 1}}, "'yy', which no case has"),
    ],
)
def test_pytest_refuses_with_a_reason(effect, capsys, values, message):
    assert not effect(by_pytest, values)
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"timeout": 0, "jobs": 1.5}, "timeout: must be a positive number of seconds. jobs: give a whole number"),
        ({"shape": {"x": [1]}}, "unknown key shape. Did you mean shapes"),
        ({"images": {"maen": 1}}, "unknown key images.maen. Did you mean mean"),
        ({"inputs": ["a", "b"]}, "inputs: give one path"),
        ({"strict": "perhaps"}, "strict: give true or false"),
        ({"task": "top-k"}, "task: give KEY=VALUE"),
        ({"atol": 1, "tolerance": {"atol": 2}}, "atol both at the top and in"),
    ],
)
def test_a_bad_key_is_named_in_a_file_and_in_python(tmp_path, keys, message):
    with pytest.raises(UsageError, match=f"sdkdiff.toml: .*{message}"):
        read_project(put(tmp_path / "sdkdiff.toml", tomli_w.dumps(keys)), toolchains=[GOOD])
    with pytest.raises(UsageError, match=f"sdkdiff.compare: .*{message}"):
        sdkdiff.compare(GOOD, GOOD, **keys)


def test_a_table_of_tolerances_means_the_same_everywhere(effect):
    expected = effect(by_flags, {"atol": 1, "rtol": {"y": 2}})
    table = {"atol": 1, "outputs": {"y": {"rtol": 2}}}
    assert effect(lambda values: sdkdiff.compare(GOOD, GOOD, tolerance=table, **values), {}) == expected


@pytest.mark.parametrize(
    ("earlier", "typed", "expected"),
    [
        ({"task": {"kind": "top-k", "k": 5}}, {"task": ["k=2"]}, "--task kind=top-k --task k=2"),
        ({"task": {"kind": "top-k", "k": 5}}, {"task": ["kind=match"]}, "--task kind=match"),
        ({"cache": False, "exact": True}, {"cache": True}, "--exact --cache"),
        ({"measure": True, "cost_limits": {"size": "2x"}}, {"measure": False}, "--no-measure"),
        (
            {"cost_limits": {"compile_time": "3x", "size": "2x"}},
            {"measure": True, "cost_limits": ["Compile-Time=off,memory=5%"]},
            "--measure --cost-limit compile-time=off --cost-limit size=2x --cost-limit memory=5%",
        ),
    ],
)
def test_flags_replace_only_their_own_part_of_a_file(earlier, typed, expected):
    settings = UserSettings.of(**typed).over(UserSettings.of(**earlier))
    assert " ".join(settings.words(*SETTINGS.values())) == expected
