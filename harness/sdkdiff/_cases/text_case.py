"""One `[[case]]` table of a corpus file as a Case, and a Case as such a table."""

import json
import math
import re
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import tomli_w
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper
from pydantic import Field, NonNegativeInt

from sdkdiff._cases import limits
from sdkdiff._cases.case import Case, LabelKind, Labels
from sdkdiff._cases.encodings import encoding_entry, parse_encodings
from sdkdiff._cases.graph_size import check_graph_size, too_many_nested_graphs
from sdkdiff._cases.model_file import sort_nodes
from sdkdiff._cases.seeded import SAMPLE_COUNT, InputMaker, generator
from sdkdiff._cases.settings import ToleranceTable, tolerances_for
from sdkdiff._cases.signature import DType, Port, fit, input_ports, kind_of, output_ports
from sdkdiff._cases.unread import not_used
from sdkdiff._cases.write import descriptive_keys
from sdkdiff._core.errors import CaseError, UsageError, suggest
from sdkdiff._core.outcome import Array, Sample
from sdkdiff._core.textfiles import Schema, validate
from sdkdiff._graph.index import tensors_read
from sdkdiff._graph.model import FIRST_IR_WITH_FREE_INITIALIZERS, Model
from sdkdiff._graph.shapes import INFERENCE_ERRORS, strictly_inferred
from sdkdiff._graph.weights import to_array
from sdkdiff._worker import values

_DEFAULT_OPSET = 11
_MOST_SAMPLES = 1000
_LINE_WIDTH = 116
_Tensors = dict[str, str | list[str]]
_TYPES = {
    name.lower(): onnx.helper.tensor_dtype_to_np_dtype(code) for name, code in onnx.TensorProto.DataType.items() if code
}
_TYPE_NAMES = {dtype: name for name, dtype in _TYPES.items()}
_FORM = re.compile(
    r"(?:(?P<type>\w+)\s*\[(?P<shape>[0-9,\s]*)\])?\s*(?:\{(?P<values>.*)\}|(?P<recipe>\w+)\s*(?:\((?P<numbers>.*)\))?)",
    re.DOTALL,
)
_RECIPES = ("normal", "uniform", "integers", "fan_in", "full")


class _TextCase(Schema):
    name: str
    description: str = ""
    tags: list[str] = []
    link: str = ""
    opset: int = Field(_DEFAULT_OPSET, ge=1, le=1000)
    graph: str
    source_model: str | None = None
    weights: dict[str, str] = {}
    seed: int = 0
    samples: int | None = Field(None, ge=1, le=_MOST_SAMPLES)
    calibration_samples: int | None = Field(None, ge=1, le=_MOST_SAMPLES)
    inputs: _Tensors = {}
    calibration: _Tensors = {}
    outputs: _Tensors = {}
    encodings: dict[str, Any] = {}
    task: dict[str, Any] = {}
    boxes: list[list[tuple[float, float, float, float, NonNegativeInt]]] = []
    tolerance: ToleranceTable = Field(default_factory=ToleranceTable)


def load_text_case(table: Mapping[str, Any], path: Path, *, builtin: bool) -> Case:
    try:
        return _build(validate(_TextCase, table, path), builtin)
    except UsageError as error:
        raise CaseError(f"{path}: case {table['name']}: {str(error).removeprefix(f'{path}: ')}") from error


