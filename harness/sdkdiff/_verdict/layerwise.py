"""The layer-wise comparison: a network is run as short subgraphs, each fed the reference's activations.

Rounding errors grow from layer to layer, and faults do not grow faster. In a subgraph the noise starts from nothing.
`Tiling` cuts a model in the same way for every toolchain, into about three compiles. `Layerwise` runs them on one.
"""

import dataclasses
import functools
import itertools
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from sdkdiff._cases.case import Case
from sdkdiff._core.errors import CaseError
from sdkdiff._core.mapped import let_go
from sdkdiff._core.numerics import Precision
from sdkdiff._core.outcome import Array, Outcome, Sample, array_shapes
from sdkdiff._core.progress import stage
from sdkdiff._core.status import Status
from sdkdiff._core.threads import Cores
from sdkdiff._graph.cut import Region
from sdkdiff._graph.qdq_groups import QdqGroups
from sdkdiff._graph.topology import windows
from sdkdiff._verdict.error_size import ErrorSize, error_size, paired
from sdkdiff._verdict.judge import Judge
from sdkdiff._verdict.layers import LONGEST_SUBGRAPH, Layers, Subgraph
from sdkdiff._verdict.operators import FUSED_ACTIVATIONS, computing_nodes
from sdkdiff._verdict.precisions import coarsest_of
from sdkdiff._verdict.side_by_side import Nodes, SideBySide
from sdkdiff._verdict.subgraphs import Subgraphs
from sdkdiff._verdict.verdict import Policy

_MOST_SAMPLES = 4
_SMALL_NETWORK = 6 << 20
"""In bytes of activations for one sample. Larger tensors show a fault in fewer samples."""

_BYTES_PER_RUN = 96 << 20
_BYTES_FETCHED_AT_ONCE = 256 << 20
_BYTES_KEPT = 4 << 30
"""Of activations, which wait in temporary files. Beyond that, each batch fetches its own."""

_MOST_SUBGRAPHS_PER_RUN = 500
"""onnxruntime takes time in the square of the number of inputs."""

_WIDENING_FOR_LONG_SUBGRAPHS = 4 / 3
"""A network has hundreds of them, and each is a chance of a false alarm. The noise of one node varies far less."""

_FEW_SUBGRAPHS = 8
"""Within TIDL's limit of 16 on subgraphs, even if each is split in two."""

_MOST_RETRIES = 24
"""Bounds the compiles that are spent on an SDK that refuses nearly everything."""

_MOST_REFUTATIONS = 12
"""Each costs a run of the reference. An SDK that fails in more places than this is taken at its word."""

_FAR_MORE = 4.0
"""Times the whole model's real error. The other layers' noise would have to cancel three quarters of such a fault."""

_MOST_ERROR_THAT_REFUTES = 0.1
"""Later layers saturate, so an output that is further off than this may hide an error of any size."""

_ENOUGH_VALUES, _FEWEST_VALUES = 8, 3
"""A fault and the noise of the other layers can cancel in fewer, but the less so the larger the fault is."""


