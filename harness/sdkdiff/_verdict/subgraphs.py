"""Models made of several subgraphs of a case, so that one run or one judgement covers them all.

Nodes and the tensors that they write keep their names: faults, deny lists and encodings depend on them.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np
import onnx

from sdkdiff._cases.case import Case
from sdkdiff._core.outcome import Array, Sample
from sdkdiff._graph.cut import Region, region_of
from sdkdiff._graph.model import Model
from sdkdiff._graph.value_types import is_plain
from sdkdiff._verdict.operators import read_instead, signal_tensors
from sdkdiff._verdict.reference import Reference
from sdkdiff._verdict.slicing import Slicer
from sdkdiff._worker.values import select


class Subgraphs:
    """Raises CaseError if the reference cannot give a tensor on a cut."""

    def __init__(self, case: Case, reference: Reference) -> None:
        self.case = case
        self.index = case.model.index
        self.slicer = Slicer(case, reference)

    def side_by_side(self, groups: Sequence[Sequence[int]]) -> tuple[Case, list[tuple[str, ...]]]:
        """Groups that share no node, each fed the reference's activations, and the outputs of each."""
        regions = [region_of(self.index, group) for group in groups]
        return self.joined(regions), [region.outputs for region in regions]

    def joined(self, regions: Sequence[Region]) -> Case:
        fed = {node: region.inputs for region in regions for node in region.nodes}
        outputs = [name for region in regions for name in region.outputs]
        case = self._rewired(sorted(fed), outputs, lambda node, name: name in fed[node], self.slicer.values)
        return self._with_shapes_fixed(case)

    def each_on(self, given: Mapping[str, Sequence[Array]]) -> Case:
        """Computes each tensor in `given` from the given values of the tensors before it."""
        case = self._rewired(self.index.ancestors(given), list(given), lambda _, name: name in given, given.__getitem__)
        # A toolchain calibrates on right values, however wrong the given ones are.
        samples = self._rewired_samples(case, self.slicer.values, self._calibration_values)
        return dataclasses.replace(case, calibration=samples[1] or samples[0])

    def _rewired(
        self,
        nodes: Sequence[int],
        outputs: Sequence[str],
        is_fed: Callable[[int, str], bool],
        values: Callable[[str], Sequence[Array]],
    ) -> Case:
        """Where a node is to be fed a tensor that another of `nodes` writes, it reads a new input instead."""
        index = self.index
        written = {name for node in nodes for name in index.nodes[node].output}
        read = [(node, name) for node in nodes for name in index.reads[node] if name not in index.constants]
        inputs = tuple(dict.fromkeys(name for _, name in read if name not in written))
        region = Region(tuple(nodes), inputs, tuple(outputs))
        proto = self.slicer.graph_of(region)
        copies = dict(zip(nodes, proto.graph.node, strict=True))
        cuts = [(node, name) for node, name in read if name in written and is_fed(node, name)]
        for node, name in cuts:
            read_instead(copies[node], name, name + self._suffix)
        cut = list(dict.fromkeys(name for _, name in cuts))
        self.slicer.fetch(cut)
        for name in cut:
            proto.graph.input.append(self.slicer.declaration(name))
            proto.graph.input[-1].name += self._suffix
        for value in proto.graph.input:
            for axis, symbol in self._symbolic_axes.get(value.name.removesuffix(self._suffix), {}).items():
                value.type.tensor_type.shape.dim[axis].dim_param = symbol
        model, own = Model.from_proto(proto), self.case.encodings
        fed_copies = {name + self._suffix: own[name] for name in cut if name in own}
        subgraph = Case(self.case.name, model, (), encodings={**self.slicer.encodings_in(model), **fed_copies})
        samples, calibration = self._rewired_samples(subgraph, values, self._calibration_values)
        return dataclasses.replace(subgraph, inputs=samples, calibration=calibration)

    def _rewired_samples(
        self, subgraph: Case, values: Callable[[str], Sequence[Array]], calibration: Callable[[str], Sequence[Array]]
    ) -> tuple[tuple[Sample, ...], tuple[Sample, ...]]:
        def of(name: str) -> Sequence[Array]:
            return values(name.removesuffix(self._suffix)) if name.endswith(self._suffix) else self.slicer.values(name)

        names = subgraph.model.input_names
        fed = {name: of(name) for name in names}
        kept = {name: calibration(name.removesuffix(self._suffix)) for name in names}
        count = len(self.case.inputs)
        samples = [*_samples(fed, count), *_samples(kept, len(self.case.calibration))]
        for name in names:
            for sample, parts in zip(samples, self.slicer.parts(name.removesuffix(self._suffix)), strict=True):
                sample.update({name + ending: array for ending, array in parts.items()})
        return tuple(samples[:count]), tuple(samples[count:])

    def _with_shapes_fixed(self, subgraph: Case) -> Case:
        """What the whole model computes from shapes becomes a constant: few SDKs take a shape as an input."""
        first, *rest = (*subgraph.inputs, *subgraph.calibration)
        tensors = [value.name for value in subgraph.model.index.inputs if is_plain(value.type)]
        fixed = {
            name: array
            for name, array in select(first, tensors).items()
            if name.removesuffix(self._suffix) not in self._signal
            if all(np.array_equal(array, sample[name]) for sample in rest)
        }
        if not fixed:
            return subgraph
        proto = subgraph.model.copy()
        kept = [value for value in proto.graph.input if value.name not in fixed]
        proto.graph.ClearField("input")
        proto.graph.input.extend(kept)
        proto.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in fixed.items())
        inputs, calibration = (
            tuple({name: sample[name] for name in sample if name not in fixed} for sample in samples)
            for samples in (subgraph.inputs, subgraph.calibration)
        )
        return dataclasses.replace(subgraph, model=Model.from_proto(proto), inputs=inputs, calibration=calibration)

    @cached_property
    def _signal(self) -> set[str]:
        return signal_tensors(self.index)

    def _calibration_values(self, tensor: str) -> Sequence[Array]:
        return self.slicer.all_values(tensor)[len(self.case.inputs) :]

    @cached_property
    def _suffix(self) -> str:
        suffix = "_fed"
        while any(name.endswith(suffix) for name in (*self.index.producer, *self.index.consumers)):
            suffix += "_"
        return suffix

    @cached_property
    def _symbolic_axes(self) -> dict[str, dict[int, str]]:
        """The axes that take a symbolic size from the model's inputs. Some faults go when a size is fixed."""
        symbols = {dim.dim_param for value in self.index.inputs for dim in value.type.tensor_type.shape.dim} - {""}
        if not symbols:
            return {}
        try:
            inferred = onnx.shape_inference.infer_shapes(self.case.model.proto).graph.value_info
        except (onnx.shape_inference.InferenceError, ValueError):
            return {}
        shapes = {value.name: value.type.tensor_type.shape.dim for value in inferred}
        return {
            name: {axis: dim.dim_param for axis, dim in enumerate(dims) if dim.dim_param in symbols}
            for name, dims in shapes.items()
        }


def _samples(values: Mapping[str, Sequence[Array]], count: int) -> list[dict[str, Array]]:
    return [{name: arrays[number] for name, arrays in values.items()} for number in range(count)]
