"""Errata fire on structure, options and placement, so they show on models that no thread describes."""

import numpy as np
import pytest

from sdkdiff._cases.case import Case
from sdkdiff._emulator.errata import MECHANISMS
from sdkdiff._toolchains import catalogue
from sdkdiff._worker.job import JobEnded
from tests.emulator.jobs import cores, emulate, flat, on_onnxruntime, relative_error
from tests.helpers import case_of, model_from_text, normal

WIDE = "tensor_bits=16,accuracy_level=0"


def chain(*ops, shape=(1, 3, 5, 5)):
    names = ["x", *(f"t{number}" for number in range(1, len(ops))), "y"]
    body = " ".join(f"{names[at + 1]} = {op} ({names[at]})" for at, op in enumerate(ops))
    declared = f"float{list(shape) if shape else ''}"
    model = model_from_text(f"g ({declared} x) => ({declared} y) {{ {body} }}")
    return Case("chain", model, tuple({"x": np.asarray(normal(*shape, seed=seed))} for seed in (1, 2)))


def is_affected(name, case):
    faulty, healthy = (emulate(f"{name},errata={switch}", case) for switch in ("on", "off"))
    assert (faulty.placement, faulty.facts, faulty.numerics) == (healthy.placement, healthy.facts, healthy.numerics)
    return not np.array_equal(flat(faulty.outputs), flat(healthy.outputs))


@pytest.mark.parametrize("shape", [(), (1,), (2,), (1, 7), (1, 1, 1, 1), (2, 3, 1), (1, 3, 5, 5), (1, 2, 2, 2, 2, 2)])
def test_arm_corrupts_a_16_bit_input_of_any_shape(shape):
    case = chain("Tanh", shape=shape)
    assert relative_error(f"v9.1:{WIDE}", case) > 0.3
    assert relative_error(f"v9.1:{WIDE},add_data_ops=1", case) < 0.001


@pytest.mark.parametrize("conversion", range(4))
def test_it_fires_only_where_arm_writes_16_bits_into_a_subgraph(conversion):
    name = f"v9.1:{WIDE},add_data_ops={conversion}"
    assert is_affected(name, chain("Tanh", "Softsign")) == (conversion in (0, 2))
    assert is_affected(name, chain("Softsign", "Tanh"))
    assert is_affected(f"{name},deny_list=Elu", chain("Tanh", "Elu", "Tanh"))
    assert not is_affected(name, chain("Softsign"))


@pytest.mark.parametrize(
    "name",
    [
        "v9.1:tensor_bits=8",
        "v9.1:tensor_bits=32",
        *(f"v{version}:{WIDE}" for version in (8.2, 8.6, 9.0, 9.2, 10.1)),
        f"v9.1:{WIDE},soc=j721e",
    ],
)
def test_other_widths_and_versions_are_healthy(name):
    assert not is_affected(name, chain("Tanh", "Softsign", "Tanh"))


def one_node(node, shape=(1, 2, 9, 8), opset=13, **weights):
    return case_of(model_from_text(f"g (float{list(shape)} x) => (y) {{ y = {node} }}", opset, **weights))


@pytest.mark.parametrize(
    ("padding", "asymmetric"),
    [
        ("pads = [0,0,1,1]", True),
        ("pads = [1,0,0,0]", True),
        ('auto_pad = "SAME_UPPER"', True),
        ("pads = [1,1,1,1]", False),
        ("pads = [1,0,1,0]", False),
        ("ceil_mode = 1", False),
    ],
)
def test_an_asymmetric_maxpool_is_wrong_on_one_chip_and_release(padding, asymmetric):
    case = one_node(f"MaxPool <kernel_shape = [3,3], strides = [2,2], {padding}> (x)")
    assert is_affected("v8.6:soc=j721e", case) == is_affected("v8.6:soc=TDA4VM", case) == asymmetric
    assert not any(is_affected(name, case) for name in ("v8.6:soc=am68a", "v8.4:soc=j721e", "v9.0:soc=j721e"))


@pytest.mark.parametrize("opset", [11, 13])
def test_a_softmax_of_several_rows_is_offloaded_and_wrong_up_to_9_0(opset):
    rows, flat_input = (one_node("Softmax <axis = 2> (x)", shape, opset) for shape in ((1, 3, 5), (1, 1, 5)))
    for name in ("v8.2:soc=j721e", "v9.0:soc=am68a"):
        job = emulate(f"{name},{WIDE}", rows)
        assert (cores(job), job.outputs[0]["y"].sum()) == ({"y": "DSP"}, pytest.approx(1, abs=0.01))
        assert cores(emulate(f"{name},errata=off", rows)) == {"y": "ARM"}
        assert not is_affected(name, flat_input)
    assert not is_affected("v9.1:tensor_bits=8", rows)


