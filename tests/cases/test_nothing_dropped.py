"""Whatever the user gives is used, or a note or an error says that it was not."""

import io
import os
import time

import numpy as np
import onnx
import pytest
from PIL import Image

from sdkdiff._cases.case import NOT_USED
from sdkdiff._cases.discover import find_cases
from sdkdiff._core.errors import UsageError
from sdkdiff._core.settings import UserSettings
from sdkdiff._core.textfiles import read_text, read_toml
from tests.cases.support import load, put, refusal, same
from tests.helpers import model_from_text, save_model

F = np.float32


def rows(*numbers):
    return np.stack([np.full((1, 4), number, F) for number in numbers])


def net(path, declared="float[1,4]"):
    return save_model(model_from_text(f"g ({declared} x) => ({declared} y) {{ y = Identity (x) }}"), path)


def unused(case):
    return " ".join(note for note in case.notes if note.startswith(NOT_USED))


def names(*arguments, **options):
    return [ref.name for ref in find_cases(list(map(str, arguments)), UserSettings.of(**options))]


@pytest.fixture
def door(tmp_path):
    return net(tmp_path / "door" / "model.onnx").parent


def test_models_in_and_below_a_case_folder_are_cases_too(door):
    net(door / "detector.onnx"), net(door / "sub" / "seg.onnx"), net(door / "inner" / "model.onnx")
    assert names(door) == ["door", "detector", "inner", "seg"]
    assert load(door).name == "door"


def test_a_source_model_and_sdkdiffs_own_output_are_not_more_cases(door):
    source = net(door / "float.onnx")
    net(door / "reports" / "reduce" / "model.onnx"), put(door / "reports" / "reduce" / ".sdkdiff-files.json", "{}")
    assert names(door, source_model=source) == ["door"]
    put(door / "case.toml", 'source_model = "float.onnx"')
    (door / "model.onnx").rename(door / "int8.onnx")
    assert names(door) == ["door"]
    assert load(door).source_model is not None


def test_spare_models_of_one_name_do_not_stop_the_run(tmp_path):
    for case in "ab":
        net(tmp_path / "zoo" / case / "model.onnx"), net(tmp_path / "zoo" / case / "old.onnx")
    assert names(tmp_path / "zoo") == ["a", "zoo-a-old.onnx", "b", "zoo-b-old.onnx"]


def test_a_search_names_what_it_cannot_take(tmp_path):
    (
        net(tmp_path / "zoo" / "a.onnx"),
        put(tmp_path / "zoo" / "b.ort", b"?"),
        put(tmp_path / "zoo" / "c.toml", "[[case]]"),
    )
    (tmp_path / "zoo" / "unmounted").symlink_to(tmp_path / "nowhere")
    (ref,) = find_cases([str(tmp_path / "zoo")])
    assert all(name in unused(ref.load()) for name in ("b.ort", "c.toml", "unmounted"))


def test_settings_beside_two_bare_models_are_named(tmp_path):
    net(tmp_path / "a.onnx"), net(tmp_path / "b.onnx")
    before = find_cases([str(tmp_path)])[0].fingerprint()
    put(tmp_path / "case.toml", "tolerance.atol = 1")
    ref = find_cases([str(tmp_path)])[0]
    assert "case.toml" in unused(ref.load())
    assert before is not None
    assert ref.fingerprint() != before


@pytest.mark.parametrize(
    "files",
    [
        {"inputs/all.npz": {"arr_0": rows(1)[0], "arr_1": rows(2, 3)}},
        {"test_data_set_0/input_0.npz": {"x": rows(1, 2, 3)}},
        {"test_data_set_0/x.npy": rows(1, 2, 3)},
        {"input_list.txt": "all.npz", "all.npz": {"x": rows(1, 2, 3)}},
        {"inputs/a.npy": rows(1), "inputs/b/c/a.npy": rows(2), "inputs/c.npy": rows(3)},
    ],
)
def test_every_sample_is_read(door, files):
    for name, content in files.items():
        put(door / name, content)
    case = load(door)
    assert [sample["x"][0, 0] for sample in case.inputs] == [1, 2, 3]
    assert not unused(case)


