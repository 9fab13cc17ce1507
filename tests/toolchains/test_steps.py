"""Users' drivers: those with steps, and those with one `run(job)`."""

import sys

import numpy as np
import onnx
import pytest

from sdkdiff._cases.case import Case
from sdkdiff._core.errors import SetupError
from sdkdiff._core.status import Status
from sdkdiff._toolchains.held import HeldFailed
from sdkdiff._toolchains.toolchain import parse_toolchain
from tests.helpers import check, model_from_text, normal
from tests.toolchains.samples import conv_case, logged, relu_case

ALL_OF_JOB = """
    import json, os, sys
    import onnx

    def run(job):
        os.mkdir(os.path.join(job.folder, "work"))
        print("saw", json.dumps({
            "models": [job.model == job.model_bytes(), open(job.model_file(), "rb").read() == job.model],
            "names": [node.name for node in onnx.load_from_string(job.model).graph.node],
            "graph": [[node["label"] for node in job.nodes], job.is_quantised, job.declared_outputs()],
            "case": [job.form, job.input_names, job.output_names, job.encodings, len(job.calibration)],
            "options": [job.options["mode"], job.vendor_options["MODE"], job.pinned, job.settings, job.words("mode")],
            "programs": [job.call(["true"]), job.capture(["echo", "hello"])],
        }))
        job.stage("run")
        job.placement = {"conv": ("NPU", "")}
        job.notes.append("a note")
        job.facts.append("a fact")
        return [{"y": sample["x"]} for sample in job.inputs]
"""


def test_a_driver_with_run_has_all_of_its_job(run, own_sdk):
    name = own_sdk(ALL_OF_JOB, '[options.mode]\nvendor = "MODE"\n[settings]\nchip = 1')
    outcome = run(f"{name}:mode=a b", case := conv_case(tflite=b"flat"))
    assert outcome.failure is None
    assert logged(outcome, "saw") == {
        "models": [True, True],
        "names": ["conv", "relu", ""],
        "graph": [["conv", "relu", "y"], False, {"y": {"dtype": "float32", "shape": [1, 4, 6, 5]}}],
        "case": ["onnx", ["x"], ["y"], {}, len(case.inputs)],
        "options": ["a b", "a b", ["mode"], {"chip": 1}, ["a", "b"]],
        "programs": [0, [0, "hello\n"]],
    }
    assert (outcome.notes, outcome.facts, outcome.placement["conv"].core) == (("a note",), ("a fact",), "NPU")
    np.testing.assert_array_equal(outcome.outputs[0]["y"], case.inputs[0]["x"])


def test_a_step_that_run_would_hide_is_refused(run, own_sdk):
    with pytest.raises(SetupError, match=r"has run\(job\), so its compile would never be called. Rename that"):
        run(own_sdk("def run(job): return job.inputs\ndef compile(job): pass"), relu_case())


@pytest.mark.parametrize(("tflite", "form"), [(b"flat", "tflite"), (None, "static-onnx")])
def test_a_driver_gets_the_first_of_its_forms_that_the_case_has(run, own_sdk, tflite, form):
    name = own_sdk(
        "def run(job): print('form', f'\"{job.form}\"'); return job.inputs", 'form = ["tflite", "static-onnx"]'
    )
    assert logged(run(name, conv_case(tflite=tflite)), "form") == form


def test_a_profile_that_names_a_built_in_driver_has_its_form(tmp_path):
    (tmp_path / "sdk.toml").write_text('driver = "qnn"')
    assert parse_toolchain(str(tmp_path / "sdk.toml")).profile.forms == ("qdq",)


def test_a_profile_with_its_own_driver_does_not_inherit_a_form(run, own_sdk):
    driver = "def run(job): print('model', len(job.model)); return job.inputs"
    name = own_sdk(driver, 'extends = "litert"\nname = "mine"\n') + f":python={sys.executable}"
    assert logged(run(name, case := relu_case()), "model") == len(case.model.to_bytes())


@pytest.mark.parametrize(
    ("form", "batch", "inner_shapes", "quantised"),
    [("onnx", 0, False, False), ("static-onnx", 2, False, False), ("shaped-onnx", 2, True, False), ("qdq", 2, 1, True)],
)
def test_the_model_comes_in_the_declared_form(runner, own_sdk, form, batch, inner_shapes, quantised):
    driver = """
        import shutil
        def compile(job):
            shutil.copy(job.model_file(), job.artefact_folder)
            return job.artefact_folder
    """
    name = own_sdk(driver, f'form = "{form}"\ncompile_only = true\nnumerics.precision = "int8"')
    model = model_from_text("g (float[N,3] x) => (float[N,3] y) { s = Sigmoid(x) y = Tanh(s) }")
    files = runner.compile(parse_toolchain(name), Case("toy", model, ({"x": normal(2, 3)},))).files
    graph = onnx.load_from_string(files["model.onnx"]).graph
    assert graph.input[0].type.tensor_type.shape.dim[0].dim_value == batch
    assert (bool(graph.value_info), len(graph.node) > 2) == (inner_shapes, quantised)


REUSING = """
    import numpy as np
    def load(job, artefact):
        buffer = np.zeros((2, 3), np.float32)
        job.on_exit(lambda: print("released", 1))
        job.override_option("level", 2, "the chip has no other")
        return lambda sample: {"y": np.maximum(sample["x"], 0, out=buffer)}
"""


