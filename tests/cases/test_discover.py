import os
import pickle
import shutil

import pytest

from sdkdiff._cases.discover import find_cases, load_case
from sdkdiff._core.errors import CaseError, UsageError
from sdkdiff._core.settings import UserSettings
from tests.cases.support import put


def names(*arguments):
    return [ref.name for ref in find_cases([str(argument) for argument in arguments])]


def test_built_in_cases_by_name_glob_and_tag():
    assert names("add-conv-relu", "add-conv-*") == ["add-conv-relu"]
    assert names("conv-out3?") == ["conv-out31", "conv-out32", "conv-out33"]
    assert set(names("tag:conv+channels")) == set(names("conv-out*", "conv-in*"))
    assert all(ref.builtin for ref in find_cases([]))


def test_a_case_is_named_after_its_folder_or_file(folder, monkeypatch):
    zoo = folder.parent
    for name in ("net10.onnx", "net2.ONNX", "deep/er/model.onnx", ".hidden/model.onnx", "own/resnet.onnx"):
        put(zoo / name, (folder / "model.onnx").read_bytes())
    put(zoo / "own/case.toml", "")
    put(zoo / "notes.md", "ignored")
    (zoo / "deep/loop").symlink_to(zoo)
    assert names(zoo) == ["er", "my café", "net2", "net10", "own"]
    assert names(zoo / "net*") == ["net10", "net2"]
    monkeypatch.chdir(folder)
    assert names(".") == names("model.onnx") == names(".", folder / "model.onnx") == ["my café"]


def test_a_reference_finds_its_case_again_and_can_be_sent_to_another_process(folder):
    text = put(
        folder.parent / "mine.toml", "format = 1\n[[case]]\nname = 'a'\ngraph = '(float[4] x) => (y) {y = Abs(x)}'"
    )
    for ref in find_cases([str(folder), "conv-k3-s2", str(text)]):
        assert pickle.loads(pickle.dumps(ref)).load().run_digest == load_case(ref.argument).run_digest


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("add-conv-rleu", "Did you mean add-conv-relu"),
        ("tag:cnov", "Did you mean conv"),
        ("tag:pool+gemm", "no case has all of the tags"),
        ("./my cafe", "Did you mean my café"),
        ("my cafe/model.onnx", "no folder my cafe. Did you mean my café"),
        ("my café/notes.txt", "is not an .onnx or .tflite file"),
        ("empty", "holds no cases"),
        ("", "is empty"),
    ],
)
def test_a_mistake_names_what_was_nearest(folder, monkeypatch, argument, expected):
    monkeypatch.chdir(folder.parent)
    put(folder / "notes.txt", "")
    os.mkdir("empty")
    with pytest.raises(UsageError, match=expected):
        find_cases([argument])


def test_only_the_selected_cases_need_distinct_names(folder):
    twin = shutil.copytree(folder, folder.parent / "add-conv-relu")
    assert not load_case(str(twin)).builtin
    with pytest.raises(UsageError, match="two cases are named add-conv-relu: the built-in"):
        names("add-conv-relu", twin)
    with pytest.raises(UsageError, match="names 3 cases"):
        load_case("conv-out3?")


def test_a_bad_case_breaks_only_itself_and_does_not_vanish(folder):
    put(folder.parent / "bad.onnx", b"")
    put(folder.parent / "lost/case.toml", "")
    bad, lost, good = find_cases([str(folder.parent)])
    assert good.load().inputs
    for ref in (bad, lost):
        with pytest.raises(CaseError):
            ref.load()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"shapes": ("1x3xH",)}, "--shape 1x3xH"),
        ({"mean": "a"}, "--mean a: 'a' is not a number"),
        ({"scale": "1/0"}, "--scale 1/0"),
        ({"image_size": "1x2x3"}, "--image-size 1x2x3: give HEIGHTxWIDTH"),
        ({"channels": "cmyk"}, "--channels cmyk.*'rgb'"),
    ],
)
def test_a_bad_flag_stops_the_run_before_any_case_is_read(folder, options, expected):
    with pytest.raises(UsageError, match=expected):
        find_cases([str(folder)], UserSettings.of(**options))


def test_flags_for_a_users_model_are_not_silently_ignored(folder):
    with pytest.raises(UsageError, match="describe your own model"):
        find_cases([], UserSettings.of(inputs=folder))


def test_finding_cases_lists_each_folder_a_fixed_number_of_times(folder, monkeypatch):
    for number in range(100):
        put(folder.parent / f"bare{number}.onnx", (folder / "model.onnx").read_bytes())
        put(folder.parent / f"case{number}/model.onnx", (folder / "model.onnx").read_bytes())
    entries_listed = []
    listdir = os.listdir
    monkeypatch.setattr(os, "listdir", lambda path: entries_listed.extend(found := listdir(path)) or found)
    assert len([ref.load() for ref in find_cases([str(folder.parent)])]) == 201
    assert len(entries_listed) < 5 * 201
