"""A case in a few lines, for checking that files were read as meant."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from sdkdiff._cases.case import Case, LabelKind, Labels, Sequences
from sdkdiff._cases.signature import describe_type, input_ports, kind_of, output_ports
from sdkdiff._core.outcome import Array, Sample
from sdkdiff._core.textfiles import first_and_more
from sdkdiff._graph.model import Model

_LABELS_SHOWN = 8


def summary_lines(case: Case) -> Iterator[str]:
    yield f"{case.name}: {case.description}" if case.description else case.name
    sequences, case = case.sequences, case.flattened
    nodes = case.model.index.nodes
    counts = Counter(node.op_type for node in nodes).most_common()
    source = "" if case.source_model is None else "ONNX" if isinstance(case.source_model, Model) else "TensorFlow Lite"
    form = f"opset {case.onnx.opset}" if case.has_onnx else "TensorFlow Lite"
    rows = [
        ("tags", " ".join(case.tags)),
        ("link", case.link),
        ("model", f"{form}: {', '.join(f'{count} {operator}' for operator, count in counts)}"),
        *(("input", str(port)) for port in input_ports(case.model)),
        *(("output", str(port)) for port in output_ports(case.model)),
        *(_sequence_rows(sequences) if sequences else (("samples", text) for text in _described(case.inputs))),
        *(("calibration", text) for text in _described(case.calibration) or ["the input samples"]),
        *(("expected", text) for text in _described(case.expected)),
        ("labels", _labelled(case.labels) if case.labels else ""),
        ("encodings", f"{len(case.encodings)} tensor(s)" if case.encodings else ""),
        ("source", source),
        ("tflite", f"{len(case.tflite)} bytes" if case.tflite else ""),
        ("task", ", ".join(f"{key} = {value}" for key, value in case.task.items())),
        *(("tolerance", f"{name}: atol {t.atol:g}, rtol {t.rtol:g}") for name, t in case.tolerances.items()),
        *(("note", note) for note in case.notes),
    ]
    yield from (f"  {label:12} {text}" for label, text in rows if text)


def _sequence_rows(sequences: Sequences) -> Iterator[tuple[str, str]]:
    links = [f"{output} feeds {name}" for name, output in sequences.links.items()]
    yield "state", first_and_more(links, 2) if links else "inside the runtime, and reset for each sequence"
    lengths = [f"{name}: {len(steps)}" for name, steps in zip(sequences.names, sequences.steps, strict=True)]
    yield "steps", first_and_more(lengths, 5)
    yield "new tokens", str(sequences.new_tokens or "")


def _labelled(labels: Labels) -> str:
    if labels.kind is LabelKind.MASKS:
        given = [np.unique(own) for own in labels.samples if own is not None]
    else:
        given = [own for own in labels.samples if own is not None]
    text = f"{labels.kind} for {len(given)} of {len(labels.samples)} sample(s)"
    if labels.kind is LabelKind.BOXES:
        count = sum(map(bool, labels.classes)) or len({box[4] for own in given for box in own})
        return f"{text}: {sum(map(len, given))} of {count} class(es)"
    if labels.kind is LabelKind.MASKS:
        return f"{text}, with the classes {', '.join(map(str, sorted({int(one) for own in given for one in own})))}"
    items = [label for own in given for label in own]
    more = ", ..." if len(items) > _LABELS_SHOWN else ""
    return f"{text}, {len(set(items))} distinct: {', '.join(items[:_LABELS_SHOWN])}{more}"


def _described(samples: Sequence[Sample]) -> list[str]:
    names = dict.fromkeys(name for sample in samples for name in sample)
    return [f"{name}: {_column([sample[name] for sample in samples if name in sample])}" for name in names]


def _column(arrays: Sequence[Array]) -> str:
    shapes = {array.shape for array in arrays}
    text = f"{len(arrays)} x {describe_type(arrays[0].dtype, arrays[0].shape)}"
    text += f" and {len(shapes) - 1} other shape(s)" if len(shapes) > 1 else ""
    filled = [array for array in arrays if array.size]
    if not filled or kind_of(arrays[0].dtype) not in ("float", "integer"):
        return text
    low, high = np.min([float(array.min()) for array in filled]), np.max([float(array.max()) for array in filled])
    return f"{text}, from {low:.6g} to {high:.6g}"
