"""No accidental pass and no lost result, whatever goes wrong around a run."""

import dataclasses
import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest

from sdkdiff import UsageError
from sdkdiff._cases import model_file
from sdkdiff._cases.case import Encoding, Tolerance
from sdkdiff._check.checker import Checker, Settings
from sdkdiff._core.status import Status
from sdkdiff._report.content import Content
from sdkdiff._runs.accept import accept
from sdkdiff._runs.merge import refuse_leftovers
from sdkdiff._runs.project import read_project
from sdkdiff._runs.tables import Tables
from sdkdiff._toolchains.toolchain import parse_toolchain
from sdkdiff._verdict.verdict import Policy
from tests.helpers import case_of, check, normal, save_model
from tests.runs.support import column, deep_model, run_of, scripted, two_node_model

SMALL = case_of(two_node_model("Tanh"))
DEEP = case_of(deep_model())
INT8 = "precision=int8,noise=0.004"


@pytest.fixture
def script(tmp_path):
    """Gives the toolchain that does these things in turn, and the last one ever after."""

    def write(words):
        (tmp_path / "script").write_text(words)
        return scripted(f"script={tmp_path / 'script'}")

    return write


@pytest.fixture
def caching(tmp_path, monkeypatch):
    monkeypatch.setenv("SDKDIFF_HOME", str(tmp_path / "home"))
    with Checker() as checker:
        yield checker


def repeating(checker, times):
    view = checker.with_policy(checker.settings.policy)
    view.settings = dataclasses.replace(checker.settings, repeat=times)
    return view


@pytest.mark.parametrize("words", ["zeros right", "crash right", "zeros error", "zeros right right right zeros right"])
def test_a_failure_that_does_not_repeat_is_flaky(checker, script, words):
    check(checker, parse_toolchain(script("right")), SMALL)  # The process has now run something.
    assert run_of(checker, [scripted(), script(words)], SMALL).steps[1].run.status is Status.FLAKY


def test_a_failure_is_not_undone_by_an_outage(checker, script):
    assert run_of(checker, [scripted(), script("zeros outage")], SMALL).exit_code == 1


def test_a_flaky_a_does_not_excuse_a_b_that_always_fails(checker, script):
    assert run_of(checker, [script("zeros right"), scripted("does=zeros")], SMALL).exit_code == 1


def test_an_sdk_that_is_right_only_in_its_first_session_is_named():
    with Checker(Settings(use_cache=False)) as checker:
        toolchain = parse_toolchain(scripted("does=first-session"))
        assert check(checker, toolchain, SMALL).status is Status.PASS
        assert "right only in a process's first session" in check(checker, toolchain, SMALL).verdict.reason
        assert "first session" in check(repeating(checker, 3), toolchain, SMALL).verdict.reason


def test_a_refuted_pass_leaves_the_cache_and_an_outage_never_enters_it(caching, script):
    assert run_of(caching, [scripted(), script("outage")], SMALL).exit_code == 2
    assert run_of(caching, [scripted(), script("right")], SMALL).exit_code == 0
    cached = run_of(caching, [scripted(), script("zeros")], SMALL)
    assert "2 of 2 results came from the cache." in Content(Tables(cached)).from_cache
    assert run_of(repeating(caching, 2), [scripted(), script("zeros")], SMALL).exit_code == 1
    assert run_of(caching, [scripted(), script("zeros")], SMALL).exit_code == 1
    healed = run_of(caching, [scripted(), script("right")], SMALL)
    assert (healed.exit_code, "an earlier run failed" in healed.steps[1].notes[0]) == (0, True)


def test_a_large_model_that_is_replaced_during_its_run_is_not_judged(caching, tmp_path, monkeypatch):
    monkeypatch.setattr(model_file, "_LARGEST_IN_MEMORY", 0)
    case = dataclasses.replace(SMALL, model=model_file.read_model(save_model(SMALL.model, tmp_path / "large.onnx"), []))
    assert case.run_digest
    save_model(two_node_model("Sigmoid"), tmp_path / "large.onnx")
    assert "changed while it was being run" in run_of(caching, [scripted()] * 2, case).decided[0][1].reason


def test_the_cache_knows_the_calibration_samples(caching):
    toolchain = parse_toolchain(scripted("does=calibration-matters"))
    for scale, status in ((1, Status.PASS), (100, Status.MISMATCH)):
        case = dataclasses.replace(SMALL, calibration=({"x": normal(1, 3, 4, 4, scale=scale)},))
        assert check(caching, toolchain, case).status is status


@pytest.mark.parametrize("policy", [Policy(exact=True), Policy(tolerances={"*": Tolerance(atol=1e-12)})])
def test_a_remembered_pass_knows_the_rules(caching, tmp_path, policy):
    model = save_model(SMALL.model, tmp_path / "small.onnx")
    sides = [scripted(), scripted("does=last-bit")]
    assert [run_of(each, sides, model).exit_code for each in (caching, caching.with_policy(policy))] == [0, 1]