def test_an_unpadded_conv_hangs_only_at_16_bits_on_one_chip():
    bare, padded, pointwise = (
        one_node(f"Conv <pads = {[pad] * 4}> (x, w)", w=normal(3, 2, size, size))
        for pad, size in ((0, 3), (1, 3), (0, 1))
    )
    for options in ("tensor_bits=16", "output_feature_16bit_names_list=y"):
        with pytest.raises(JobEnded) as ending:
            emulate(f"v8.4:soc=j721e,{options}", bare)
        assert ending.value.status == "timeout"
    assert not any(is_affected(f"v9.0:soc=j721e,{WIDE}", case) for case in (padded, pointwise))
    others = ("v8.6:soc=j721e", f"v8.6:{WIDE}", f"v8.2:soc=j721e,{WIDE}", f"v9.1:soc=j721e,{WIDE}")
    assert not any(is_affected(name, bare) for name in others)


def test_a_report_with_too_little_detail_gets_a_note_and_changes_nothing():
    def noted(name, case):
        assert not is_affected(name, case)
        return [note for note in emulate(name, case).notes if "the vendor reports" in note]

    transpose = one_node("Transpose <perm = [0,2,1,3]> (x)")
    (note,) = noted("v9.1:tensor_bits=8", transpose)
    assert "TIDL-3873" in note
    assert not any(noted(name, transpose) for name in ("v9.2:tensor_bits=8", "v9.1:deny_list=Transpose"))
    depthwise, dense = (
        one_node(f"Conv <kernel_shape = [7,7], group = {group}> (x, w)", w=normal(2, 2 // group, 7, 7))
        for group in (2, 1)
    )
    assert "TIDL-2950" in noted("v9.1:soc=j721s2", depthwise)[0]
    assert not noted("v9.1:soc=j721e", depthwise) + noted("v9.1:soc=am68a", dense)
    assert "1.62 has a fix" in noted("snpe-like:runtime=dsp", one_node("Concat <axis = 1> (x, x)"))[0]


@pytest.mark.parametrize("op", ["Gemm", "MatMul"])
@pytest.mark.parametrize(("width", "right"), [(31, 31), (32, 32), (33, 32), (40, 32), (64, 64), (65, 64)])
def test_a_fully_connected_layer_loses_its_last_partial_slice(op, width, right):
    text = f"g (float[2,9] x) => (float[2,{width}] y) {{ y = {op} (x, w) }}"
    case = case_of(model_from_text(text, w=normal(9, width)))
    faulty, healthy = (emulate(f"snpe-like:errata={switch}", case).outputs[0]["y"] for switch in ("on", "off"))
    assert np.array_equal(faulty[:, :right], healthy[:, :right])
    assert not faulty[:, right:].any()
    assert healthy[:, -1].any()


def test_a_conv_with_40_channels_is_right():
    model = model_from_text("g (float[1,9,1,1] x) => (float[1,40,1,1] y) { y = Conv (x, w) }", w=normal(40, 9, 1, 1))
    assert not is_affected("snpe-like:runtime=dsp", case_of(model))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_the_npu_is_wrong_on_uint8_alone(dtype):
    kind, middle = np.dtype(dtype).name, dtype(128 * (dtype is np.uint8))
    text = f"g ({kind}[1,3,4,4] x) => ({kind}[1,5,4,4] y) {{ y = QLinearConv (x, s, z, w, s, z, t, z) }}"
    weights, codes = ((normal(*shape, scale=30) + middle).astype(dtype) for shape in ((5, 3, 1, 1), (1, 3, 4, 4)))
    case = Case(
        "q", model_from_text(text, s=np.float32(0.02), t=np.float32(0.03), z=middle, w=weights), ({"x": codes},)
    )
    assert is_affected("vsi-like:runtime=npu", case) == (dtype is np.uint8)
    assert not is_affected("vsi-like:runtime=cpu", case)
    assert np.abs(flat(emulate("vsi-like:errata=off", case).outputs) - flat(on_onnxruntime(case))).max() <= 1


def test_every_erratum_cites_its_report_and_says_what_is_assumed():
    profiles = [
        catalogue.shipped_profile(name, version)
        for name in catalogue.names()
        for version in catalogue.releases(name) or [None]
        if name.endswith("-like")
    ]
    errata = [erratum for profile in profiles for erratum in profile.settings["errata"]]
    assert all(profile.emulated and "errata" in profile.options for profile in profiles)
    assert {erratum["mechanism"] for erratum in errata} == set(MECHANISMS)
    assert all(erratum[key] for erratum in errata for key in ("summary", "report", "reported", "assumed"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ('errata = [{ mechanism = "dropped-last-slise" }]', "Did you mean dropped-last-slice"),
        ('operators.Tanh = [{ kernal = ["1x1"] }]', "Did you mean kernel"),
    ],
)
def test_a_slip_in_a_users_profile_is_named(tmp_path, settings, message):
    (tmp_path / "mine.toml").write_text(f'extends = "tidl-like@9.2"\n[settings]\n{settings}\n')
    with pytest.raises(JobEnded, match=message):
        emulate(str(tmp_path / "mine.toml"), chain("Tanh"))
