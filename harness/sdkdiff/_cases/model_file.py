"""Reading an `.onnx` file into a model that is whole, sorted and safe to hand on."""

import itertools
import math
import os
from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import version_converter

from sdkdiff._cases import limits
from sdkdiff._cases.files import checked_size, locate
from sdkdiff._cases.graph_size import check_graph_size, too_many_nested_graphs
from sdkdiff._cases.signature import port_of
from sdkdiff._cases.tflite_file import is_tflite
from sdkdiff._core.errors import CaseError
from sdkdiff._core.textfiles import printable
from sdkdiff._graph.edit import dependency_order, replace_all
from sdkdiff._graph.index import node_label, subgraphs, tensors_read
from sdkdiff._graph.model import Model

_HELD_BY_PATH = 16 << 20
_OLDEST_RUNNABLE_OPSET = 7
_RAISED_OPSET = 9
_BITS_OF_PACKED_TYPES = 2


def read_model(path: Path, notes: list[str]) -> Model:
    """A file that needs no repair keeps its exact bytes. What the user should know is added to `notes`."""
    size = checked_size(path, limits.MODEL_BYTES, "a model")
    whole = path.absolute()
    runtimes_can_open = printable(str(whole)) == str(whole)
    model = Model(whole if size > _HELD_BY_PATH and runtimes_can_open else path.read_bytes())
    try:
        proto = model.proto
    except DecodeError as error:
        if "MaxDepth" in str(error):
            raise too_many_nested_graphs(path) from error
        proto = onnx.ModelProto()
    if not proto.HasField("graph") or not (proto.opset_import or 0 < proto.ir_version < 3):
        raise CaseError(f"{path}: {_why_not_onnx(path, size)}")
    check_graph_size(proto, path)
    _check_interface(model, path)
    inlined = _inline_external_data(proto, path, size)
    for tensor in _tensors(proto):
        _check_tensor(tensor, path)
    if sort_nodes(proto.graph, path) or inlined:
        model = Model.from_proto(proto)
    return _with_runnable_opset(model, notes)


def _why_not_onnx(path: Path, size: int) -> str:
    with path.open("rb") as file:
        start = file.read(64)
    if not size:
        return "is empty. Copy or export the model again."
    if is_tflite(start):
        return "is a TensorFlow Lite model. End its name in .tflite."
    if start.startswith((b"PK", b"\x80")):
        return "is a zip archive or a pickle, such as a PyTorch checkpoint. Export it to ONNX."
    if start.lstrip().lower().startswith((b"<!doctype", b"<html")):
        return "is a web page, not a model. Download the file itself."
    return "is cut short, or is not an ONNX model. Copy or export it again."


def _check_interface(model: Model, path: Path) -> None:
    graph = model.proto.graph
    if not graph.output:
        raise CaseError(f"{path}: the graph has no outputs, so there is nothing to compare.")
    of_nodes = (name for node in graph.node for name in (node.name, node.op_type, node.domain, *node.output))
    for name in itertools.chain(of_nodes, (value.name for value in graph.input), model.index.initializers):
        if not isinstance(name, str):
            raise CaseError(f"{path}: is damaged: the name {name!r} is not UTF-8. Export it again.")
    for value in model.index.inputs:
        if port_of(value).dtype is None:
            raise CaseError(f"{path}: input {value.name} has no element type, so it cannot be fed. Export it again.")
    for port in map(port_of, graph.output):
        if port.shape is not None and port.dtype is not None:
            limits.check_tensor_size(f"{path}: output {port.name}", port.shape, port.dtype.itemsize)


def _tensors(proto: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    graphs = [proto.graph]
    nodes = [node for function in proto.functions for node in function.node]
    while graphs or nodes:
        if graphs:
            graph = graphs.pop()
            yield from graph.initializer
            yield from (part for sparse in graph.sparse_initializer for part in (sparse.values, sparse.indices))
            nodes.extend(graph.node)
        else:
            node = nodes.pop()
            graphs.extend(subgraphs(node))
            yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))


