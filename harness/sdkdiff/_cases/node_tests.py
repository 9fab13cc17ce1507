"""ONNX's own operator tests as cases, in a form that accelerators and old runtimes accept."""

import functools
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from sdkdiff._cases.case import Case, CaseRef
from sdkdiff._cases.signature import port_of
from sdkdiff._core.cache import Cache
from sdkdiff._core.digest import digest, file_digest
from sdkdiff._core.progress import activity
from sdkdiff._graph import opsets
from sdkdiff._graph.edit import all_nodes
from sdkdiff._graph.model import Model
from sdkdiff._worker import values

PREFIX = "onnx:"
NAME_PREFIX = "onnx-"
_RANDOM_OPS = ("Bernoulli", "Multinomial", "Random")
_DROPOUT_TRAINING_MODE = 2
_KIND_TAGS = {"seq": "sequence"}
_Record = dict[str, Any]


def node_tests() -> list[CaseRef]:
    return [
        CaseRef(
            NAME_PREFIX + name,
            functools.partial(_load, name),
            PREFIX + name,
            description=record["description"],
            tags=tuple(record["tags"]),
        )
        for name, record in _records().items()
    ]


def _load(name: str) -> Case:
    record = _records()[name]
    model = Model(record["model"].tobytes())
    return Case(
        NAME_PREFIX + name,
        model,
        inputs=(record["inputs"],),
        expected=(record["outputs"],),
        description=record["description"],
        tags=tuple(record["tags"]),
        as_given=True,
    )


@functools.cache
def _records() -> dict[str, _Record]:
    """ONNX computes its tests when they are imported, which takes seconds, so they are kept in the cache."""
    code = [file_digest(Path(file)) for file in (__file__, opsets.__file__, values.__file__)]
    cache, key = Cache.in_home(), digest("node tests", onnx.__version__, code)
    records: dict[str, _Record] | None = cache.get(key)
    if records is None:
        with activity("Building ONNX's operator tests (once)"):
            records = _build()
        cache.put(key, records)
    return dict(sorted(records.items()))


def _build() -> dict[str, _Record]:
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        tests = load_model_tests(kind="node")
    records = {}
    for test in tests:
        if test.model is not None and test.data_sets and (record := record_of(test.model, *test.data_sets[0])):
            records[test.name.removeprefix("test_")] = record
    return records


def record_of(original: onnx.ModelProto, inputs: Sequence[Any], outputs: Sequence[Any]) -> _Record | None:
    """None for a test that cannot be a case: one that is random, or passes values that numpy has no type for."""
    graph = original.graph
    if not inputs or _is_random(original):
        return None
    given = {value.name: _value(item) for value, item in zip(graph.input, inputs, strict=True)}
    kept = [value for at, value in enumerate(graph.input) if at == 0 or port_of(value).containers]
    fed = values.to_arrays({value.name: given.pop(value.name) for value in kept})
    results = values.to_arrays({value.name: _value(item) for value, item in zip(graph.output, outputs, strict=True)})
    if any(array.dtype.isbuiltin != 1 or array.dtype.kind == "c" for array in (*fed.values(), *results.values())):
        return None
    proto = onnx.ModelProto()
    proto.CopyFrom(original)
    proto.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in given.items())
    del proto.graph.input[:]
    proto.graph.input.extend(kept)
    proto = opsets.with_lowest_opset(proto)
    operators = sorted({node.op_type for node in graph.node})
    size = "single-node" if len(graph.node) == 1 else "multi-node"
    subject = operators[0] if len(graph.node) == 1 else f"a graph of {len(graph.node)} nodes"
    first = port_of(graph.input[0])
    element = "string" if first.dtype is None or first.dtype.hasobject else first.dtype.name
    ports = map(port_of, (*graph.input, *graph.output))
    kinds = sorted({_KIND_TAGS.get(kind, kind) for port in ports for kind in port.containers})
    return {
        "model": np.frombuffer(proto.SerializeToString(deterministic=True), np.uint8),
        "inputs": fed,
        "outputs": results,
        "description": f"ONNX's test of {subject} on {element}.",
        "tags": [size, element, *kinds, *(operator.lower() for operator in operators if len(graph.node) == 1)],
    }


def _value(value: Any) -> Any:
    if value is None or isinstance(value, list):
        return value and list(map(_value, value))
    array = numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)
    return array.astype(object) if array.dtype.kind in "US" else array


def _is_random(proto: onnx.ModelProto) -> bool:
    return any(
        node.op_type.startswith(_RANDOM_OPS) or (node.op_type == "Dropout" and len(node.input) > _DROPOUT_TRAINING_MODE)
        for node in all_nodes(proto.graph)
    )