def test_linked_folders_of_samples_are_read_but_not_in_a_circle(door, tmp_path):
    put(door / "inputs" / "a.npy", rows(1)), put(tmp_path / "night" / "a.npy", rows(2))
    (door / "inputs" / "night").symlink_to(tmp_path / "night")
    (tmp_path / "night" / "back").symlink_to(door)
    assert [sample["x"][0, 0] for sample in load(door).inputs] == [1, 2]


def test_samples_of_several_inputs_are_read_from_subfolders(pair):
    sample = {"a:0": np.ones((1, 4), F), "ids": np.ones((1, 2), np.int64)}
    for name in ("0.npz", "day/0.npz", "day/1.npz"):
        put(pair / "inputs" / name, sample)
    put(pair / "inputs/z/a_0.npy", sample["a:0"]), put(pair / "inputs/z/ids.npy", sample["ids"])
    assert same(load(pair).inputs, [sample] * 4)


def test_names_inside_pb_files_outrank_their_numbers(tmp_path):
    save_model(model_from_text("g (float[1] a, float[1] b) => (y) { y = Sub (a, b) }"), tmp_path / "model.onnx")
    for position, name in enumerate("ba"):
        tensor = onnx.numpy_helper.from_array(F([position]), name)
        put(tmp_path / f"test_data_set_0/input_{position}.pb", tensor.SerializeToString())
    assert same(load(tmp_path).inputs, [{"a": F([1]), "b": F([0])}])


def test_every_page_of_a_tiff_is_a_sample(tmp_path):
    first, second = (Image.new("L", (2, 2), shade) for shade in (10, 20))
    first.save(tmp_path / "scan.TIF", save_all=True, append_images=[second])
    model = net(tmp_path / "net.onnx", "uint8[1,1,2,2]")
    assert [sample["x"].max() for sample in load(model, inputs=tmp_path / "scan.TIF").inputs] == [10, 20]
    Image.new("F", (2, 2), 0.5).save(tmp_path / "depth.tif")
    assert "Save them as .npy" in refusal(model, inputs=tmp_path / "depth.tif")


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({"inputs/0.npy": rows(1), "inputs/1.heic": b"?", "inputs/README.md": "prose"}, "1.heic."),
        ({"inputs/0.npz": {"x": rows(1), "x2": rows(2)}}, "x2."),
        ({"inputs/Result_0/x.npy": rows(1), "inputs/more.npy": rows(2)}, "more.npy."),
        ({"test_data_set_0/input_0.pb": rows(1)[0], "test_data_set_0/input_0.npy": rows(2)}, "input_0.npy."),
        ({"test_data_set_0/input_0.pb": rows(1)[0], "inputs/0.npy": rows(2)}, "inputs/0.npy."),
        ({"test_data_set_0/input_0.pb": rows(1)[0], "test_data_set_0/ouptut_0.pb": rows(1)[0]}, "ouptut_0.pb."),
        ({"inputs/0.npy": rows(1), "outputs/0.npy": rows(1)}, "outputs/0.npy."),
        ({"calibration.npz": {"x": rows(1)}}, "calibration.npz."),
        ({"case.toml.txt": "tolerance.atol = 1"}, "case.toml.txt."),
        ({"inputs/0.npy": rows(1), "case.toml": "images.mean = 128"}, "the settings for pictures."),
        ({"inputs/0.npy": rows(1), "case.toml": 'raw_layout = "nhwc"'}, "the settings for .raw files."),
    ],
)
def test_what_is_not_used_is_named(door, files, named):
    for name, content in files.items():
        put(door / name, content)
    (note,) = [note for note in load(door).notes if note.startswith(NOT_USED)]
    assert f"{named} " in note
    assert "README" not in note


def test_no_shape_is_lost(tmp_path):
    with pytest.raises(UsageError, match="Name each input"):
        names(net(tmp_path / "a.onnx"), shapes=("1x4", "1x3x2"))
    refs = find_cases([str(tmp_path / "a.onnx"), str(net(tmp_path / "b.onnx"))], UserSettings.of(shapes=("imge=1x4",)))
    assert "--shape imge=1x4" in unused(refs[0].load())
    save_model(model_from_text("g (float[1,N] a, float[M] b) => (a, b) {}"), tmp_path / "two" / "model.onnx")
    put(tmp_path / "two" / "case.toml", "[shapes]\na = [1, 9]\nb = [7]")
    assert [array.shape for array in load(tmp_path / "two", shapes=("1x5",)).inputs[0].values()] == [(1, 5), (7,)]