class Tiling:
    """Safe to share between threads. Raises CaseError if the reference cannot cut the model."""

    def __init__(self, case: Case, judge: Judge, telling_sample: Callable[[], int] = lambda: 0) -> None:
        """`telling_sample` gives the number of an input that must be among the few that are used."""
        self.judge = judge.with_policy(Policy())
        """Tolerances, and another toolchain as the reference, speak only of the whole model."""
        self._telling_sample = telling_sample
        self._lock = threading.Lock()
        self._case = case
        self._reference = self.judge.reference
        self._kept: dict[tuple[Nodes, ...], SideBySide] = {}
        self._subgraphs: Subgraphs | None = None

    @cached_property
    def order(self) -> list[int]:
        return computing_nodes(self._case.model.index)

    @cached_property
    def _region(self) -> Callable[[Nodes], Region]:
        return functools.cache(QdqGroups(self._case.model.index).region)

    def labels(self, nodes: Iterable[int]) -> tuple[str, ...]:
        return tuple(self._case.model.index.labels[node] for node in nodes)

    def batches(self, fused: bool) -> Iterator[list[Nodes]]:
        """Every node alone or, with `fused`, longer subgraphs that overlap. One batch goes into one model."""
        if not fused:
            yield from self._batched([(node,) for node in self.order])
        for offset in (0, LONGEST_SUBGRAPH // 2) if fused else ():
            subgraphs = map(self._without_loose_activations, windows(self.order, LONGEST_SUBGRAPH, offset))
            yield from self._batched([nodes for nodes in subgraphs if 1 < len(nodes) < len(self.order)])

    def _without_loose_activations(self, window: Sequence[int]) -> Nodes:
        """One that has lost its layer would set the scale of all that follows. The other offset keeps the two."""
        index = self._case.model.index
        fused = (node for node in window if index.nodes[node].op_type in FUSED_ACTIVATIONS)
        loose = {node for node in fused if index.producer.get(index.nodes[node].input[0], node) not in window}
        return tuple(node for node in window if node not in loose)

    def side_by_side(self, batch: Sequence[Nodes]) -> SideBySide:
        with self._lock:  # So that A and B get the very same one, and share its budget.
            if found := self._kept.get(tuple(batch)):
                return found
            found = SideBySide.of(self._cutter(), {nodes: self._region(nodes) for nodes in batch})
            if self._subgraphs:
                self._kept[tuple(batch)] = found
            return found

    def outputs_with(self, tensors: Mapping[str, Sequence[Array]]) -> tuple[Sequence[Sample], Sequence[Sample]]:
        """The model's right outputs, and those that it would give if only these tensors were other than right."""
        with self._lock:
            return self._reference.computed(self._few_samples), self._cutter().outputs_with(tensors)

    def _cutter(self) -> Subgraphs:
        """It holds the activations that it has fetched, so it is kept unless those are many."""
        if self._subgraphs:
            return self._subgraphs
        subgraphs, samples = Subgraphs(self._few_samples, self._reference), len(self._few_samples.inputs)
        ends = list(itertools.accumulate(self._sizes[node] * samples for node in self.order))
        if ends and ends[-1] <= _BYTES_KEPT:
            batches = itertools.groupby(zip(self.order, ends, strict=True), lambda it: it[1] // _BYTES_FETCHED_AT_ONCE)
            for _, batch in batches:
                regions = [self._region((node,)) for node, _ in batch]
                subgraphs.fetch(name for region in regions for name in (*region.inputs, *region.outputs))
            self._subgraphs = subgraphs
        return subgraphs

    def _batched(self, subgraphs: Sequence[Nodes]) -> Iterator[list[Nodes]]:
        """Subgraphs that share a quantiser go into different models."""
        live_nodes = set(self._case.model.index.live_nodes)
        costs = {nodes: self._cost(nodes) for nodes in subgraphs}
        while subgraphs:
            batch: list[Nodes] = []
            later, taken, total = [], set[int](), 0
            for nodes in subgraphs:
                cost, live = costs[nodes], live_nodes.intersection(self._region(nodes).nodes)
                is_full = batch and (total + cost > _BYTES_PER_RUN or len(batch) == _MOST_SUBGRAPHS_PER_RUN)
                if is_full or not taken.isdisjoint(live):
                    later.append(nodes)
                else:
                    batch.append(nodes)
                    taken.update(live)
                    total += cost
            yield batch
            subgraphs = later

    def _cost(self, nodes: Nodes) -> int:
        index, samples = self._case.model.index, len(self._few_samples.inputs)
        weights = (index.initializers.get(name) for node in self._region(nodes).nodes for name in index.reads[node])
        activations = sum(self._sizes[node] for node in nodes)
        return sum(4 * math.prod(tensor.dims) for tensor in weights if tensor) + activations * samples

    @cached_property
    def sample_numbers(self) -> list[int]:
        """Of the inputs that are used."""
        count = len(self._case.inputs)
        if count <= self._sample_count:
            return list(range(count))
        return [*range(self._sample_count - 1), max(self._telling_sample(), self._sample_count - 1)]

    @cached_property
    def _sample_count(self) -> int:
        total = sum(self._sizes.values())
        return _MOST_SAMPLES if total <= _SMALL_NETWORK else 2 if 2 * total <= _BYTES_PER_RUN else 1

    @cached_property
    def _few_samples(self) -> Case:
        """Calibrated on the very samples that it is judged on, a subgraph clips nothing, and its noise is least."""
        inputs = [self._case.inputs[number] for number in self.sample_numbers]
        more = (sample for sample in self._case.calibration if array_shapes(sample) == array_shapes(inputs[0]))
        inputs += itertools.islice(more, self._sample_count - len(inputs))
        return dataclasses.replace(self._case, inputs=tuple(inputs), calibration=())

    @cached_property
    def _sizes(self) -> dict[int, int]:
        written = {node: next(filter(None, self._case.model.index.nodes[node].output)) for node in self.order}
        sizes = self._reference.sizes(self._case.model, list(written.values()), self._case.inputs[0])
        return {node: 4 * sizes[name] for node, name in written.items()}


class _Outage(Exception):
    """The toolchain could not be reached."""


_Tried = tuple[SideBySide, Outcome, Mapping[Nodes, Subgraph]]


class Layerwise:
    """One model on one toolchain. It runs nothing until asked, and nothing twice. Safe to share between threads."""

    def __init__(
        self,
        tiling: Tiling,
        whole: Outcome,
        run: Callable[[Case], Outcome],
        title: str = "",
        cores: Cores | None = None,
    ) -> None:
        """`run` runs another case on the toolchain that gave `whole`."""
        self._title, self._cores = title, cores or Cores()
        self._lock = threading.Lock()
        self._tiling = tiling
        self._whole = whole
        self._run = run
        self._compiles = 0
        self._retries = self._refutations = 0
        self._started: set[bool] = set()
        self._found: dict[Nodes, Subgraph] = {}
        self._layers = Layers(tiling.labels(tiling.order))

    def layers(self, *, thorough: bool) -> tuple[Layers, int]:
        """Single nodes show the smallest faults. `thorough` adds longer subgraphs, for the faults of fused nodes.

        Also returns the number of compiles that this call took.
        """
        with self._lock:
            before = self._compiles
            try:
                for fused in sorted({False, thorough} - self._started):
                    self._started.add(fused)
                    if not (self._layers.outage or self._layers.obstacle):
                        self._run_all(fused)
            except CaseError as error:
                self._layers = dataclasses.replace(self._layers, obstacle=str(error))
            except _Outage as outage:
                self._layers = dataclasses.replace(self._layers, outage=str(outage))
            layers = dataclasses.replace(self._layers, subgraphs=tuple(self._found.values()))
            return layers if thorough else layers.singly, self._compiles - before

    def _run_all(self, fused: bool) -> None:
        """Several may run at once. They are taken in in order, so the result does not depend on `--jobs`."""

        def tried_or_why_not(batch: Sequence[Nodes]) -> _Tried | CaseError:
            try:
                return self._tried(batch)
            except CaseError as error:  # What the batches before it found must still count.
                return error

        batches, what = list(self._tiling.batches(fused)), "groups of layers" if fused else "single layers"
        self._layers = dataclasses.replace(self._layers, samples=tuple(self._tiling.sample_numbers))
        with stage(f"{self._title}: comparing {what}", len(batches)) as update:
            for start in range(0, len(batches), self._cores.count):
                update(start, f"{start} of {len(batches)} compiles")
                together = batches[start : start + self._cores.count]
                for batch, tried in zip(together, self._cores.map(tried_or_why_not, together), strict=True):
                    if isinstance(tried, CaseError):
                        raise tried
                    self._take_in(batch, *tried)

    def _tried(self, batch: Sequence[Nodes]) -> _Tried:
        joined = self._tiling.side_by_side(batch)
        # Each sample calibrates twice, so an SDK that skips some of its calibration samples still sees them all.
        calibrates = coarsest_of(self._whole.numerics) is not Precision.FLOAT32
        calibration = (*joined.case.inputs, *reversed(joined.case.inputs)) if calibrates else ()
        outcome = self._run(dataclasses.replace(joined.case, calibration=calibration))
        if outcome.failure:
            return joined, outcome, {}
        if not all(name in outcome.outputs[0] for name in joined.case.model.output_names):
            raise CaseError("the toolchain does not give the outputs of the model that it is sent")
        widening = 1.0 if all(len(nodes) == 1 for nodes in batch) else _WIDENING_FOR_LONG_SUBGRAPHS
        findings = joined.findings(self._tiling.judge, outcome, widening)
        measured = joined.measured(outcome, findings, self._whole)
        let_go(
            array
            for sample in (*joined.case.inputs, *joined.case.expected, *outcome.outputs)
            for array in sample.values()
        )
        return joined, outcome, measured

    def _take_in(
        self, batch: Sequence[Nodes], joined: SideBySide, outcome: Outcome, measured: Mapping[Nodes, Subgraph]
    ) -> None:
        self._compiles += 1
        if (failure := outcome.failure) and failure.status is Status.BROKEN and failure.transient:
            raise _Outage(failure.message)
        if failure:
            self._retry(batch, len(batch))
            return
        for nodes, found in measured.items():
            if found.failure and self._is_refuted(joined.outputs(nodes), outcome, joined):
                found = Subgraph(found.nodes, {}, found.precisions, found.offloaded, wrong_only_alone=True)
            self._found[nodes] = found
        missed = [nodes for nodes in batch if self._found[nodes].fell_back]
        # If not one of a few was offloaded, it is not their number that is refused.
        if not len(missed) == len(batch) <= _FEW_SUBGRAPHS:
            self._retry(missed, len(batch))

    def _retry(self, missed: Sequence[Nodes], tried_together: int) -> None:
        """SDKs limit a model's inputs and subgraphs, so what did not run beside many others may run beside a few."""
        size = _FEW_SUBGRAPHS if tried_together > _FEW_SUBGRAPHS else tried_together // 2
        for start in range(0, len(missed), size) if size else ():
            if self._retries < _MOST_RETRIES:
                self._retries += 1
                batch = missed[start : start + size]
                self._take_in(batch, *self._tried(batch))

    def _is_refuted(self, tensors: Sequence[str], run: Outcome, joined: SideBySide) -> bool:
        """An SDK can be wrong in a subgraph only when that is cut out. Then the whole model is far too right."""
        pairs = {name: paired(name, run.outputs, joined.case.expected) for name in tensors}
        self._refutations += 1
        if self._refutations > _MOST_REFUTATIONS or not all(pairs.values()):
            return False
        try:
            right, implied = self._tiling.outputs_with({name: pair[0] for name, pair in pairs.items() if pair})
        except CaseError:
            return False
        whole = [self._whole.outputs[at] for at in self._tiling.sample_numbers if at < len(self._whole.outputs)]
        for name in implied[0]:
            seen, would_be = (paired(name, outputs, right) for outputs in (whole, implied))
            if seen and would_be and _rules_out(error_size(*seen), error_size(*would_be)):
                return True
        return False


def _rules_out(seen: ErrorSize, implied: ErrorSize) -> bool:
    if seen.rms >= _MOST_ERROR_THAT_REFUTES or implied.count < _FEWEST_VALUES:
        return False
    return bool(implied.rms > _FAR_MORE ** max(_ENOUGH_VALUES / implied.count, 1) * seen.rms)
