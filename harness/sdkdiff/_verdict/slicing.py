"""Subgraphs of a case: some of its nodes, fed the reference's activations."""

import copy
from collections.abc import Iterable, Sequence

import onnx

from sdkdiff._cases.case import Case, Encoding
from sdkdiff._core.outcome import Array, Sample
from sdkdiff._graph.cut import Region, cut_out, describe, region_of
from sdkdiff._graph.model import Model
from sdkdiff._graph.value_types import special_values
from sdkdiff._verdict.reference import Reference
from sdkdiff._worker.values import select


class Slicer:
    """Makes subgraphs of one case. Not for sharing between threads. Raises CaseError if the reference cannot run it.

    A subgraph is calibrated on the activations of the case's calibration samples, so a toolchain that calibrates
    gives its tensors the ranges that they have in the whole model.
    """

    def __init__(self, case: Case, reference: Reference) -> None:
        self.case = case
        self._reference = reference
        self._samples = (*case.inputs, *case.calibration)
        self._known = [dict(sample) for sample in self._samples]

    def fetch(self, tensors: Iterable[str]) -> None:
        """Get these tensors in one run of the reference, rather than subgraph by subgraph."""
        missing = [name for name in dict.fromkeys(tensors) if name not in self._known[0]]
        if missing:
            samples = self._reference.activations(self.case.model, missing, self._samples)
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

    def parts(self, tensor: str) -> list[Sample]:
        """For each of those samples, the arrays that go with a map, sequence or optional, by their names' endings."""
        self.fetch([tensor])
        whole = (select(known, [tensor]) for known in self._known)
        return [{name.removeprefix(tensor): array for name, array in own.items() if name != tensor} for own in whole]

    def declaration(self, tensor: str) -> onnx.ValueInfoProto:
        """An array does not tell that it stands for a sequence, say, so only a plain tensor is declared from one."""
        special = special_values(self.case.model).get(tensor)
        return copy.deepcopy(special) if special else describe(tensor, self.all_values(tensor))

    def subgraph(self, nodes: Iterable[int], outputs: Sequence[str] | None = None) -> Case:
        return self.subgraph_of(region_of(self.case.model.index, nodes, outputs))

    def graph_of(self, region: Region) -> onnx.ModelProto:
        """For the caller to edit."""
        model, border = self.case.model, (*region.inputs, *region.outputs)
        self.fetch(border)
        declarations = {name: self.declaration(name) for name in border}
        # The model's own inputs keep their symbolic axes, on which some faults depend.
        declarations.update({value.name: value for value in model.index.inputs if value.name in declarations})
        return cut_out(model, region, declarations)

    def encodings_in(self, part: Model) -> dict[str, Encoding]:
        inside = {*part.index.producer, *part.index.initializers, *part.input_names}
        return {name: encoding for name, encoding in self.case.encodings.items() if name in inside}

    def subgraph_of(self, region: Region) -> Case:
        case, model = self.case, Model.from_proto(self.graph_of(region))
        samples = [select(known, region.inputs) for known in self._known]
        return Case(
            name=case.name,
            model=model,
            inputs=tuple(samples[: len(case.inputs)]),
            calibration=tuple(samples[len(case.inputs) :]),
            encodings=self.encodings_in(model),
        )