def npy_bytes(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


RAMP = np.linspace(0.1, 0.9, 8)


@pytest.mark.parametrize(
    ("declared", "name", "content", "expected"),
    [
        ("float[1,2]", "a.csv", "0.1,0.2\n", "is not a kind of file that sdkdiff reads"),
        ("float[1,N]", "a.raw", "0.1,0.2\n", "is text"),
        ("float[1,N]", "a.bin", npy_bytes(RAMP.astype(F)), "is an .npy file"),
        ("float[1,N]", "a.raw", np.arange(8), "look like another type's bytes"),
        ("float16[N,8]", "a.raw", RAMP.astype(F), "may hold that type or float32"),
        ("uint8[1,N]", "a.raw", RAMP.astype(F), "may hold that type or float32"),
        ("int64[1,N]", "a.raw", np.zeros(4, F), "may hold that type or float32"),
        ("float16[1,2]", "a.npy", F([[1e6, 1]]), "too large for that type"),
    ],
)
def test_numbers_are_never_read_on_a_guess(tmp_path, declared, name, content, expected):
    assert expected in refusal(net(tmp_path / "net.onnx", declared), inputs=put(tmp_path / name, content))


@pytest.mark.parametrize(
    ("declared", "stored", "setting", "dtype"),
    [
        ("int64[1,N]", np.arange(8), "", np.int64),
        ("int64[1,N]", np.arange(8, dtype=F), "", np.int64),
        ("float16[1,N]", RAMP.astype(F), 'raw_type = "float32"', np.float16),
        ("float16[1,N]", RAMP.astype(np.float16), 'raw_type = "native"', np.float16),
    ],
)
def test_a_dynamic_raw_file_is_read_when_its_type_is_plain_or_stated(tmp_path, declared, stored, setting, dtype):
    net(tmp_path / "model.onnx", declared), put(tmp_path / "inputs/0.raw", stored), put(tmp_path / "case.toml", setting)
    assert same(load(tmp_path).inputs, [{"x": stored.astype(dtype)[None]}])


def test_a_name_that_is_not_utf8_is_printable_and_finds_its_case_again(tmp_path):
    folder = net(tmp_path / os.fsdecode(b"caf\xe9") / "model.onnx").parent
    put(folder / "stray.npy", rows(1))
    (ref,) = find_cases([str(tmp_path)])
    case = load(ref.argument)
    assert ref.name == case.name == "caf%E9"
    assert "caf%E9/stray.npy" in unused(case)
    put(folder / "model.onnx", b"")
    assert "caf%E9/model.onnx: is empty" in refusal(folder)


@pytest.mark.parametrize(
    "text", ["a = " + "[" * 5000 + "]" * 5000, "task." + "a." * 2000 + "a = 1"], ids=["lists", "keys"]
)
def test_a_deeply_nested_file_is_refused(door, text):
    with pytest.raises(UsageError, match="nested over"):
        read_toml(put(door / "case.toml", text))
    assert "nested over" in refusal(door)


def test_deeply_nested_folders_cost_only_their_case(door):
    put(door.joinpath("inputs", *["d"] * 100, "0.npy"), rows(1))
    assert names(door) == ["door"]
    assert "nested over 64 deep" in refusal(door)


@pytest.mark.parametrize("name", ["inputs/0.npy", "inputs/1.npy"])
def test_a_fingerprint_knows_when_a_file_was_written_or_added_since(tmp_path, name):
    folder = net(tmp_path / "model.onnx").parent
    put(folder / "inputs/0.npy", rows(0))
    taken = find_cases([str(folder)])[0].fingerprint()
    assert taken.still_holds()
    time.sleep(0.02)  # The clock of a file system moves in ticks.
    put(folder / name, rows(1))
    assert not taken.still_holds()


def test_a_guessed_encoding_is_named(door, caplog):
    put(door / "inputs" / "a.npy", rows(1)[0])
    (door / "labels.txt").write_bytes("ñu\n".encode("cp1252"))
    put(door / "case.toml", 'labels = "labels.txt"')
    case = load(door)
    assert f"which gives '{case.labels.samples[0][0]}'" in next(it for it in case.notes if it.startswith("Not checked"))
    read_text(door / "labels.txt")
    assert "labels.txt was guessed to be" in caplog.text
