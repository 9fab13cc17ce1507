"""The layer-wise comparison: a network is run as short subgraphs, each fed the reference's activations.

Rounding errors grow from layer to layer, and faults do not grow faster. In a subgraph the noise starts from nothing.
Subgraphs that share no node go side by side in one model, so a whole network takes about three compiles.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property

from sdkdiff._cases.case import Case
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Outcome
from sdkdiff._core.status import Status
from sdkdiff._graph.index import GraphIndex
from sdkdiff._graph.topology import branch_by_branch, windows
from sdkdiff._verdict.budget import Budgets
from sdkdiff._verdict.comparison import Comparison, Standard
from sdkdiff._verdict.error_size import error_size, paired
from sdkdiff._verdict.finding import Finding
from sdkdiff._verdict.layers import Layers, Subgraph
from sdkdiff._verdict.operators import signal_tensors
from sdkdiff._verdict.pieces import Pieces
from sdkdiff._verdict.precisions import coarsest
from sdkdiff._verdict.reference import Reference

RunSubgraphs = Callable[[Case], Outcome]
_Nodes = tuple[int, ...]

_LENGTH = 6
"""In nodes. Staggered by half, it keeps together every chain of four, such as Pad, Conv, BatchNormalization, Relu."""
_SLACK_OF_LONG_SUBGRAPHS = 4 / 3
"""A network has hundreds of them, and each is a chance of a false alarm. The noise of one node varies far less."""
_MOST_SAMPLES = 4
_SMALL_NETWORK = 6 << 20
"""In bytes of activations for one sample. Larger tensors show a fault in fewer samples."""
_BYTES_PER_RUN = 96 << 20
_MOST_SUBGRAPHS_PER_RUN = 500
"""onnxruntime takes time in the square of the number of inputs."""
_FEW_SUBGRAPHS = 8
"""Within TIDL's limit of 16 on subgraphs, even if each is split in two."""
_MOST_RETRIES = 24
"""Bounds the compiles that are spent on an SDK that refuses nearly everything."""


class _Outage(Exception):
    """The toolchain could not be reached."""


def computing_nodes(index: GraphIndex) -> list[int]:
    """Branch by branch, the nodes that compute on the inputs' values."""
    signal = signal_tensors(index)
    return [node for node in branch_by_branch(index) if not signal.isdisjoint(index.nodes[node].output)]