def _build(text: _TextCase, builtin: bool) -> Case:
    weights = {name: parse_tensor(spec, (text.seed, name)) for name, spec in text.weights.items()}
    model = _model(text.graph, text.opset, weights)
    source = _model(text.source_model, text.opset, weights) if text.source_model else None
    used = {*model.index.initializers, *(source.index.initializers if source else ())}
    maker = InputMaker(model, text.seed)
    count = text.samples or _listed(text.inputs) or _listed(text.outputs) or SAMPLE_COUNT
    extra = text.calibration_samples or _listed(text.calibration) or (SAMPLE_COUNT if text.calibration else 0)
    recipes = {name: spec for name, spec in text.inputs.items() if isinstance(spec, str)}
    ports = input_ports(model)
    stored = [port for port in output_ports(model) if port.name in text.outputs]
    return Case(
        text.name,
        model,
        inputs=_samples(text.inputs, ports, range(count), maker, text.seed),
        calibration=_samples({**recipes, **text.calibration}, ports, range(count, count + extra), maker, text.seed),
        expected=_samples(text.outputs, stored, range(count), maker, text.seed) if text.outputs else (),
        encodings=parse_encodings({"encodings": text.encodings}, "encodings"),
        source_model=source,
        task=text.task,
        labels=_true_boxes(text, count) if text.boxes else None,
        tolerances=tolerances_for(model.output_names, text.tolerance.as_settings(), "its tolerance table"),
        description=text.description,
        tags=tuple(dict.fromkeys(text.tags)),
        link=text.link,
        builtin=builtin,
        as_given=True,
        # A built-in file's rows share weights that only some of them read.
        notes=()
        if builtin
        else tuple(not_used([name for name in weights if name not in used], "No node reads these weights.")),
    )


def _true_boxes(text: _TextCase, count: int) -> Labels:
    if len(text.boxes) != count:
        raise CaseError(f"boxes has {len(text.boxes)} list(s), and the case has {count} sample(s). Give one for each.")
    not_a_crowd = 0
    tables = (np.array([(*box, not_a_crowd) for box in own], np.float64).reshape(-1, 6) for own in text.boxes)
    return Labels(LabelKind.BOXES, tuple(tables))


def _listed(tensors: _Tensors) -> int:
    return max((len(specs) for specs in tensors.values() if isinstance(specs, list)), default=0)


def _samples(
    specs: _Tensors, ports: Sequence[Port], numbers: range, maker: InputMaker, seed: int
) -> tuple[Sample, ...]:
    names = [port.name for port in ports]
    for name, spec in specs.items():
        if name not in names:
            raise CaseError(f"values are given for {name}, which the graph does not declare. {suggest(name, names)}")
        if isinstance(spec, list) and len(spec) != len(numbers):
            raise CaseError(f"{name} has {len(spec)} sample(s), and {len(numbers)} are needed.")

    def tensor(port: Port, number: int) -> Sample:
        spec = specs.get(port.name)
        if spec is None:
            return maker.make(port, number)
        text = spec if isinstance(spec, str) else spec[number - numbers.start]
        fitted = fit(parse_tensor(text, (seed, port.name, number), port.as_tensor), port, port.name)
        if len(fitted) > 1 or "map" in port.containers:
            raise CaseError(f"{text[:60]!r} is not one value of {port}. Give a list, with a tensor for each sample.")
        return {port.name: fitted[0]}

    return tuple({key: array for port in ports for key, array in tensor(port, n).items()} for n in numbers)


def _model(text: str, opset: int, weights: Mapping[str, Array]) -> Model:
    """Text that starts with a model's header is taken as it is; a bare graph is completed."""
    source = text.strip()
    has_header = source.startswith("<")
    try:
        proto = onnx.parser.parse_model(f"graph {source}" if source.startswith("(") else source)
    except DecodeError as error:  # The parser's own result, which only its depth can spoil.
        raise too_many_nested_graphs("the graph") from error
    except (onnx.parser.ParseError, ValueError, RuntimeError, IndexError) as error:
        detail = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        raise CaseError(f"the graph is not valid ONNX text: {' '.join(detail.split())}") from error
    check_graph_size(proto, "the graph")
    graph = proto.graph
    if any(tensor.data_location == onnx.TensorProto.EXTERNAL for tensor in graph.initializer):
        raise CaseError("the graph keeps a tensor in another file. Write its values out, or give it as an .onnx file.")
    used = {name for node in graph.node for name in tensors_read(node)} | {value.name for value in graph.output}
    graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items() if name in used)
    sort_nodes(graph, "the graph")
    if not has_header:
        _complete(proto, opset)
    return Model.from_proto(proto)


