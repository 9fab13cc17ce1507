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
from sdkdiff._graph import weights
from sdkdiff._graph.edit import dependency_order, replace_all
from sdkdiff._graph.index import GraphIndex, node_label, tensors_read
from sdkdiff._graph.model import LARGEST_FILE, Model
from sdkdiff._graph.weights import Span

_LARGEST_IN_MEMORY = 16 << 20
"""In bytes. The weights of a larger model stay in their files."""
_OLDEST_RUNNABLE_OPSET = 7
_RAISED_OPSET = 9
_BITS_OF_PACKED_TYPES = 2
_PLAIN_ATTRIBUTES = tuple(map(onnx.AttributeProto.AttributeType.Value, ("FLOAT", "INT", "STRING", "FLOATS", "INTS")))


def read_model(path: Path, notes: list[str]) -> Model:
    """A file that needs no repair keeps its exact bytes. What the user should know is added to `notes`."""
    size = checked_size(path, limits.MODEL_BYTES, "a model")
    if size > LARGEST_FILE:
        raise CaseError(f"{path}: the limit for an .onnx file is 2 GiB. Save it with its weights as external data.")
    stays = size > _LARGEST_IN_MEMORY and _can_be_named(path)
    data = b"" if stays else path.read_bytes()
    try:
        proto, left = weights.read_graph(os.path.realpath(path)) if stays else (onnx.ModelProto.FromString(data), [])
    except DecodeError as error:
        if "MaxDepth" in str(error):
            raise too_many_nested_graphs(path) from error
        proto = onnx.ModelProto()
    if not proto.HasField("graph") or not (proto.opset_import or 0 < proto.ir_version < 3):
        raise CaseError(f"{path}: {_why_not_onnx(path, size)}")
    check_graph_size(proto, path)
    _check_interface(proto.graph, path)
    data_files = _find_external_data(proto, path, size)
    for tensor, span in left:
        weights.refer(tensor, span)
    for tensor in _tensors(proto):
        _check_tensor(tensor, path)
    if sort_nodes(proto.graph, path) or data_files is None:
        model = Model.from_proto(proto)
    elif stays or data_files:
        model = Model.from_proto(proto, [Span.of(str(path.absolute()), 0, size), *data_files])
    else:
        model = Model(data, proto=proto)
    return _with_runnable_opset(model, notes)


def _can_be_named(path: Path) -> bool:
    """Protocol buffers and runtimes take only UTF-8."""
    return all(printable(name) == name for name in (str(path.absolute()), os.path.realpath(path)))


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


def _check_interface(graph: onnx.GraphProto, path: Path) -> None:
    index = GraphIndex(graph)
    if not graph.output:
        raise CaseError(f"{path}: the graph has no outputs, so there is nothing to compare.")
    of_nodes = (name for node in graph.node for name in (node.name, node.op_type, node.domain, *node.output))
    for name in itertools.chain(of_nodes, (value.name for value in graph.input), index.initializers):
        if not isinstance(name, str):
            raise CaseError(f"{path}: is damaged: the name {name!r} is not UTF-8. Export it again.")
    for value in index.inputs:
        if port_of(value).dtype is None:
            raise CaseError(f"{path}: input {value.name} has no element type, so it cannot be fed. Export it again.")
    for port in map(port_of, graph.output):
        if port.shape is not None and port.dtype is not None:
            limits.check_tensor_size(f"{path}: output {port.name}", port.shape, port.dtype.itemsize)


