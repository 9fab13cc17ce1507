import numpy as np
import pytest

from sdkdiff._cases.case import Case
from sdkdiff._cases.discover import load_case
from sdkdiff._core.errors import UsageError
from sdkdiff._emulator.arithmetic import NO_LIMITS
from sdkdiff._emulator.calibration import Statistics
from sdkdiff._emulator.families.tidl import ScaleType, TidlScheme
from sdkdiff._toolchains.toolchain import parse_toolchain
from sdkdiff._worker.job import JobEnded
from tests.emulator.jobs import cores, emulate, flat, on_onnxruntime, relative_error
from tests.helpers import case_of, model_from_text, normal

SIMPLE = "accuracy_level=0"


def network(body, shape="1,4,6,6", output="float[?,?,?,?]", opset=13, **weights):
    return case_of(model_from_text(f"g (float[{shape}] x) => ({output} y) {{ {body} }}", opset, **weights))


def two_convs(between="Relu"):
    body = f"[first] a = Conv (x, w) [middle] b = {between} (a) [last] y = Conv (b, v)"
    return network(body, w=normal(8, 4, 3, 3, scale=0.2), v=normal(4, 8, 1, 1, seed=1, scale=0.4))


def seen(*values):
    statistics = Statistics()
    statistics.add(np.array(values))
    return statistics


def test_the_worked_example_in_tis_guide():
    scheme = TidlScheme()
    weights = scheme.weight_grids(np.array([[0.00886716694, -0.001]]), 8, depthwise=False)
    output = scheme.accumulator_grid(weights.step, seen(0, 4.09663), 8, NO_LIMITS)
    assert 1 / weights.step.item() == pytest.approx(14435.275)
    assert weights.quantise(np.array([[0.00886716694]])).item() == 127
    assert 1 / output.step == pytest.approx(56.387794)
    assert output.quantise(np.array(4.09663)) == 231


def test_power_of_two_scales_follow_the_range_or_a_trained_clip():
    scheme = TidlScheme(scale_type=ScaleType.POWER_OF_TWO)
    assert scheme.activation_grid(seen(0, 3), 8, NO_LIMITS).step == 4 / 256
    assert scheme.activation_grid(seen(-3, 1), 8, (-6, 6)).step == 4 / 128
    assert scheme.activation_grid(seen(0, 3), 8, (0, 16)).step == 16 / 256


@pytest.mark.parametrize(
    ("largest", "usual", "limit"), [(14, 0.1, 14), (100, 10, 100), (100, 1.5, 31), (100, 0.01, 15)]
)
def test_weight_clipping_leaves_ordinary_weights_alone(largest, usual, limit):
    grids = TidlScheme(clips_weights=True).weight_grids(np.array([[largest, usual, -usual]]), 8, depthwise=False)
    assert grids.step.item() * 128 == limit


def test_outputs_are_on_an_8_bit_grid_and_the_same_every_time():
    first, second = (flat(emulate("v8.6", two_convs()).outputs) for _ in range(2))
    codes = first / np.diff(np.unique(first)).min()
    assert first.tobytes() == second.tobytes()
    assert np.allclose(codes, codes.round(), atol=0.01)
    assert np.abs(codes).max() < 128.01


@pytest.mark.parametrize("scale_type", [0, 1, 4])
def test_each_width_is_as_accurate_as_its_bits(scale_type):
    name = f"v9.2:{SIMPLE},quantization_scale_type={scale_type},tensor_bits="
    at_8, at_16, at_32 = (relative_error(f"{name}{bits}", two_convs()) for bits in (8, 16, 32))
    assert 0.002 < at_8 < 0.04
    assert at_8 / 512 < at_16 < at_8 / 128
    assert at_32 == 0


