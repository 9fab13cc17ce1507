"""Cutting a model into subgraphs for the layer-wise comparison, in the same way for every toolchain.

Subgraphs that share no node go side by side in one model, so a whole network takes about three compiles.
"""

import dataclasses
import functools
import itertools
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from sdkdiff._cases.case import Case
from sdkdiff._core.outcome import Array, Sample
from sdkdiff._graph.cut import Region
from sdkdiff._graph.index import GraphIndex
from sdkdiff._graph.qdq_groups import QdqGroups
from sdkdiff._graph.topology import branch_by_branch, windows
from sdkdiff._verdict.operators import WITH_WEIGHTS, signal_tensors
from sdkdiff._verdict.reference import Reference
from sdkdiff._verdict.subgraphs import Subgraphs

Nodes = tuple[int, ...]

_AVERAGING = ("AveragePool", "GlobalAveragePool", "ReduceMean")
"""They remove the noise of rounding and keep its bias, which is any SDK's own choice."""
_VALUES_THAT_HIDE_A_BIAS = 16
"""A mean of more has less noise than the bias of an SDK that rounds twice, as many do. No simulation has that bias."""
_FUSED_ACTIVATIONS = ("Clip", "Relu")
"""Their input has no range in the whole model, so the one that it gets when they are cut out means nothing."""
_THREE_ROUNDINGS = 2 * math.sqrt(3)
"""As a multiple of a range, of whose rounding error half is always allowed."""
_LENGTH = 6
"""In nodes. Staggered by half, it keeps together every chain of four, such as Pad, Conv, BatchNormalization, Relu."""
_MOST_SAMPLES = 4
_SMALL_NETWORK = 6 << 20
"""In bytes of activations for one sample. Larger tensors show a fault in fewer samples."""
_BYTES_PER_RUN = 96 << 20
_BYTES_KEPT = 4 * _BYTES_PER_RUN
"""Of weights and activations, for the next toolchain. Beyond that, it cuts the model again."""
_MOST_SUBGRAPHS_PER_RUN = 500
"""onnxruntime takes time in the square of the number of inputs."""


def computing_nodes(index: GraphIndex) -> list[int]:
    """Branch by branch, the layers that compute on the inputs' values."""
    signal, attached = signal_tensors(index), QdqGroups(index).attached
    order = (node for node in branch_by_branch(index) if node not in attached)
    return [node for node in order if not signal.isdisjoint(index.nodes[node].output)]


@dataclass(frozen=True)
class SideBySide:
    case: Case
    expected: tuple[Sample, ...]
    outputs: Sequence[Sequence[str]]
    """Of each subgraph."""

    def least_span(self, output: str) -> float:
        """For a lone layer with no weights, the range whose rounding is always allowed. Else 0.

        Its inputs and output can happen to have the same steps on A, so that only one of three roundings shows.
        """
        index = self.case.model.index
        node = index.nodes[index.producer[output]]
        if node.op_type in WITH_WEIGHTS or any(
            name in index.producer for name in node.input if name not in index.constants
        ):
            return 0.0
        arrays = [sample[output] for sample in self.expected]
        if node.op_type in (*_AVERAGING, *_FUSED_ACTIVATIONS):
            arrays += [sample[node.input[0]] for sample in self.case.inputs if node.input[0] in sample]
        ends = [float(end(initial=0)) for array in arrays if array.dtype.kind == "f" for end in (array.min, array.max)]
        return _THREE_ROUNDINGS * (max(ends) - min(ends)) if ends and math.isfinite(sum(ends)) else 0.0

    @cached_property
    def for_toolchain(self) -> Case:
        """Each sample calibrates twice, so an SDK that skips some of its calibration samples still sees them all."""
        return dataclasses.replace(self.case, calibration=(*self.case.inputs, *reversed(self.case.inputs)))