def test_a_remembered_pass_knows_strictness(caching, tmp_path):
    model = save_model(DEEP.model, tmp_path / "deep.onnx")
    sides = [scripted(f"{INT8},at=layer2,gain=1.06")] * 2
    statuses = [run_of(caching, sides, model, strict=strict).steps[1].run.status for strict in (False, True)]
    assert [status.passing for status in statuses] == [True, False]


@pytest.mark.parametrize(
    ("case", "a", "accepted", "covered", "new"),
    [
        (SMALL, "", "slightly-off", ["a-little-more-off"], ["far-off", "zeros", "nan", "missing", "flat", "crash"]),
        (DEEP, "", "right,host=Tanh+MatMul", ["right,host=MatMul"], ["slightly-off,host=MatMul"]),
        (DEEP, INT8, "right,at=layer2,gain=1.01", [], ["right,at=layer3,gain=1.01", "right,at=layer2,gain=1.03"]),
    ],
    ids=["values", "offload", "one-layer"],
)
def test_a_known_issue_covers_the_fault_that_was_accepted(checker, tmp_path, case, a, accepted, covered, new):
    known = tmp_path / "known.toml"

    def run(does, **rules):
        return run_of(checker, [scripted(a), scripted(f"does={does},{a}")], case, **rules)

    assert accept(run(accepted), known, "", "") == 1
    known.write_text("\n".join(line for line in known.read_text().splitlines() if not line.startswith("toolchain")))
    codes = {does: run(does, known=known, strict=True).exit_code for does in (accepted, *covered, *new)}
    assert codes == {accepted: 0, **dict.fromkeys(covered, 0), **dict.fromkeys(new, 1)}


def test_a_released_known_issue_keeps_its_meaning(checker, tmp_path):
    (tmp_path / "known.toml").write_text("[[issue]]\ncase = 'toy'\nstatus = 'mismatch'\n")
    codes = [
        run_of(checker, [scripted(), scripted(options)], DEEP, known=tmp_path / "known.toml").exit_code
        for options in ("does=nan", "does=crash", "host=MatMul")
    ]
    assert codes == [0, 1, 1]


def test_a_tolerance_for_an_output_that_no_case_has_is_refused(sdkdiff, models):
    done = sdkdiff("compare", scripted(), scripted(), "--cases", models, "--atol", "yy=1")
    assert (done.returncode, "'yy', which no case has. Did you mean y?" in done.stderr) == (2, True)


def test_a_vary_that_no_matrix_takes_is_refused(tmp_path):
    (tmp_path / "sdkdiff.toml").write_text("vary.tensor_bits = [8]\n[[matrix]]\ntoolchains = ['v8.6', 'v9.1']\n")
    with pytest.raises(UsageError, match="Move it into each"):
        read_project(tmp_path / "sdkdiff.toml")


def test_rejudging_in_place_loses_nothing_and_misses_no_case(sdkdiff, tmp_path):
    model = save_model(DEEP.model, tmp_path / "models/deep.onnx")
    save_model(SMALL.model, tmp_path / "models/small.onnx")
    sides = scripted(INT8), scripted(f"{INT8},at=layer2,gain=1.01")
    assert sdkdiff("compare", *sides, "--cases", "models", "--keep-tensors", "--no-cache", "--out", "o").returncode == 1
    kept = sorted((tmp_path / "o/outcomes").iterdir())
    model.rename(tmp_path / "elsewhere")
    assert sdkdiff("rejudge", "o", "--out", "o").returncode == 2
    (tmp_path / "elsewhere").rename(model)
    assert sdkdiff("rejudge", "o", "--out", "o").returncode == 1
    assert column(tmp_path / "o/changes.csv", "nodes") == {"deep": "layer2", "small": ""}
    assert sorted((tmp_path / "o/outcomes").iterdir()) == kept


