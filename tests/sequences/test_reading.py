"""Sequences as users lay them out."""

import numpy as np
import pytest

from sdkdiff._cases.discover import load_case
from sdkdiff._cases.write import write_case
from sdkdiff._core.errors import CaseError
from sdkdiff._core.settings import UserSettings
from sdkdiff._graph.model import Model
from tests.helpers import model_from_text, normal, save_model
from tests.sequences import toys

X = normal(12, 1, 16)


def load(folder, **settings):
    return load_case(str(folder), UserSettings.of(**settings))


@pytest.fixture
def folder(tmp_path):
    save_model(toys.recurrent(), tmp_path / "rnn/model.onnx")
    (tmp_path / "rnn/case.toml").write_text('[state]\nh = "next"\n')
    return tmp_path / "rnn"


def put(path, *array, **arrays):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, **arrays) if arrays else np.save(path, *array)


LAYOUTS = {
    "npz": lambda top: [put(top / f"a/{at}.npz", x=step) for at, step in enumerate(X)],
    "npy": lambda top: [put(top / f"a/step{at}.npy", step) for at, step in enumerate(X)],
    "stacked": lambda top: put(top / "a/all.npz", x=X, h=np.zeros((1, 32), "f")),
    "loose": lambda top: [put(top / f"{at}.npz", x=step) for at, step in enumerate(X)],
    "a folder for each step": lambda top: [put(top / f"a/{at}/x.npy", step) for at, step in enumerate(X)],
    "whole": lambda top: [put(top / f"a/{at}.npz", x=it, h=np.full((1, 32), at, "f")) for at, it in enumerate(X)],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_steps_in_numeric_order_from_a_state_of_zeros(folder, layout):
    LAYOUTS[layout](folder / "inputs")
    case = load(folder)
    (steps,) = case.sequences.steps
    assert np.array_equal([step["x"] for step in steps], X)
    assert not steps[0]["h"].any()
    assert not any("h" in step for step in steps[1:])
    assert any("Not used" in note for note in case.notes) == (layout == "whole")


def test_each_subfolder_and_each_file_of_several_steps_is_a_sequence(folder):
    put(folder / "inputs/first/0.npz", x=X[0], h=np.ones((1, 32), "f"))
    put(folder / "inputs/first/1.npz", x=X[1])
    put(folder / "inputs/second.npy", X)
    sequences = load(folder).sequences
    assert (sequences.names, [*map(len, sequences.steps)]) == (("first", "second.npy"), [2, 12])
    assert sequences.steps[0][0]["h"].all()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('next = "h"', "Write INPUT = OUTPUT"),
        ('hh = "next"', "names hh, which is not an input"),
        ('h = "nxt"', "names nxt, which is not an output"),
        ('h = "y"', "which cannot take it"),
        ("h = true", "give the name of an output"),
    ],
)
def test_a_wrong_link_is_named(folder, table, message):
    (folder / "case.toml").write_text(f"[state]\n{table}")
    with pytest.raises(CaseError, match=message):
        load(folder)


def test_a_misspelt_input_does_not_keep_its_last_value(folder):
    put(folder / "inputs/a/0.npz", x=X[0])
    put(folder / "inputs/a/1.npz", xs=X[1])
    with pytest.raises(CaseError, match=r"1\.npz: holds xs"):
        load(folder)


def test_a_star_and_a_key_with_dots_need_no_quotes(tmp_path):
    ports = 'float[1] x, float[2] "past.0.key") => (float[1] y, float[2] "now.0.key"'
    model = model_from_text(f'g ({ports}) {{ y = Neg(x) \n "now.0.key" = Add(x, "past.0.key") }}')
    save_model(model, tmp_path / "model.onnx")
    for table in ('"past.*" = "now.*"', 'past.0.key = "now.0.key"'):
        (tmp_path / "case.toml").write_text(f"[state]\n{table}")
        assert load(tmp_path).sequences.links == {"past.0.key": "now.0.key"}


def test_the_usual_export_needs_no_settings_and_no_inputs(tmp_path):
    case = load(save_model(toys.language_model(), tmp_path / "lm.onnx"))
    first = case.sequences.steps[0][0]
    assert (case.sequences.links, case.sequences.new_tokens) == ({"past_key_values_0": "present_0"}, 48)
    assert (first["past_key_values_0"].shape, first["attention_mask"].shape) == ((1, 1, 0, 16), (1, 8))
    assert 0 <= first["input_ids"].min() < first["input_ids"].max() < 40


def test_samples_that_bring_a_cache_stay_plain_samples(tmp_path):
    save_model(toys.language_model(), tmp_path / "model.onnx")
    put(tmp_path / "inputs/0.npz", input_ids=[[1]], attention_mask=[[1, 1]], past_key_values_0=normal(1, 1, 1, 16))
    assert load(tmp_path).sequences is None


def test_a_model_whose_other_inputs_grow_is_not_made_to_generate(tmp_path):
    proto = toys.language_model().copy()
    proto.graph.input[1].name = proto.graph.node[3].input[0] = "own_mask"
    assert load(save_model(Model.from_proto(proto), tmp_path / "lm.onnx")).sequences is None


def test_forced_tokens_get_their_masks_and_generate_nothing(tmp_path):
    save_model(toys.language_model(), tmp_path / "model.onnx")
    put(tmp_path / "inputs/a/0.npz", input_ids=[[0, 2, 3]], attention_mask=[[0, 1, 1]])
    put(tmp_path / "inputs/a/1.npz", input_ids=[[4]])
    sequences = load(tmp_path).sequences
    assert (sequences.steps[0][1]["attention_mask"].tolist(), sequences.new_tokens) == ([[0, 1, 1, 1]], 0)


def test_prompts_are_lines_of_text(tmp_path):
    toys.save_language_model(tmp_path, "\ufeffw3 w4\r\n\r\n  w5\\nw6 \r\n")
    assert [steps[0]["input_ids"].tolist() for steps in load(tmp_path).sequences.steps] == [[[3, 4]], [[5, 6]]]
    (tmp_path / "tokenizer.json").unlink()
    with pytest.raises(CaseError, match="--tokenizer"):
        load(tmp_path)


@pytest.mark.parametrize("save", [toys.save_recurrent, toys.save_language_model])
def test_a_written_case_reads_back_equal(tmp_path, save):
    case = load(save(tmp_path / "first"))
    write_case(case, tmp_path / "second")
    assert load(tmp_path / "second").run_digest == case.run_digest
