"""A case being edited, and turning it into a tidy and valid candidate."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import onnx
from onnx import numpy_helper

from sdkdiff._cases.case import Case
from sdkdiff._core.outcome import Array, Sample
from sdkdiff._graph.cut import describe
from sdkdiff._graph.edit import STANDARD_DOMAINS, all_graphs, all_nodes, keep_only, remove_unused, replace_all
from sdkdiff._graph.index import GraphIndex
from sdkdiff._graph.model import FIRST_IR_WITH_FREE_INITIALIZERS
from sdkdiff._graph.shapes import inferred
from sdkdiff._graph.value_types import special_values
from sdkdiff._graph.weights import to_array

Shape = tuple[int | None, ...]


class Draft:
    """A copy of a case to edit freely. `finish` removes whatever the edits left unused."""

    def __init__(self, case: Case) -> None:
        self._case = case
        self.proto = case.model.copy()
        self.graph = self.proto.graph
        self.inputs = [dict(sample) for sample in case.inputs]
        self.calibration = [dict(sample) for sample in case.calibration]
        self.encodings = dict(case.encodings)
        self._initializers = {tensor.name: tensor for tensor in self.graph.initializer}

    def constant(self, name: str) -> Array | None:
        return to_array(self._initializers[name]) if name in self._initializers else None

    def set_constant(self, name: str, array: Array) -> None:
        if name not in self._initializers:
            self._initializers[name] = self.graph.initializer.add()
        self._initializers[name].CopyFrom(numpy_helper.from_array(np.asarray(array), name))

    def edit(self, name: str, change: Callable[[Array], Array]) -> None:
        """Change an initializer, or an input in every sample."""
        if (array := self.constant(name)) is not None:
            self.set_constant(name, change(array))
            return
        for sample in (*self.inputs, *self.calibration):
            sample[name] = np.asarray(change(sample[name]))

    def set_nodes(self, nodes: Iterable[onnx.NodeProto], graph: onnx.GraphProto | None = None) -> None:
        replace_all((self.graph if graph is None else graph).node, nodes)

    def redirect(self, old: str, new: str) -> None:
        """Whatever read `old` reads `new`."""
        for node in all_nodes(self.graph):
            node.input[:] = [new if name == old else name for name in node.input]
        for value in self.graph.output:
            value.name = new if value.name == old else value.name

    def finish(self) -> Case:
        _prune(self.proto)
        _declare_outputs(self.proto)
        model = self._case.model.edited(self.proto)
        names, index = model.input_names, model.index
        tensors = {*index.producer, *index.initializers, *names}
        return Case(
            name=self._case.name,
            model=model,
            inputs=tuple({name: sample[name] for name in names} for sample in self.inputs),
            calibration=tuple({name: sample[name] for name in names} for sample in self.calibration),
            encodings={name: encoding for name, encoding in self.encodings.items() if name in tensors},
            tolerances={
                key: limit for key, limit in self._case.tolerances.items() if key in ("*", *model.output_names)
            },
        )


def inferred_types(proto: onnx.ModelProto) -> dict[str, onnx.ValueInfoProto]:
    """What ONNX's shape inference can tell of each tensor."""
    graph, stored = inferred(proto), {tensor.name for tensor in proto.graph.initializer}
    inputs = (value for value in graph.input if value.name not in stored)
    return {value.name: value for value in (*graph.output, *graph.value_info, *inputs, *proto.graph.input)}


def shape_of(value: onnx.ValueInfoProto | None) -> Shape | None:
    """None for an unknown rank, and in the place of each size that is not fixed."""
    if value is None or not value.type.tensor_type.HasField("shape"):
        return None
    dims = value.type.tensor_type.shape.dim
    return tuple(dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in dims)


def with_true_outputs(case: Case, outputs: Sequence[Sample]) -> Case:
    """The case with declarations that fit `outputs`, where shape inference was silent or wrong."""
    corrected = {}
    static = all(None not in (shape_of(value) or ()) for value in case.model.index.inputs)
    special = special_values(case.model)
    for value in (value for value in case.model.proto.graph.output if value.name not in special):
        seen = describe(value.name, [sample[value.name] for sample in outputs])
        declared, actual = shape_of(value), shape_of(seen) or ()
        if declared is None or len(declared) != len(actual):
            sizes = actual if static else (None,) * len(actual)
        else:
            sizes = tuple(size if size == true else None for size, true in zip(declared, actual, strict=True))
        element = seen.type.tensor_type.elem_type
        if sizes != declared or element != value.type.tensor_type.elem_type:
            corrected[value.name] = onnx.helper.make_tensor_value_info(value.name, element, sizes)
    if not corrected:
        return case
    proto = case.model.copy()
    replace_all(proto.graph.output, [corrected.get(value.name, value) for value in proto.graph.output])
    return dataclasses.replace(case, model=case.model.edited(proto))


def _prune(proto: onnx.ModelProto) -> None:
    graph = proto.graph
    replace_all(graph.output, {value.name: value for value in graph.output}.values())
    for each in reversed(list(all_graphs(graph))):
        remove_unused(each)
        del each.value_info[:]
    read = {name for names in GraphIndex(graph).reads for name in names} | {value.name for value in graph.output}
    weights = {tensor.name for tensor in graph.initializer}
    keep_only(graph.input, lambda value: value.name in read and value.name not in weights)
    proto.ir_version = max(proto.ir_version, FIRST_IR_WITH_FREE_INITIALIZERS)

    nodes = all_nodes(graph)
    called = {(node.domain, node.op_type) for node in nodes}
    if not any((function.domain, function.name) in called for function in proto.functions):
        del proto.functions[:]
        domains = {*STANDARD_DOMAINS, *(node.domain for node in nodes)}
        keep_only(proto.opset_import, lambda entry: entry.domain in domains)


def _declare_outputs(proto: onnx.ModelProto) -> None:
    for value in proto.graph.output:
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")
    inferred = inferred_types(proto)
    for value in proto.graph.output:
        if (shape := shape_of(inferred[value.name])) is not None:
            element = inferred[value.name].type.tensor_type.elem_type
            value.CopyFrom(onnx.helper.make_tensor_value_info(value.name, element, shape))