def test_where_conversion_runs_changes_the_facts_and_no_value():
    jobs = [emulate(f"v9.2:tensor_bits=16,add_data_ops={value}", two_convs()) for value in range(4)]
    inputs, outputs = "ARM-side input conversion", "ARM-side output conversion"
    assert [job.facts for job in jobs] == [[inputs, outputs], [outputs], [inputs], []]
    assert len({flat(job.outputs).tobytes() for job in jobs}) == 1


def test_batch_norm_and_relu_merge_into_a_conv_and_constants_run_nowhere():
    statistics = {name: np.abs(normal(4, seed=seed)) + 0.5 for seed, name in enumerate(("s", "o", "m", "v"))}
    body = "[fold] u = Neg (w) [conv] c = Conv (x, u) [norm] n = BatchNormalization (c, s, o, m, v) [relu] y = Relu (n)"
    case = network(body, w=normal(4, 4, 1, 1), **statistics)
    merged = ("DSP", "merged into conv")
    assert emulate("v8.6", case).placement == {"conv": ("DSP", ""), "norm": merged, "relu": merged}
    assert relative_error(f"v8.6:{SIMPLE},tensor_bits=16", case) < 2e-4


@pytest.mark.parametrize(
    ("node", "first_version"),
    [
        ("Tanh (x)", "v8.2"),
        ("Elu (x)", "v8.6"),
        ("Transpose <perm = [0,2,3,1]> (x)", "v9.1"),
        ("MatMul (x, square)", "v9.1"),
        ("Concat <axis = 2> (x, x)", "v9.2"),
        ("Div (x, two)", "v10.1"),
        ("Conv <strides = [2,2], pads = [3,3,3,3]> (x, wide)", "v10.1"),
        ("Erf (x)", None),
    ],
)
def test_operators_reach_the_dsp_in_the_version_that_lists_them(node, first_version):
    case = network(f"[n] y = {node}", square=normal(6, 6), two=np.float32(2), wide=normal(2, 4, 7, 7))
    versions = ["v8.2", "v8.6", "v9.1", "v9.2", "v10.1", None]
    offloading = [version for version in versions[:-1] if cores(emulate(version, case))["n"] == "DSP"]
    assert offloading == versions[versions.index(first_version) : -1]


@pytest.mark.parametrize(
    ("body", "refusing"),
    [
        ("d = Div (x, root) e = Erf (d) a = Add (e, one) m = Mul (x, a) y = Mul (m, half)", "v9.1"),
        ("h = Mul (x, half) d = Div (x, root) e = Erf (d) a = Add (e, one) y = Mul (h, a)", "v9.1"),
        (
            "m = ReduceMean <axes = [-1]> (x) d = Sub (x, m) p = Mul (d, d) v = ReduceMean <axes = [-1]> (p) "
            "e = Add (v, half) s = Sqrt (e) n = Div (d, s) y = Mul (n, root)",
            "v9.1",
        ),
        ("r = Reshape (x, split) t = Transpose <perm = [0,2,1,3,4]> (r) y = Reshape (t, whole)", None),
    ],
)
def test_patterns_are_offloaded_whole(body, refusing):
    scalars = {"root": np.float32(2**0.5), "one": np.float32(1), "half": np.float32(0.5)}
    case = network(body, **scalars, split=[1, 2, 2, 6, 6], whole=[1, 4, 6, 6])
    name = f"v9.2:{SIMPLE},tensor_bits=16"
    assert set(cores(emulate(name, case)).values()) == {"DSP"}
    assert relative_error(name, case) < 2e-4
    if refusing:
        assert "ARM" in cores(emulate(f"{refusing}:tensor_bits=16", case)).values()


