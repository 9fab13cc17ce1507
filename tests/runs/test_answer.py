"""The first screen: the verdict, the count of models, what was not checked, and the regressions by cause."""

import dataclasses
import itertools
import re
import subprocess

import pytest

from sdkdiff._core.status import Agreement, Status
from sdkdiff._report.content import Content
from sdkdiff._report.junit import junit_xml
from sdkdiff._report.summary_page import summary_page
from sdkdiff._report.terminal import print_run
from sdkdiff._runs.run import Run
from sdkdiff._runs.tables import Tables
from sdkdiff._verdict.layers import Layers, Subgraph
from tests.helpers import case_of
from tests.runs.support import BAD, GOOD, deep_model, run_of, scripted, two_node_model

UPGRADES = {
    "identical": ("", ""),
    "close": ("", "does=last-bit"),
    "fixed": ("does=far-off", ""),
    "worse": ("", "does=far-off"),
    "known": ("", "does=far-off"),
    "unjudged": ("", "does=outage"),
    "refused": ("does=refuse", "does=refuse"),
    "known-on-both": ("does=far-off", "does=far-off"),
    "idle": ("host=Neg+Tanh", "host=Neg+Tanh"),
}
COMPARED = {"identical", "close", "fixed"}


@pytest.fixture(scope="module")
def content_of(checker, tmp_path_factory):
    """A run of one model for each of the named upgrades."""
    known = tmp_path_factory.mktemp("known") / "known.toml"
    known.write_text('[[issue]]\ncase = "known*"\nreason = "Reported"\nworkaround = "does=right"')
    runs = {
        name: run_of(checker, list(map(scripted, sides)), case_of(two_node_model("Tanh"), name=name), known=known)
        for name, sides in UPGRADES.items()
    }

    def content(*names, **header):
        cases = [dataclasses.replace(runs[name].cases[0], position=at) for at, name in enumerate(names)]
        return Content(Tables(Run(dataclasses.replace(runs[names[0]].header, **header), cases)))

    return content


@pytest.mark.parametrize(
    ("models", "exit_code", "conclusion"),
    [
        ("identical close fixed", 0, "OK to ship: 3 models compared, and none is worse."),
        ("identical refused idle", 2, "Cannot tell: 1 of 3 models was not compared."),
        ("identical refused", 2, "Already wrong: B is no worse, but 1 of 2 models is wrong on both sides."),
        ("identical known-on-both", 0, "Ship only if you accept 1 known issue: 1 of 2 models is wrong on both sides."),
        ("identical known", 0, "Ship only if you accept 1 known issue: 1 of 2 models is worse."),
        ("idle", 2, "Cannot tell: 1 of 1 model was not compared."),
        ("known worse unjudged", 1, "Do not ship: 1 of 3 models is worse, besides 1 with a known issue."),
        ("identical known unjudged", 2, "Cannot tell: 1 of 3 models was not compared."),
    ],
)
def test_the_verdict(content_of, models, exit_code, conclusion):
    content = content_of(*models.split())
    assert (content.run.exit_code, content.conclusion) == (exit_code, conclusion)


@pytest.mark.parametrize("strict", [False, True])
def test_the_first_line_the_exit_code_and_junit_agree_on_any_mix_of_models(content_of, strict):
    answers = [
        ({"worse"}, "Do not ship", 1),
        ({"unjudged", "idle"}, "Cannot tell", 2),
        ({"refused"}, "Already wrong", 2),
        ({"known", "known-on-both"}, "Ship only if you accept", 0),
        (COMPARED, "OK to ship: 3 models", 0),
    ]
    for names in itertools.combinations(UPGRADES, 3):
        content, compared = content_of(*names, strict=strict), len(COMPARED.intersection(names))
        words, code = next((words, code) for models, words, code in answers if models.intersection(names))
        assert (content.conclusion[: len(words)], content.run.exit_code) == (words, code), names
        junit = junit_xml(content.run)
        assert (b"<failure" in junit, b"<failure" in junit or b"<error" in junit) == (code == 1, code > 0)
        counts = [int(count) for count in re.findall(r"[:,] (\d+) ", content.tallies[0])]
        assert (sum(counts), counts[0] + counts[1]) == (3, compared), names
        assert (content.light == "green") == (compared == 3)


def as_builtin(content):
    cases = [dataclasses.replace(case, builtin=True) for case in content.run.cases]
    return Content(Tables(Run(content.run.header, cases)))


def test_built_in_cases_that_are_beyond_both_sides_are_counted_apart(content_of):
    content = as_builtin(content_of("identical", "refused", "idle", "known-on-both"))
    assert (content.run.exit_code, content.conclusion) == (0, "OK to ship: 1 model compared, and none is worse.")
    assert content.tallies == ["1 model: 1 identical, 0 changed but no worse, 0 worse, 0 not compared"]
    assert "3 cases did not count" in content.context[0]
    assert as_builtin(content_of("identical", "unjudged")).run.exit_code == 2, "an outage is no width of the corpus"
    assert as_builtin(content_of("idle", "refused")).conclusion == "Cannot tell: no model ran on the accelerator."


def test_a_shard_never_says_to_ship(content_of):
    assert content_of("identical", shard=(1, 2)).conclusion.startswith("Nothing new in shard 1/2")


