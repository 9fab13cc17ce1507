"""A vendor's compile options, read from YAML or JSON."""

import contextlib
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sdkdiff._core.errors import UsageError
from sdkdiff._toolchains.toolchain import parse_toolchain

MEANT = {"tensor_bits": 16, "deny_list": ("Reshape", "Transpose"), "add_data_convert_ops": 3, "bias_calibration": 0}
FLAT = """tensor_bits: 16
deny_list: Reshape, Transpose
advanced_options:add_data_convert_ops: 3
'advanced_options:bias_calibration': 0
advanced_options:output_feature_16bit_names_list: ''
"""
NESTED = """# Saved by hand
tensor_bits: 16.0
deny_list: [Reshape, Transpose]
accuracy_level: null
advanced_options:
  add_data_convert_ops: "3"
  bias_calibration: False
"""
AS_DICT = {"tensor_bits": 16, "deny_list": "Reshape,Transpose"} | {
    "advanced_options": {"add_data_convert_ops": 3, "bias_calibration": False}
}


@pytest.fixture
def read(tmp_path):
    def parse(content, name="v9.1:"):
        path = tmp_path / "réglages, old.YAML"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return parse_toolchain(f"{name}options_file={str(path).replace(',', '%2C')}")

    return parse


@pytest.mark.parametrize("name", ["v9.1:", "tidl:"])
@pytest.mark.parametrize(
    "content",
    [
        FLAT,
        NESTED,
        NESTED.replace("\n  ", "\n\t"),
        FLAT.replace("\n", " \r\n\r\n").encode("utf-8-sig"),
        FLAT.encode("utf-16"),
        FLAT.replace(" ", "\N{NO-BREAK SPACE}"),
        "// For the AM68A\n" + json.dumps(AS_DICT, indent="\t"),
        repr(AS_DICT),
        json.dumps({"task_type": "detection", "session": {"model_path": "m.onnx", "runtime_options": AS_DICT}}),
    ],
    ids=["flat", "nested", "tabs", "windows", "utf-16", "web page", "json", "python", "param.yaml"],
)
def test_every_way_of_saving_them_gives_the_same_options(read, name, content):
    assert read(content, name).pinned == MEANT


def test_options_in_the_name_win(read):
    assert read(FLAT, "v9.1:tensor_bits=8,").pinned == MEANT | {"tensor_bits": 8}


def test_text_that_looks_like_a_number_stays_text(read):
    toolchain = read("advanced_options:c7x_firmware_version: 10_01_00_01", "v10.1:")
    assert toolchain.pinned == {"c7x_firmware_version": "10_01_00_01"}


def test_keys_that_mean_nothing_here_get_a_warning(read, caplog):
    assert read("precision: int16\nlog_folder: /tmp", "qnn:").pinned == {"precision": "int16"}
    assert "Not used: log_folder in" in caplog.text


def test_keys_beside_a_table_of_options_are_used_or_named(read):
    toolchain = read("tensor_bits: 16\nx: 1\nruntime_options: {accuracy_level: 0}\ncompile_options: {deny_list: Add}")
    assert toolchain.pinned == {"tensor_bits": 16, "accuracy_level": 0, "deny_list": ("Add",)}
    assert toolchain.unused[0].startswith("Not used: x in")
    with pytest.raises(UsageError, match="given twice"):
        read("tensor_bits: 16\nruntime_options: {tensor_bits: 8}")


def test_a_providers_own_options_reach_it_but_for_a_library(read):
    toolchain = read("provider_options: {htp_arch: 73, profiling_level: basic, backend_path: libQnnHtp.so}", "qnn:")
    assert toolchain.pinned == {"htp_arch": 73, "provider_options": ("profiling_level=basic",)}
    assert toolchain.unused[0].startswith("Not used: backend_path in")


def test_a_file_cannot_choose_what_runs(read):
    toolchain = read("run: other\npython: other\nversion: '7.2'\nframes: 2", "command:run=mine,")
    assert toolchain.pinned == {"run": "mine", "frames": "2"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no options"),
        ("tensor_bits=16", "holds no options"),
        ("a: 1\nb: [1\n", "is neither YAML nor JSON: line 3"),
        (b"\x08\x07\x00\x12", "is not text"),
        ("tensor_bits: 12", "tensor_bits cannot be '12'"),
        ("tensor_bit: 16", "Did you mean tensor_bits?"),
        ("advanced_options:\n  calibration_frame: 2", "Did you mean advanced_options:calibration_frames"),
        ("advanced_options:quant_params_proto_path: x", "version 9.1 has no option"),
        ("add_data_ops: 1\nadvanced_options: {add_data_convert_ops: 3}", "given twice"),
        ("[" * 5000, "nested over 32 deep"),
    ],
)
def test_a_bad_file_gets_one_line_that_names_it(read, content, message):
    with pytest.raises(UsageError) as raised:
        read(content)
    assert message in str(raised.value)
    assert "old.YAML" in str(raised.value)
    assert "\n" not in str(raised.value)


@settings(derandomize=True, deadline=None, max_examples=300, suppress_health_check=list(HealthCheck))
@given(
    st.lists(
        st.sampled_from(["tensor_bits", "deny_list", ": ", "\n", "  ", "16", "- ", *"[]{},'\"&*!?%\\"]), max_size=12
    )
)
def test_any_text_gives_options_or_a_usage_error(read, subgraphs):
    with contextlib.suppress(UsageError):
        assert set(read("".join(subgraphs)).pinned) <= {"tensor_bits", "deny_list"}