def test_toolchains_that_ran_apart_are_compared_layerwise_and_a_leftover_is_refused(sdkdiff, tmp_path):
    save_model(DEEP.model, tmp_path / "deep.onnx")
    sides = [scripted(INT8), scripted(f"{INT8},at=layer2,gain=1.01")]

    def run_part(number):
        sdkdiff("matrix", *sides, "--cases", "deep.onnx", "--only", sides[number], "--out", f"parts/{number}")

    run_part(0)
    run_part(1)
    assert sdkdiff("merge", "parts", "--out", "merged").returncode == 1
    assert column(tmp_path / "merged/changes.csv", "nodes") == {"deep": "layer2"}
    run_part(0)
    done = sdkdiff("merge", "parts")
    assert (done.returncode, "parts/1 is left from an earlier run" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("first", "second", "why"),
    [
        ({}, {}, None),
        ({}, {"content_digest": "other"}, "has changed since"),
        ({}, {"started": "2026-01-03T01:00:00+00:00"}, "it started at"),
        ({"run_id": "7"}, {"run_id": "8"}, "its run id"),
        ({"run_id": "7"}, {"run_id": "7", "started": "2026-01-03T01:00:00+00:00"}, None),
        ({"replaces": "2026-01-01T01:00:00+00:00"}, {"replaces": "2026-01-01T02:00:00+00:00"}, None),
        ({"replaces": "2026-01-02T00:00:00+00:00"}, {"replaces": "2026-01-02T01:01:00+00:00"}, "run again since"),
    ],
)
def test_parts_that_do_not_belong_together(checker, tmp_path, first, second, why):
    header = run_of(checker, [scripted()], SMALL).header
    parts = [
        (tmp_path / str(hour), dataclasses.replace(header, **{"started": f"2026-01-02T0{hour}:00:00+00:00", **fields}))
        for hour, fields in enumerate((first, second), 1)
    ]
    if why is None:
        assert refuse_leftovers(parts) is None
    else:
        with pytest.raises(UsageError, match=why):
            refuse_leftovers(parts)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_standard_output_and_a_path_that_is_not_utf8_cost_nothing(tmp_path):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    save_model(SMALL.model, folder / "model.onnx")
    np.save(folder / "x.npy", normal(1, 3, 4, 4))
    sides = scripted(), scripted("does=zeros")
    command = [sys.executable, "-m", "sdkdiff", "compare", *sides, "--cases", folder / "model.onnx", "--out", "o"]
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            [*command, "--inputs", folder / "x.npy"], cwd=tmp_path, stdout=full, stderr=subprocess.PIPE
        )
    assert (done.returncode, b"Traceback" in done.stderr) == (1, False), done.stderr
    assert json.loads((tmp_path / "o/run.json").read_text())["cases_here"] == 1


def test_one_crash_of_a_does_not_excuse_a_b_that_is_worse_than_its_good_run(checker, script):
    int8 = "precision=int8,noise=0.004"
    for b, change in ((f"{int8},seed=1,at=layer2,gain=1.01", "regressed"), (f"{int8},seed=1", "fixed")):
        run = run_of(checker, [f"{script('crash right')},{int8}", scripted(b)], DEEP)
        assert (run.steps[0].run.status, run.steps[1].change, run.exit_code) == (
            "flaky",
            change,
            int(change != "fixed"),
        )


def test_an_accepted_nan_hides_neither_more_of_them_nor_an_error_of_the_other_values(checker, tmp_path):
    def run(does, **rules):
        return run_of(checker, [scripted(), scripted(f"does={does}")], SMALL, **rules)

    accept(run("one-nan"), known := tmp_path / "known.toml", "", "")
    known.write_text(re.sub(r"toolchain = .*", "", known.read_text()))
    assert [run(does, known=known).exit_code for does in ("one-nan", "nan", "one-nan-and-off")] == [0, 1, 1]
    assert run_of(checker, [scripted("does=one-nan"), scripted("does=nan")], SMALL).exit_code == 1


@pytest.mark.parametrize(
    ("name", "unused"),
    [
        ("onnxruntime:disabled_optimizers=ConstantFoldng+Nonsense+GeluApproximation", ["ConstantFoldng", "Nonsense"]),
        ("onnxruntime:python=python,disabled_optimizers=Pad_fusion+TheVendorsOwn", ["Pad_fusion"]),
        ("onnxruntime:session_config=session.disable_prepaking=1+ep.dml.x=1", ["session.disable_prepaking"]),
        ("qnn:disabled_optimizers=Pad_Fusion,provider_options=htp_performace_mode=burst", ["htp_performace_mode"]),
    ],
)
def test_a_name_that_the_sdk_would_pass_over_is_named(name, unused):
    assert [note.split()[2] for note in parse_toolchain(name).unused] == unused


def test_what_a_toolchain_was_given_in_vain_is_in_the_report(checker, tmp_path):
    (tmp_path / "options.yaml").write_text("log_folder: logs")
    name = f"v9.1:tensor_bits=8,add_data_convert_ops=0,options_file={tmp_path / 'options.yaml'}"
    case = dataclasses.replace(SMALL, options={"tidl": {"colour": "red"}})
    unused = " ".join(Content(Tables(run_of(checker, [name], case))).unused)
    assert "log_folder in" in unused
    assert "colour in [options.tidl]" in unused


def test_encodings_that_a_build_does_not_read_are_named(checker):
    case = dataclasses.replace(SMALL, encodings={"x": Encoding(8, (0.5,), (4,))})
    (note,) = Content(Tables(run_of(checker, [scripted("precision=float16")], case))).unused
    assert "the case's encodings" in note


@pytest.mark.parametrize(("given", "used", "notes"), [(10, 10, 0), (21, 20, 1)])
def test_tidl_calibrates_on_what_it_is_given_or_says_so(checker, given, used, notes):
    case = dataclasses.replace(SMALL, calibration=(SMALL.inputs[0],) * given)
    checked = check(checker, parse_toolchain("v9.2:tensor_bits=16"), case)
    assert checked.outcome.numerics.calibration_frames == used
    assert sum(note.startswith("Not used: the calibration") for note in checked.verdict.notes) == notes