def _complete(proto: onnx.ModelProto, opset: int) -> None:
    """Adds the oldest header that fits, a name for each node, and the type of each output that has none."""
    graph = proto.graph
    proto.opset_import.append(helper.make_opsetid("", opset))
    oldest = helper.find_min_ir_version_for(proto.opset_import, ignore_unknown=True)
    proto.ir_version = max(oldest, FIRST_IR_WITH_FREE_INITIALIZERS)
    domains = sorted({node.domain for node in graph.node} - {""})
    proto.opset_import.extend(helper.make_opsetid(domain, 1) for domain in domains)
    for node in graph.node:
        node.name = node.name or f"{node.op_type.lower()}_{next(filter(None, node.output), '')}"
    if all(value.HasField("type") for value in graph.output):
        return
    try:
        inferred = strictly_inferred(proto)
    except INFERENCE_ERRORS as error:
        raise CaseError(f"the graph is not valid: {' '.join(str(error).split())}") from error
    for value, typed in zip(graph.output, inferred.output, strict=True):
        value.CopyFrom(typed)


def case_to_text(case: Case) -> str:
    """A `[[case]]` table with every value written out, to follow `format = 1` in a corpus file.

    Raises ValueError for what text cannot hold: a `.tflite` model, or two weights of one name.
    """
    if case.flatbuffer is not None or isinstance(case.source_model, bytes):
        raise ValueError(f"{case.name} has a .tflite model, which cannot be written as text")
    if any(values.owner(name) != name for sample in (*case.inputs, *case.expected) for name in sample):
        raise ValueError(f"{case.name} has a map, an uneven sequence or an empty optional, which text cannot hold")
    weights: dict[str, str] = {}
    graph = _graph_text(case.onnx, weights)
    keys = descriptive_keys(case, _graph_text(case.source_model, weights) if case.source_model else None)
    table = {
        "name": case.name,
        **keys,
        "graph": graph,
        "weights": weights,
        "inputs": _columns(case.inputs),
        "calibration": _columns(case.calibration),
        "outputs": _columns(case.expected),
        "boxes": _box_lists(case.labels),
        "encodings": {name: encoding_entry(encoding) for name, encoding in sorted(case.encodings.items())},
    }
    return tomli_w.dumps({"case": [{key: value for key, value in table.items() if value}]}, multiline_strings=True)


def _box_lists(labels: Labels | None) -> list[list[list[float]]]:
    if labels is None:
        return []
    tables = [
        own for own in labels.samples if labels.kind is LabelKind.BOXES and own is not None and not own[:, 5].any()
    ]
    if len(tables) < len(labels.samples):
        raise ValueError("text can hold labels only if they are plain boxes, for every sample")
    return [[[*box[:4], int(box[4])] for box in own.tolist()] for own in tables]


def _graph_text(model: Model, weights: dict[str, str]) -> str:
    proto = model.copy()
    for tensor in proto.graph.initializer:
        text = _wrapped(to_array(tensor))
        if weights.setdefault(tensor.name, text) != text:
            raise ValueError(f"the model and its source have different weights named {tensor.name}")
    del proto.graph.initializer[:]
    proto.graph.name = proto.graph.name or "graph"
    header, _, rest = onnx.printer.to_text(proto).partition("\n>\n")
    return re.sub(r"\s*\n\s*", " ", header).replace("< ", "<", 1) + f">\n{rest}\n"


def _columns(samples: Sequence[Sample]) -> dict[str, list[str]]:
    return {name: [_wrapped(sample[name]) for sample in samples] for name in (samples[0] if samples else ())}


def _wrapped(array: Array) -> str:
    text = tensor_text(array)
    return text if array.dtype.kind in "OUS" else textwrap.fill(text, _LINE_WIDTH, break_on_hyphens=False)