class Tiling:
    """Raises CaseError if the reference cannot cut the model."""

    def __init__(self, case: Case, reference: Reference, telling_sample: Callable[[], int] = lambda: 0) -> None:
        """`telling_sample` gives the number of an input that must be among the few that are used."""
        self._telling_sample = telling_sample
        self._lock = threading.Lock()
        self._case = case
        self._reference = reference
        self._kept: dict[tuple[Nodes, ...], SideBySide] = {}
        self._room = _BYTES_KEPT
        self._subgraphs: Subgraphs | None = None

    @cached_property
    def order(self) -> list[int]:
        return computing_nodes(self._case.model.index)

    @cached_property
    def _region(self) -> Callable[[Nodes], Region]:
        return functools.cache(QdqGroups(self._case.model.index).region)

    def labels(self, nodes: Iterable[int]) -> tuple[str, ...]:
        return tuple(self._case.model.index.labels[node] for node in nodes)

    def averages(self, nodes: Nodes) -> bool:
        return any(self._case.model.index.nodes[node].op_type in _AVERAGING for node in nodes)

    def bias_widenings(self, nodes: Nodes) -> dict[str, float]:
        """By tensor, how much larger than the noise a bias can be, after the means that these nodes take on the way."""
        index, counts = self._case.model.index, dict[str, float]()
        written = {name: node for node in nodes for name in index.nodes[node].output}
        for node in nodes:
            reads = [name for name in index.reads[node] if name in written]
            count = max((counts[name] for name in reads), default=1.0)
            if reads and index.nodes[node].op_type in _AVERAGING:
                count = max(count, self._sizes[written[reads[0]]] / (self._sizes[node] or 1))
            counts.update(dict.fromkeys(index.nodes[node].output, count))
        return {name: math.sqrt(max(count / _VALUES_THAT_HIDE_A_BIAS, 1)) for name, count in counts.items()}

    def batches(self, fused: bool) -> Iterator[list[Nodes]]:
        """Every node alone or, with `fused`, longer subgraphs that overlap. One batch goes into one model."""
        if not fused:
            yield from self._batched([(node,) for node in self.order])
        for offset in (0, _LENGTH // 2) if fused else ():
            subgraphs = map(tuple, windows(self.order, _LENGTH, offset))
            yield from self._batched([nodes for nodes in subgraphs if 1 < len(nodes) < len(self.order)])

    def side_by_side(self, batch: Sequence[Nodes]) -> SideBySide:
        with self._lock:  # So that A and B get the very same one, and share its budget.
            return self._side_by_side(batch)

    def _side_by_side(self, batch: Sequence[Nodes]) -> SideBySide:
        if found := self._kept.get(tuple(batch)):
            return found
        regions = list(map(self._region, batch))
        subgraphs = self._cutter()
        case = subgraphs.joined(regions)
        found = SideBySide(case, subgraphs.slicer.samples(case.model.output_names), [each.outputs for each in regions])
        if (cost := sum(map(self._cost, batch))) <= self._room:
            self._kept[tuple(batch)], self._room = found, self._room - cost
        return found

    def outputs_with(self, tensors: Mapping[str, Sequence[Array]]) -> tuple[Sequence[Sample], Sequence[Sample]]:
        """The model's right outputs, and those that it would give if only these tensors were other than right."""
        right, names = self._reference.computed(self._few_samples), self._case.model.output_names
        given = {**{name: [sample[name] for sample in right] for name in names}, **tensors}
        with self._lock:
            case = self._cutter().each_on(given)
        then = self._reference.computed(case)
        return right, [
            {name: tensors[name][number] if name in tensors else sample[name] for name in names}
            for number, sample in enumerate(then)
        ]

    def _cutter(self) -> Subgraphs:
        """It holds the activations that it has fetched, so it is kept unless those are many."""
        subgraphs = self._subgraphs or Subgraphs(self._few_samples, self._reference)
        if sum(self._sizes.values()) * len(self._few_samples.inputs) <= _BYTES_PER_RUN:
            self._subgraphs = subgraphs
        return subgraphs

    def _batched(self, subgraphs: Sequence[Nodes]) -> Iterator[list[Nodes]]:
        """Subgraphs that share a quantiser go into different models."""
        live_nodes = set(self._case.model.index.live_nodes)
        while subgraphs:
            batch: list[Nodes] = []
            later, taken, total = [], set[int](), 0
            for nodes in subgraphs:
                cost, live = self._cost(nodes), live_nodes.intersection(self._region(nodes).nodes)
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
        more = (sample for sample in self._case.calibration if _shapes(sample) == _shapes(inputs[0]))
        inputs += itertools.islice(more, self._sample_count - len(inputs))
        return dataclasses.replace(self._case, inputs=tuple(inputs), calibration=())

    @cached_property
    def _sizes(self) -> dict[int, int]:
        written = {node: next(filter(None, self._case.model.index.nodes[node].output)) for node in self.order}
        (values,) = self._reference.activations(self._case.model, list(written.values()), self._case.inputs[:1])
        return {node: values[name].nbytes for node, name in written.items()}


def _shapes(sample: Sample) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in sample.items()}
