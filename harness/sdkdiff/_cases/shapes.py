"""Fixing a model's dynamic input shapes."""

import copy
from collections.abc import Iterable, Mapping, Sequence

import onnx

from sdkdiff._cases import limits
from sdkdiff._cases.signature import UNNAMED, Port, inner_tensor, input_ports, port_of
from sdkdiff._core.errors import CaseError, suggest
from sdkdiff._graph.model import AnyModel

Shape = tuple[int, ...]
EVERY_INPUT = "*"


def with_shapes(model: AnyModel, shapes: Mapping[str, Shape], subject: object) -> AnyModel:
    """`shapes` is keyed by input, by the name of a dynamic axis, or by `*` for every dynamic input of that rank."""
    if not shapes:
        return model
    ports = input_ports(model)
    symbols = {dim for port in ports for dim in port.dims or () if isinstance(dim, str) and dim != UNNAMED}
    chosen: dict[str, Shape] = {}
    sizes: dict[str, int] = {}
    for key, shape in sorted(shapes.items(), key=lambda item: item[0] != EVERY_INPUT):
        targets = _targets(key, shape, ports)
        if not targets and key in symbols and len(shape) == 1:
            sizes[key] = shape[0]
        elif not targets:
            names = [port.name for port in ports]
            raise CaseError(f"{subject}: a shape is given for {key}, which is not an input. {suggest(key, names)}")
        for port in targets:
            if not port.accepts(shape):
                raise CaseError(f"{subject}: the shape {list(shape)} does not fit the input {port}.")
            limits.check_tensor_size(f"{subject}: input {port.name}", shape, port.dtype.itemsize if port.dtype else 1)
            chosen[port.name] = shape
            sizes.update((str(dim), size) for dim, size in zip(port.dims or (), shape, strict=False) if dim in symbols)
    if all(port.shape is not None for port in ports):
        return model
    inputs = copy.deepcopy(model.index.inputs)
    set_input_shapes(inputs, chosen, sizes)
    return model.with_inputs(inputs)


def applicable(shapes: Mapping[str, Shape], model: AnyModel) -> dict[str, Shape]:
    """Those of `shapes` that concern `model`, when one command line serves several models."""
    dynamic = [port for port in input_ports(model) if port.shape is None]
    names = {name for port in dynamic for name in (port.name, *(port.dims or ()))}
    return {
        key: shape
        for key, shape in shapes.items()
        if key in names or (key == EVERY_INPUT and any(port.accepts(shape) for port in dynamic))
    }


def _targets(key: str, shape: Shape, ports: Sequence[Port]) -> list[Port]:
    if key != EVERY_INPUT:
        return [port for port in ports if port.name == key]
    dynamic = [port for port in ports if port.shape is None] or ports
    return [port for port in dynamic if port.accepts(shape)] or list(dynamic[:1])


def set_input_shapes(
    inputs: Iterable[onnx.ValueInfoProto], shapes: Mapping[str, Shape], symbols: Mapping[str, int]
) -> None:
    for value in inputs:
        declared = inner_tensor(value.type)
        if value.name in shapes:
            dims = [onnx.TensorShapeProto.Dimension(dim_value=size) for size in shapes[value.name]]
            declared.shape.CopyFrom(onnx.TensorShapeProto(dim=dims))
            continue
        for dim in declared.shape.dim:
            if dim.dim_param in symbols:
                dim.dim_value = symbols[dim.dim_param]


def dynamic_inputs(declared: AnyModel, shaped: AnyModel) -> tuple[onnx.ValueInfoProto, ...]:
    """The inputs that `with_shapes` changed. They are copies, which do not keep the model's weights in memory."""
    pairs = zip(declared.index.inputs, shaped.index.inputs, strict=True)
    return tuple(copy.deepcopy(before) for before, after in pairs if before != after)


def shapes_given(model: AnyModel, inputs: Sequence[onnx.ValueInfoProto]) -> dict[str, Shape]:
    """What `with_shapes` needs to make `model` again of one whose `inputs` are dynamic."""
    ports, shapes = {port.name: port for port in input_ports(model)}, {}
    for declared in map(port_of, inputs):
        port = ports[declared.name]
        if port.shape is not None:
            shapes[port.name] = port.shape
        else:
            axes = zip(declared.dims or (), port.dims or (), strict=True)
            shapes.update({name: (size,) for name, size in axes if isinstance(name, str) and isinstance(size, int)})
    return shapes
