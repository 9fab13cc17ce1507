"""Draws a fault for one layer of a network, however little of it reaches the output, so long as some does."""

import random
from pathlib import Path

import numpy as np
import onnx

from benchmarks import faulty_sdk
from benchmarks.faulty_sdk import Sample
from benchmarks.planted_faults import FAULTS, NotApplicable
from benchmarks.sign_offs import planted_driver
from benchmarks.sign_offs.samples import load_samples

_SIZES = (0.05, 0.1, 0.25)
_LEAST_GROWTH = 2
"""A fault must double its layer's own error at int8. A smaller one is no more than a coarser correct quantiser."""
_LEAST_CHANGE = 1e-4
"""Of some output, relative to its size. An offset on an attention's keys, for one, cancels and leaves only rounding."""
_DRAWS = 200


def drawn(case: Path, seed: str, store: Path) -> dict[str, str]:
    """Options for `planted_driver`."""
    source = (case / "model.onnx").read_bytes()
    sample = load_samples(case / "inputs")[0]
    folded, _ = planted_driver.healthy(source, (), {"store": str(store), "quantiser": "float"})
    nodes = {node.name: node for node in onnx.ModelProto.FromString(source).graph.node if node.name}
    stored = {name.partition("/MatMulAdd")[0]: name for name in faulty_sdk.layers(folded)}
    layers, draw = [name for name in nodes if name in stored], random.Random(seed)
    for _ in range(_DRAWS):
        layer, fault, size = draw.choice(layers), draw.choice(list(FAULTS)), draw.choice(_SIZES)
        # A bias that is only fused in from the next node would not be there to drop when the layer is sent alone.
        if fault == "no-bias" and len(nodes[layer].input) < 3:
            continue
        try:
            planted = (folded, stored[layer], sample, fault, size)
            if _growth(*planted) >= _LEAST_GROWTH and _change_of_outputs(*planted) >= _LEAST_CHANGE:
                return {"layer": layer, "fault": fault, "size": str(size)}
        except NotApplicable:
            continue
    raise RuntimeError(f"none of {_DRAWS} faults doubles the error of a layer of {case.name}")


def _change_of_outputs(folded: onnx.ModelProto, layer: str, sample: Sample, fault: str, size: float) -> float:
    faulty = faulty_sdk.with_fault(folded, layer, faulty_sdk.healthy_layer(folded, layer, sample), fault, size)
    (right,), (wrong,) = (faulty_sdk.run(each, [sample]) for each in (folded, faulty))
    return max(float(np.linalg.norm(wrong[name] - right[name]) / np.linalg.norm(right[name])) for name in right)


def _growth(folded: onnx.ModelProto, layer: str, sample: Sample, fault: str, size: float) -> float:
    """Of the error of the layer alone at int8, fed float activations."""
    node = next(node for node in folded.graph.node if node.name == layer)
    source, result = node.input[0], node.output[0]
    if source not in sample:
        folded.graph.output.add(name=source)
        (sample,) = faulty_sdk.run(folded, [sample])
        folded.graph.output.pop()
    fed = {source: sample[source]}
    ends = [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in (source, result)]
    weights = [tensor for tensor in folded.graph.initializer if tensor.name in node.input]
    graph = onnx.helper.make_graph([node], "alone", ends[:1], ends[1:], weights)
    alone = onnx.helper.make_model(graph, ir_version=8, opset_imports=folded.opset_import)
    healthy = faulty_sdk.healthy_layer(alone, layer, fed)
    good = faulty_sdk.quantised(alone, [fed], "per-channel")
    bad = faulty_sdk.with_fault(good, layer, healthy, fault, size)
    before, after = (np.linalg.norm(faulty_sdk.run(each, [fed])[0][result] - healthy[0]) for each in (good, bad))
    return float(after / before)
