"""Gathering what the HTML report draws for a failure, while the case and the toolchain are still at hand."""

import dataclasses
import logging
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sdkdiff._cases.case import Case, CaseRef
from sdkdiff._check.checker import Checker
from sdkdiff._core.digest import code_digest, digest
from sdkdiff._core.errors import OUR_BUG, UsageError
from sdkdiff._core.outcome import Array, Outcome
from sdkdiff._core.status import Status
from sdkdiff._diagnose.layers import layer_errors
from sdkdiff._diagnose.patterns import describe_error
from sdkdiff._graph.index import GraphIndex
from sdkdiff._runs.kept import read_outcome
from sdkdiff._runs.records import Detail, GraphNode, RunRecord
from sdkdiff._runs.run import Step
from sdkdiff._toolchains.toolchain import Toolchain

_LOG = logging.getLogger(__name__)
_LOG_CHARACTERS = 4000
_VALUES_SHOWN = 96
_MOST_CHANNELS = 128
_MOST_PIXELS = 48
_MOST_LAYERS = 400
_MOST_NODES = 60


@dataclass(frozen=True)
class DetailWork:
    position: int
    ref: CaseRef
    run: RunRecord
    outcome: Outcome
    toolchain: Toolchain | None
    """None if it cannot be run again."""

    @classmethod
    def of(cls, step: Step, ref: CaseRef, folder: Path, toolchain: Toolchain | None) -> "DetailWork":
        kept = step.run.outcome_file  # None is kept for a run that only got dearer.
        return cls(step.case.position, ref, step.run, read_outcome(folder / kept) if kept else Outcome(), toolchain)

    def __call__(self, checker: Checker) -> tuple[int, Detail]:
        detail = Detail(self.run.variant, self.run.side, log=self.outcome.log[-_LOG_CHARACTERS:])
        # A picture is not worth failing a finished run for, so whatever cannot be had is left out.
        try:
            case = self.ref.load()
            detail = _with_graph(detail, case.model.index)
            detail = self._with_values(detail, checker, case)
            if self.toolchain and self.run.status is Status.MISMATCH and len(case.model.index.live_nodes) > 1:
                detail = dataclasses.replace(detail, by_layer=self._by_layer(checker, self.toolchain, case))
        except UsageError:
            pass
        except Exception:
            _LOG.exception("The pictures of %s are missing; %s.", self.ref.name, OUR_BUG)
        return self.position, detail

    def _by_layer(self, checker: Checker, toolchain: Toolchain, case: Case) -> tuple[tuple[str, float], ...]:
        key = self.run.cache_key and digest("layers", self.run.cache_key, code_digest("_diagnose", "_verdict"))
        layers = checker.cache.get(key) if key else None
        if layers is None:
            layers = [(layer.node, layer.accumulated) for layer in layer_errors(checker, toolchain, case)]
            if key:
                checker.cache.put(key, layers)
        return tuple((node, error) for node, error in layers[:: math.ceil(len(layers) / _MOST_LAYERS) or 1])

    def _with_values(self, detail: Detail, checker: Checker, case: Case) -> Detail:
        name = self.run.verdict.output or case.model.output_names[0]
        pairs = [
            (got[name].reshape(want[name].shape), want[name])
            for got, want in zip(self.outcome.outputs, checker.reference.outputs(case), strict=False)
            if name in got and name in want and 0 < got[name].size == want[name].size
            if got[name].dtype.kind not in "OUS" and want[name].dtype.kind not in "OUS"
        ]
        if not pairs:
            return detail
        actual, expected = max(pairs, key=lambda pair: _absolute_error(*pair).max())
        error = _absolute_error(actual, expected)
        start = max(0, min(int(error.argmax()) - _VALUES_SHOWN // 2, error.size - _VALUES_SHOWN))
        planes = _as_planes(error)
        return dataclasses.replace(
            detail,
            pattern=describe_error(actual, expected),
            shape=expected.shape,
            start=start,
            expected=_rounded(expected.ravel()[start : start + _VALUES_SHOWN]),
            actual=_rounded(actual.ravel()[start : start + _VALUES_SHOWN]),
            by_channel=_rounded(_pooled(planes.max(axis=(1, 2)), _MOST_CHANNELS)),
            channels=len(planes),
            by_position=tuple(map(_rounded, _pooled(_pooled(planes.max(axis=0).T, _MOST_PIXELS).T, _MOST_PIXELS))),
        )


def _absolute_error(actual: Array, expected: Array) -> Array:
    got, want = actual.astype(np.float64), expected.astype(np.float64)
    with np.errstate(all="ignore"):
        error = np.nan_to_num(np.abs(got - want), nan=np.inf, posinf=np.inf)
    return np.where((got == want) | (np.isnan(got) & np.isnan(want)), 0.0, error)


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


def _with_graph(detail: Detail, index: GraphIndex) -> Detail:
    drawn = {position: number for number, position in enumerate(index.live_nodes[:_MOST_NODES])}
    graph = tuple(
        GraphNode(
            index.labels[position],
            index.nodes[position].op_type,
            tuple(drawn[source] for name in index.reads[position] if (source := index.producer.get(name, -1)) in drawn),
        )
        for position in drawn
    )
    return dataclasses.replace(detail, graph=graph, nodes_not_drawn=len(index.live_nodes) - len(drawn))