def _tensors(proto: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """The main graph's initializers come first."""
    graphs = [proto.graph]
    attributes = [each for function in proto.functions for node in function.node for each in node.attribute]
    attributes += [each for function in proto.functions for each in function.attribute_proto]
    while graphs or attributes:
        if graphs:
            graph = graphs.pop()
            attributes.extend(each for node in graph.node for each in node.attribute)
            dense, sparse = [*graph.initializer], [*graph.sparse_initializer]
        elif (each := attributes.pop()).type in _PLAIN_ATTRIBUTES:
            continue
        else:
            graphs += [each.g, *each.graphs]
            dense = [each.t, *each.tensors] if each.HasField("t") else [*each.tensors]
            sparse = [each.sparse_tensor] if each.HasField("sparse_tensor") else [*each.sparse_tensors]
        yield from dense
        yield from (part for item in sparse for part in (item.values, item.indices))


def _check_tensor(tensor: onnx.TensorProto, path: Path) -> None:
    try:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
    except KeyError:
        raise CaseError(f"{path}: tensor {tensor.name} has the unknown type {tensor.data_type}.") from None
    count = math.prod(tensor.dims)
    if (span := weights.span_of(tensor)) or tensor.HasField("raw_data"):
        held, needed = span.length if span else len(tensor.raw_data), count * dtype.itemsize
    else:
        held = len(getattr(tensor, onnx.helper.tensor_dtype_to_field(tensor.data_type)))
        needed = count * 2 if dtype.kind == "c" else count
    may_be_packed = dtype.itemsize == 1 and dtype.isbuiltin != 1
    fits = needed * _BITS_OF_PACKED_TYPES <= held * 8 and held <= needed if may_be_packed else held == needed
    if not fits or min(tensor.dims, default=0) < 0:
        raise CaseError(f"{path}: tensor {tensor.name} does not hold the {list(tensor.dims)} values that it declares.")


def _find_external_data(proto: onnx.ModelProto, path: Path, size: int) -> list[Span] | None:
    """Makes each such tensor refer to its values, or hold them. Returns their files, or None if toolchains get a copy.

    They get one unless it would not fit one file, so that how a model is stored changes no result.
    """
    initializers = len(proto.graph.initializer)
    tensors = enumerate(_tensors(proto))
    found = [(at, it, *_locate(it, path)) for at, it in tensors if it.data_location == onnx.TensorProto.EXTERNAL]
    if not found:
        return []
    files = {file: file.stat().st_size for _, _, file, _ in found}
    total = size + sum(span.length for *_, span in found)
    stays = total > _LARGEST_IN_MEMORY and all(map(_can_be_named, (path, *files)))
    large = {at for at, _, _, span in found if stays and at < initializers and span.length > weights.LARGEST_HELD}
    held = size + sum(span.length for at, _, _, span in found if at not in large)
    limits.check_size(path, held, LARGEST_FILE, "all but a model's large initializers")
    limits.check_size(path, total, limits.MODEL_BYTES, "a model")
    as_named = all(file == path.parent / _entries(tensor)["location"] for _, tensor, file, _ in found)
    for at, tensor, _, span in found:
        (weights.refer if at in large else weights.fill)(tensor, span)
    is_too_large = total > LARGEST_FILE
    if not (is_too_large and as_named) or any(file.is_symlink() or file.stat().st_nlink > 1 for file in (path, *files)):
        return None
    return [Span.of(str(file.absolute()), 0, length) for file, length in files.items()]


def _entries(tensor: onnx.TensorProto) -> dict[str, str]:
    return {entry.key: str(entry.value) for entry in tensor.external_data}


def _locate(tensor: onnx.TensorProto, path: Path) -> tuple[Path, Span]:
    """A tensor's external data: its file as the user has it, and where the values really are."""
    entries = _entries(tensor)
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
    return file, Span.of(str(real), offset, length)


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
        raised = version_converter.convert_version(model.in_memory().proto, _RAISED_OPSET)
    except (RuntimeError, ValueError, version_converter.ConvertError, onnx.shape_inference.InferenceError):
        notes.append(f"Opset {model.opset} is older than runtimes support, and ONNX's converter could not raise it.")
        return model
    notes.append(f"Opset {model.opset} is older than runtimes support, so the model was converted to {_RAISED_OPSET}.")
    return Model.from_proto(raised)
