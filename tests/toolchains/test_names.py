"""Naming toolchains, and sweeping their options."""

import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sdkdiff._core.errors import UsageError
from sdkdiff._core.numerics import Precision
from sdkdiff._toolchains.sweeps import variants, variants_matching
from sdkdiff._toolchains.toolchain import parse_toolchain

seeded = settings(derandomize=True, deadline=None, max_examples=150)
awkward_text = st.lists(st.sampled_from([*",+:=@% \t\n/\\aé", "%2C", "%2b", "%25", "%20", "%0A"]), min_size=1).map(
    "".join
)


def test_a_name_gives_its_release_and_typed_options():
    toolchain = parse_toolchain("onnxruntime@1.20.1:optimisation=Basic, disabled_optimizers=Pad_Fusion+NopElimination")
    assert toolchain.version == "1.20.1"
    assert toolchain.pinned == {"optimization": "basic", "disabled_optimizers": ("Pad_Fusion", "NopElimination")}


def test_vendor_spelling_and_shorthand_are_one_option():
    long = parse_toolchain("tidl-like@9.1:advanced_options:add_data_convert_ops=1")
    assert long.options == parse_toolchain("v9.1:add_data_ops=1").options


def test_no_version_means_the_newest_by_number():
    toolchain = parse_toolchain("tidl-like")
    assert toolchain.version == "10.1"
    assert toolchain.label == "tidl-like (emulated)"


def test_a_release_newer_than_the_profile_is_allowed():
    assert parse_toolchain("qnn@2.9.0").version == "2.9.0"


def test_another_release_keeps_the_style_and_options():
    assert parse_toolchain("v9.1:tensor_bits=16").at_version("8.6").name == "v8.6:tensor_bits=16"
    assert parse_toolchain("qnn:precision=int16").at_version("2.3.0").name == "qnn@2.3.0:precision=int16"


@pytest.mark.parametrize(
    ("name", "precision"),
    [
        ("qnn", Precision.INT8),
        ("qnn:precision=float16", Precision.FLOAT16),
        ("tidl:tensor_bits=16", Precision.INT16),
        ("command:run=x", Precision.FLOAT32),
        ("recorded:dir=x,precision=int8", Precision.INT8),
        ("onnxruntime:provider=Tensorrt,provider_precision=float16", Precision.FLOAT16),
    ],
)
def test_every_toolchain_knows_its_precision(name, precision):
    assert parse_toolchain(name).numerics.precision is precision


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("onnxruntme", "unknown toolchain 'onnxruntme'. Did you mean onnxruntime?"),
        ("", "unknown toolchain ''"),
        ("onnxruntime@1.19.1", "Did you mean 1.19.0 or 1.19.2?"),
        ("onnxruntime@120.1", "Did you mean 1.32.0?"),
        ("openvino@2022.3.0", "Did you mean 2023.0.2?"),
        ("qnn@latest", "has no version 'latest'"),
        ("qnn:precison=int8", "unknown option 'precison'. Did you mean precision?"),
        ("qnn:precision=int9", "precision cannot be 'int9'. Did you mean int8"),
        ("qnn:vtcm_mb=lots", "vtcm_mb must be a whole number, not 'lots'"),
        ("qnn:vtcm_mb=-1", "must be at least 0"),
        ("v9.1:deny_list=Add,Mul", "'Mul' is not key=value. Join a list's items with +"),
        ("v8.2:prequantized_model=1", "version 8.2 has no option 'prequantized_model'. It is in 9.1, 9.2, 10.1."),
        ("command", "needs the option run="),
        ("command:run=x,=1", "'=1' is not key=value"),
        ("qnn:mounts=/opt", "mounts= is for containers"),
        ("absent.toml", "absent.toml: no such profile file"),
    ],
)
def test_a_bad_name_gets_one_line_with_the_fix(name, message):
    with pytest.raises(UsageError) as raised:
        parse_toolchain(name)
    assert message in str(raised.value)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize("text", ["date +%s", "run my%20folder/x.sh", "ssh root@board:22 a=b"])
def test_ordinary_text_needs_no_escapes(text):
    assert parse_toolchain(f"command:run={text}").options["run"] == text