@pytest.mark.parametrize(("model", "verdict", "code"), [("identical", "Cannot tell.", 2), ("worse", "Do not ship.", 1)])
def test_a_run_that_was_stopped_never_says_to_ship(content_of, model, verdict, code):
    content = content_of(model, stopped="it was interrupted")
    assert (content.conclusion.startswith(verdict), content.run.exit_code) == (True, code)


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(("name", "word"), [("identical", "identical"), ("close", "changed")])
def test_a_budget_too_wide_to_tell_vetoes_nothing(content_of, name, word, strict):
    run = content_of(name, strict=strict).run
    (case,) = run.cases
    verdict = dataclasses.replace(case.runs[0].verdict, status=Status.INCONCLUSIVE)
    runs = tuple(dataclasses.replace(each, verdict=verdict) for each in case.runs)
    content = Content(Tables(Run(run.header, [dataclasses.replace(case, runs=runs)])))
    assert (content.models[0].word, content.run.exit_code) == (word, 0)


@pytest.mark.parametrize(
    ("layers", "why"),
    [
        (Layers(("a", "b", "c"), (Subgraph(("b",), {}, ()),)), ["2 of 3 nodes could not be run alone"]),
        (Layers(obstacle="it has a loop"), ["it has a loop"]),
        (Layers(("a", "b"), (Subgraph(("a", "b"), {}, ()),)), []),
    ],
)
def test_layers_that_could_hide_a_fault_are_not_checked(content_of, layers, why):
    run = content_of("close").run
    before, after = run.cases[0].runs
    changed = dataclasses.replace(after.difference, outputs=Agreement.CHANGED)
    runs = before, dataclasses.replace(after, layers=layers, difference=changed)
    lines = Content(Tables(Run(run.header, [dataclasses.replace(run.cases[0], runs=runs)]))).not_checked
    assert [line for line in lines if "layers" in line] == [
        f"Small faults in single layers of close: {it}." for it in why
    ]


def test_the_terminal_and_markdown_give_the_same_answer_in_order(content_of, capsys, tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    content = content_of(*UPGRADES)
    print_run(content, tmp_path)
    for text in (capsys.readouterr().out, summary_page(content)):
        expected = [
            "Do not ship: 1 of 9 models is worse",
            "9 models: 1 identical, 2 changed but no worse (1 fixed), 2 worse (1 known), 2 already wrong (1 known),",
            *("Not checked", "unjudged: outage", "idle: only 0% of its work"),
            *("(add --measure)", "Regressions by cause", "New, in 1 model: wrong values in Neg, Tanh"),
            *("sdkdiff explain", "Known, in 1 model: Reported", "Workaround: does=right", "sdkdiff explain"),
            *("Already wrong, by cause", "In 1 model: a refusal", "sdkdiff explain", "Known, in 1 model: Reported"),
        ]
        assert re.search(".*".join(map(re.escape, expected)), " ".join(text.split())), text


def test_each_pair_of_a_matrix_is_counted_by_itself(checker):
    run = run_of(checker, [scripted(), scripted("does=far-off"), scripted()], case_of(two_node_model("Tanh")))
    content = Content(Tables(run))
    assert content.model_table.rows[0][:4] == ["toy", "(1) → (2)", "worse", "✓✗✓"]
    assert content.tallies == [
        "(1) → (2): 0 identical, 0 changed but no worse, 1 worse, 0 not compared",
        "(2) → (3): 0 identical, 1 changed but no worse (fixed), 0 worse, 0 not compared",
    ]


def test_a_command_that_was_wrapped_to_fit_still_runs(sdkdiff, models, tmp_path):
    model = (models / "tanh.onnx").rename(models / "it's a model.onnx")
    screen = sdkdiff("compare", GOOD, BAD, "--cases", model, "--atol", "0.01", env={"COLUMNS": "60"}).stdout
    command = re.search(r"sdkdiff explain (.*\\\n)+.*", screen)[0]
    words = subprocess.run(["sh", "-c", f"printf '%s\\n' {command}"], capture_output=True, text=True).stdout
    assert words.splitlines() == ["sdkdiff", "explain", GOOD, BAD, str(model), "--atol", "0.01"]


@pytest.mark.slow
def test_an_explained_cause_comes_with_its_workaround_and_repair(sdkdiff, tmp_path):
    sides = ("snpe-like@1.61:runtime=cpu", "snpe-like@1.61:runtime=dsp")
    sdkdiff("cases", "export", "t3-linear-40", "--out", "mine")
    screen = sdkdiff("compare", *sides, "--cases", "mine", "--explain", "--out", "out").stdout
    ways_round = r" +Workaround: .*runtime=cpu\n +Repair: rewrite .*\n +sdkdiff repair "
    assert re.search(r"from Gemm\n.*\n.* worse at gemm_y\n" + ways_round, screen), screen
    assert "<dt>Repair<dd>" in (tmp_path / "out/report.html").read_text()


def test_nodes_that_fell_back_are_named_though_the_loss_passes(checker, capsys, tmp_path):
    run = run_of(checker, [scripted(), scripted("host=Tanh")], case_of(deep_model(2)))
    print_run(Content(Tables(run)), tmp_path)
    assert run.exit_code == 0
    assert "Fell back to the host on B: tanh0 (Tanh), tanh1 (Tanh)." in capsys.readouterr().out