def _check_tensor(tensor: onnx.TensorProto, path: Path) -> None:
    try:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
    except KeyError:
        raise CaseError(f"{path}: tensor {tensor.name} has the unknown type {tensor.data_type}.") from None
    count = math.prod(tensor.dims)
    if tensor.HasField("raw_data"):
        held, needed = len(tensor.raw_data), count * dtype.itemsize
    else:
        held = len(getattr(tensor, onnx.helper.tensor_dtype_to_field(tensor.data_type)))
        needed = count * 2 if dtype.kind == "c" else count
    may_be_packed = dtype.itemsize == 1 and dtype.isbuiltin != 1
    fits = needed * _BITS_OF_PACKED_TYPES <= held * 8 and held <= needed if may_be_packed else held == needed
    if not fits or min(tensor.dims, default=0) < 0:
        raise CaseError(f"{path}: tensor {tensor.name} does not hold the {list(tensor.dims)} values that it declares.")


def _inline_external_data(proto: onnx.ModelProto, path: Path, size: int) -> bool:
    external = [tensor for tensor in _tensors(proto) if tensor.data_location == onnx.TensorProto.EXTERNAL]
    spans = [_span(tensor, path) for tensor in external]
    limits.check_size(path, size + sum(length for _, _, length in spans), limits.MODEL_BYTES, "a model")
    for tensor, (file, offset, length) in zip(external, spans, strict=True):
        with file.open("rb") as stream:
            stream.seek(offset)
            tensor.raw_data = stream.read(length)
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
    return bool(external)


def _span(tensor: onnx.TensorProto, path: Path) -> tuple[Path, int, int]:
    """The file, offset and length of a tensor's external data."""
    entries = {entry.key: str(entry.value) for entry in tensor.external_data}
    location = entries.get("location", "").replace("\0", "")
    subject = f"{path}: tensor {tensor.name} keeps its values in {location!r}"
    file = locate(location, path.parent)
    real = Path(os.path.realpath(file))
    # Download caches make both files links into one store, so the place where the model really is counts too.
    if not (real.is_relative_to(path.parent.resolve()) or real.parent == path.resolve().parent):
        raise CaseError(f"{subject}, outside the model's folder. Save the model with its data beside it.")
    if not os.path.isfile(file):
        raise CaseError(f"{subject}, which is missing. Copy that file beside the model.")
    size = checked_size(file, limits.MODEL_BYTES, "a model")
    try:
        offset = int(entries.get("offset") or 0)
        length = int(entries.get("length") or size - offset)
    except ValueError:
        raise CaseError(f"{subject}, at an offset or length that is not a number. Export it again.") from None
    if min(offset, length) < 0 or offset + length > size:
        raise CaseError(f"{subject}, up to byte {offset + length}, and that file has {size}. Copy it again.")
    return file, offset, length


def sort_nodes(graph: onnx.GraphProto, subject: object) -> bool:
    """Put producers before their readers, moving as little as possible. Returns whether anything moved."""
    given = {value.name for value in graph.input} | {tensor.name for tensor in graph.initializer}
    given.update(sparse.values.name for sparse in graph.sparse_initializer)
    nodes = list(graph.node)
    made = {name for node in nodes for name in node.output} | given
    for node in nodes:
        if missing := sorted(set(tensors_read(node)) - made, key=str):
            raise CaseError(f"{subject}: node {node_label(node)} reads {missing[0]}, which nothing produces.")
    for value in graph.output:
        if value.name not in made:
            raise CaseError(f"{subject}: nothing produces the output {value.name}.")
    order = dependency_order(nodes, given)
    if len(order) < len(nodes):
        stuck = nodes[min(set(range(len(nodes))).difference(order))]
        raise CaseError(f"{subject}: the graph has a cycle, which node {node_label(stuck)} depends on.")
    if order == sorted(order):
        return False
    replace_all(graph.node, [nodes[position] for position in order])
    return True


def _with_runnable_opset(model: Model, notes: list[str]) -> Model:
    """Runtimes, the reference among them, have dropped most kernels below opset 7."""
    if not 0 < model.opset < _OLDEST_RUNNABLE_OPSET:
        return model
    try:
        raised = version_converter.convert_version(model.proto, _RAISED_OPSET)
    except (RuntimeError, ValueError, version_converter.ConvertError, onnx.shape_inference.InferenceError):
        notes.append(f"Opset {model.opset} is older than runtimes support, and ONNX's converter could not raise it.")
        return model
    notes.append(f"Opset {model.opset} is older than runtimes support, so the model was converted to {_RAISED_OPSET}.")
    return Model.from_proto(raised)
