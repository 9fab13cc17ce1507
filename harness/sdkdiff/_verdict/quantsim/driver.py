"""The driver that runs simulations in a worker. Its reply has one row for each output asked for: its noise."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
import onnxruntime

from sdkdiff._cases.case import Encoding
from sdkdiff._core.numerics import Numerics, numerics_from_data
from sdkdiff._core.outcome import Sample
from sdkdiff._verdict.noise import MARGIN, Effort, Noise
from sdkdiff._verdict.quantsim.calibration import FloatPass
from sdkdiff._verdict.quantsim.lineage import Lineage, lineages
from sdkdiff._verdict.quantsim.network import Network, RunFailed
from sdkdiff._verdict.quantsim.schemes import COMMON_SCHEMES, Scheme, scheme_of
from sdkdiff._verdict.quantsim.simulator import Simulator
from sdkdiff._verdict.statistics import Target, per_value
from sdkdiff._worker.job import Job
from sdkdiff._worker.values import to_arrays

_ASYMMETRIC = Scheme(symmetric=False)
_SIMULATIONS = {Effort.QUICK: 2, Effort.USUAL: len(COMMON_SCHEMES), Effort.THOROUGH: 4 * len(COMMON_SCHEMES)}
"""An output of a few values needs the most to meet its worst."""
_AMPLIFIED = 3 * len(COMMON_SCHEMES)
"""More for an output behind a step function. A margin on the error does nothing there, so it goes on the noise."""
_AMPLIFICATION = 2.0
"""The least above MARGIN that keeps a power-of-two scale one."""
_AMPLIFIED_WEIGHT = 1.1 / MARGIN
"""Their errors get no margin again, but for a tenth: the jump that they show is itself rounded."""


def version(settings: dict[str, Any]) -> str:
    return str(onnxruntime.__version__)


def run(job: Job) -> list[dict[str, Any]]:
    numerics = numerics_from_data(json.loads(job.options["numerics"]), Numerics())
    encodings = {name: Encoding(**fields) for name, fields in job.encodings.items()}
    inputs = list(map(to_arrays, job.inputs))
    calibration = inputs if job.calibration is job.inputs else list(map(to_arrays, job.calibration))
    with np.errstate(all="ignore"):
        network = Network(onnx.ModelProto.FromString(job.model_bytes()), json.loads(job.options["outputs"]))
        seen = FloatPass(network, inputs, calibration, numerics)
        simulator = Simulator(network, seen, numerics, encodings)
        ordinary = job.options["ordinary"]
        targets = {name: Target([sample[name] for sample in seen.outputs], ordinary) for name in network.outputs}
        noises = {
            name: _no_noise(targets[name], lineage, simulator.scale(name, _ASYMMETRIC))
            for name, lineage in lineages(network, seen, numerics).items()
        }
        effort = Effort(job.options["effort"])
        for number in range(_SIMULATIONS[effort]):
            _observe(simulator, scheme_of(number), inputs, targets, noises)
        tipping = {name: noise for name, noise in noises.items() if noise.discontinuous and noise.quantised}
        for number in range(_AMPLIFIED if tipping and effort is Effort.THOROUGH else 0):
            scheme = replace(scheme_of(number), stretch=scheme_of(number).stretch * _AMPLIFICATION)
            _observe(simulator, scheme, inputs, targets, tipping, _AMPLIFIED_WEIGHT)
    return [noises[name].to_arrays() for name in network.outputs]


def _observe(
    simulator: Simulator,
    scheme: Scheme,
    inputs: Sequence[Sample],
    targets: dict[str, Target],
    noises: dict[str, Noise],
    weight: float = 1.0,
) -> None:
    try:
        outputs = simulator.run(scheme, inputs)
    except RunFailed:
        if any(noise.discontinuous for noise in noises.values()):
            return  # Rounding put an index out of range, or changed a count, which no usable toolchain would do.
        raise
    for name, noise in noises.items():
        noise.observe(targets[name], [sample[name] for sample in outputs], weight)
        noise.coarsest_step = max(noise.coarsest_step, simulator.scale(name, scheme) * weight)


def _no_noise(target: Target, lineage: Lineage, step: float) -> Noise:
    not_finite = np.flatnonzero(~per_value(np.isfinite, np.bool_, target.arrays) if target.is_float else [])
    spread = np.zeros(target.size, np.float32)
    return Noise({}, spread, not_finite=not_finite, step=step, **lineage.traits(target.arrays[0]))