def parse_tensor(text: str, key: tuple[object, ...], port: Port | None = None) -> Array:
    """From one line: `float[2,2] {1, 2, 3, 4}`, or seeded by `key` as in `float[8,3,3,3] fan_in`.

    Without a type and shape of its own, the text takes those of `port`.
    """
    match = _FORM.fullmatch(text.strip())
    if not match:
        raise CaseError(f"{text[:60]!r} is not a tensor. Write, say, 'float[2] {{1, 2}}' or 'float[8] normal(0, 1)'.")
    dtype, shape = _type_and_shape(match, port)
    limits.check_tensor_size(text[:60], shape, dtype.itemsize)
    try:
        if match["values"] is not None:
            return _literal(match["values"], dtype).reshape(shape)
        numbers = [float(item) for item in (match["numbers"] or "").split(",") if item.strip()]
        with np.errstate(all="ignore"):
            return np.asarray(_drawn(match["recipe"], numbers, shape, generator(*key))).astype(dtype)
    except (ValueError, TypeError, OverflowError, IndexError) as error:
        raise CaseError(f"{text[:60]!r} cannot be read: {error}.") from error


def _type_and_shape(match: re.Match[str], port: Port | None) -> tuple[DType, tuple[int, ...]]:
    if match["type"] is None:
        if port is None or port.dtype is None or port.shape is None:
            raise CaseError(f"{match[0][:60]!r} needs a type and a shape in front, such as float[1,8].")
        return port.dtype, port.shape
    if match["type"] not in _TYPES:
        raise CaseError(f"{match['type']} is not an ONNX type. {suggest(match['type'], _TYPES)}")
    return _TYPES[match["type"]], tuple(int(size[:30]) for size in match["shape"].replace(",", " ").split())


def _literal(text: str, dtype: DType) -> Array:
    kind = kind_of(dtype)
    if kind == "string":
        return np.array([str(item) for item in json.loads(f"[{text}]")], dtype=object)
    convert = {"float": float, "complex": complex}.get(kind, int)
    return np.array([convert(item) for item in text.replace(",", " ").split()], dtype=dtype)


def _drawn(recipe: str, numbers: list[float], shape: tuple[int, ...], random: np.random.RandomState) -> object:
    match recipe, numbers:
        case "normal", []:
            return random.standard_normal(shape)
        case "normal", [mean, deviation]:
            return random.normal(mean, deviation, shape)
        case "uniform", [low, high]:
            return random.uniform(low, high, shape)
        case "integers", [low, high]:
            return random.randint(int(low), int(high) + 1, shape, dtype=np.int64)
        case "full", [value]:
            return np.full(shape, value)
        case "fan_in", [] | [_]:
            # A matrix is taken as MatMul's [in, out], and more axes as Conv's [out, in, ...].
            terms = numbers[0] if numbers else shape[0] if len(shape) == 2 else math.prod(shape[1:])
            return random.standard_normal(shape) / math.sqrt(max(terms, 1))
    problem = f"{recipe} does not take {len(numbers)} number(s)"
    raise ValueError(problem if recipe in _RECIPES else f"{recipe} is none of {', '.join(_RECIPES)}")


def tensor_text(array: Array) -> str:
    """Text that `parse_tensor` reads back exactly."""
    kind = kind_of(array.dtype)
    if kind == "string":
        items = [json.dumps(str(item)) for item in array.flat]
    elif kind in ("integer", "bool"):
        items = [str(int(item)) for item in array.flat]
    else:
        exact = array if array.dtype.isbuiltin == 1 else array.astype(np.float32)
        items = [str(item).removesuffix(".0") for item in exact.flat]
    name = "string" if kind == "string" else _TYPE_NAMES[array.dtype]
    return f"{name}[{','.join(map(str, array.shape))}] {{{', '.join(items)}}}"