@seeded
@given(items=st.lists(awkward_text | st.text(min_size=1), max_size=4), text=awkward_text | st.text())
def test_any_value_survives_the_name(items, text):
    toolchain = parse_toolchain("onnxruntime").with_options({"disabled_optimizers": items, "provider": text})
    assert toolchain.typed == {"disabled_optimizers": tuple(items), "provider": text}
    assert parse_toolchain(toolchain.name).typed == toolchain.typed


@seeded
@given(
    st.lists(
        st.sampled_from(
            ["qnn", "v9.1", "command", "2.4.0", ".toml", "precision", "vtcm_mb", "options_file", "1", "9" * 400]
        )
        | st.sampled_from([*"@:=,+~"])
        | st.text(st.characters(min_codepoint=1), max_size=3),
        max_size=8,
    ).map("".join)
)
def test_any_text_parses_or_is_a_usage_error(name):
    with contextlib.suppress(UsageError):
        assert parse_toolchain(name).name == name


def test_a_sweep_leaves_alone_the_side_that_pins_or_lacks_the_option():
    sides = [parse_toolchain(name) for name in ("qnn@2.3.0", "qnn:precision=int8", "onnxruntime")]
    found = {
        variant.name: [side.name for side in variant.sides] for variant in variants(sides, ["precision=int16,float16"])
    }
    assert found == {
        "precision=int16": ["qnn@2.3.0:precision=int16", "qnn:precision=int8", "onnxruntime"],
        "precision=float16": ["qnn@2.3.0:precision=float16", "qnn:precision=int8", "onnxruntime"],
    }


def test_a_variant_is_named_in_canonical_sorted_form_and_parses_back():
    sides = [parse_toolchain("v9.1:tensor_bits=8")]
    (variant,) = variants(sides, ["denylist=a%2Cb+c", "add_data_ops=1"])
    assert variant.name == "add_data_convert_ops=1,deny_list=a%2Cb+c"
    assert variants_matching(sides, variant.name, {})[0].sides[0].options["deny_list"] == ("a,b", "c")


@pytest.mark.parametrize(
    ("vary", "message"), [("precison=int8", "Did you mean precision?"), ("precision", "its values")]
)
def test_a_bad_sweep_is_refused(vary, message):
    with pytest.raises(UsageError, match=message):
        variants([parse_toolchain("qnn")], [vary])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("qnn:precision=float16,per_channel=1", "per_channel has no effect with precision=float16"),
        ("qnn:runtime=cpu,soc_model=57", "soc_model has no effect with runtime=cpu"),
        ("nncase:precision=float32,w_quant_type=int8", "w_quant_type has no effect with precision=float32"),
        ("rknn:precision=float16,quantized_algorithm=mmse", "quantized_algorithm has no effect"),
        ("acuity:inference=host,chip=VIP9000", "target has no effect with inference=host"),
        ("litert:delegate_options=a=1", "delegate_options has no effect without delegate="),
        ("onnxruntime:provider_options=a=1", "provider_options has no effect with provider=CPU"),
    ],
)
def test_an_option_that_another_switches_off_is_refused(name, message):
    with pytest.raises(UsageError, match=message):
        parse_toolchain(name)


def test_a_sweep_leaves_out_what_it_switches_off_and_cannot_be_over_what_is_ignored():
    swept = variants([parse_toolchain("qnn:soc_model=57")], ["runtime=dsp,cpu"])
    assert [variant.sides[0].name for variant in swept] == ["qnn:soc_model=57,runtime=dsp", "qnn:runtime=cpu"]
    with pytest.raises(UsageError, match="per_channel has no effect"):
        variants([parse_toolchain("qnn:precision=float16")], ["per_channel=0,1"])


def test_the_name_may_switch_off_an_option_of_a_file_and_the_file_itself_may_not(tmp_path):
    (tmp_path / "a.yaml").write_text("soc_model: 57")
    (tmp_path / "b.yaml").write_text("soc_model: 57\nruntime: cpu")
    assert parse_toolchain(f"qnn:options_file={tmp_path}/a.yaml,runtime=cpu").options["runtime"] == "cpu"
    with pytest.raises(UsageError, match="soc_model has no effect"):
        parse_toolchain(f"qnn:options_file={tmp_path}/b.yaml")
