"""The verdict over steps."""

import dataclasses
import re
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest

from sdkdiff._cases.discover import load_case
from sdkdiff._check.costs.limits import CostLimits
from sdkdiff._check.costs.measure import measure
from sdkdiff._check.costs.records import Cost
from sdkdiff._check.observation import observe
from sdkdiff._check.oracle import Oracle
from sdkdiff._core.settings import UserSettings
from sdkdiff._repair.proof import whole_case
from sdkdiff._report.content import Content
from sdkdiff._runs.tables import Tables
from sdkdiff._toolchains.toolchain import parse_toolchain
from tests.runs.support import run_of
from tests.sequences import toys
from tests.sequences.toys import NEW, OLD, looping


@pytest.fixture
def upgrade(checker, tmp_path):
    def seen(folder, number_format="bfloat16", a=None, settings=None, **fault):
        case = load_case(str(folder), UserSettings.of(**settings or {}))
        sides = a or looping(tmp_path, "a", number_format), looping(tmp_path, "b", number_format, **fault)
        return observe(checker, *map(parse_toolchain, sides), case, layerwise=False)

    return seen


def test_a_state_that_drifts_is_worse_though_each_step_is_right(upgrade, checker, tmp_path):
    seen = upgrade(toys.save_recurrent(tmp_path / "rnn"), fault="drift", size=0.002)
    assert seen.regressed
    assert seen.difference.steps.needs_steps
    assert re.match(r"from step \d+ of clip\d, .* times A's error", seen.reason)
    single_steps = dataclasses.replace(seen.case, sequences=None)
    assert not observe(checker, seen.a.toolchain, seen.b.toolchain, single_steps, layerwise=False).regressed


@pytest.mark.parametrize("ties", [1, 2, 3])
@pytest.mark.parametrize("how", [{}, {"memory": 0.0, "gain": 5.0}], ids=["steady", "chaotic"])
def test_another_rounding_is_no_alarm(upgrade, tmp_path, how, ties):
    seen = upgrade(toys.save_recurrent(tmp_path / "rnn", **how), ties=ties)
    assert (seen.change, seen.b.verdict.is_right) == ("drifted", True)
    assert any("chaotic" in note for note in seen.b.verdict.notes) == bool(how)


def test_rounding_that_ruins_an_output_over_steps_is_lost_on_both_sides(upgrade, tmp_path):
    """Once it is large, a sum in bfloat16 no longer takes in what is added."""
    seen = upgrade(toys.save_recurrent(tmp_path / "rnn", steps=3000, sequences=1, memory=1.0))
    assert seen.change == "still-failing"
    assert "once the state is fed back" in seen.b.verdict.problem


@pytest.mark.parametrize("fault", ["wrap", "position"])
def test_a_fault_beyond_some_length_is_named_at_its_step_and_shown_in_one(upgrade, tmp_path, fault):
    seen = upgrade(toys.save_language_model(tmp_path / "lm", "w3 w4 w5"), "float32", fault=fault, length=20)
    assert seen.difference.steps.worse_from == {"wrap": 18, "position": 19}[fault]
    assert (seen.b.status, seen.case.sequences) == ("mismatch", None)


def test_a_failure_after_many_steps_names_the_step(upgrade, tmp_path):
    seen = upgrade(toys.save_recurrent(tmp_path / "rnn"), gives_out_at=151)
    assert (seen.regressed, seen.b.status) == (True, "error")
    assert seen.reason == "at step 30 of clip1: RuntimeError: out of handles"


def test_a_tolerance_holds_at_every_step(upgrade, tmp_path):
    folder = toys.save_recurrent(tmp_path / "rnn")

    def within(atol):
        (folder / "case.toml").write_text(f'atol = {atol}\n[state]\nh = "next"')
        return upgrade(folder, fault="drift", size=0.002)

    tight, loose = within(0.3), within(50)
    assert re.match(r"y is beyond its tolerance at step \d+ of clip", tight.reason)
    assert (tight.b.status, tight.regressed, loose.regressed) == ("mismatch", True, False)


@pytest.mark.parametrize("factor", [1.0, 1.05])
def test_stored_outputs_say_what_is_right(upgrade, tmp_path, factor):
    folder = toys.save_recurrent(tmp_path / "rnn", steps=20)
    right = upgrade(folder, "float32").stepped.outputs(None)
    np.savez(folder / "right.npz", y=np.float32(factor) * np.array([step["y"] for step in right]))
    seen = upgrade(folder, "float32", settings={"outputs": folder / "right.npz"})
    assert seen.change == ("same" if factor == 1 else "still-failing")


def test_a_repair_is_proved_on_the_sequences(checker, upgrade, tmp_path):
    seen = upgrade(toys.save_language_model(tmp_path / "lm"), "float32", fault="wrap", length=20)
    assert (seen.case.sequences, whole_case(Oracle(checker, seen)).sequences.new_tokens) == (None, 48)


def test_a_coarser_format_that_was_asked_for_is_not_held_to_float32(upgrade, tmp_path):
    assert upgrade(toys.save_recurrent(tmp_path / "rnn"), a=NEW).change == "drifted"


def greedy(prompt, forced=None, scale=1.0):
    """The logits of 48 tokens, from onnxruntime alone. `scale` spoils the cache."""
    session = onnxruntime.InferenceSession(toys.language_model().to_bytes())
    past, rows = np.zeros((1, 1, 0, 16), "f"), []
    for step in range(48):
        mask = np.ones((1, past.shape[2] + len(prompt)), np.int64)
        logits, past = session.run(None, {"input_ids": [prompt], "attention_mask": mask, "past_key_values_0": past})
        rows.append(logits[0, -1].astype(float))
        prompt, past = [(rows[-1] if forced is None else forced[step]).argmax()], past * np.float32(scale)
    return np.array(rows)


