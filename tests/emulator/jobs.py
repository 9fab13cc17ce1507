"""Running the emulator in the test's own process, where its exceptions keep their tracebacks."""

import numpy as np
import onnxruntime

from sdkdiff._emulator import driver
from sdkdiff._toolchains.forms import request_for
from sdkdiff._toolchains.quantiser import Quantiser
from sdkdiff._toolchains.toolchain import parse_toolchain
from sdkdiff._worker.job import Job
from sdkdiff._worker.steps import Loaded


def job_for(name, case):
    toolchain = parse_toolchain(name)
    request = {
        **request_for(toolchain, case, Quantiser(None), None, by_path=True),
        "settings": toolchain.profile.settings,
    }
    return Job(request, "", lambda stage: None)


def emulate(name, case):
    """The finished job, with its outputs as `outputs`."""
    job = job_for(name, case)
    job.outputs = Loaded(driver, job).run_all()
    return job


def cores(job):
    return {label: core for label, (core, _) in job.placement.items()}


def on_onnxruntime(case, level=onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = level
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(case.model.to_bytes(), options, providers=["CPUExecutionProvider"])
    return [dict(zip(case.model.output_names, session.run(None, dict(sample)), strict=True)) for sample in case.inputs]


def flat(outputs):
    return np.concatenate([np.ravel(values).astype(np.float64) for sample in outputs for values in sample.values()])


def relative_error(name, case):
    """RMS error against float, as a share of the output's RMS."""
    expected = flat(on_onnxruntime(case))
    return np.linalg.norm(flat(emulate(name, case).outputs) - expected) / np.linalg.norm(expected)
