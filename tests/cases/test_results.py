import numpy as np
import pytest

from sdkdiff._cases.case import Case
from sdkdiff._cases.results import read_results
from sdkdiff._core.errors import CaseError
from tests.cases.support import load, put, same
from tests.helpers import model_from_text, normal

OUT, SAME = normal(1, 4), np.array([[3, 5]])
BOTH = {"/head/out": OUT, "same": SAME}


def results(tmp_path, case, files, **options):
    for number in range(len(case.inputs)):
        for name, content in files.items():
            put(tmp_path / "board" / name.format(number), content)
    return read_results(tmp_path / "board", case, **options)


@pytest.mark.parametrize(
    "files",
    [
        {"test_data_set_{}/output_0.pb": OUT, "test_data_set_{}/output_1.pb": SAME, "test_data_set_{}/input_0.pb": OUT},
        {"Result_{}/head/out.raw": OUT, "Result_{}/same.raw": SAME.astype(np.float32)},
        {"output/Result_{}/_head_out.raw": OUT, "output/Result_{}/same_native.raw": SAME},
        {"Result_{}/head_out.npy": OUT, "Result_{}/same:0.NPY": SAME},
        {"Result_{}/head_out.npz": {"arr_0": OUT}, "Result_{}/same.npz": {"arr_0": SAME}},
        {"Result_{}/outputs.npz": BOTH, "test_data_set_{}/input_0.pb": OUT},
        {"Result_{}.npz": BOTH},
        {"outputs/{}.npz": BOTH},
    ],
)
def test_every_layout_gives_the_same_outputs(pair, tmp_path, files):
    assert same(results(tmp_path, load(pair), files), [BOTH, BOTH])


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"test_data_set_{}/output_1.pb": SAME}, {"same": SAME}),
        ({"Result_{}/same.npy": OUT}, {"same": OUT}),
        ({"Result_{}/head/out.raw": OUT[:, :3]}, {"/head/out": OUT[0, :3]}),
        ({"Result_{}/head/out.raw": b""}, {"/head/out": OUT[0, :0]}),
    ],
)
def test_what_a_faulty_board_writes_is_left_to_the_verdict(pair, tmp_path, files, expected):
    assert same(results(tmp_path, load(pair), files)[0], expected)


def test_a_missing_or_unreadable_sample_says_nothing_about_the_board(pair, tmp_path):
    with pytest.raises(CaseError, match="no such file or folder"):
        read_results(tmp_path / "board", load(pair))
    with pytest.raises(CaseError, match="has no test_data_set_1 or Result_1"):
        results(tmp_path, load(pair), {"Result_0/same.npy": SAME, "Result_2/same.npy": SAME})
    with pytest.raises(CaseError, match=r"not an \.npy file"):
        results(tmp_path, load(pair), {"Result_1/same.npy": b"junk"})


def test_a_sole_output_may_have_any_name_and_be_channels_last(folder, tmp_path):
    y = normal(1, 3, 2, 4)
    read = results(tmp_path, load(folder), {"Result_{}/Relu_7.raw": y.transpose(0, 2, 3, 1)}, channels_last=True)
    assert same(read[0], {"y": y})


@pytest.mark.parametrize(
    ("node", "y"), [("Transpose (x)", np.ones((3, 2), np.float32)), ("NonZero (x)", np.ones((2, 6), np.int64))]
)
def test_the_shape_of_a_headerless_dynamic_output_is_worked_out(tmp_path, node, y):
    case = Case("c", model_from_text(f"g (float[h,w] x) => (y) {{ y = {node} }}"), ({"x": normal(2, 3)},))
    assert same(results(tmp_path, case, {"Result_{}/y.raw": y}), [{"y": y}])
