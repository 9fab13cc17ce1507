"""OpenVINO's own defaults, and mistakes in its set-up."""

import numpy as np
import pytest

from sdkdiff._check.observation import observe
from sdkdiff._core.numerics import Precision
from sdkdiff._core.status import Status
from sdkdiff._toolchains.toolchain import parse_toolchain
from tests.helpers import case_of, check, model_from_text, normal
from tests.toolchains.samples import conv_case

NEWEST = "openvino@2026.5.1"
WITH_BFLOAT16 = """
    from sdkdiff_worker.drivers import openvino as driver
    from sdkdiff_worker.drivers.openvino import compile, load

    core, types, HINT = driver.openvino.Core, driver.openvino.Type, "INFERENCE_PRECISION_HINT"
    compile_model = core.compile_model

    def reporting_bfloat16_unless_told(self, model, device, properties):
        compiled = compile_model(self, model, device, properties)
        real = compiled.get_property

        def get_property(name):
            value = real(name)
            if name == "DEVICE_PROPERTIES":
                return {device: dict(each, **{HINT: types.bf16}) for device, each in value.items()}
            return types.bf16 if name == HINT else value

        if HINT not in properties:
            compiled.get_property = get_property
        return compiled

    core.compile_model = reporting_bfloat16_unless_told
"""


@pytest.mark.parametrize("device", ["CPU", "AUTO"])
def test_it_chooses_its_own_precision_and_is_judged_at_that(run, own_sdk, device):
    """The processor is played by a stand-in, since few have bfloat16."""
    name = own_sdk(WITH_BFLOAT16, f'extends = "{NEWEST}"') + f":device={device}"
    own, asked = run(name, conv_case()), run(f"{name},precision=float32", conv_case())
    assert (own.numerics.precision, own.facts) == (Precision.BFLOAT16, ("it computes in bfloat16",))
    assert "it ran with precision=bfloat16" in own.notes[0]
    assert (asked.numerics.precision, asked.notes) == (Precision.FLOAT32, ())


@pytest.mark.parametrize("name", ["openvino@2023.0.2", NEWEST])
def test_auto_is_a_device_and_takes_properties(checker, name):
    toolchain = parse_toolchain(f"{name}:device=AUTO,precision=float32,properties=PERFORMANCE_HINT=LATENCY")
    assert check(checker, toolchain, conv_case()).status is Status.PASS


@pytest.mark.parametrize("name", ["openvino@2023.0.2", NEWEST])
@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("properties=NO_SUCH=1", "NO_SUCH"),
        ("properties=PERFORMANCE_HINT=quick", "PERFORMANCE_HINT"),
        ("device=AUTO,properties=NO_SUCH=1", "NO_SUCH"),
        ("device=HETERO:ABACUS", "compiles nothing with this device"),
        ("device=ABACUS", "finds no device 'ABACUS'"),
        ("device=AUTO,threads=2", "threads= is for device=CPU"),
    ],
)
def test_a_mistake_in_the_set_up_is_not_held_against_it(run, name, options, words):
    failure = run(f"{name}:{options}", conv_case()).failure
    assert (failure.status, words in failure.message) == (Status.BROKEN, True), failure.message


def test_a_saved_ir_has_float16_weights_as_save_model_writes_it(checker, run):
    name = f"{NEWEST}:precision=float32"
    saved = check(checker, parse_toolchain(f"{name},compiled_by=2026.5.1"), conv_case())
    assert (saved.status, saved.outcome.numerics.precision) == (Status.PASS, Precision.FLOAT16)
    direct, compressed, whole = (
        run(name + more, conv_case())
        for more in ("", ",compress_to_fp16=1", ",compiled_by=2026.5.1,compress_to_fp16=0")
    )
    assert saved.outcome.outputs_digest == compressed.outputs_digest != direct.outputs_digest
    assert whole.numerics.precision is Precision.FLOAT32
    np.testing.assert_array_equal(whole.outputs[0]["y"], direct.outputs[0]["y"])


@pytest.mark.parametrize(("step", "change"), [(3e-4, "drifted"), (3e-5, "regressed")], ids=["in range", "clipped"])
def test_leaving_out_16_bit_rounding_is_no_fault_but_leaving_out_its_clipping_is(checker, step, change):
    graph = """g (float[4,64] x) => (float[4,64] y) {
        t = Neg (x)  q = QuantizeLinear (t, s, z)  d = DequantizeLinear (q, s, z)
        m = MatMul (d, w)  r = QuantizeLinear (m, s, z)  y = DequantizeLinear (r, s, z)
    }"""
    model = model_from_text(graph, opset=21, w=normal(64, 64, scale=0.1), s=np.float32(step), z=np.int16(0))
    sides = [parse_toolchain(f"{name}:precision=float32") for name in ("openvino@2025.4.1", NEWEST)]
    assert observe(checker, *sides, case_of(model)).change == change