@pytest.mark.parametrize(
    ("options", "on_arm"),
    [
        ("denylist=Relu", ["middle"]),
        ("deny_list:layer_type=Conv", ["first", "last"]),
        ("deny_list:layer_name=last", ["last"]),
        ("allow_list:layer_name=first+last", ["middle"]),
        ("deny_list=Relu,max_num_subgraphs=1", ["middle", "last"]),
        ("max_num_subgraphs=0", ["first", "middle", "last"]),
    ],
)
def test_lists_and_the_subgraph_limit_move_nodes_to_arm_with_a_reason(options, on_arm):
    job = emulate(f"v8.6:{options}", two_convs())
    assert [label for label, (core, reason) in job.placement.items() if core == "ARM" and reason] == on_arm
    assert job.numerics["node_precisions"] == dict.fromkeys(on_arm, "float32")


def test_a_qlinear_operator_stays_on_arm_under_its_own_name():
    text = "g (uint8[1,4,6,6] x) => (uint8[1,4,6,6] y) { [conv] y = QLinearConv (x, s, z, w, s, z, s, z) }"
    model = model_from_text(text, s=np.float32(0.1), z=np.uint8(128), w=np.full((4, 4, 1, 1), 130, np.uint8))
    case = Case("q", model, ({"x": np.arange(144, dtype=np.uint8).reshape(1, 4, 6, 6)},))
    assert emulate("v9.2", case).placement == {"conv": ("ARM", "QLinearConv is not in the operator table")}
    assert cores(emulate("vsi-like", case)) == {"conv": "NPU"}


def test_an_allow_list_cannot_be_combined_with_a_deny_list():
    with pytest.raises(JobEnded, match="cannot be combined"):
        emulate("v8.6:allow_list:layer_name=first,deny_list=Relu", two_convs())


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("v8.2:deny_list:layer_name=a", "no option 'deny_list:layer_name'"),
        ("v8.6:ao:prequantized_model=1", "no option 'ao:prequantized_model'"),
        ("v8.6:quantization_scale_type=4", "quantization_scale_type cannot be '4'"),
    ],
)
def test_what_a_version_lacks_is_refused_by_name(name, message):
    with pytest.raises(UsageError, match=message):
        parse_toolchain(name)


@pytest.mark.parametrize(
    ("options", "note"),
    [
        ("weight_clipping=0", "weight_clipping is ignored unless accuracy_level=9"),
        ("tensor_bits=16,params_16bit_names_list=a", "ignored unless tensor_bits=8"),
        ("prequantized_model=1,calibration_frames=3", "calibration_frames is ignored with prequantized_model=1"),
        ("deny_list=Rellu", "Rellu, which ONNX has no operator for"),
        ("deny_list:layer_name=frist", "frist, which the model has no layer for"),
    ],
)
def test_an_option_without_effect_gets_a_warning(options, note):
    (found,) = emulate(f"v9.2:{options}", two_convs()).notes
    assert note in found


def test_a_newer_opset_is_a_note():
    assert emulate("v9.2", two_convs()).notes == []
    assert "opset 13" in emulate("v8.6", two_convs()).notes[0]


def test_the_options_that_tis_examples_pass_are_taken_from_a_file(tmp_path):
    (tmp_path / "options.yaml").write_text(
        "tidl_tools_path: /opt/tidl\nartifacts_folder: out\nplatform: J7\nversion: '7.2'\ntensor_bits: 16\n"
        "debug_level: 0\nmax_num_subgraphs: 16\ndeny_list: ''\n'deny_list:layer_type': 'Relu, Add'\n"
        "accuracy_level: 1\nti_internal_nc_flag: 1601\n'advanced_options:mixed_precision_factor': -1\n"
        "'advanced_options:add_data_convert_ops': 3\n'advanced_options:output_feature_16bit_names_list': ''\n"
    )
    job = emulate(f"v9.1:options_file={tmp_path / 'options.yaml'}", two_convs())
    assert (job.numerics["precision"], job.facts) == ("int16", ["ARM node feeds a DSP subgraph"])


