"""Which of a model's outputs feed which of its inputs, and what those inputs hold before the first step."""

import re
from collections.abc import Mapping

import numpy as np

from sdkdiff._cases.signature import UNNAMED, Port, input_ports, output_ports, port_of
from sdkdiff._core.errors import CaseError, suggest
from sdkdiff._core.outcome import Array, Sample
from sdkdiff._graph.model import AnyModel
from sdkdiff._graph.shapes import typed_graph

Links = Mapping[str, str]
"""By input, the output of the step before."""

_USUAL_LINKS = {"past_key_values.*": "present.*", "past_key_values_*": "present_*", "past_*": "present_*"}
_LENGTH = re.compile(r"seq|len|past|time", re.IGNORECASE)
_RANK_OF_A_CACHE = 4


def links_given(table: Mapping[str, str], model: AnyModel, subject: object) -> Links:
    """From `[state]`, where a `*` stands for the same text on both sides."""
    inputs, outputs = ({port.name: port for port in ports(model)} for ports in (input_ports, output_ports))
    links: dict[str, str] = {}
    for pattern, source in table.items():
        if not (found := _matching(pattern, source, model)):
            advice = "Write INPUT = OUTPUT." if _matching(source, pattern, model) else suggest(pattern, inputs)
            raise CaseError(f"{subject}: [state] names {pattern}, which is not an input. {advice}")
        for name, output in found.items():
            if output in outputs:
                links[name] = output
        if links.keys().isdisjoint(found):
            output = next(iter(found.values()))
            raise CaseError(f"{subject}: [state] names {output}, which is not an output. {suggest(output, outputs)}")
    for name, output in links.items():
        if not _can_feed(outputs[output], inputs[name]):
            raise CaseError(f"{subject}: [state] feeds {outputs[output]} to {inputs[name]}, which cannot take it.")
    return links


def usual_links(model: AnyModel) -> Links:
    """Of a transformer whose cache grows, as Optimum and onnxruntime's builder export it."""
    dynamic = {port.name for port in input_ports(model) if port.dims and _length_axis(port) is not None}
    found = (pair for pattern, source in _USUAL_LINKS.items() for pair in _matching(pattern, source, model).items())
    return {name: output for name, output in found if name in dynamic and output in model.output_names}


def _matching(pattern: str, source: str, model: AnyModel) -> dict[str, str]:
    start, star, end = pattern.partition("*")
    if not star or pattern in model.input_names:
        return {pattern: source} if pattern in model.input_names else {}
    names = (name for name in model.input_names if name.startswith(start) and name[len(start) :].endswith(end))
    return {name: source.replace("*", name[len(start) : len(name) - len(end)], 1) for name in names}


def _can_feed(output: Port, port: Port) -> bool:
    if output.containers or port.containers:
        return False
    if output.dims is None or port.dims is None:
        return True
    sizes = zip(output.dims, port.dims, strict=False)
    fixed = [(given, taken) for given, taken in sizes if isinstance(given, int) and isinstance(taken, int)]
    return len(output.dims) == len(port.dims) and all(given == taken for given, taken in fixed)


def empty_state(model: AnyModel, port: Port, first: Sample, length: int = 0) -> Array:
    """Zeros. A cache has `length` entries, and other dynamic axes are as in the `first` step's inputs."""
    if port.dims is None:
        raise CaseError(f"the state {port.name} declares no shape. Give it in the first step, or use --shape.")
    given = [(each, first[each.name]) for each in input_ports(model) if each.name in first]
    known = {dim: size for each, array in given for dim, size in zip(each.dims or (), array.shape, strict=False)}
    batch = next((len(array) for _, array in given if array.ndim > 1), 1)
    shape, growing = [], _length_axis(port)
    for axis, dim in enumerate(port.dims):
        if isinstance(dim, int) or axis == growing:
            shape.append(dim if isinstance(dim, int) else length)
        elif dim != UNNAMED and dim in known:
            shape.append(known[dim])
        elif growing is None or axis < growing:
            shape.append(batch)
        elif size := _head_size(model, port):
            shape.append(size)
        else:
            raise CaseError(f"the size of {dim} in the state {port} is not known. Give it with --shape {dim}=SIZE.")
    return np.zeros(shape, port.dtype or np.float32)


def _length_axis(port: Port) -> int | None:
    """The one along which a cache grows."""
    dims = port.dims or ()
    named = [axis for axis, dim in enumerate(dims) if isinstance(dim, str) and _LENGTH.search(dim)]
    is_cache = len(dims) >= _RANK_OF_A_CACHE and isinstance(dims[-2], str)
    return named[0] if named else len(dims) - 2 if is_cache else None


def _head_size(model: AnyModel, port: Port) -> int | None:
    """onnxruntime's builder leaves it dynamic. The result of its attention has all the heads side by side."""
    index = model.index
    for node in (index.nodes[at] for at in index.consumers.get(port.name, ())):
        heads = next((attribute.i for attribute in node.attribute if attribute.name == "num_heads"), 0)
        values = index.graph.value_info or typed_graph(model).value_info
        dims = next((port_of(value).dims for value in values if value.name == node.output[0]), None)
        if heads and dims and isinstance(dims[-1], int):
            return dims[-1] // heads
    return None
