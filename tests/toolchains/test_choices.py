"""What sdkdiff chooses for a user is on the screen."""

import pytest

from sdkdiff._runs.plan import Group
from tests.helpers import save_model
from tests.toolchains.samples import relu_case

RELU = """
    def load(job, artefact):
        return lambda sample: {"y": sample["x"].clip(0)}
"""


@pytest.mark.parametrize(
    ("name", "vary", "choices"),
    [
        ("rknn@2.5.0", [], ("target_platform=rk3588", "quantized_algorithm=normal", "onnxruntime 1.17.3")),
        ("rknn@2.2.0:chip=rk3566,precision=float16", [], ("onnxruntime 1.16.0",)),
        ("rknn:chip=rk3576,precision=float16,python=mine", [], ()),
        ("rknn:python=mine", ["chip=rk3566,rk3576", "precision=float16,int8"], ("quantized_algorithm=normal",)),
        ("qnn@2.3.0", [], ("onnxruntime 1.24.4",)),
        ("nncase", [], ("target=k230", "calibrate_method=Kld")),
        ("vela", [], ("accelerator_config=ethos-u55-256",)),
        ("acuity", [], ("target=VIP8000NANOSI_PLUS_PID0X9F",)),
        ("tidl", [], ("add_data_convert_ops=0", "calibration_iterations=5")),
        ("onnxruntime", [], ()),
    ],
)
def test_choices_are_what_takes_effect_and_is_neither_typed_nor_swept(name, vary, choices):
    assert Group.of([name], vary).choices(0) == choices


def test_the_chip_stands_beside_a_and_b(sdkdiff, own_sdk, tmp_path):
    own_sdk(RELU, 'options.chip = { default = "big", shown = true }')
    model = save_model(relu_case().model, tmp_path / "relu.onnx")
    done = sdkdiff("compare", "sdk.toml", "sdk.toml:chip=small", "--cases", model, "--out", "run")
    assert "A = sdk.toml with chip=big    B = sdk.toml:chip=small\n" in done.stdout
    for report in ("report.md", "report.html"):
        assert "with chip=big" in (tmp_path / "run" / report).read_text()