def test_kl_and_the_changed_text_are_a_bare_scripts(sdkdiff, tmp_path):
    toys.save_language_model(tmp_path / "lm", "w3 w4 w5")
    b = looping(tmp_path, "b", "float32", fault="drift", size=0.01)
    done = sdkdiff("compare", NEW, b, "--cases", "./lm", "--out", "run")
    right = greedy([3, 4, 5])
    ours = greedy([3, 4, 5], right, 1.01)
    p, q = (each - np.logaddexp.reduce(each, axis=1, keepdims=True) for each in (right, ours))
    each, same = (np.exp(p) * (p - q)).sum(axis=1), right.argmax(1) == ours.argmax(1)
    row = pd.read_csv(tmp_path / "run/changes.csv").iloc[0]
    figures = [0, each.mean(), 1.96 * each.std(ddof=1) / 48**0.5, 1, same.mean(), 1]
    columns = ["kl_a", "kl_b", "kl_margin", "top_token_a", "top_token_b", "changed_texts"]
    assert row[columns].tolist() == pytest.approx(figures, rel=1e-3, abs=1e-9)
    first = int(np.argmin(same))
    assert f'line 1, "w3 w4 w5", at token {first + 1}: ' in done.stdout
    assert f"'w{right[first].argmax()}' → 'w{ours[first].argmax()}'" in " ".join(done.stdout.split())
    assert "Error by step" in (tmp_path / "run/report.html").read_text()


def test_a_changed_text_is_said_and_is_no_regression(sdkdiff, tmp_path):
    toys.save_language_model(tmp_path / "lm", "\n".join(f"w{number} w2" for number in range(3, 11)))
    done = sdkdiff("compare", looping(tmp_path, "a"), looping(tmp_path, "b", ties=1), "--cases", "./lm")
    assert (done.returncode, "The text changes in" in done.stdout) == (0, True), done.stdout


def test_transcripts_give_the_word_error_rate_of_each_sides_own_text(upgrade, tmp_path):
    folder = toys.save_language_model(tmp_path / "lm")
    (folder / "inputs").mkdir()
    np.savez(folder / "inputs/a.npz", input_ids=[[3, 4, 5]])
    words = [f"W{token}," for token in greedy([3, 4, 5]).argmax(1)]
    (folder / "labels.csv").write_text(f'file,label\na.npz,"{" ".join([*words[:-1], "wrong"])}"')
    settings = {"labels": folder / "labels.csv", "tokenizer": folder / "tokenizer.json"}
    seen = upgrade(folder, "float32", settings=settings, fault="wrap", length=20)
    assert (seen.a.marks.metric, seen.a.marks.score) == ("1 - word error rate", pytest.approx(47 / 48))
    assert seen.b.marks.score < 0.7


def test_a_slow_decoding_step_does_not_hide_beside_the_prefill(checker, tmp_path):
    case = load_case(str(toys.save_language_model(tmp_path / "lm")), UserSettings())
    a, b = (parse_toolchain(looping(tmp_path, name, decode_seconds=it)) for name, it in (("a", 0.001), ("b", 0.003)))
    found = measure(checker.runner, a, b, case, CostLimits(), costs=[Cost.LATENCY])
    assert [(it.shape, it.standing) for it in found.figures] == [
        ("input_ids 1x3", "within"),
        ("input_ids 1x1", "worse"),
    ]


def test_a_board_is_sent_one_step_of_every_sequence_at_a_time(checker, tmp_path):
    case = load_case(str(toys.save_recurrent(tmp_path / "rnn", steps=3)), UserSettings())
    script = Path(__file__).parents[2] / "examples/board/run_job.py"
    (tmp_path / "board.sh").write_text(f'echo >> {tmp_path}/calls; cd "$1" && {sys.executable} {script}')
    seen = observe(checker, parse_toolchain(NEW), parse_toolchain(f"command:run=sh {tmp_path}/board.sh"), case)
    assert len((tmp_path / "calls").read_text()) < 6
    assert (seen.b.status, seen.difference.outputs, seen.difference.steps.steps) == ("pass", "identical", 6)


def test_a_toolchain_that_quantises_calibrates_on_the_states_that_come_up(checker, tmp_path):
    case = load_case(str(toys.save_recurrent(tmp_path / "rnn", steps=30, memory=0.7)), UserSettings())
    seen = observe(checker, *(parse_toolchain(f"{it}:quantize=int8") for it in (OLD, NEW)), case)
    assert not seen.regressed
    assert seen.b.verdict.is_right
    assert 0 < max(seen.difference.steps.b) < 0.1


def test_toolchains_that_run_apart_are_refused(sdkdiff, tmp_path):
    toys.save_recurrent(tmp_path / "rnn", steps=3)
    done = sdkdiff("compare", OLD, f"recorded:dir={tmp_path}", "--cases", "./rnn", env={"COLUMNS": "400"})
    assert (done.returncode, "must all run side by side" in done.stdout) == (2, True)


def test_a_compiler_for_fixed_shapes_is_said_to_have_run_only_the_prompts(checker, tmp_path):
    toys.save_language_model(tmp_path / "lm", "w3 w4 w5")
    profile = f'extends = "onnxruntime"\nform = "static-onnx"\nset.python = "{sys.executable}"'
    (tmp_path / "fixed.toml").write_text(profile)
    run = run_of(checker, [str(tmp_path / "fixed.toml")] * 2, tmp_path / "lm")
    assert "lm: only the prompts" in " ".join(Content(Tables(run)).not_checked)
