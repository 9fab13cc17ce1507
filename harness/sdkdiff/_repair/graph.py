"""What a rewrite may know about a model: types, the sizes that are fixed, and constants."""

import contextlib
from functools import cached_property

import numpy as np
import onnx
from onnx import helper

from sdkdiff._cases.case import Case
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Array
from sdkdiff._graph.cut import Region, cut
from sdkdiff._graph.qdq_groups import QUANTISERS
from sdkdiff._graph.weights import to_array
from sdkdiff._reduce.constants import constant_value
from sdkdiff._reduce.draft import Shape, inferred_types, shape_of
from sdkdiff._verdict.reference import Reference


class ModelFacts:
    """Nothing here comes from the samples or `--shape`, so a rewrite holds for every size of a dynamic axis."""

    def __init__(self, case: Case, reference: Reference) -> None:
        self.case, self.reference = case, reference
        self.index = case.model.index
        self.opset = case.onnx.opset

    def shape(self, tensor: str) -> Shape | None:
        """None for an unknown rank, and in the place of each size that is not fixed."""
        if tensor in self.index.initializers:
            return tuple(self.index.initializers[tensor].dims)
        return shape_of(self._types.get(tensor))

    def dtype(self, tensor: str) -> np.dtype[np.generic] | None:
        stored, declared = self.index.initializers.get(tensor), self._types.get(tensor)
        element = stored.data_type if stored else declared.type.tensor_type.elem_type if declared else 0
        return helper.tensor_dtype_to_np_dtype(element) if element else None

    def producer(self, tensor: str) -> onnx.NodeProto | None:
        return self.index.nodes[self.index.producer[tensor]] if tensor in self.index.producer else None

    def only_reader(self, tensor: str) -> onnx.NodeProto | None:
        readers = self.index.consumers.get(tensor, [])
        is_inner = len(readers) == 1 and tensor not in self.case.model.output_names
        return self.index.nodes[readers[0]] if is_inner else None

    def constant(self, tensor: str) -> Array | None:
        """Stored, or computed from what is stored."""
        if tensor in self.index.initializers:
            return to_array(self.index.initializers[tensor])
        node = self.producer(tensor)
        if node is None or tensor not in self.index.constants:
            return None
        return constant_value(node) if node.op_type == "Constant" else self._computed.get(tensor)

    def is_quantised_constant(self, tensor: str) -> bool:
        nodes = self.index.ancestors([tensor]) if tensor in self.index.constants else ()
        return any(self.index.nodes[position].op_type in QUANTISERS for position in nodes)

    @cached_property
    def names(self) -> frozenset[str]:
        """Of all nodes and tensors of the main graph."""
        index = self.index
        return frozenset({*index.labels, *index.producer, *index.initializers, *self.case.model.input_names})

    @cached_property
    def _types(self) -> dict[str, onnx.ValueInfoProto]:
        proto = self.case.onnx.with_inputs(self.case.dynamic_inputs).copy()
        for value in (*proto.graph.input, *proto.graph.value_info, *proto.graph.output):
            for dim in value.type.tensor_type.shape.dim:
                if dim.dim_value < 0:  # Paddle's way to say dynamic, which inference would do sums with.
                    dim.Clear()
        return inferred_types(proto)

    @cached_property
    def _computed(self) -> dict[str, Array]:
        """All in one run of the reference."""
        index = self.index
        names = [name for name, at in index.producer.items() if name in index.constants]
        names = [name for name in names if index.nodes[index.producer[name]].op_type != "Constant"]
        region = Region(tuple(index.ancestors(names)), (), tuple(names))
        model = cut(self.case.onnx, region, {name: onnx.ValueInfoProto(name=name) for name in names})
        with contextlib.suppress(CaseError):
            return dict(self.reference.run(model, [{}])[0])
        return {}
