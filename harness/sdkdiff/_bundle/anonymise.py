"""A case without the user's names and metadata."""

import dataclasses
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import TypeVar

import onnx
from google.protobuf.message import Message

from sdkdiff._cases.case import Case, Sequences
from sdkdiff._cases.settings import PLUGIN_KEY
from sdkdiff._graph.edit import STANDARD_DOMAINS
from sdkdiff._graph.model import AnyModel
from sdkdiff._reduce.privacy import messages
from sdkdiff._worker.values import owner

CASE_NAME = "reproducer"
_LOCAL_DOMAIN = "local"
_METADATA = frozenset(
    {
        *("doc_string", "metadata_props", "denotation", "producer_name", "producer_version", "model_version"),
        *("training_info", "quantization_annotation", "configuration", "device_configurations"),
        "external_data",
    }
)
# By message, the fields that hold names.
_NAME_FIELDS = {
    "Dimension": ("dim_param",),
    "FunctionProto": ("input", "output"),
    "NodeProto": ("name", "input", "output"),
    "TensorProto": ("name",),
    "ValueInfoProto": ("name",),
}
_GENERATED = re.compile(r"(in|out|[wtnd]|Function|attribute)\d+")
T = TypeVar("T")


def new_names(model: AnyModel) -> dict[str, str]:
    """For every name of a node, tensor or axis, one that says only what kind of thing it is."""
    graph = model.index.graph
    inside = list(messages(model.proto))
    nodes = [message for message in inside if isinstance(message, onnx.NodeProto)]
    kinds = [
        *(("in", name) for name in model.input_names),
        *(("out", name) for name in model.output_names),
        *(("w", tensor.name) for tensor in graph.initializer),
        *(("t", name) for node in nodes for name in node.output),
        *(("n", node.name) for node in nodes),
        *(("d" if field == "dim_param" else "t", name) for field, name in _names_in(inside)),
    ]
    counts: Counter[str] = Counter()
    names: dict[str, str] = {}
    for kind, name in kinds:
        if name and name not in names:
            names[name] = f"{kind}{counts[kind]}"
            counts[kind] += 1
    return names


def is_generated(name: str) -> bool:
    return bool(_GENERATED.fullmatch(name))


def anonymised(case: Case, names: Mapping[str, str], *, keep_attachments: bool = False) -> Case:
    """Names that `names` lacks stay. The attachments (task, source model, .tflite file) cannot be renamed."""
    bare = Case(
        name=CASE_NAME,
        model=case.model if case.model.obstacle else _stripped(case.model, names),
        inputs=tuple(renamed(sample, names) for sample in case.inputs),
        calibration=tuple(renamed(sample, names) for sample in case.calibration),
        expected=tuple(renamed(sample, names) for sample in case.expected),
        encodings=renamed(_only(case.encodings, new_names(case.model)), names),
        tolerances=renamed(_only(case.tolerances, ("*", *case.model.output_names)), names),
        sequences=case.sequences and _renamed_sequences(case.sequences, names),
    )
    if keep_attachments:
        task = {} if PLUGIN_KEY in case.task else case.task  # It names a file of the user's, which no replay runs.
        return dataclasses.replace(bare, task=task, source_model=case.source_model, tflite=case.tflite)
    return bare


def _renamed_sequences(sequences: Sequences, names: Mapping[str, str]) -> Sequences:
    links = {names.get(name, name): names.get(output, output) for name, output in sequences.links.items()}
    steps = tuple(tuple(renamed(step, names) for step in own) for own in sequences.steps)
    return Sequences(links, steps, tuple(f"sequence {number}" for number in range(len(steps))))


def _stripped(model: AnyModel, names: Mapping[str, str]) -> AnyModel:
    proto = model.in_memory().copy()
    proto.DiscardUnknownFields()
    proto.ClearField("domain")
    for message in messages(proto):
        _strip(message, names)
    _rename_functions(proto)
    return model.edited(proto)


def renamed(by_name: Mapping[str, T], names: Mapping[str, str]) -> dict[str, T]:
    """The parts of a sequence or a map follow the name of their value."""
    return {names.get(owner(key), owner(key)) + key.removeprefix(owner(key)): value for key, value in by_name.items()}


def _only(by_name: Mapping[str, T], wanted: Collection[str]) -> dict[str, T]:
    return {name: value for name, value in by_name.items() if name in wanted}


def _names_in(inside: list[Message]) -> Iterator[tuple[str, str]]:
    for message in inside:
        for field in _NAME_FIELDS.get(message.DESCRIPTOR.name, ()):
            value = getattr(message, field)
            yield from ((field, name) for name in ([value] if isinstance(value, str) else value))


def _strip(message: Message, names: Mapping[str, str]) -> None:
    for field in _METADATA.intersection(message.DESCRIPTOR.fields_by_name):
        message.ClearField(field)
    for field in _NAME_FIELDS.get(message.DESCRIPTOR.name, ()):
        value = getattr(message, field)
        if not isinstance(value, str):
            value[:] = [names.get(name, name) for name in value]
        elif value in names:
            setattr(message, field, names[value])
    if isinstance(message, onnx.GraphProto):
        message.name = "graph"


def _rename_functions(proto: onnx.ModelProto) -> None:
    """Local functions are named after the user's classes, their domains after modules, and their attributes too."""
    functions = {(item.domain, item.name, item.overload): f"Function{at}" for at, item in enumerate(proto.functions)}
    nodes = [message for message in messages(proto) if isinstance(message, onnx.NodeProto)]
    attributes: dict[str, str] = {}

    def public(name: str) -> str:
        return attributes.setdefault(name, f"attribute{len(attributes)}")

    for node in nodes:
        if name := functions.get((node.domain, node.op_type, node.overload)):
            node.op_type, node.domain = name, _LOCAL_DOMAIN
            node.ClearField("overload")
        for item in node.attribute:
            if name:
                item.name = public(item.name)
            if item.ref_attr_name:
                item.ref_attr_name = public(item.ref_attr_name)
    for function in proto.functions:
        function.name, function.domain = functions[function.domain, function.name, function.overload], _LOCAL_DOMAIN
        function.ClearField("overload")
        function.attribute[:] = [public(name) for name in function.attribute]
        for item in function.attribute_proto:
            item.name = public(item.name)
    used = {*STANDARD_DOMAINS, *(node.domain for node in nodes)}
    importers: list[onnx.ModelProto | onnx.FunctionProto] = [proto, *proto.functions]
    for importer in importers:
        versions = {entry.domain: entry.version for entry in importer.opset_import if entry.domain in used}
        if functions:
            versions[_LOCAL_DOMAIN] = 1
        del importer.opset_import[:]
        importer.opset_import.extend(onnx.helper.make_opsetid(*entry) for entry in versions.items())
