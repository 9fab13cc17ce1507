"""The driver that runs twins in a worker. Its reply has one row for each output of the model: that output's noise."""

import json
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
import onnxruntime

from sdkdiff._cases.case import Encoding
from sdkdiff._core.numerics import Numerics, numerics_from_data
from sdkdiff._verdict.noise import MARGIN, Noise
from sdkdiff._verdict.operators import CHOOSING, can_jump
from sdkdiff._verdict.statistics import Target
from sdkdiff._verdict.twins.family import Family
from sdkdiff._verdict.twins.network import Network, RunFailed
from sdkdiff._verdict.twins.schemes import Scheme, scheme_of
from sdkdiff._verdict.twins.survey import Survey
from sdkdiff._worker.job import Job

_ASYMMETRIC = Scheme(symmetric=False)
_AMPLIFICATION = 2.0
_FIRST_TWINS = 8
_ALL_TWINS = 32
_AMPLIFIED_TWINS = 24


def version(settings: dict[str, Any]) -> str:
    return str(onnxruntime.__version__)


def run(job: Job) -> list[dict[str, Any]]:
    numerics = numerics_from_data(json.loads(job.options["numerics"]), Numerics())
    encodings = {name: Encoding(**fields) for name, fields in job.encodings.items()}
    with np.errstate(all="ignore"):
        network = Network(onnx.ModelProto.FromString(job.model_bytes()))
        survey = Survey(network, job.inputs)
        family = Family(network, survey, job.calibration, numerics, encodings)
        targets = {name: Target([sample[name] for sample in survey.outputs]) for name in network.outputs}
        noises = _blank_noises(network, family, targets)
        for twin in range(_ALL_TWINS if job.options["thorough"] else _FIRST_TWINS):
            _observe(family, scheme_of(twin), job, targets, noises)
        # A margin on the error does nothing for a step function, so there the margin goes on the noise that meets it.
        jumping = {name: noise for name, noise in noises.items() if noise.jumps and family.quantised}
        for twin in range(_AMPLIFIED_TWINS if jumping and job.options["thorough"] else 0):
            scheme = replace(scheme_of(twin), stretch=scheme_of(twin).stretch * _AMPLIFICATION)
            _observe(family, scheme, job, targets, jumping, 1 / MARGIN)
    return [noises[name].to_arrays() for name in job.output_names]


def _observe(
    family: Family, scheme: Scheme, job: Job, targets: dict[str, Target], noises: dict[str, Noise], weight: float = 1.0
) -> None:
    try:
        outputs = family.run(scheme, job.inputs)
    except RunFailed:
        if any(noise.jumps for noise in noises.values()):
            return  # Rounding put an index out of range, or changed a count, which no usable toolchain would do.
        raise
    for name, noise in noises.items():
        noise.observe(targets[name], [sample[name] for sample in outputs], weight)
        noise.coarsest_step = max(noise.coarsest_step, family.step(name, scheme) * weight)


def _blank_noises(network: Network, family: Family, targets: dict[str, Target]) -> dict[str, Noise]:
    jumping: set[str] = set()
    chosen: set[str] = set()
    for node, names in zip(network.index.nodes, network.index.reads, strict=True):
        if (can_jump(node) and not network.signal.isdisjoint(names)) or not jumping.isdisjoint(names):
            jumping.update(node.output)
        if (node.op_type in CHOOSING and can_jump(node)) or not chosen.isdisjoint(names):
            chosen.update(node.output)
    return {
        name: Noise(
            worst={},
            spread=np.zeros(target.values.size, np.float32),
            not_finite=np.flatnonzero(~np.isfinite(target.values) if target.is_float else []),
            step=family.step(name, _ASYMMETRIC),
            quantised=family.quantised,
            labels=target.arrays[0].dtype.kind in "bOUS" or (name in chosen and not target.is_float),
            jumps=name in jumping,
        )
        for name, target in targets.items()
    }