def test_the_worker_runs_each_sample_and_keeps_each_result(run, own_sdk):
    case = relu_case()
    outcome = run(own_sdk(REUSING, '[options.level]\ntype = "int"') + ":level=3", case)
    np.testing.assert_array_equal([row["y"] for row in outcome.outputs], [np.maximum(s["x"], 0) for s in case.inputs])
    assert outcome.notes == ("it ran with level=2, not 3: the chip has no other",)
    assert logged(outcome, "released")


@pytest.mark.parametrize(
    ("driver", "status", "stage"),
    [
        ("def compile(job): job.refuse('no')\ndef load(job, artefact): pass", Status.UNSUPPORTED, "compile"),
        ("def load(job, artefact): return lambda sample: 1 / 0", Status.ERROR, "run"),
        ("def load(job, artefact): pass", Status.BROKEN, "compile"),
        ("def run_batch(job, artefact): raise OSError(113, 'No route to host')", Status.BROKEN, "run"),
        ("def run(job): raise ConnectionRefusedError('the licence server')", Status.BROKEN, "load"),
        ("def run(job): print('cc: No space left on device'); job.fail('cc failed')", Status.BROKEN, "load"),
        ("def run(job): job.numerics['precision'] = 'int7'; return job.inputs", Status.BROKEN, "run"),
    ],
)
def test_a_failure_has_its_stage_and_an_outage_is_not_lasting(run, own_sdk, driver, status, stage):
    failure = run(own_sdk(driver), relu_case()).failure
    assert (failure.status, failure.stage, failure.transient) == (status, stage, status is Status.BROKEN)


def test_a_tool_that_is_killed_from_outside_is_not_a_lasting_crash(run, own_sdk):
    name = own_sdk("def run(job): job.call(['sh', '-c', 'kill -%s $$' % job.options['signal']])", "options.signal = {}")
    failures = [run(f"{name}:signal={signal}", relu_case()).failure for signal in ("KILL", "SEGV")]
    assert [(each.status, each.transient) for each in failures] == [(Status.CRASH, True), (Status.CRASH, False)]


def test_a_compiler_that_runs_nothing_gives_estimates_and_must_say_so(runner, own_sdk):
    driver = "def compile(job): job.estimates['cycles'] = 5316; job.passes.append('fuse')"
    outcome = runner.run(parse_toolchain(own_sdk(driver, "compile_only = true")), relu_case())
    assert (outcome.failure, outcome.outputs, outcome.compile_only) == (None, (), True)
    assert (outcome.estimates, outcome.passes) == ({"cycles": 5316}, ("fuse",))
    with pytest.raises(SetupError, match="needs compile_only = true"):
        runner.prepare(parse_toolchain(own_sdk(driver) + ":memory_mb=999"))


COUNTING = """
    import os
    jobs = []
    def run(job):
        os.mkdir(os.path.join(job.folder, "work"))
        jobs.append(job)
        return [{"y": len(jobs)}]
"""


def test_sessions_share_a_process_that_no_other_job_uses(runner, own_sdk):
    toolchain, case = parse_toolchain(own_sdk(COUNTING)), relu_case()

    def count(**how):
        return int(runner.run(toolchain, case, **how).outputs[0]["y"])

    assert [count(), count(), count(fresh=True), count(), count()] == [1, 2, 1, 1, 2]
    assert [int(outcome.outputs[0]["y"]) for outcome in runner.sessions(toolchain, case, 3)] == [1, 2, 3]
    assert count() == 1
    runner.retire(toolchain)
    assert count() == 1


def test_a_held_model_stays_loaded_and_a_failed_call_is_data(runner, own_sdk):
    toolchain = parse_toolchain(own_sdk(COUNTING))
    with runner.hold(toolchain, relu_case()) as held:
        assert held.outcome.outputs[0]["y"] == 1
        assert held.call("steps.steps_of") == ["load"]  # Called on the loaded model, which has that method.
        with pytest.raises(HeldFailed, match="no attribute 'absent'"):
            held.call("steps.absent")
    assert runner.run(toolchain, relu_case()).outputs[0]["y"] == 1


def test_a_race_that_strikes_one_inference_in_fifty_is_found(checker, own_sdk):
    driver = """

        from sdkdiff_worker.drivers.onnxruntime import compile, load as load_session
        def load(job, artefact):
            infer, calls = load_session(job, artefact), iter(range(1, 10**6))
            return lambda sample: {name: y * (2 if next(calls) % 50 == 0 else 1) for name, y in infer(sample).items()}
    """
    name = own_sdk(driver, 'extends = "onnxruntime"') + f":python={sys.executable}"
    statuses = [check(checker, parse_toolchain(name + more), relu_case()).status for more in ("", ",threads=2")]
    assert statuses == [Status.PASS, Status.MISMATCH]


def test_threads_reach_onnxruntime(run, own_sdk):
    driver = """

        from sdkdiff_worker.drivers.onnxruntime import compile, load as load_session
        def load(job, artefact):
            print("threads", job.compiled.get_session_options().intra_op_num_threads)
            return load_session(job, artefact)
    """
    name = own_sdk(driver, 'extends = "onnxruntime"') + f":python={sys.executable}"
    assert [logged(run(name + more, relu_case()), "threads") for more in ("", ",threads=2")] == [1, 2]
