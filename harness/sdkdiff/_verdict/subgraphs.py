"""Cutting subgraphs out of a case, each fed the reference's activations. Compare, explain and reduce all cut here.

Nodes and the tensors that they write keep their names: faults, deny lists and encodings depend on them. A subgraph is
calibrated on the activations of the case's calibration samples, so its tensors get the ranges of the whole model.
"""

import copy
import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np
import onnx

from sdkdiff._cases.case import Case, Encoding
from sdkdiff._core.outcome import Array, Sample
from sdkdiff._graph.cut import Region, cut_out, describe, region_of
from sdkdiff._graph.model import AnyModel
from sdkdiff._graph.shapes import typed_graph
from sdkdiff._graph.value_types import is_plain, special_values
from sdkdiff._verdict.operators import read_instead, signal_tensors
from sdkdiff._verdict.reference import Reference
from sdkdiff._worker.values import select


class Subgraphs:
    """Of one case. Not for sharing between threads. Raises CaseError if the reference cannot give a tensor on a cut."""

    def __init__(self, case: Case, reference: Reference) -> None:
        self.case = case
        self.index = case.model.index
        self.reference = reference
        self._samples = (*case.inputs, *case.calibration)
        self._known = [dict(sample) for sample in self._samples]

    def fetch(self, tensors: Iterable[str]) -> None:
        """Get these tensors in one run of the reference, rather than subgraph by subgraph."""
        missing = [name for name in dict.fromkeys(tensors) if name not in self._known[0]]
        if missing:
            samples = self.reference.activations(self.case.model, missing, self._samples)
            for known, sample in zip(self._known, samples, strict=True):
                known.update(select(sample, missing))

    def values(self, tensor: str) -> list[Array]:
        """The reference's value of a tensor for each input sample."""
        return self.all_values(tensor)[: len(self.case.inputs)]

    def all_values(self, tensor: str) -> list[Array]:
        """The same for the input samples and then the calibration samples."""
        self.fetch([tensor])
        return [known[tensor] for known in self._known]

    def samples(self, tensors: Sequence[str]) -> tuple[Sample, ...]:
        """Those tensors for each input sample, as a model with these outputs would give them."""
        self.fetch(tensors)
        return tuple(select(known, tensors) for known in self._known[: len(self.case.inputs)])

    def subgraph(self, nodes: Iterable[int], outputs: Sequence[str] | None = None) -> Case:
        return self.subgraph_of(region_of(self.index, nodes, outputs))

    def subgraph_of(self, region: Region) -> Case:
        return self._cut(region, lambda node, name: False)

    def apart(self, groups: Sequence[Sequence[int]]) -> Case:
        return self.joined([region_of(self.index, group) for group in groups])

    def joined(self, regions: Sequence[Region]) -> Case:
        """Regions that share no node, side by side in one model."""
        fed = {node: region.inputs for region in regions for node in region.nodes}
        outputs = [name for region in regions for name in region.outputs]
        case = self._cut(self._region(sorted(fed), outputs), lambda node, name: name in fed[node])
        return self._with_shapes_fixed(case)

    def each_on(self, given: Mapping[str, Sequence[Array]], outputs: Sequence[str] = ()) -> Case:
        """Computes `outputs`, or else each tensor in `given`, from the given values of the tensors before it."""
        outputs = outputs or list(given)
        case = self._cut(self._region(self.index.ancestors(outputs), outputs), lambda _, name: name in given)
        fed = {name + self._suffix: arrays for name, arrays in given.items()}
        inputs = tuple(
            {name: fed[name][number] if name in fed else array for name, array in sample.items()}
            for number, sample in enumerate(case.inputs)
        )
        # A toolchain calibrates on right values, however wrong the given ones are.
        return dataclasses.replace(case, inputs=inputs, calibration=case.calibration_samples)

    def outputs_with(self, tensors: Mapping[str, Sequence[Array]]) -> list[Sample]:
        """The outputs that the model would give if only these tensors were other than right."""
        names = [name for name in self.case.model.output_names if name in self.index.producer]
        self.fetch([*tensors, *names])
        wrong = {
            name: [got.reshape(want.shape).astype(want.dtype) for got, want in zip(own, self.values(name), strict=True)]
            for name, own in tensors.items()
        }
        return [
            {name: wrong[name][number] if name in wrong else sample[name] for name in names}
            for number, sample in enumerate(self.reference.computed(self.each_on(wrong, names)))
        ]

    def _region(self, nodes: Sequence[int], outputs: Sequence[str]) -> Region:
        index = self.index
        known = {name for node in nodes for name in index.nodes[node].output} | index.constants
        inputs = dict.fromkeys(name for node in nodes for name in index.reads[node] if name not in known)
        return Region(tuple(nodes), tuple(inputs), tuple(outputs))

    def _cut(self, region: Region, is_fed: Callable[[int, str], bool]) -> Case:
        """Where a node is to be fed a tensor that another node of the region writes, it reads a new input instead."""
        index = self.index
        written = {name for node in region.nodes for name in index.nodes[node].output} - index.constants
        cuts = [(node, name) for node in region.nodes for name in index.reads[node] if name in written]
        cuts = [cut for cut in cuts if is_fed(*cut)]
        sources = {**{name: name for name in region.inputs}, **{name + self._suffix: name for _, name in cuts}}
        self.fetch([*sources.values(), *region.outputs])

        declarations = {name: self._declaration(name) for name in region.outputs}
        declarations.update({name: self._input(name, source) for name, source in sources.items()})
        proto = cut_out(self.case.model, dataclasses.replace(region, inputs=tuple(sources)), declarations)
        copies = dict(zip(region.nodes, proto.graph.node, strict=True))
        for node, name in cuts:
            read_instead(copies[node], name, name + self._suffix)

        model, count = self.case.model.edited(proto), len(self.case.inputs)
        samples = [self._renamed(known, sources) for known in self._known]
        encodings = self._encodings_in(model, sources)
        return Case(self.case.name, model, tuple(samples[:count]), tuple(samples[count:]), encodings=encodings)

    def _declaration(self, tensor: str) -> onnx.ValueInfoProto:
        """An array does not tell that it stands for a sequence, say, so only a plain tensor is declared from one."""
        special = special_values(self.case.model).get(tensor)
        return copy.deepcopy(special) if special else describe(tensor, self.all_values(tensor))

    def _input(self, name: str, source: str) -> onnx.ValueInfoProto:
        """Axes whose size the model leaves open stay open: some faults go when a size is fixed."""
        if own := next((value for value in self.index.inputs if value.name == source), None):
            return own
        value = self._declaration(source)
        value.name = name
        for axis, symbol in self._symbolic_axes.get(source, {}).items():
            value.type.tensor_type.shape.dim[axis].dim_param = symbol
        return value

    @staticmethod
    def _renamed(known: Sample, sources: Mapping[str, str]) -> Sample:
        """A map, sequence or optional is several arrays, whose names all start with the tensor's."""
        return {
            name + key.removeprefix(source): array
            for name, source in sources.items()
            for key, array in select(known, [source]).items()
        }

    def _encodings_in(self, part: AnyModel, sources: Mapping[str, str]) -> dict[str, Encoding]:
        own = self.case.encodings
        inside = {**{name: name for name in (*part.index.producer, *part.index.initializers)}, **sources}
        return {name: own[source] for name, source in inside.items() if source in own}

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
        return dataclasses.replace(subgraph, model=subgraph.model.edited(proto), inputs=inputs, calibration=calibration)

    @cached_property
    def _signal(self) -> set[str]:
        return signal_tensors(self.index)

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
        values = typed_graph(self.case.model).value_info
        shapes = {value.name: value.type.tensor_type.shape.dim for value in values}
        return {
            name: {axis: dim.dim_param for axis, dim in enumerate(dims) if dim.dim_param in symbols}
            for name, dims in shapes.items()
        }