def test_16_bit_lists_widen_the_layers_that_they_name():
    case = two_convs()
    job = emulate(f"v8.6:{SIMPLE},output_feature_16bit_names_list=b", case)
    assert job.numerics["node_precisions"] == {"first": "int16", "middle": "int16"}
    lists = ("params_16bit_names_list=", "params_16bit_names_list=a+y", "output_feature_16bit_names_list=a+y")
    narrow, weights, both = (relative_error(f"v8.6:{SIMPLE},{option}", case) for option in lists)
    assert both * 50 < weights < narrow


def test_a_16_bit_concat_widens_its_inputs():
    case = network("[s] a = Sigmoid (x) [t] b = Tanh (x) [c] y = Concat <axis = 1> (a, b)")
    assert emulate("v8.6:output_feature_16bit_names_list=y", case).numerics["node_precisions"] == dict.fromkeys(
        "stc", "int16"
    )


@pytest.mark.parametrize(("factor", "widened"), [(1.05, []), (1.2, ["last"]), (2, ["first", "middle", "last"])])
def test_the_latency_factor_bounds_what_is_widened(factor, widened):
    assert list(emulate(f"v8.6:mixed_precision_factor={factor}", two_convs()).numerics["node_precisions"]) == widened


def test_channel_wise_scales_are_within_256_times_of_each_other():
    weights = normal(4, 1, 3, 3) * np.float32([1, 0.01, 1, 0.01])[:, None, None, None]
    case = network("y = Conv <group = 4> (x, w)", w=weights)
    name = "v8.6:accuracy_level=9,activation_clipping=0,bias_calibration=0,channel_wise_quantization="
    shared, separate = (flat(emulate(f"{name}{value}", case).outputs) for value in (0, 1))
    assert not np.array_equal(shared, separate)
    grids = TidlScheme(channel_wise=True).weight_grids(np.array([[1.0], [0.01], [1e-6]]), 8, depthwise=True)
    assert (grids.step * 128).tolist() == [1.0, 0.01, 1 / 256]


@pytest.mark.parametrize(("passes", "removed"), [(5, 0.23), (50, 0.92)])
def test_bias_calibration_removes_its_share_of_an_offset(passes, removed):
    """All but one of the weights round to zero, and the input is near one, so the output is too low by a constant."""
    model = model_from_text(
        "g (float[1,64,8,8] x) => (float[1,1,8,8] y) { y = Conv (x, w) }",
        w=np.float32([1] + [0.0035] * 63).reshape(1, 64, 1, 1),
    )
    case = Case("offset", model, ({"x": 1 + normal(1, 64, 8, 8, scale=0.1)},))

    def offset(count):
        job = emulate(f"v8.6:calibration_iterations={count}", case)
        return np.mean(flat(on_onnxruntime(case)) - flat(job.outputs))

    assert 1 - offset(passes) / offset(0) == pytest.approx(removed, abs=0.02)


def test_only_the_first_frames_calibrate():
    model = model_from_text("g (float[1,4] x) => (float[1,4] y) { y = Relu (x) }")
    case = Case("frames", model, tuple({"x": np.full((1, 4), value, np.float32)} for value in (1, 1, 5)))
    peaks = [flat(emulate(f"v8.6:{SIMPLE},calibration_frames={count}", case).outputs).max() for count in (2, 3)]
    assert peaks == pytest.approx([1, 5])


def test_a_large_bias_coarsens_the_weights_and_does_not_saturate():
    case = network("y = Conv (x, w, b)", w=normal(4, 4, 1, 1, scale=0.01), b=np.float32([50, -50, 20, 0]))
    assert relative_error(f"v8.6:{SIMPLE}", case) < 0.01


def test_qdq_scales_are_imported_only_when_asked_for():
    case = load_case("t5-uint8")
    imported = emulate("v9.2:prequantized_model=1", case)
    assert list(cores(imported).values()).count("ARM") == 1
    assert np.abs(flat(imported.outputs) - flat(on_onnxruntime(case))).max() < 0.0121
    assert "ARM node feeds a DSP subgraph" in emulate("v9.2", case).facts
