"""Gathering what the HTML report draws for a failure, while the case and the toolchain are still at hand."""

import dataclasses
import logging
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sdkdiff._cases.case import Case, CaseRef
from sdkdiff._check.agreement import furthest_apart
from sdkdiff._check.checker import Checker
from sdkdiff._core.digest import code_digest, digest
from sdkdiff._core.errors import OUR_BUG, UsageError
from sdkdiff._core.outcome import Array, Outcome
from sdkdiff._core.status import Worse
from sdkdiff._diagnose.layers import layer_errors
from sdkdiff._diagnose.patterns import describe_error
from sdkdiff._runs.kept import read_outcome
from sdkdiff._runs.plan import Plan
from sdkdiff._runs.records import Detail, RunRecord
from sdkdiff._runs.steps import Step
from sdkdiff._toolchains.toolchain import Toolchain
from sdkdiff._verdict.parts import find_parts
from sdkdiff._verdict.statistics import distance

_LOG = logging.getLogger(__name__)
_LOG_CHARACTERS = 4000
_VALUES_SHOWN = 96
_MOST_CHANNELS = 128
_MOST_PIXELS = 48
_MOST_LAYERS = 400


@dataclass(frozen=True)
class DetailWork:
    position: int
    ref: CaseRef
    run: RunRecord
    outcome: Outcome
    to_trace: tuple[tuple[Toolchain, str], ...]
    """The toolchains whose layers are to be drawn, B last, each with the cache key of its run."""

    @classmethod
    def of(cls, step: Step, ref: CaseRef, folder: Path, plan: Plan | None) -> "DetailWork":
        """Without a plan, no toolchain is run again."""
        kept = step.run.outcome_file  # None is kept for a run that only got dearer.
        outcome = read_outcome(folder / kept) if kept else Outcome()
        sides = [(plan.swept(run.variant, run.side), run.cache_key) for run in step.sides] if plan else []
        usable = all(toolchain.profile.takes_any_model for toolchain, _ in sides) and _needs_tracing(step)
        return cls(step.case.position, ref, step.run, outcome, tuple(sides) if usable else ())

    def __call__(self, checker: Checker) -> tuple[int, Detail]:
        detail = Detail(self.run.variant, self.run.side, log=self.outcome.log[-_LOG_CHARACTERS:])
        # A picture is not worth failing a finished run for, so whatever cannot be had is left out.
        try:
            case = self.ref.load()
            detail = self._with_values(detail, checker, case)
            if self.to_trace:
                few = furthest_apart(checker.reference.outputs(case), self.outcome.outputs)
                *before, after = (_by_layer(checker, case, few, *side) for side in self.to_trace)
                detail = dataclasses.replace(detail, by_layer=after, by_layer_before=before[0] if before else ())
        except UsageError:
            pass
        except Exception:
            _LOG.exception("The pictures of %s are missing; %s.", self.ref.name, OUR_BUG)
        return self.position, detail

    def _with_values(self, detail: Detail, checker: Checker, case: Case) -> Detail:
        verdict, right = self.run.verdict, checker.reference.outputs(case)
        lost = {part: it.output for part, it in verdict.lost.items() if it.output and verdict.status.passing}
        name = next(iter(lost.values()), verdict.output or case.model.output_names[0])
        # The ordinary noise of boxes is larger than the whole of the scores that are lost beside them.
        parts = [it for it in find_parts(case, right, checker.reference)[name] if it.name in lost] if lost else []
        masks = [np.any(each, axis=0) for each in zip(*(part.masks for part in parts), strict=True)]
        samples = [
            (got[name].reshape(want[name].shape), want[name], masks[number] if masks else True)
            for number, (got, want) in enumerate(zip(self.outcome.outputs, right, strict=False))
            if name in got and name in want and 0 < got[name].size == want[name].size
            if got[name].dtype.kind not in "OUS" and want[name].dtype.kind not in "OUS"
        ]
        if not samples:
            return detail
        actual, expected, matters = max(samples, key=lambda sample: _absolute_error(*sample).max())
        error = _absolute_error(actual, expected, matters)
        start = max(0, min(int(error.argmax()) - _VALUES_SHOWN // 2, error.size - _VALUES_SHOWN))
        planes = _as_planes(error)
        return dataclasses.replace(
            detail,
            pattern="" if masks else describe_error(actual, expected),
            shape=expected.shape,
            start=start,
            expected=_rounded(expected.ravel()[start : start + _VALUES_SHOWN]),
            actual=_rounded(actual.ravel()[start : start + _VALUES_SHOWN]),
            by_channel=_rounded(_pooled(planes.max(axis=(1, 2)), _MOST_CHANNELS)),
            channels=len(planes),
            by_position=tuple(map(_rounded, _pooled(_pooled(planes.max(axis=0).T, _MOST_PIXELS).T, _MOST_PIXELS))),
        )


def _needs_tracing(step: Step) -> bool:
    """B's values are wrong, and the layer-wise comparison has not already measured each layer."""
    worse_values = any(fault.kind is Worse.VALUES for fault in step.run.faults) and step.run.verdict.metrics
    measured = all(run.layers and run.layers.subgraphs for run in step.sides)
    return bool(worse_values) and not measured and len(step.case.operators) > 1


def _by_layer(
    checker: Checker, case: Case, samples: tuple[int, ...], toolchain: Toolchain, run_key: str
) -> tuple[tuple[str, float], ...]:
    key = run_key and digest("layers", run_key, samples, code_digest("_diagnose", "_verdict"))
    layers = checker.cache.get(key) if key else None
    if layers is None:
        case = case.with_samples(samples) if 0 < len(samples) < len(case.inputs) else case
        layers = [(layer.node, layer.accumulated) for layer in layer_errors(checker, toolchain, case)]
        if key:
            checker.cache.put(key, layers)
    return tuple((node, error) for node, error in layers[:: math.ceil(len(layers) / _MOST_LAYERS) or 1])


def _absolute_error(actual: Array, expected: Array, matters: Array | bool) -> Array:
    return np.where(matters, distance(actual.astype(np.float64), expected.astype(np.float64)), 0.0)


def _as_planes(error: Array) -> Array:
    """The worst over the batch, as channels by rows by columns. ONNX puts channels on axis 1."""
    if error.ndim < 2:
        return error.reshape(-1, 1, 1)
    planes: Array = error.max(axis=0)
    return planes.reshape(len(planes), -1, planes.shape[-1] if error.ndim > 2 else 1)


def _pooled(values: Array, most: int) -> Array:
    """At most `most` entries along the first axis, each the largest of those that it stands for."""
    pooled: Array = np.maximum.reduceat(values, np.arange(0, len(values), math.ceil(len(values) / most)))
    return pooled


def _rounded(values: Array) -> tuple[float, ...]:
    return tuple(float(f"{value:.5g}") for value in values.astype(np.float64))