class Layerwise:
    """One model on one toolchain. It runs nothing until asked, and nothing twice."""

    def __init__(self, case: Case, whole: Outcome, reference: Reference, budgets: Budgets, run: RunSubgraphs) -> None:
        self._case = case
        self._whole = whole
        self._reference = reference
        self._budgets = budgets
        self._run = run
        self._index = case.model.index
        self._order = computing_nodes(self._index)
        self.compiles = 0
        self._retries = 0
        self._tried: set[_Nodes] = set()
        self._found: dict[_Nodes, Subgraph] = {}
        self._layers = Layers(tuple(self._index.labels[node] for node in self._order))

    def layers(self, *, thorough: bool) -> Layers:
        """Single nodes show the smallest faults. `thorough` adds longer subgraphs, for the faults of fused nodes."""
        tilings = [[[node] for node in self._order]]
        if thorough:
            tilings += [windows(self._order, _LENGTH, offset) for offset in (0, _LENGTH // 2)]
        try:
            for tiling in tilings if not (self._layers.outage or self._layers.obstacle) else ():
                self._run_tiling([tuple(nodes) for nodes in tiling if 0 < len(nodes) < len(self._order)])
        except CaseError as error:
            self._layers = dataclasses.replace(self._layers, obstacle=str(error))
        except _Outage as outage:
            self._layers = dataclasses.replace(self._layers, outage=str(outage))
        layers = dataclasses.replace(self._layers, subgraphs=tuple(self._found.values()))
        return layers if thorough else layers.singly

    def _run_tiling(self, tiling: Sequence[_Nodes]) -> None:
        if new := [nodes for nodes in tiling if nodes not in self._tried]:
            self._tried.update(new)
            case = self._few_samples
            costs = {node: self._weight_bytes(node) + size * len(case.inputs) for node, size in self._sizes.items()}
            for batch in _batches(new, costs):
                self._run_batch(Pieces(case, self._reference), batch)

    @cached_property
    def _few_samples(self) -> Case:
        """Calibrated on the very samples that it is judged on, a subgraph clips nothing, and its noise is least."""
        total = sum(self._sizes.values())
        count = _MOST_SAMPLES if total <= _SMALL_NETWORK else 2 if 2 * total <= _BYTES_PER_RUN else 1
        return dataclasses.replace(self._case, inputs=self._case.inputs[:count], calibration=())

    @cached_property
    def _sizes(self) -> dict[int, int]:
        written = {node: next(filter(None, self._index.nodes[node].output)) for node in self._order}
        (values,) = self._reference.activations(self._case.model, list(written.values()), self._case.inputs[:1])
        return {node: values[name].nbytes for node, name in written.items()}

    def _weight_bytes(self, node: int) -> int:
        stored = self._index.initializers
        return sum(4 * math.prod(stored[name].dims) for name in self._index.reads[node] if name in stored)

    def _run_batch(self, maker: Pieces, batch: Sequence[_Nodes]) -> None:
        joined, outputs = maker.side_by_side(batch)
        self.compiles += 1
        # Each sample calibrates twice, so an SDK that skips some of its calibration samples still sees them all.
        outcome = self._run(dataclasses.replace(joined, calibration=(*joined.inputs, *reversed(joined.inputs))))
        if (failure := outcome.failure) and failure.status is Status.BROKEN and failure.transient:
            raise _Outage(failure.message)
        if failure:
            self._retry(maker, batch, len(batch))
            return
        if not all(name in outcome.outputs[0] for names in outputs for name in names):
            raise CaseError("the toolchain does not give the outputs of the model that it is sent")
        slack = _SLACK_OF_LONG_SUBGRAPHS if any(len(nodes) > 1 for nodes in batch) else 1.0
        standard = Standard(self._reference.computed(joined), outcome.numerics, slack)
        findings = {each.output: each for each in Comparison(self._budgets, joined, outcome.outputs, standard).findings}
        for nodes, names in zip(batch, outputs, strict=True):
            self._found[nodes] = self._subgraph(nodes, [findings[name] for name in names], outcome, standard)
        missed = [nodes for nodes in batch if self._found[nodes].fell_back]
        # If not one of a few was offloaded, it is not their number that is refused.
        if not len(missed) == len(batch) <= _FEW_SUBGRAPHS:
            self._retry(maker, missed, len(batch))

    def _subgraph(self, nodes: _Nodes, findings: Sequence[Finding], run: Outcome, standard: Standard) -> Subgraph:
        labels = tuple(self._index.labels[node] for node in nodes)
        precisions = tuple(map(run.numerics.precision_of, labels))
        errors = {
            finding.output: error_size(*pairs, coarsest(*precisions).activations)
            for finding in findings
            if (pairs := paired(finding.output, run.outputs, standard.expected))
        }
        offloaded = _offloaded(labels, run)
        return Subgraph(
            labels,
            errors,
            precisions,
            offloaded,
            failure=max((each for each in findings if each.failed), key=lambda each: each.gravity, default=None),
            blind=any(finding.blind for finding in findings),
            fell_back=bool(run.placement and not offloaded and _offloaded(labels, self._whole)),
        )

    def _retry(self, maker: Pieces, missed: Sequence[_Nodes], tried_together: int) -> None:
        """SDKs limit a model's inputs and subgraphs, so what did not run beside many others may run beside a few."""
        size = _FEW_SUBGRAPHS if tried_together > _FEW_SUBGRAPHS else tried_together // 2
        for start in range(0, len(missed), size) if size else ():
            if self._retries < _MOST_RETRIES:
                self._retries += 1
                self._run_batch(maker, missed[start : start + size])


def _offloaded(labels: Sequence[str], run: Outcome) -> tuple[str, ...]:
    return tuple(label for label in labels if (place := run.placement.get(label)) and place.offloaded)


def _batches(subgraphs: Sequence[_Nodes], costs: Mapping[int, int]) -> Iterator[list[_Nodes]]:
    batch: list[_Nodes] = []
    total = 0
    for nodes in subgraphs:
        cost = sum(costs[node] for node in nodes)
        if batch and (total + cost > _BYTES_PER_RUN or len(batch) == _MOST_SUBGRAPHS_PER_RUN):
            yield batch
            batch, total = [], 0
        batch.append(nodes)
        total += cost
    if batch:
        yield batch
